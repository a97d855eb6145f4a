"""Puts the wrappers in those libraries that the user has imported."""

import sys

from uringpipe.machine.forking import fork_safe_lock
from uringpipe.vision.deferred import for_albumentations, for_pillow, for_torchvision

_WAITING = {
    "PIL.Image": for_pillow.install,
    "torchvision.transforms": for_torchvision.install_first_api,
    "torchvision.transforms.v2": for_torchvision.install_second_api,
    "timm.data": for_torchvision.install_timm,
    "albumentations": for_albumentations.install,
}
_lock = fork_safe_lock()


def _install(name: str) -> None:
    # An import that has failed leaves the package out, and some of its modules in.
    if name in _WAITING and sys.modules.get(name) and sys.modules.get(name.partition(".")[0]):
        with _lock:
            if name in _WAITING:
                _WAITING[name]()
                del _WAITING[name]


def install_seeding() -> None:
    """Only what any code that a pipe runs needs, whether or not it gets deferred images."""
    _install("albumentations")


def install_wrappers() -> None:
    """It is quick when there is nothing to do."""
    for name in list(_WAITING):
        _install(name)
