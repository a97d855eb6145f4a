"""The bytes that a batch or a record holds, whatever objects they lie in."""

import sys
from collections.abc import Collection, Mapping
from itertools import islice
from types import FunctionType, ModuleType

import numpy as np
import torch

from uringpipe.columns.operations import lengths_of
from uringpipe.columns.types import BytesColumn, Ragged, is_dense

_NUMBER_BYTES = 8
# A user's object may refer to anything, such as a tokenizer, so only this much of it is looked at.
_DEEPEST = 12
_SAMPLED_ITEMS = 64

_ARRAYS = (np.ndarray, memoryview)
_TEXTS = (bytes, str, bytearray)
_NUMBERS = (int, float)
_SEQUENCES = (list, tuple)
_NO_DATA = (type(None), type, ModuleType, FunctionType)


def _of_tensor(tensor: torch.Tensor) -> int:
    if is_dense(tensor):
        return tensor.nbytes
    if tensor.is_nested:
        return tensor.numel() * tensor.element_size()
    values = (tensor.coalesce() if tensor.is_sparse else tensor).values()
    return values.nbytes + len(values) * tensor.ndim * _NUMBER_BYTES


def _of_items(items: Collection[object], depth: int, seen: set[int] | None) -> int:
    if seen is None or len(items) <= _SAMPLED_ITEMS:
        return sum([_of(item, depth, seen) for item in items])
    sampled = sum(_of(item, depth, seen) for item in islice(items, _SAMPLED_ITEMS))
    return sampled * len(items) // _SAMPLED_ITEMS


def _of_object(value: object, depth: int, seen: set[int]) -> int:
    if isinstance(stated := getattr(value, "nbytes", None), int):
        return stated
    if (pillow := sys.modules.get("PIL.Image")) and isinstance(value, pillow.Image):
        return int(value.width * value.height * len(value.getbands()))
    fields = list(getattr(value, "__dict__", {}).values())
    for kind in type(value).__mro__:
        slots = vars(kind).get("__slots__", ())
        fields += [getattr(value, name, None) for name in slots if not name.startswith("__")]
    return sys.getsizeof(value, 0) + sum(_of(field, depth, seen) for field in fields)


def _of(value: object, depth: int, seen: set[int] | None) -> int:
    """`seen` is None outside a user's object, and has the ids of what was entered within it."""
    if isinstance(value, _TEXTS):
        return len(value)
    if isinstance(value, _NUMBERS):
        return _NUMBER_BYTES
    if isinstance(value, torch.Tensor):
        return _of_tensor(value)
    if isinstance(value, _ARRAYS):
        return value.nbytes
    if depth == _DEEPEST or isinstance(value, _NO_DATA):
        return 0
    if seen is not None:
        if id(value) in seen:
            return 0
        seen.add(id(value))
    if isinstance(value, _SEQUENCES):
        if len(value) > _SAMPLED_ITEMS and isinstance(value[0], _NUMBERS):  # such as token ids
            return len(value) * _NUMBER_BYTES
        return _of_items(value, depth + 1, seen)
    if isinstance(value, Mapping):
        return _of_items(value.values(), depth + 1, seen)
    if isinstance(value, BytesColumn):
        return int(lengths_of(value).sum())
    if isinstance(value, Ragged):
        return _of(value.values, depth, seen) + value.offsets.nbytes
    return _of_object(value, depth + 1, {id(value)} if seen is None else seen)


def nbytes(value: object) -> int:
    """Exact for columns, and an estimate for other objects."""
    return _of(value, 0, None)
