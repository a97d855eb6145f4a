"""A subset: which record of the whole data set stands at each of a pipe's own positions.

An order is made over the positions, as if they were a data set, and is then turned into records.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from uringpipe.arrays import Ints, offsets_of
from uringpipe.plan.order import Range, Runs, cut, numbers_in
from uringpipe.plan.records import RecordNumbers, Records, compact

_PICKS_IN_PIECE = 1 << 16


class Picks(NamedTuple):
    """Some records from each of some runs, for files that are read from their start."""

    runs: Runs  # each lies in one file, and starts and ends with a picked record
    counts: Ints  # of the records picked from each run
    numbers: Ints  # of all those records. Within a run they never go down


class Spans:
    """A subset that is a few runs of records."""

    def __init__(self, starts: Ints, counts: Ints) -> None:
        self._starts = starts
        self._counts = counts
        self._edges = offsets_of(counts)

    @classmethod
    def over(cls, ranges: Sequence[Range]) -> "Spans":
        starts, stops = np.array(ranges, np.int64).reshape(-1, 2).T
        return cls(starts, np.maximum(stops - starts, 0))

    def __len__(self) -> int:
        return int(self._edges[-1])

    def at(self, positions: Ints) -> Ints:
        spans = np.searchsorted(self._edges, positions, "right") - 1
        numbers: Ints = (self._starts - self._edges[:-1])[spans] + positions
        return numbers

    def _runs(self, positions: Runs) -> Runs:
        spans, within, counts = cut(positions, self._edges)
        return Runs(self._starts[spans] + within, counts)

    def runs(self, positions: Runs) -> Iterator[Runs]:
        yield self._runs(positions)

    def divides(self, start: int, stop: int) -> bool:
        """Whether it may matter to this subset which record of a range has which number."""
        edges = np.concatenate([self._starts, self._starts + self._counts])
        return bool(((edges > start) & (edges < stop)).any())

    def cut_parts(self, bounds: Ints) -> list[int]:
        """Of the parts between these bounds, those within which a run starts or stops."""
        edges = np.concatenate([self._starts, self._starts + self._counts])
        inner = np.setdiff1d(edges, bounds)
        return sorted(set((np.searchsorted(bounds, inner) - 1).tolist()))

    def select(self, records: Records | None) -> "Subset":
        """The subset of this one that the `records` option names."""
        if records is None:
            return self
        chosen = range(len(self))[records] if isinstance(records, slice) else records
        if not len(chosen):
            return Spans.over([])
        highest = max(chosen[0], chosen[-1]) if isinstance(chosen, range) else chosen.highest
        if highest >= len(self):
            raise ValueError(
                f"records holds the number {highest:,}, and this data set has {len(self):,} "
                "records, numbered from 0"
            )
        if isinstance(chosen, RecordNumbers):
            positions = chosen.array
        elif chosen.step == 1:
            return Spans(*self._runs(Runs(np.array([chosen.start]), np.array([len(chosen)]))))
        else:
            positions = np.arange(chosen.start, chosen.stop, chosen.step)
        if len(self._starts) == 1 and not self._starts[0]:
            return Listed(positions)
        return Listed(compact(self.at(positions), int((self._starts + self._counts).max())))

    def visits(self, bounds: Ints, any_order: bool) -> "Visits":
        files, within, counts = cut(Runs(self._starts, self._counts), bounds)
        return Visits(Spans(bounds[files] + within, counts), offsets_of(counts))


class Listed:
    """A subset that names each of its records."""

    def __init__(self, numbers: NDArray[Any]) -> None:
        self._numbers = numbers

    def __len__(self) -> int:
        return len(self._numbers)

    def at(self, positions: Ints) -> Ints:
        return self._numbers[positions].astype(np.int64, copy=False)

    def runs(self, positions: Runs) -> Iterator[Runs]:
        for numbers in map(self.at, numbers_in(positions)):
            firsts = np.flatnonzero(np.diff(numbers, prepend=-2) != 1)
            yield Runs(numbers[firsts], np.diff(firsts, append=len(numbers)))

    def divides(self, start: int, stop: int) -> bool:
        return True

    @cached_property
    def _ascends(self) -> bool:
        return bool((self._numbers[1:] >= self._numbers[:-1]).all())

    @cached_property
    def _sorted(self) -> "Listed":
        return self if self._ascends else Listed(np.sort(self._numbers))

    def visits(self, bounds: Ints, any_order: bool) -> "Visits":
        if any_order or self._ascends:
            numbers = self._sorted._numbers
            # Bounds of another type would have all the numbers converted.
            narrow = np.minimum(bounds, int(numbers[-1]) + 1).astype(numbers.dtype)
            return Visits(self._sorted, np.unique(np.searchsorted(numbers, narrow)))
        files = np.searchsorted(bounds, self._numbers, "right")
        turns = (files[1:] != files[:-1]) | (self._numbers[1:] < self._numbers[:-1])
        return Visits(self, np.concatenate([[0], np.flatnonzero(turns) + 1, [len(self)]]))


Subset: TypeAlias = Spans | Listed


class Visits(NamedTuple):
    """A subset cut into visits: positions whose records one reading of one file gives in order."""

    subset: Subset
    edges: Ints

    def records_passed(self, bounds: Ints, leads: Ints) -> int:
        """How many records are read, wanted or not, if a visit to a file starts up to its `leads`
        early."""
        firsts = self.subset.at(self.edges[:-1])
        lasts = self.subset.at(self.edges[1:] - 1)
        files = np.searchsorted(bounds, lasts, "right") - 1
        return int((lasts + 1 - np.maximum(bounds[files], firsts - leads[files])).sum())

    def reads(self, positions: Runs) -> Iterator[Runs | Picks]:
        if isinstance(self.subset, Spans):
            yield from self.subset.runs(positions)
            return
        visits, within, counts = cut(positions, self.edges)
        starts = self.edges[visits] + within
        # A visit stays in one piece, as each part of it would read the file again.
        turns = np.flatnonzero(np.diff(offsets_of(counts)[:-1] // _PICKS_IN_PIECE, prepend=-1))
        for first, last in pairwise([*turns.tolist(), len(counts)]):
            part = Runs(starts[first:last], counts[first:last])
            numbers = np.concatenate(list(map(self.subset.at, numbers_in(part))))
            edges = offsets_of(part.counts)
            lowest = numbers[edges[:-1]]
            highest = numbers[edges[1:] - 1]
            yield Picks(Runs(lowest, highest + 1 - lowest), part.counts, numbers)
