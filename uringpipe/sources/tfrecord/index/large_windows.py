"""Keeps the shuffle window within its bound where records differ in size.

Windows have equal numbers of records, so one with many large records would be too large to hold.
Such a window is read record by record, in the order in which it would have been given out.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

import numpy as np

from uringpipe.arrays import Ints, offsets_of
from uringpipe.engine.extents import Piece, window_order
from uringpipe.plan.order import Runs, cut, numbers_in, pieces
from uringpipe.plan.plans import BOOKKEEPING_BYTES, Arrangement, Plan
from uringpipe.sources.tfrecord.index.locator import Locator

# Windows are sized by the mean, so half of them are a little over.
_TOLERATED_FACTOR = 1.25
_TOLERATED_BYTES = 1 << 20


def _by_window(plan: Iterable[Runs], size: int) -> Iterator[tuple[Runs, int]]:
    """The runs, cut where windows meet, with the number of records before each piece."""
    position = 0
    for runs in plan:
        edges = offsets_of(runs.counts)
        marks = np.sort(np.concatenate([edges, np.arange(-position % size, edges[-1], size)]))
        which, within, counts = cut(Runs(marks[:-1], np.diff(marks)), edges)
        if len(counts):
            yield Runs(runs.starts[which] + within, counts), position
        position += int(edges[-1])


def _windows_of(counts: Ints, position: int, size: int) -> Ints:
    return (position + offsets_of(counts)[:-1]) // size


class _Sizes:
    """Goes through a plan ahead of its reader, to add up each window's bytes."""

    def __init__(self, locator: Locator, plan: Plan[Runs]) -> None:
        self._locator = locator
        self._size = plan.arrangement.window_records
        self._plan = _by_window(plan.pieces, self._size)
        self._first = 0
        self._bytes = np.zeros(0, np.int64)  # of the windows from `_first` on
        self._measured = 0  # records

    def _add(self, runs: Runs, position: int) -> None:
        files, first, counts = cut(runs, self._locator.bounds)
        edges = self._locator.offsets(np.tile(files, 2), np.concatenate([first, first + counts]))
        costs = edges[len(files) :] - edges[: len(files)] + BOOKKEEPING_BYTES * counts
        sums = np.bincount(_windows_of(counts, position, self._size) - self._first, costs).astype(
            np.int64
        )
        sums[: len(self._bytes)] += self._bytes
        self._bytes = sums
        self._measured = position + int(counts.sum())

    def of(self, windows: Ints) -> Ints:
        """The windows must never go down, within a call or from one to the next."""
        self._bytes = self._bytes[windows[0] - self._first :]
        self._first = int(windows[0])
        while self._measured < (windows[-1] + 1) * self._size and (more := next(self._plan, None)):
            self._add(*more)
        sizes: Ints = self._bytes[windows - self._first]
        return sizes


def _arranged(locator: Locator, held: list[Ints], how: Arrangement, window: int) -> Iterator[Piece]:
    numbers = np.concatenate(held)
    held.clear()
    order = window_order(how.window_seed, how.first_window + window, len(numbers))
    for places in pieces(0, len(numbers)):
        piece = locator.single_extents(numbers[order[places]])
        piece.extents["arranged"] = True
        yield piece


def _pieces(
    locator: Locator, plan: Plan[Runs], sizes: _Sizes, most_bytes: float
) -> Iterator[Piece]:
    how = plan.arrangement
    held: list[Ints] = []  # the records so far of a window that is too large
    held_window = -1
    for runs, position in _by_window(plan.pieces, how.window_records):
        windows = _windows_of(runs.counts, position, how.window_records)
        # The windows that can be held are all -1 here, and so stay together.
        large = np.where(sizes.of(windows) > most_bytes, windows, -1)
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(large)) + 1), len(large)]):
            part = Runs(runs.starts[start:stop], runs.counts[start:stop])
            if held and large[start] != held_window:
                yield from _arranged(locator, held, how, held_window)
            if (held_window := int(large[start])) < 0:
                yield locator.extents(part)
            else:
                held.extend(numbers_in(part))
    if held:
        yield from _arranged(locator, held, how, held_window)


def bounded_extents(
    locator: Locator, plan: Plan[Runs], plan_again: Callable[[], Plan[Runs]], half_window_bytes: int
) -> Plan[Piece]:
    """For a plan over plain files whose windows are counted in records.

    A window's size is needed before its first extent, and holding its extents until then could
    take as much memory as its records. So a second copy of the plan is measured.
    """
    most_bytes = max(_TOLERATED_FACTOR * half_window_bytes, half_window_bytes + _TOLERATED_BYTES)
    made = _pieces(locator, plan, _Sizes(locator, plan_again()), most_bytes)
    return Plan(made, plan.arrangement, plan.limit, plan.records)
