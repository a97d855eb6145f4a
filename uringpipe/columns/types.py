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
_FEW_ROWS = 24  # and so are this few rows
_CACHED_BYTES = 1 << 18  # writing this much twice costs less than one more call for each row

# What a column takes in place of one row's number: a slice, a bool mask, or the rows' numbers.
Index = slice | range | torch.Tensor | NDArray[Any] | list[int]


def _is_one_row(index: object) -> bool:
    return not isinstance(index, slice | range | list) and getattr(index, "ndim", 0) == 0


def _rows_at(index: Index, count: int) -> Ints:
    """The numbers of the rows that an index chooses, by the rules of a tensor's first axis."""
    if isinstance(index, slice):
        return np.arange(*index.indices(count))
    is_byte_mask = isinstance(index, torch.Tensor) and index.dtype == torch.uint8
    rows = index.numpy(force=True) if isinstance(index, torch.Tensor) else np.asarray(index)
    if rows.ndim != 1 or (len(rows) and rows.dtype.kind not in "biu"):
        raise IndexError(
            "a column takes a slice, or a 1-D mask or list of row numbers, and not "
            f"{rows.dtype} of shape {rows.shape}"
        )
    if rows.dtype == bool or is_byte_mask:
        if len(rows) != count:
            raise IndexError(f"a mask of {len(rows)} values doesn't fit a column of {count} rows")
        return np.flatnonzero(rows)
    for row in (rows.min(), rows.max()) if len(rows) else ():
        if not -count <= int(row) < count:
            raise IndexError(f"index {row} is out of range for a column of {count} rows")
    return rows.astype(np.int64) % max(count, 1)


class ListColumn(list[Any]):
    """A list, such as one of texts, that takes a mask or indices as the columns beside it do."""

    def __getitem__(self, index: Any) -> Any:
        if _is_one_row(index):
            return super().__getitem__(index)
        return ListColumn(map(super().__getitem__, _rows_at(index, len(self)).tolist()))


class BytesColumn:
    """A batch of bytes values that stay in one place until they are asked for.

    One index and iteration give `bytes`. A slice, a bool mask or a tensor of indices gives a column
    over the same memory. Pipes make these, or you can from `values`.
    """

    __slots__ = ("_data", "_ends", "_starts")

    def __init__(self, values: Iterable[bytes] = ()) -> None:
        parts = list(values)
        offsets = offsets_of([len(part) for part in parts])
        self._data = memoryview(b"".join(parts))
        self._starts = offsets[:-1]
        self._ends = offsets[1:]

    def __len__(self) -> int:
        return len(self._starts)

    def view(self, index: SupportsIndex) -> memoryview:
        """One value as a read-only memoryview, with no copy. It keeps the column's memory alive."""
        row = operator.index(index)
        return self._data[self._starts[row] : self._ends[row]]

    @property
    def lengths(self) -> torch.Tensor:
        """How many bytes each value has."""
        return torch.from_numpy(self._ends - self._starts)

    @overload
    def __getitem__(self, index: int) -> bytes: ...
    @overload
    def __getitem__(self, index: Index) -> BytesColumn: ...
    def __getitem__(self, index: Any) -> bytes | BytesColumn:
        if _is_one_row(index):
            return self.view(index).tobytes()
        rows = index if isinstance(index, slice) else _rows_at(index, len(self))
        return bytes_over(self._data, self._starts[rows], self._ends[rows])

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
    column._starts = starts
    column._ends = ends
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

    def __getitem__(self, index: SupportsIndex | Index) -> Any:
        """One row. A slice, a bool mask or a tensor of indices gives a Ragged of those rows."""
        if isinstance(index, SupportsIndex) and _is_one_row(index):
            row = range(len(self))[index]
            return self._row(*self.offsets[row : row + 2].tolist())
        if not isinstance(index, slice | range | torch.Tensor | np.ndarray | list):
            raise TypeError(f"a Ragged can't be indexed by a {type(index).__name__}")
        if isinstance(index, slice) and index.step in (None, 1):
            start, stop, _ = index.indices(len(self))
            offsets = self.offsets[start : max(start, stop) + 1]
            return Ragged(self.values[int(offsets[0]) : int(offsets[-1])], offsets - offsets[0])
        return take(self, _rows_at(index, len(self)))

    def __iter__(self) -> Iterator[Any]:
        return (self._row(start, end) for start, end in pairwise(self.offsets.tolist()))

    def padded(self, value: Any = 0, *, length: int | None = None) -> torch.Tensor:
        """A `[B, length, ...]` tensor, by default as long as the longest row. Cuts longer rows."""
        values = self.values.padded(value) if isinstance(self.values, Ragged) else self.values
        if not isinstance(values, torch.Tensor):
            raise TypeError("only a Ragged of numbers can be padded")
        offsets = self.offsets.cpu().numpy()
        lengths = offsets[1:] - offsets[:-1]
        if length is None:
            length = int(lengths.max(initial=0))
        else:
            length = arguments.integer("length", length, 0)
            lengths = np.minimum(lengths, length)
        filler = values.new_full((), value)
        if values.is_cpu and not values.requires_grad:
            rows = np.empty((len(lengths), length, *values.shape[1:]), _as_bits(filler).dtype)
            _fill_rows(rows, _as_bits(values), offsets[:-1], lengths, _as_bits(filler))
            padded = torch.from_numpy(rows)
            return padded if padded.dtype == values.dtype else padded.view(values.dtype)
        places = self.offsets[:-1, None] + torch.arange(length, device=self.offsets.device)
        places = places.masked_fill(places >= self.offsets[1:, None], len(values))
        return torch.cat([values, filler.expand(1, *values.shape[1:])])[places]

    def by_key(self) -> Ragged:
        """For rows that each hold n lists: a Ragged of all first lists, then all second ones, ...

        Its `values` and `lengths` are those of torchrec's `KeyedJaggedTensor`.
        """
        offsets = self.offsets.cpu().numpy()
        counts = np.diff(offsets)
        if not isinstance(self.values, Ragged) or (counts != counts[:1]).any():
            raise ValueError(
                "by_key() needs the same number of lists in each row, as VarLenFeature(key=[...]) "
                "gives"
            )
        lists = np.arange(counts.max(initial=0))[:, None] + offsets[:-1]
        by_key: Ragged = take(self.values, lists.ravel())
        return by_key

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


