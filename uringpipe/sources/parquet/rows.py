"""Slabs of decoded Parquet rows, and how they are cut and joined."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from uringpipe.arrays import Ints, offsets_of
from uringpipe.sources.parquet.arrow import concatenated

if TYPE_CHECKING:
    from pyarrow import RecordBatch

SLAB_BYTES = 4 << 20


class Part(NamedTuple):
    """Rows of one row group."""

    file: int
    group: int
    start: int
    rows: int


@dataclass(frozen=True)
class Slab:
    """Rows in order. One that is faulty has an error, and no row in `data`."""

    data: list[RecordBatch]
    files: Ints
    numbers: Ints
    errors: dict[int, Exception]

    def __len__(self) -> int:
        return len(self.files)

    @property
    def nbytes(self) -> int:
        return sum(batch.nbytes for batch in self.data if len(batch))

    def data_rows(self) -> Ints:
        """Where each row is in `data`, and then where that ends."""
        sound = np.ones(len(self), np.int64)
        sound[list(self.errors)] = 0
        return offsets_of(sound)

    def slice(self, start: int, stop: int) -> Slab:
        low, high = self.data_rows()[[start, stop]].tolist() if self.errors else (start, stop)
        data = []
        for batch in self.data:
            if max(low, 0) < min(high, len(batch)):
                data.append(batch.slice(max(low, 0), high - max(low, 0)))
            low = low - len(batch)
            high = high - len(batch)
        errors = {row - start: e for row, e in self.errors.items() if start <= row < stop}
        return Slab(data, self.files[start:stop], self.numbers[start:stop], errors)

    def whole(self) -> RecordBatch:
        """The sound rows as one RecordBatch; None if there are none."""
        self.data[:] = [batch for batch in self.data if len(batch)]
        if len(self.data) > 1:
            self.data[:] = [concatenated(self.data)]
        return self.data[0] if self.data else None

    def take(self, rows: Ints) -> Slab:
        errors = {}
        picked = rows
        if self.errors:
            errors = {
                i: self.errors[row] for i, row in enumerate(rows.tolist()) if row in self.errors
            }
            picked = np.delete(self.data_rows()[rows], list(errors))
        data = [self.whole().take(picked)] if len(picked) else []
        return Slab(data, self.files[rows], self.numbers[rows], errors)


def join(slabs: list[Slab]) -> Slab:
    starts = offsets_of([len(slab) for slab in slabs]).tolist()
    return Slab(
        [batch for slab in slabs for batch in slab.data],
        np.concatenate([slab.files for slab in slabs]),
        np.concatenate([slab.numbers for slab in slabs]),
        {a + row: e for a, s in zip(starts, slabs, strict=False) for row, e in s.errors.items()},
    )


def regroup(slabs: Iterable[Slab], size: int, most_bytes: int) -> Iterator[Slab]:
    """Slabs of a multiple of `size` rows, and then what is left.

    One that has more than `size` rows holds about `most_bytes` or less.
    """
    held: list[Slab] = []
    count = 0
    for slab in slabs:
        start = 0
        fitting = max(size, most_bytes * len(slab) // max(slab.nbytes, 1))
        while count + len(slab) - start >= size:
            left = min(len(slab) - start, fitting)
            stop = start + (size - count if held else left - left % size)
            held.append(slab.slice(start, stop))
            yield _taken(held)
            count = 0
            start = stop
        if start < len(slab):
            held.append(slab.slice(start, len(slab)))
            count += len(slab) - start
        del slab  # or it would be held while the next is decoded
    if held:
        yield _taken(held)


def _taken(held: list[Slab]) -> Slab:
    """Empties the list, so that the slabs are freed once they are copied together."""
    joined = join(held)
    held.clear()
    return joined
