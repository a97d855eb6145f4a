"""Lets torchvision.transforms.v2 move a deferred `tv_tensors.Image`, as it does beside boxes."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

from uringpipe.vision.deferred.pending import pending_of, rendered
from uringpipe.vision.deferred.tensor import class_for, deferred_tensor
from uringpipe.vision.recipes import geometry, torchvision
from uringpipe.vision.recipes.draft import Draft
from uringpipe.vision.recipes.values import Uncovered, cover


def _crop(draft: Draft, top: int, left: int, height: int, width: int) -> None:
    draft.crop((int(top), int(left)), (int(height), int(width)), "fill")


def _resize(
    draft: Draft, size: Any, interpolation: Any = 2, max_size: Any = None, antialias: Any = True
) -> None:
    torchvision.resize_as_asked(draft, size, interpolation, max_size, antialias)


def _resized_crop(
    draft: Draft, top: int, left: int, height: int, width: int, size: Any, **how: Any
) -> None:
    _crop(draft, top, left, height, width)
    _resize(draft, size, **how)


def _pad(draft: Draft, padding: Any, fill: Any = None, padding_mode: str = "constant") -> None:
    cover(padding_mode in torchvision.BORDERS, "with such a mode")
    torchvision.pad(draft, None, padding, fill, padding_mode)


_MOVES: dict[str, Callable[..., None]] = {
    "crop": _crop,
    "resize": _resize,
    "resized_crop": _resized_crop,
    "pad": _pad,
    "horizontal_flip": Draft.mirror,
    "vertical_flip": geometry.flip_rows,
}


def _kernel(
    function: Callable[..., Any], move: Callable[..., None], image: Any, *args: Any, **kwargs: Any
) -> Any:
    if pending := pending_of(image):
        with suppress(Uncovered, TypeError):
            return deferred_tensor(pending.changed(lambda draft: move(draft, *args, **kwargs)))
    return function(rendered(image), *args, **kwargs)


def register() -> None:
    """Through the hook that torchvision has for new kinds of tensor."""
    functions = import_module("torchvision.transforms.v2.functional")
    kind = class_for(import_module("torchvision.tv_tensors").Image)
    for name, move in _MOVES.items():
        function = getattr(functions, name)
        functions.register_kernel(function, kind)(partial(_kernel, function, move))
