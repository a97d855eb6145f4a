"""What is done to a column of any kind, and to a batch of them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from uringpipe.arrays import Ints, offsets_of
from uringpipe.columns import nested
from uringpipe.columns.types import BytesColumn, Ragged, as_array, joined_bytes, map_tensors, take

T = TypeVar("T")

Allocate = Callable[[Sequence[int], torch.dtype], torch.Tensor]

_NO_ROWS = np.zeros(0, np.int64)
_POOLED_BYTES = 1 << 16  # a smaller array comes more quickly from NumPy than from a pool
_BATCHES = (dict, tuple)  # in a batch, a list is a column


def select(batch: Any, rows: Ints) -> Any:
    """These rows of each column."""
    return nested.map_leaves(lambda _, column: take(column, rows), batch, _BATCHES)


def lengths_of(column: Any) -> Ints:
    """The length of each row's value. Raise TypeError if those have none."""
    if isinstance(column, Ragged):
        return np.diff(column.offsets.numpy())
    if isinstance(column, BytesColumn):
        return column.lengths.numpy()
    if isinstance(column, torch.Tensor) and column.ndim > 1:
        return np.full(len(column), column.shape[1])
    if not isinstance(column, list):
        raise TypeError("these values have no length")
    return np.array(list(map(len, column)), np.int64)


def _layout(name: Any, column: Any) -> Any:
    if isinstance(column, torch.Tensor):
        return column.dtype, column.shape[1:]
    return [_layout(name, column.values)] if isinstance(column, Ragged) else type(column)


def layout_of(batch: Any) -> Any:
    """A value that is equal for batches whose rows can be gathered into one."""
    return nested.map_leaves(_layout, batch, _BATCHES)


class Pick(NamedTuple):
    """Some rows of one batch, and where each goes among the rows that are gathered."""

    rows: Ints
    places: Ints


def gather(batches: list[Any], picks: Sequence[Pick], allocate: Allocate) -> Any:
    """One batch, in memory of its own, from some rows of each of these. All have one layout."""
    order = np.empty(sum(len(pick.rows) for pick in picks), np.int64)
    order[np.concatenate([pick.places for pick in picks])] = np.arange(len(order))
    is_in_order = bool((order[1:] > order[:-1]).all())

    def gathered(columns: list[Any]) -> Any:
        if (array := as_array(columns[0])) is not None:
            return _gathered_tensors(columns, picks, array, allocate)
        joined = _joined([take(c, pick.rows) for c, pick in zip(columns, picks, strict=True)])
        return joined if is_in_order else take(joined, order)

    return nested.zip_leaves(gathered, batches, _BATCHES)


def _gathered_tensors(
    columns: list[torch.Tensor], picks: Sequence[Pick], first: NDArray[Any], allocate: Allocate
) -> torch.Tensor:
    shape = (sum(len(pick.rows) for pick in picks), *first.shape[1:])
    if math.prod(shape) * first.itemsize < _POOLED_BYTES:
        gathered = torch.from_numpy(array := np.empty(shape, first.dtype))
    else:
        gathered = allocate(shape, columns[0].dtype)
        array = gathered.numpy()
    if len(columns) == 1:
        first.take(picks[0].rows, 0, array, "clip")  # any other mode copies twice
        return gathered
    for column, pick in zip(columns, picks, strict=True):
        array[pick.places] = column.numpy().take(pick.rows, 0)
    return gathered


def _joined(columns: list[Any]) -> Any:
    """Columns that `take` has made, one after another."""
    first = columns[0]
    if isinstance(first, BytesColumn):
        return joined_bytes(columns)
    if isinstance(first, Ragged):
        values = _joined([column.values for column in columns])
        if len(columns) == 1:
            return Ragged(values, first.offsets)
        offsets = offsets_of(np.concatenate(list(map(lengths_of, columns))))
        return Ragged(values, torch.from_numpy(offsets))
    if len(columns) == 1:
        return first
    if not isinstance(first, torch.Tensor):
        return list(chain.from_iterable(columns))
    if as_array(first) is None:
        return torch.cat(columns)
    return torch.from_numpy(np.concatenate([column.numpy() for column in columns]))


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone() if (array := as_array(tensor)) is None else torch.from_numpy(array.copy())


def copied(value: Any) -> Any:
    """With memory of its own, so it keeps nothing else alive, and may be changed in place."""
    return value.copy() if isinstance(value, np.ndarray) else map_tensors(value, _copy)


def _emptied(name: Any, column: Any) -> Any:
    if isinstance(column, Ragged):
        return Ragged(empty_like(column.values), torch.from_numpy(np.zeros(1, np.int64)))
    if isinstance(column, torch.Tensor):
        return take(column, _NO_ROWS)
    return BytesColumn() if isinstance(column, BytesColumn) else []


def empty_like(batch: Any) -> Any:
    """Columns of the same kinds with no rows, which keep no memory alive."""
    return nested.map_leaves(_emptied, batch, _BATCHES)


def nest(values: list[Any], shape: Sequence[int]) -> Any:
    """Arrange a flat list as nested lists. One size may be -1."""
    if not shape:
        return values[0]
    known = abs(math.prod(shape))
    first, *rest = (len(values) // known if size == -1 else size for size in shape)
    width = math.prod(rest)
    return [nest(values[i * width : (i + 1) * width], rest) for i in range(first)]


@dataclass(frozen=True)
class Flat:
    """The innermost values of a column, which may be a Ragged of any depth or none."""

    values: Any
    rows: Ints  # the column's row for each value
    levels: tuple[torch.Tensor, ...]  # the offsets of each Ragged, outermost first

    @classmethod
    def of(cls, column: Any) -> "Flat":
        levels, rows = [], np.arange(len(column))
        while isinstance(column, Ragged):
            levels.append(column.offsets)
            rows, column = np.repeat(rows, np.diff(column.offsets.numpy())), column.values
        return cls(column, rows, tuple(levels))

    def column(self, values: Any) -> Any:
        """The column again, with other values."""
        for offsets in reversed(self.levels):
            values = Ragged(values, offsets)
        return values

    def by_row(self, by_value: Mapping[int, T]) -> dict[int, T]:
        """For each row, what the first of its values has."""
        return {int(self.rows[i]): by_value[i] for i in sorted(by_value, reverse=True)}
