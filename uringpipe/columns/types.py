"""The columns of a batch that aren't plain tensors.

Neither class is a registered Sequence, so a DataLoader passes them on whole.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any, SupportsIndex, overload

import numpy as np
import torch
from numpy.typing import NDArray

from uringpipe import arguments
from uringpipe.arrays import Ints, offsets_of
from uringpipe.columns import nested

# Rows with more values than this are quicker to copy one by one than through an index of values.
_LONG_ROW = 100


class BytesColumn:
    """A batch of bytes values that stay in one place until they are asked for.

    `len`, indexing and iteration give `bytes`. Pipes make these, or you can from `values`.
    """

    __slots__ = ("_data", "_ends", "_starts")

    def __init__(self, values: Iterable[bytes] = ()) -> None:
        parts = list(values)
        offsets = offsets_of([len(part) for part in parts])
        self._data = memoryview(b"".join(parts))
        self._starts, self._ends = offsets[:-1], offsets[1:]

    def __len__(self) -> int:
        return len(self._starts)

    def view(self, index: SupportsIndex) -> memoryview:
        """One value as a read-only memoryview, with no copy. It keeps the column's memory alive."""
        row = operator.index(index)
        return self._data[self._starts[row] : self._ends[row]]

    @overload
    def __getitem__(self, index: SupportsIndex) -> bytes: ...
    @overload
    def __getitem__(self, index: slice) -> BytesColumn: ...
    def __getitem__(self, index: SupportsIndex | slice) -> bytes | BytesColumn:
        if isinstance(index, slice):
            return bytes_over(self._data, self._starts[index], self._ends[index])
        return self.view(index).tobytes()

    def _views(self) -> Iterator[memoryview]:
        spans = map(slice, self._starts.tolist(), self._ends.tolist())
        return map(self._data.__getitem__, spans)

    def __iter__(self) -> Iterator[bytes]:
        return map(memoryview.tobytes, self._views())

    def tolist(self) -> list[bytes]:
        """A copy of each value."""
        return list(self)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, BytesColumn | list):
            return NotImplemented
        return self.tolist() == list(other)

    def __repr__(self) -> str:
        return f"BytesColumn({len(self)} values, {(self._ends - self._starts).sum()} bytes)"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack_bytes, (b"".join(self._views()), self._ends - self._starts)


def bytes_over(data: Any, starts: Ints, ends: Ints) -> BytesColumn:
    """A column of the given spans of a buffer."""
    column = BytesColumn.__new__(BytesColumn)
    column._data = memoryview(data).toreadonly()
    column._starts, column._ends = starts, ends
    return column


def _unpack_bytes(data: Any, lengths: Ints) -> BytesColumn:
    offsets = offsets_of(lengths)
    return bytes_over(data, offsets[:-1], offsets[1:])


class Ragged:
    """A batch of rows of different lengths: row i is `values[offsets[i]:offsets[i + 1]]`.

    `values` is a tensor, a BytesColumn, a list, or, where each row has rows of its own, a Ragged.
    `offsets` is an int64 tensor with one more entry than there are rows.
    """

    __slots__ = ("offsets", "values")

    def __init__(self, values: Any, offsets: torch.Tensor) -> None:
        self.values = values
        self.offsets = offsets

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> torch.Tensor:
        """How many values each row has."""
        return self.offsets.diff()

    def _row(self, start: int, end: int) -> Any:
        part = self.values[start:end]
        return part if isinstance(part, torch.Tensor) else list(part)

    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        if isinstance(index, slice):
            start, stop, step = index.indices(len(self))
            if step != 1:
                return take(self, np.arange(start, stop, step))
            offsets = self.offsets[start : max(start, stop) + 1]
            return Ragged(self.values[int(offsets[0]) : int(offsets[-1])], offsets - offsets[0])
        row = range(len(self))[index]
        return self._row(*self.offsets[row : row + 2].tolist())

    def __iter__(self) -> Iterator[Any]:
        return (self._row(start, end) for start, end in pairwise(self.offsets.tolist()))

    def padded(self, value: Any = 0, *, length: int | None = None) -> torch.Tensor:
        """A `[B, length, ...]` tensor, by default as long as the longest row. Cuts longer rows."""
        values = self.values.padded(value) if isinstance(self.values, Ragged) else self.values
        if not isinstance(values, torch.Tensor):
            raise TypeError("only a Ragged of numbers can be padded")
        if length is None:
            length = int(self.lengths.max()) if len(self) else 0
        length = arguments.integer("length", length, 0)
        filler = values.new_full((1, *values.shape[1:]), value)
        places = self.offsets[:-1, None] + torch.arange(length, device=self.offsets.device)
        places = places.masked_fill(places >= self.offsets[1:, None], len(values))
        return torch.cat([values, filler])[places]

    def to(self, device: Any, non_blocking: bool = False) -> Ragged:
        """A copy with its tensors on the device. Bytes stay where they are."""
        target = torch.device(device)
        moved: Ragged = map_tensors(self, lambda t: t.to(target, non_blocking=non_blocking))
        return moved

    def pin_memory(self) -> Ragged:
        """A copy in pinned memory, as `DataLoader(pin_memory=True)` asks for."""
        pinned: Ragged = map_tensors(self, torch.Tensor.pin_memory)
        return pinned

    def __repr__(self) -> str:
        return f"Ragged({len(self)} rows, {len(self.values)} values)"


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether it is neither sparse nor nested. Those lack many of torch's operations."""
    return tensor.layout == torch.strided and not tensor.is_nested


def as_array(value: Any) -> NDArray[Any] | None:
    """A tensor's values, if NumPy can hold them. torch would start threads to copy them."""
    is_plain = isinstance(value, torch.Tensor) and value.is_cpu and not value.requires_grad
    return value.numpy() if is_plain and value.dtype != torch.bfloat16 else None


def take(column: Any, rows: Ints) -> Any:
    """These rows of one column, or these steps of one value."""
    if isinstance(column, torch.Tensor):
        array = as_array(column)
        return column[torch.from_numpy(rows)] if array is None else torch.from_numpy(array[rows])
    if isinstance(column, np.ndarray):
        return column[rows]
    if isinstance(column, BytesColumn):
        return bytes_over(column._data, column._starts[rows], column._ends[rows])
    if isinstance(column, Ragged):
        bounds = column.offsets.cpu().numpy()
        starts, lengths = bounds[:-1][rows], np.diff(bounds)[rows]
        offsets = offsets_of(lengths)
        array = as_array(column.values)
        if array is not None and offsets[-1] > _LONG_ROW * len(rows):
            spans = map(slice, starts.tolist(), (starts + lengths).tolist())
            joined = torch.from_numpy(np.concatenate(list(map(array.__getitem__, spans))))
            return Ragged(joined, torch.from_numpy(offsets))
        items = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
        return Ragged(
            take(column.values, items), torch.from_numpy(offsets).to(column.offsets.device)
        )
    values = [column[row] for row in rows.tolist()]
    return tuple(values) if isinstance(column, tuple) else values


def map_tensors(value: Any, change: Callable[[torch.Tensor], Any]) -> Any:
    """Nested mappings, lists, tuples and Raggeds, with each tensor changed."""

    def each(name: Any, leaf: Any) -> Any:
        if isinstance(leaf, Ragged):
            return Ragged(map_tensors(leaf.values, change), change(leaf.offsets))
        return change(leaf) if isinstance(leaf, torch.Tensor) else leaf

    return nested.map_leaves(each, value, nested.CONTAINERS)
