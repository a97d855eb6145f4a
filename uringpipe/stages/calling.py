"""Calls a user's function with the arguments that it takes, and with generators of its own."""

import inspect
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from uringpipe.draws import own_draws
from uringpipe.vision import steps
from uringpipe.vision.augment import FindingAugment

Transform = Callable[[Any, np.random.Generator], Any]

_GETTERS = (operator.itemgetter, operator.attrgetter, operator.methodcaller)


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    if isinstance(function, _GETTERS):
        return []
    # A module that has a `__call__` of its own never reaches its `forward`.
    if (
        isinstance(function, torch.nn.Module)
        and inspect.unwrap(type(function).__call__) is torch.nn.Module.__call__
    ):
        function = function.forward
    try:
        signature = inspect.signature(function, follow_wrapped=False)
        if any(each.kind == each.VAR_POSITIONAL for each in signature.parameters.values()):
            signature = inspect.signature(function)  # a decorator, which passes on what it gets
    except (TypeError, ValueError):
        return []
    return list(signature.parameters.values())


def _is_for_rng(second: inspect.Parameter) -> bool:
    """A default is kept: a generator in place of `train=False` would be true."""
    is_positional = second.kind in (second.POSITIONAL_ONLY, second.POSITIONAL_OR_KEYWORD)
    return is_positional and (second.default is second.empty or second.name == "rng")


def _passes_to_default(wrapper: Callable[..., Any]) -> bool:
    """Whether a function of `*args` wraps one that would take a generator for an option.

    Without `functools.wraps`, only the variables that a wrapper holds tell what it calls.
    """
    if inspect.isfunction(wrapper):
        held = list(inspect.getclosurevars(wrapper).nonlocals.values())
    else:
        held = list(getattr(wrapper, "__dict__", {}).values())
    signatures = map(_parameters, filter(callable, held))
    seconds = [each[1] for each in signatures if len(each) > 1]
    has_default = any(each.default is not each.empty for each in seconds)
    return has_default and not any(map(_is_for_rng, seconds))


def _taking_rng(function: Callable[..., Any]) -> Transform | None:
    """The function as one of a value and a NumPy generator. None if it wants no generator."""
    if steps.is_albumentations(function):
        return FindingAugment(function)
    parameters = _parameters(function)
    if len(parameters) > 1 and _is_for_rng(parameters[1]):
        return function
    if steps.is_torchvision(function):
        return FindingAugment(function)
    if isinstance(function, partial) and "rng" in function.keywords:
        return None
    if any(each.name == "rng" for each in parameters[1:]):
        return lambda value, rng: function(value, rng=rng)
    takes_any_number = any(each.kind == each.VAR_POSITIONAL for each in parameters[:2])
    if not takes_any_number or inspect.isbuiltin(function) or _passes_to_default(function):
        return None
    return function


class Seeded:
    """A user's function, whose draws depend on a key: those of `rng`, and the global ones."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._with_rng = _taking_rng(function)

    def _call(self, value: Any, key: int) -> Any:
        if self._with_rng is None:
            return self._function(value)
        return self._with_rng(value, np.random.default_rng(key))

    def __call__(self, value: Any, key: int) -> Any:
        with own_draws(key):
            return self._call(value, key)

    def items(self, value: Any, key: int) -> Any:
        """For a function that gives many items, and may draw while they are taken from it."""
        draws = own_draws(key)
        with draws:
            result = self._call(value, key)
        return _taken_within(draws, result) if isinstance(result, Iterator) else result


def _taken_within(draws: own_draws, items: Iterator[Any]) -> Iterator[Any]:
    while True:
        with draws:
            try:
                item = next(items)
            except StopIteration:
                return
        yield item
