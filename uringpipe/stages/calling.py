"""Calls a user's transform with the arguments that it takes."""

import inspect
import operator
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from uringpipe.vision import torchvision
from uringpipe.vision.albumentations import is_albumentations
from uringpipe.vision.bare_transform import BareTransform

Transform = Callable[[Any, np.random.Generator], Any]

_GETTERS = (operator.itemgetter, operator.attrgetter, operator.methodcaller)
_RNG_NAMES = ("rng", "generator", "seed", "random_state", "_")


def _signature(function: Any) -> inspect.Signature | None:
    is_module = isinstance(function, torch.nn.Module)
    # A module that has a `__call__` of its own never reaches its `forward`.
    if is_module and type(function).__call__ is torch.nn.Module.__call__:
        function = function.forward
    try:
        signature = inspect.signature(function, follow_wrapped=False)
        if any(each.kind == each.VAR_POSITIONAL for each in signature.parameters.values()):
            return inspect.signature(function)  # a decorator, which passes on what it gets
    except (TypeError, ValueError):
        return None
    return signature


def _accepts(function: Any, count: int) -> bool | None:
    """Whether it can be called with this many arguments. None if it doesn't say."""
    if (signature := _signature(function)) is None:
        return None
    try:
        signature.bind(*range(count))
    except TypeError:
        return False
    return True


def _warn_of_lost_default(function: Any) -> None:
    """A generator in place of `train=False` would be true, and nothing would fail."""
    signature = _signature(function)
    for second in list(signature.parameters.values())[1:2] if signature else ():
        if isinstance(second.default, int | float | str) and second.name not in _RNG_NAMES:
            warnings.warn(
                f"This function's second parameter, {second.name!r}, gets the record's random "
                f"generator in place of its default {second.default!r}. To keep the default, put "
                "a * before that parameter. To take the generator, name the parameter rng.",
                stacklevel=2,
            )


def _takes_one(function: Any) -> bool:
    if isinstance(function, _GETTERS):
        return True
    if (two := _accepts(function, 2)) is None:
        return isinstance(function, type | torch.nn.Module) or inspect.isbuiltin(function)
    return not two and bool(_accepts(function, 1))


def with_rng(function: Callable[..., Any]) -> Transform:
    """The function as one of a record and its generator, whichever of them it takes."""
    if is_albumentations(function) or (
        torchvision.is_torchvision(function) and _accepts(function, 1) is not False
    ):
        return BareTransform(function)
    if not _takes_one(function):
        _warn_of_lost_default(function)
        return function
    if torchvision.holds_torchvision(function):
        return partial(torchvision.call_seeded, function)
    return lambda record, rng: function(record)
