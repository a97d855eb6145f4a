"""The releases of each framework under which resuming was tested, and what is said of others."""

import sys

from uringpipe.loader import torch_internals

_LIGHTNING = ("2.2", "2.4", "2.5", "2.6")
TRIED = {
    "lightning": _LIGHTNING,
    "pytorch_lightning": _LIGHTNING,
    "accelerate": ("0.34", "1.12", "1.13", "1.16"),
    "transformers": ("4.46", "4.57", "5.27"),
    **torch_internals.TRIED,
}


def releases(*packages: str) -> dict[str, str]:
    """That of each imported package, without its patch number."""
    found = {}
    for package in packages:
        major, minor, *_ = str(sys.modules[package].__version__).split(".")
        found[package] = f"{major}.{minor}"
    return found


def warning_for(found: dict[str, str]) -> str | None:
    """What to say when a job resumes under these releases, unless each was tested."""
    untried = [
        f"{package} {release} (only with {', '.join(TRIED[package])})"
        for package, release in found.items()
        if release not in TRIED[package]
    ]
    if not untried:
        return None
    return (
        f"Resuming a pipe was never tested with {' or '.join(untried)}. Check once that a resumed "
        "job goes on with the same batches as one that was never stopped."
    )


def unknown_loop(package: str) -> RuntimeError:
    return RuntimeError(
        f"{package} {releases(package)[package]} is iterating over this pipe in a way that isn't "
        "recognised, so ranks and resumed jobs might lose or repeat records. Use a release that "
        f"was tested ({', '.join(TRIED[package])}) with its own loaders, or give it pipe.as_map()."
    )
