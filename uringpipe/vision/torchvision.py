"""Recognises torchvision's transforms without importing it, and runs them with a record's draws."""

import warnings
from collections.abc import Iterator
from functools import partial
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
            f"torchvision.transforms.{type(part).__name__} can't move masks or boxes: use "
            "torchvision.transforms.v2"
        )


def call_seeded(transform: Any, sample: Any, rng: np.random.Generator) -> Any:
    with OwnDraws(rng):
        return transform(sample)


def call_on_record(transform: Any, record: Any, rng: np.random.Generator) -> Any:
    """torchvision takes a dict's first tensor for the image, even if that is the label."""
    values = record.items() if type(record) is dict else ()
    images = [key for key, value in values if type(value) is torch.Tensor and value.ndim >= 3]
    if not images:
        return call_seeded(transform, record, rng)
    first = "image" if "image" in images else images[0]
    if len(images) > 1:
        warnings.warn(
            f"torchvision transforms only {first!r} of the fields {images}. To move a mask with "
            "its image, use vision.Augment(transform, image=..., mask=...).",
            stacklevel=2,
        )
    result = call_seeded(transform, {first: record[first], **record}, rng)
    is_alike = type(result) is dict and result.keys() == record.keys()
    return {key: result[key] for key in record} if is_alike else result
