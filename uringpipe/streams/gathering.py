"""Makes one batch from rows of several, with a few calls for each column."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from uringpipe.arrays import Ints, offsets_of
from uringpipe.columns import (
    BytesColumn,
    Ragged,
    as_array,
    bytes_over,
    cut_up,
    lengths_of,
    nested,
    take,
)
from uringpipe.columns.operations import Allocate
from uringpipe.engine.mapped import copy_values

_POOLED_BYTES = 1 << 20  # a smaller array comes more quickly from NumPy than from a pool


def _kind(column: Any) -> Any:
    if isinstance(column, np.ndarray | torch.Tensor):
        return column.dtype, column.shape[1:]
    return [_kind(column.values)] if isinstance(column, Ragged) else type(column)


class Table:
    """A batch's columns by name, with arrays in place of tensors, as NumPy's calls cost less."""

    def __init__(self, batch: Any) -> None:
        self.batch = batch
        self.columns: dict[Any, Any] = {}
        for name, column in nested.leaves(batch, (dict, tuple)):
            while name in self.columns:  # "a/b" may be a key, and a key "b" within "a" as well
                name = (name,)
            array = as_array(column)
            self.columns[name] = column if array is None else array
        self._is_flat = type(batch) is dict and batch.keys() == self.columns.keys()

    @cached_property
    def layout(self) -> dict[Any, Any]:
        """Equal for tables whose rows can be gathered into one batch."""
        return {name: _kind(column) for name, column in self.columns.items()}

    def part(self, start: int, stop: int, allocate: Allocate | None) -> Any:
        """A batch of these rows. Without `allocate` it shares their memory."""
        columns = []
        for column in self.columns.values():
            if type(column) is np.ndarray:
                rows = column[start:stop]
                columns.append(torch.from_numpy(_copied([rows], allocate) if allocate else rows))
            else:
                parts = cut_up(column, [start, stop])
                columns.append(_joined(parts, allocate) if allocate else parts[0])
        return self.like_batch(columns)

    def like_batch(self, columns: list[Any]) -> Any:
        """Other columns, in the containers of this batch."""
        if self._is_flat:
            return dict(zip(self.columns, columns, strict=True))
        return nested.map_leaves(lambda *_: columns.pop(0), self.batch, (dict, tuple))


class Pick(NamedTuple):
    """Some rows of one table, and where each goes among the rows that are gathered."""

    rows: Ints
    places: Ints


def gather(tables: Sequence[Table], picks: Sequence[Pick], allocate: Allocate) -> Any:
    """A batch in memory of its own. The tables must have one layout."""
    count = sum(len(pick.rows) for pick in picks)
    order = None  # of the picked rows when they are laid end to end
    if len(picks) > 1:
        places = np.concatenate([pick.places for pick in picks])
        if (places[1:] < places[:-1]).any():
            order = np.empty(count, np.int64)
            order[places] = np.arange(count)
    rows = [pick.rows for pick in picks]
    gathered = []
    for name, first in tables[0].columns.items():
        columns = [table.columns[name] for table in tables]
        if type(first) is not np.ndarray:
            column = _joined(list(map(_part, columns, rows)), allocate)
            gathered.append(column if order is None else take(column, order))
        elif first.nbytes // len(first) * count >= _POOLED_BYTES:
            gathered.append(_large(columns, picks, count, allocate))
        else:
            parts = [array.take(own, 0) for array, own in zip(columns, rows, strict=True)]
            array = np.concatenate(parts) if len(parts) > 1 else parts[0]
            gathered.append(torch.from_numpy(array if order is None else array.take(order, 0)))
    return tables[0].like_batch(gathered)


def empty(shape: Sequence[int], dtype: np.dtype[Any], allocate: Allocate) -> NDArray[Any]:
    """An array with any content."""
    if (size := math.prod(shape) * dtype.itemsize) < _POOLED_BYTES:
        return np.empty(shape, dtype)
    return allocate((size,), torch.uint8).numpy().view(dtype).reshape(shape)


def _large(
    arrays: list[NDArray[Any]], picks: Sequence[Pick], count: int, allocate: Allocate
) -> torch.Tensor:
    """Copies as seldom as it can."""
    gathered = empty((count, *arrays[0].shape[1:]), arrays[0].dtype, allocate)
    for array, (rows, places) in zip(arrays, picks, strict=True):
        if places[-1] - places[0] < len(places):
            array.take(rows, 0, gathered[places[0] : places[-1] + 1], "clip")  # unbuffered
        elif are_consecutive(rows):
            gathered[places] = array[rows[0] : rows[-1] + 1]
        else:
            gathered[places] = array.take(rows, 0)
    return torch.from_numpy(gathered)


def are_consecutive(rows: Ints) -> bool:
    return bool((rows[1:] - rows[:-1] == 1).all())


def _part(column: Any, rows: Ints) -> Any:
    """These rows, without a copy of a Ragged's values if that can be avoided."""
    if isinstance(column, Ragged) and are_consecutive(rows):
        return cut_up(column, [int(rows[0]), int(rows[-1]) + 1])[0]
    return take(column, rows)


def _joined(parts: list[Any], allocate: Allocate) -> Any:
    """A copy of these columns, one after another."""
    first = parts[0]
    if isinstance(first, BytesColumn | Ragged):
        offsets = offsets_of(np.concatenate(list(map(lengths_of, parts))))
        if isinstance(first, Ragged):
            values = _joined([part.values for part in parts], allocate)
            return Ragged(values, torch.from_numpy(offsets))
        data = empty([int(offsets[-1])], np.dtype(np.uint8), allocate)
        copy_values(parts, data, 0)
        return bytes_over(data, offsets[:-1], offsets[1:])
    if not isinstance(first, torch.Tensor):
        return list(chain.from_iterable(parts))
    if as_array(first) is None:
        return torch.cat(parts)
    return torch.from_numpy(_copied([part.numpy() for part in parts], allocate))


def _copied(arrays: list[NDArray[Any]], allocate: Allocate) -> NDArray[Any]:
    if len(arrays) == 1 and arrays[0].nbytes < _POOLED_BYTES:
        return arrays[0].copy()
    joined = empty([sum(map(len, arrays)), *arrays[0].shape[1:]], arrays[0].dtype, allocate)
    return np.concatenate(arrays, out=joined)
