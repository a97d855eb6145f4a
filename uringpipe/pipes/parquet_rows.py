"""Stretches of decoded Parquet rows, and how they are cut and joined."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from uringpipe.columns import Ints, offsets_of
from uringpipe.pipes.arrow import concatenated

STRETCH_BYTES = 4 << 20


class Part(NamedTuple):
    """Rows of one row group."""

    file: int
    group: int
    start: int
    rows: int


@dataclass(frozen=True)
class Stretch:
    """Rows in order. One that is faulty has an error, and no row in `data`."""

    data: list[Any]  # of RecordBatch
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

    def slice(self, start: int, stop: int) -> "Stretch":
        low, high = self.data_rows()[[start, stop]].tolist() if self.errors else (start, stop)
        data = []
        for batch in self.data:
            if max(low, 0) < min(high, len(batch)):
                data.append(batch.slice(max(low, 0), high - max(low, 0)))
            low, high = low - len(batch), high - len(batch)
        errors = {row - start: e for row, e in self.errors.items() if start <= row < stop}
        return Stretch(data, self.files[start:stop], self.numbers[start:stop], errors)

    def whole(self) -> Any:
        """The sound rows as one RecordBatch; None if there are none."""
        self.data[:] = [batch for batch in self.data if len(batch)]
        if len(self.data) > 1:
            self.data[:] = [concatenated(self.data)]
        return self.data[0] if self.data else None

    def take(self, rows: Ints) -> "Stretch":
        errors, picked = {}, rows
        if self.errors:
            errors = {
                i: self.errors[row] for i, row in enumerate(rows.tolist()) if row in self.errors
            }
            picked = np.delete(self.data_rows()[rows], list(errors))
        data = [self.whole().take(picked)] if len(picked) else []
        return Stretch(data, self.files[rows], self.numbers[rows], errors)


def join(stretches: list[Stretch]) -> Stretch:
    starts = offsets_of([len(stretch) for stretch in stretches]).tolist()
    return Stretch(
        [batch for stretch in stretches for batch in stretch.data],
        np.concatenate([stretch.files for stretch in stretches]),
        np.concatenate([stretch.numbers for stretch in stretches]),
        {
            a + row: e
            for a, s in zip(starts, stretches, strict=False)
            for row, e in s.errors.items()
        },
    )


def regroup(stretches: Iterable[Stretch], size: int, most_bytes: int) -> Iterator[Stretch]:
    """Stretches of a multiple of `size` rows, and then what is left.

    One that has more than `size` rows holds about `most_bytes` or less.
    """
    held: list[Stretch] = []
    count = 0
    for stretch in stretches:
        start, fitting = 0, max(size, most_bytes * len(stretch) // max(stretch.nbytes, 1))
        while count + len(stretch) - start >= size:
            left = min(len(stretch) - start, fitting)
            stop = start + (size - count if held else left - left % size)
            held.append(stretch.slice(start, stop))
            yield _taken(held)
            count, start = 0, stop
        if start < len(stretch):
            held.append(stretch.slice(start, len(stretch)))
            count += len(stretch) - start
        del stretch  # or it would be held while the next is decoded
    if held:
        yield _taken(held)


def _taken(held: list[Stretch]) -> Stretch:
    """Empties the list, so that the pieces are freed once they are copied together."""
    joined = join(held)
    held.clear()
    return joined