def _as_bits(tensor: torch.Tensor) -> NDArray[Any]:
    """For copying. NumPy lacks bfloat16, so integers of its size stand in."""
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def _fill_rows(
    rows: NDArray[Any], values: NDArray[Any], starts: Ints, lengths: Ints, filler: NDArray[Any]
) -> None:
    """Begin each row with its span of the values, and end it with the filler."""
    is_short = rows.size <= _LONG_ROW * len(rows)
    fills_all = is_short or rows.nbytes <= _CACHED_BYTES
    if fills_all:
        rows[...] = filler
    if is_short and len(rows) > _FEW_ROWS:
        is_real = np.arange(rows.shape[1]) < lengths[:, None]
        rows[is_real] = _joined_spans(values, starts, offsets_of(lengths))
        return
    for row, (start, count) in enumerate(zip(starts.tolist(), lengths.tolist(), strict=True)):
        rows[row, :count] = values[start : start + count]
        if not fills_all:
            rows[row, count:] = filler


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether it is neither sparse nor nested. Those lack many of torch's operations."""
    return tensor.layout == torch.strided and not tensor.is_nested


def as_array(value: Any) -> NDArray[Any] | None:
    """A tensor's values, if NumPy can hold them. torch would start threads to copy them."""
    is_plain = isinstance(value, torch.Tensor) and value.is_cpu and not value.requires_grad
    return value.numpy() if is_plain and value.dtype != torch.bfloat16 else None


def _items_in(starts: Ints, offsets: Ints) -> Ints:
    """The number of each item in spans that begin at `starts`, and lie at `offsets` when joined."""
    # The numbers rise by one, and jump where a span begins. For short spans np.repeat is slower.
    shifts = starts - offsets[:-1]
    steps = np.ones(offsets[-1] + 1, np.int64)
    steps[0] = shifts[0] if len(shifts) else 0
    np.add.at(steps, offsets[1:-1], shifts[1:] - shifts[:-1])
    return steps.cumsum(out=steps)[:-1]


def _joined_spans(array: NDArray[Any], starts: Ints, offsets: Ints) -> NDArray[Any]:
    """A copy of those items of an array. Nothing between the spans is read."""
    if offsets[-1] <= _LONG_ROW * len(starts):
        return array.take(_items_in(starts, offsets), axis=0)
    spans = map(slice, starts.tolist(), (starts + np.diff(offsets)).tolist())
    return np.concatenate(list(map(array.__getitem__, spans)))


def take(column: Any, rows: Ints) -> Any:
    """These rows of one column, or these steps of one value."""
    if isinstance(column, BytesColumn):
        return bytes_over(column._data, column._starts[rows], column._ends[rows])
    if isinstance(column, torch.Tensor):
        array = as_array(column)
        if array is None:
            return column[torch.from_numpy(rows)]
        return torch.from_numpy(array[rows])
    if isinstance(column, np.ndarray):
        return column[rows]
    if isinstance(column, Ragged):
        bounds = column.offsets.cpu().numpy()
        starts = bounds[:-1][rows]
        offsets = offsets_of(bounds[1:][rows] - starts)
        if (array := as_array(column.values)) is not None:
            values = torch.from_numpy(_joined_spans(array, starts, offsets))
        else:
            values = take(column.values, _items_in(starts, offsets))
        return Ragged(values, torch.from_numpy(offsets).to(column.offsets.device))
    taken = list(map(column.__getitem__, rows.tolist()))
    return tuple(taken) if isinstance(column, tuple) else taken


def map_tensors(value: Any, change: Callable[[torch.Tensor], Any]) -> Any:
    """Nested mappings, lists, tuples and Raggeds, with each tensor changed."""

    def each(name: Any, leaf: Any) -> Any:
        if isinstance(leaf, Ragged):
            return Ragged(map_tensors(leaf.values, change), change(leaf.offsets))
        return change(leaf) if isinstance(leaf, torch.Tensor) else leaf

    return nested.map_leaves(each, value, nested.CONTAINERS)
