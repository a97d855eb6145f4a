"""Calls a user's transform with the arguments that it takes."""

import inspect
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from uringpipe.vision import torchvision

Transform = Callable[[Any, np.random.Generator], Any]

_GETTERS = (operator.itemgetter, operator.attrgetter, operator.methodcaller)


def _accepts(function: Any, count: int) -> bool | None:
    """Whether it can be called with this many arguments. None if it doesn't say."""
    is_module = isinstance(function, torch.nn.Module)
    # A module that has a `__call__` of its own never reaches its `forward`.
    if is_module and type(function).__call__ is torch.nn.Module.__call__:
        function = function.forward
    try:
        signature = inspect.signature(function, follow_wrapped=False)
        if any(each.kind == each.VAR_POSITIONAL for each in signature.parameters.values()):
            signature = inspect.signature(function)  # a decorator, which passes on what it gets
    except (TypeError, ValueError):
        return None
    try:
        signature.bind(*range(count))
    except TypeError:
        return False
    return True


def _takes_one(function: Any) -> bool:
    if isinstance(function, _GETTERS):
        return True
    if (two := _accepts(function, 2)) is None:
        return isinstance(function, type | torch.nn.Module) or inspect.isbuiltin(function)
    return not two and bool(_accepts(function, 1))


def with_rng(function: Callable[..., Any]) -> Transform:
    """The function as one of a record and its generator, whichever of them it takes."""
    if torchvision.is_torchvision(function) and _accepts(function, 1) is not False:
        torchvision.check_seedable(function)
        return partial(torchvision.call_on_record, function)
    if not _takes_one(function):
        return function
    if torchvision.holds_torchvision(function):
        return partial(torchvision.call_seeded, function)
    return lambda record, rng: function(record)
