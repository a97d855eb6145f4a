"""What is done to a column of any kind, and to a batch of them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch

from uringpipe.arrays import Ints
from uringpipe.columns import nested
from uringpipe.columns.types import BytesColumn, Ragged, as_array, map_tensors, take

T = TypeVar("T")

Allocate = Callable[[Sequence[int], torch.dtype], torch.Tensor]

_NO_ROWS = np.zeros(0, np.int64)
_BATCHES = (dict, tuple)  # in a batch, a list is a column


def select(batch: Any, rows: Ints) -> Any:
    """These rows of each column."""
    return nested.map_leaves(lambda _, column: take(column, rows), batch, _BATCHES)


def lengths_of(column: Any) -> Ints:
    """The length of each row's value. Raise TypeError if those have none."""
    if isinstance(column, Ragged):
        offsets: Ints = column.offsets.cpu().numpy()
        return offsets[1:] - offsets[:-1]
    if isinstance(column, BytesColumn):
        return column._ends - column._starts
    if isinstance(column, torch.Tensor) and column.ndim > 1:
        return np.full(len(column), column.shape[1])
    if not isinstance(column, list):
        raise TypeError("these values have no length")
    return np.array(list(map(len, column)), np.int64)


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
        levels = []
        rows = np.arange(len(column))
        while isinstance(column, Ragged):
            levels.append(column.offsets)
            rows = np.repeat(rows, lengths_of(column))
            column = column.values
        return cls(column, rows, tuple(levels))

    def column(self, values: Any) -> Any:
        """The column again, with other values."""
        for offsets in reversed(self.levels):
            values = Ragged(values, offsets)
        return values

    def by_row(self, by_value: Mapping[int, T]) -> dict[int, T]:
        """For each row, what the first of its values has."""
        return {int(self.rows[i]): by_value[i] for i in sorted(by_value, reverse=True)}
