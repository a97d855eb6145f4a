"""Segments: the runs of rows from which a streamed pipe's shuffle windows are made.

A segment's length follows from encoded sizes, and its weight is the size that it would have as one
Arrow batch. Both decide the shuffled order, so neither may change. A segment can be far too large
for memory, so it is decoded in slabs, and weighed from those.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from uringpipe.arrays import offsets_of
from uringpipe.errors import import_extra
from uringpipe.sources.parquet.arrow import arrow, is_any_list

if TYPE_CHECKING:
    from pyarrow import Array, RecordBatch
    from pyarrow.parquet import RowGroupMetaData

_ARRAY_BYTES = 2**31 - 2


def segment_rows(
    group: RowGroupMetaData, names: list[str], segment_bytes: int, batch_rows: int
) -> int:
    """The length of a row group's segments, given the names of the stored columns that are read."""
    chunks = map(group.column, range(group.num_columns))
    roots = tuple(f"{name}." for name in names)
    chosen = [chunk for chunk in chunks if f"{chunk.path_in_schema}.".startswith(roots)]
    row_bytes = sum(chunk.total_uncompressed_size for chunk in chosen) // group.num_rows
    rows: int = min(65536, segment_bytes // max(row_bytes, 8 * len(chosen), 1))
    return max(rows - rows % batch_rows, batch_rows)


class Overflows:
    """A segment also ends where a column with 32-bit offsets would outgrow one Arrow array."""

    def __init__(self) -> None:
        self._used: Counter[int] = Counter()

    def rows_in(self, stored: RecordBatch) -> list[int]:
        """Before which rows of the segment's next slab that happens."""
        pa = arrow()
        cuts = set()
        for i, array in enumerate(stored.columns):
            if array.type not in (pa.binary(), pa.string()):
                continue
            first, last = np.frombuffer(array.buffers()[1], np.int32)[
                [array.offset, array.offset + len(array)]
            ].tolist()
            self._used[i] += last - first
            if self._used[i] > _ARRAY_BYTES:
                lengths = import_extra("pyarrow.compute", "parquet").binary_length(array)
                offsets = offsets_of(lengths.fill_null(0).to_numpy())
                room = _ARRAY_BYTES - (self._used[i] - offsets[-1])
                row = int(np.searchsorted(offsets, room, "right")) - 1
                self._used[i] = int(offsets[-1] - offsets[row])
                cuts.add(row)
        return sorted(cuts)


def _bitmaps(array: Array) -> Iterator[tuple[int, bool]]:
    """For each bitmap that an array of this type can have, its length and whether this has it."""
    types = arrow().types
    yield len(array), array.buffers()[0] is not None
    if types.is_boolean(array.type):
        yield len(array), True
    elif is_any_list(array.type):
        yield from _bitmaps(array.values)
    elif types.is_struct(array.type):
        for i in range(array.type.num_fields):
            yield from _bitmaps(array.field(i))


class Scale:
    """Adds up a segment's weight. Only bitmaps take other room in slabs than in one batch."""

    def __init__(self) -> None:
        self._bytes = 0
        self._bits: Any = 0
        self._present: Any = False

    def add(self, batch: RecordBatch) -> None:
        found = [bitmap for array in batch.columns for bitmap in _bitmaps(array)]
        bits, present = np.array(found, np.int64).reshape(-1, 2).T
        self._bytes += batch.nbytes - int(((bits + 7) // 8) @ present)
        self._bits = self._bits + bits
        self._present = self._present | present

    @property
    def weight(self) -> int:
        return self._bytes + int(np.sum((self._bits + 7) // 8 * self._present))
