"""Notices that steps have been changed, and that two steps are alike."""

import enum
import math
import numbers
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
import torch

from uringpipe.draws import wrapping
from uringpipe.vision.recipes.readers import has_reader
from uringpipe.vision.steps import is_customised

_SIMPLE = (numbers.Number, str, type(None), enum.Enum, torch.dtype, type)
_MOST_VALUES = 64  # no reader takes a larger array
# What albumentations' steps keep of their last call.
_PASSING = ("params", "random_generator", "py_random")


def is_read(value: Any) -> bool:
    return has_reader(type(value)) or type(value) is torch.nn.ModuleList


class Watch:
    """Remembers the attributes of some steps. It is asked for each image, so it must be quick."""

    def __init__(
        self, value: Any, enters: Callable[[Any], bool] = is_read, passed: Iterable[int] = ()
    ) -> None:
        """It looks into containers, and objects that `enters` is true of, bar the `passed` ids."""
        self._filled: list[Any] = []
        self._empty: list[Any] = []  # such as a module's hooks
        self._arrays: list[Any] = []  # such as the means of a Normalize
        found, seen = [value], set(passed)
        for each in found:  # which grows meanwhile
            if id(each) in seen:
                continue
            seen.add(id(each))
            if isinstance(each, list | dict):
                (self._filled if each else self._empty).append(each)
            if (
                isinstance(each, np.ndarray | torch.Tensor)
                and math.prod(each.shape) <= _MOST_VALUES
            ):
                self._arrays.append(each)
            if isinstance(each, list | tuple | dict):
                found += each.values() if isinstance(each, dict) else each
            elif enters(each):
                found += vars(each), wrapping.policy_operations(each)
                self._filled.append(vars(type(each)))
        self._copies = [each.copy() for each in self._filled]
        self._values = [each.tolist() for each in self._arrays]

    def is_unchanged(self) -> bool:
        if self._arrays and [each.tolist() for each in self._arrays] != self._values:
            return False
        try:
            return self._filled == self._copies and not any(self._empty)
        except (ValueError, RuntimeError):  # an array was replaced
            return False


def description(value: Any) -> Hashable:
    """Equal for steps that are read alike."""
    if isinstance(value, _SIMPLE):
        return type(value), value
    if isinstance(value, list | tuple):
        return type(value), *map(description, value)
    if isinstance(value, dict):
        return dict, *((key, description(each)) for key, each in value.items())
    if isinstance(value, np.ndarray | torch.Tensor):
        return value.dtype, description(value.tolist())
    if not is_read(value):
        # timm's operations are functions. Nothing is read of a user's own step.
        return value if getattr(value, "__module__", "").startswith("timm.") else None
    public = {
        name: each for name, each in vars(value).items() if name[0] != "_" and name not in _PASSING
    }
    modules = list(value.children()) if isinstance(value, torch.nn.Module) else []
    if isinstance(value, torch.nn.Sequential | torch.nn.ModuleList):
        modules = list(value)  # which may hold one twice
    operations = {name: id(each) for name, each in wrapping.policy_operations(value).items()}
    tables = operations, wrapping.policies(value)
    return description([type(value), is_customised(value), public, modules, tables])
