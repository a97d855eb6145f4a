"""Takes a batch apart, into smaller batches or into records."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, repeat
from typing import Any

import numpy as np
import torch

from uringpipe.columns.operations import copied
from uringpipe.columns.types import BytesColumn, Ragged, as_array


def cut_up(batch: Any, edges: list[int]) -> list[Any]:
    """The rows between neighbouring edges, for a column or a dict of them, without copying.

    Each part's tensors have storages of their own size, as pickling one takes its whole storage.
    """
    if isinstance(batch, dict):
        parts = zip(*(cut_up(column, edges) for column in batch.values()), strict=True)
        return [dict(zip(batch, part, strict=True)) for part in parts] or [{} for _ in edges[1:]]
    if isinstance(batch, tuple):
        return list(zip(*(cut_up(column, edges) for column in batch), strict=True))
    if (array := as_array(batch)) is not None:
        return [torch.from_numpy(array[start:stop]) for start, stop in pairwise(edges)]
    if isinstance(batch, Ragged):
        offsets = batch.offsets.numpy()
        values = cut_up(batch.values, offsets[edges].tolist())
        return [
            Ragged(part, torch.from_numpy(offsets[start : stop + 1] - offsets[start]))
            for part, (start, stop) in zip(values, pairwise(edges), strict=True)
        ]
    return [batch[start:stop] for start, stop in pairwise(edges)]


def _copies(tensor: torch.Tensor, parts: Iterable[slice] | None) -> Iterator[torch.Tensor]:
    """Each of these parts, or each row, with no Python code run for it."""
    try:
        array = tensor.numpy()
    except TypeError:  # NumPy lacks bfloat16
        return map(torch.clone, tensor if parts is None else map(tensor.__getitem__, parts))
    return map(
        torch.from_numpy, map(np.array, array if parts is None else map(array.__getitem__, parts))
    )


def split(batch: Any, copies_bytes: bool = True) -> Iterator[Any]:
    """A batch's records. Each owns its memory, so keeping or sending one leaves the rest behind.

    They are made as they are taken, which lets one reuse the cache lines of the last. Without
    `copies_bytes`, a record's list of bytes is a BytesColumn that is still part of the batch.
    """
    if isinstance(batch, dict):
        return map(dict, map(zip, repeat(list(batch)), split(tuple(batch.values()), copies_bytes)))
    if isinstance(batch, tuple):
        return zip(*(split(column, copies_bytes) for column in batch), strict=True)
    if isinstance(batch, torch.Tensor):
        return _copies(batch, None)
    if isinstance(batch, Ragged):
        parts = [slice(*bounds) for bounds in pairwise(batch.offsets.tolist())]
        if isinstance(batch.values, torch.Tensor):
            return _copies(batch.values, parts)
        if isinstance(batch.values, BytesColumn) and not copies_bytes:
            return map(batch.values.__getitem__, parts)
        return map(list(split(batch.values)).__getitem__, parts)
    items: Iterator[Any] = iter(batch)
    return items


def stacked_if_alike(steps: Any) -> Any:
    """A list of tensors of one shape and dtype as one tensor, and anything else as it is."""
    if not (isinstance(steps, list) and all(isinstance(step, torch.Tensor) for step in steps)):
        return steps
    if len({(step.shape, step.dtype) for step in steps}) != 1:
        return steps
    if steps[0].dtype == torch.bfloat16:
        return torch.stack(steps)
    return torch.from_numpy(np.stack([step.numpy() for step in steps]))  # torch would start threads


def split_stacking(names: Sequence[str], batch: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """As `split`, but a record's list in one of these fields is stacked if its items are alike."""
    for record in split(batch):
        yield record | {name: stacked_if_alike(record[name]) for name in names}


def _owned(part: Any) -> Any:
    if isinstance(part, Ragged):
        return Ragged(_owned(part.values), part.offsets)
    return copied(part) if isinstance(part, torch.Tensor) else list(part)


def owned_rows(column: Ragged) -> Iterator[Any]:
    """Each row as a copy, which keeps none of the others alive."""
    return map(_owned, cut_up(column.values, column.offsets.tolist()))


def _ragged_rows(column: Any) -> Iterator[Any]:
    if isinstance(column, Ragged) and isinstance(column.values, Ragged):
        return owned_rows(column)
    return split(column)


def split_ragged(batch: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """As `split`, but a row that has rows of its own is one Ragged, and not a list of them."""
    rows = zip(*map(_ragged_rows, batch.values()), strict=True)
    return map(dict, map(zip, repeat(list(batch)), rows))
