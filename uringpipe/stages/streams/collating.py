"""The default way to batch items, which follows the columns that their records came from."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from uringpipe.arrays import offsets_of
from uringpipe.columns import BytesColumn, Ragged
from uringpipe.engine.pool import BufferPool
from uringpipe.stages.collate import collate


def plain_array(value: Any) -> NDArray[Any] | None:
    """A tensor's values, if NumPy can hold them. NumPy copies without starting threads."""
    is_plain = isinstance(value, torch.Tensor) and value.is_cpu and not value.requires_grad
    return value.numpy() if is_plain and value.dtype != torch.bfloat16 else None


def _end_to_end(tensors: list[torch.Tensor]) -> torch.Tensor:
    arrays = [array for array in map(plain_array, tensors) if array is not None]
    return (
        torch.from_numpy(np.concatenate(arrays))
        if len(arrays) == len(tensors)
        else torch.cat(tensors)
    )


def form_of(columns: Any) -> Any:
    """Columns of the same kinds with no rows, which keep no memory alive."""
    if isinstance(columns, dict):
        return {name: form_of(column) for name, column in columns.items()}
    if isinstance(columns, Ragged):
        return Ragged(form_of(columns.values), torch.zeros(1, dtype=torch.int64))
    if isinstance(columns, torch.Tensor):
        return columns.new_empty((0, *columns.shape[1:]))
    return [] if isinstance(columns, list) else BytesColumn()


def _size(value: Any) -> Any:
    return len(value) if isinstance(value, list) else getattr(value, "shape", None)


def _can_be_ragged(values: list[Any]) -> bool:
    if all(isinstance(value, torch.Tensor) and value.ndim for value in values):
        return len({value.shape[1:] for value in values}) == 1
    return all(isinstance(value, list) for value in values)


def _column(values: list[Any], form: Any, as_read: bool, pool: BufferPool, where: str) -> Any:
    first = values[0]
    if isinstance(form, dict) and all(
        isinstance(value, dict) and value.keys() == first.keys() for value in values
    ):
        return {
            key: _column(
                [v[key] for v in values], form.get(key), as_read, pool, f"the values of {key!r}"
            )
            for key in first
        }
    if not isinstance(form, Ragged | list) or not (as_read or len(set(map(_size, values))) > 1):
        return collate(values, pool, where)
    if isinstance(form, list) or not _can_be_ragged(values):
        return values
    offsets = torch.from_numpy(offsets_of(list(map(len, values))))
    if isinstance(first, torch.Tensor):
        return Ragged(_end_to_end(values), offsets)
    steps = [step for value in values for step in value]
    return Ragged(_column(steps, form.values, True, pool, where) if steps else form.values, offsets)


def collate_items(items: list[Any], form: Any, as_read: bool, pool: BufferPool) -> Any:
    """Values that vary are batched as in `form`. If the items are records `as_read`, all are."""
    try:
        return _column(
            items,
            form if as_read or not isinstance(form, list) else None,
            as_read,
            pool,
            "the items",
        )
    except ValueError as error:
        raise ValueError(*error.args) from None  # `collate` has a private kind of its own
