"""Recognises torchvision's transforms without importing it, and runs them with a record's draws."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch

from uringpipe.vision.torch_draws import OwnDraws

_FIRST_API = "torchvision.transforms.transforms"


def parts_of(transform: Any) -> Iterator[Any]:
    """The transform, and all that it is composed of."""
    yield transform
    children = getattr(transform, "transforms", ())
    children = list(children) if isinstance(children, list | tuple) else []
    for child in (
        *children,
        *(transform.children() if isinstance(transform, torch.nn.Module) else ()),
    ):
        yield from parts_of(child)


def steps_of(transform: Any) -> list[Any]:
    """The parts that aren't composed of others."""
    return [part for part in parts_of(transform) if len(list(islice(parts_of(part), 2))) == 1]


def library_of(step: Any) -> str | None:
    """The package whose class this is. None for one that only calls a user's function."""
    kind = type(step)
    return None if kind.__name__ == "Lambda" else kind.__module__.partition(".")[0]


def is_torchvision(transform: Any) -> bool:
    if isinstance(transform, partial):
        return is_torchvision(transform.func)
    if isinstance(transform, torch.nn.Sequential):
        return any(map(is_torchvision, transform))
    modules = (getattr(each, "__module__", None) for each in (transform, *type(transform).__mro__))
    return any(str(module).startswith("torchvision.") for module in modules)


def holds_torchvision(transform: Any) -> bool:
    """Whether it is a module of the user's with one of torchvision's transforms inside."""
    held = vars(transform).values() if isinstance(transform, torch.nn.Module) else ()
    return any(map(is_torchvision, (*parts_of(transform), *held)))


def is_first_api(transform: Any) -> bool:
    """Whether it is from `torchvision.transforms`, which knows only images, and not from `v2`."""
    return type(transform).__module__ == _FIRST_API


def is_second_api(transform: Any) -> bool:
    return type(transform).__module__.startswith("torchvision.transforms.v2")


def check_seedable(transform: Any) -> None:
    for part in filter(is_first_api, parts_of(transform)):
        if (name := type(part).__name__) in ("RandomChoice", "RandomOrder"):
            raise TypeError(
                f"torchvision.transforms.{name} draws from Python's global generator, which can't "
                f"be seeded for each record: use torchvision.transforms.v2.{name}"
            )


def check_moves_targets(transform: Any) -> None:
    for part in filter(is_first_api, parts_of(transform)):
        raise TypeError(
            f"torchvision.transforms.{type(part).__name__} can't move masks or boxes, nor "
            "keypoints: use torchvision.transforms.v2"
        )


def call_seeded(transform: Any, sample: Any, rng: np.random.Generator) -> Any:
    with OwnDraws(rng):
        return transform(sample)
