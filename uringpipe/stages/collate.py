"""The default way to batch transformed records."""

from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from uringpipe.arrays import offsets_of
from uringpipe.columns import BytesColumn, Ragged
from uringpipe.engine.pool import BufferPool
from uringpipe.stages.rows import Rows


class _Uneven(ValueError):
    """Values that differ in their shapes or keys."""


def _as_array(value: Any) -> Any:
    plain = isinstance(value, torch.Tensor) and value.is_cpu and not value.requires_grad
    return value.numpy() if plain and value.dtype != torch.bfloat16 else value


def _stack(values: list[Any], pool: BufferPool, where: str) -> Any:
    shapes = sorted({tuple(value.shape) for value in values})
    if len(shapes) > 1:
        raise _Uneven(
            f"{where} can't be stacked, having the shapes {shapes[0]} and {shapes[-1]}: "
            "bring them to one shape, or pass collate=list"
        )
    arrays = list(map(_as_array, values))
    if not all(isinstance(a, np.ndarray) and a.dtype == arrays[0].dtype for a in arrays):
        return default_collate(values)
    # NumPy copies on this thread, where torch would start a pool of its own for each.
    dtype = torch.from_numpy(np.empty(0, arrays[0].dtype)).dtype
    batch = pool.empty((len(arrays), *shapes[0]), dtype)
    np.stack(arrays, out=batch.numpy())
    return batch


def collate(records: list[Any], pool: BufferPool, where: str = "the records") -> Any:
    """Stack tensors, arrays and numbers, within dicts and tuples. Anything else is listed."""
    first = records[0]
    if isinstance(first, torch.Tensor) or (
        isinstance(first, np.ndarray) and first.dtype.kind in "biufc"
    ):
        return _stack(records, pool, where)
    if isinstance(first, dict):
        if any(record.keys() != first.keys() for record in records):
            raise _Uneven(f"{where} have different keys: pass collate=list")
        return {k: collate([r[k] for r in records], pool, f"the values of {k!r}") for k in first}
    if isinstance(first, tuple):
        parts = enumerate(zip(*records, strict=True))
        columns = [collate(list(part), pool, f"the values at index {i}") for i, part in parts]
        return type(first)(*columns) if hasattr(first, "_fields") else tuple(columns)
    if isinstance(first, bytes):
        return BytesColumn(records)
    if isinstance(first, int | float | np.number | np.bool_):
        return default_collate(records)
    return records


def _ragged_like(rows: list[Any], column: Ragged, pool: BufferPool, where: str) -> Ragged:
    offsets = torch.from_numpy(offsets_of(list(map(len, rows))))
    if not isinstance(rows[0], torch.Tensor):
        items = [item for row in rows for item in row]
        values = _collate_like(items, column.values, pool, where) if items else column.values[:0]
        return Ragged(values, offsets)
    if len({row.shape[1:] for row in rows}) > 1:
        return _stack(rows, pool, where)  # type: ignore[no-any-return]
    return Ragged(torch.cat(rows), offsets)


def _collate_like(records: list[Any], column: Any, pool: BufferPool, where: str) -> Any:
    """As `collate`, but values that vary are batched as the column that they came from was."""
    first = records[0]
    if isinstance(column, list):
        return records
    if isinstance(column, Ragged) and all(
        isinstance(r, list) or (isinstance(r, torch.Tensor) and r.ndim) for r in records
    ):
        lengths = list(map(len, records))
        if len(set(lengths)) > 1 or set(lengths) == set(column.lengths.tolist()):
            return _ragged_like(records, column, pool, where)
    if isinstance(column, dict) and all(
        isinstance(record, dict) and record.keys() == first.keys() for record in records
    ):
        return {
            key: _collate_like(
                [r[key] for r in records], column.get(key), pool, f"the values of {key!r}"
            )
            for key in first
        }
    return collate(records, pool, where)


def is_collated(columns: Any) -> bool:
    """Whether taking these columns apart and collating their records would give them again."""
    return all(
        isinstance(column, torch.Tensor | BytesColumn)
        or (isinstance(column, list) and all(isinstance(value, str) for value in column))
        for column in (columns.values() if isinstance(columns, dict) else columns)
    )


def collate_transformed(rows: Rows, columns: Any, pool: BufferPool) -> Any:
    """The batch of some transformed records, which were taken from `columns`."""
    records = rows.columns
    if any(record is None for record in records) and any(r is not None for r in records):
        raise TypeError(
            f"{rows.describe([record is None for record in records].index(True))}: the transform "
            "returned None for this record. It must return a record for each one that it is given; "
            "to drop some, use .filter() on a pipe without a batch_size."
        )
    try:
        return collate(records, pool)
    except _Uneven as error:
        # Without features the records are dicts in a list, and only dicts are listed again.
        if isinstance(columns, list) and not isinstance(records[0], dict):
            raise ValueError(*error.args) from None
    try:
        return _collate_like(records, columns, pool, "the records")
    except _Uneven as error:
        raise ValueError(*error.args) from None
