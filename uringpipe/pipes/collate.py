"""The default way to batch transformed records."""

from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from uringpipe.columns import BytesColumn
from uringpipe.engine.pool import Pool


def _as_array(value: Any) -> Any:
    plain = isinstance(value, torch.Tensor) and value.is_cpu and not value.requires_grad
    return value.numpy() if plain and value.dtype != torch.bfloat16 else value


def _stack(values: list[Any], pool: Pool, where: str) -> Any:
    shapes = sorted({tuple(value.shape) for value in values})
    if len(shapes) > 1:
        raise ValueError(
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


def collate(records: list[Any], pool: Pool, where: str = "the records") -> Any:
    """Stack tensors, arrays and numbers, within dicts and tuples. Anything else is listed."""
    first = records[0]
    if isinstance(first, torch.Tensor) or (
        isinstance(first, np.ndarray) and first.dtype.kind in "biufc"
    ):
        return _stack(records, pool, where)
    if isinstance(first, dict):
        if any(record.keys() != first.keys() for record in records):
            raise ValueError(f"{where} have different keys: pass collate=list")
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
