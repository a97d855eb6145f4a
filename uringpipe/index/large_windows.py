"""Keeps the shuffle window within its bound where records differ in size.

Windows have equal numbers of records, so one with many large records would be too large to hold.
Such a window is read record by record, in the order in which it would have been given out.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from uringpipe.arrays import offsets_of
from uringpipe.engine.extents import Piece, window_order
from uringpipe.index.index import Index
from uringpipe.plan.order import Runs, cut, numbers_in, pieces
from uringpipe.plan.plans import BOOKKEEPING_BYTES, Arrangement, Plan

# Windows are sized by the mean, so half of them are a little over.
_TOLERATED_FACTOR, _TOLERATED_BYTES = 1.25, 1 << 20
# More extents than this wait for their window's end as runs, which are an eighth of the size.
_HELD_EXTENTS = 4096


def _cut_at_windows(runs: Runs, position: int, size: int) -> Runs:
    edges = offsets_of(runs.counts)
    windows = np.arange(-position % size, edges[-1], size)
    marks = np.union1d(edges, windows)
    which, within, counts = cut(Runs(marks[:-1], np.diff(marks)), edges)
    return Runs(runs.starts[which] + within, counts)


class _Windows:
    def __init__(self, index: Index, how: Arrangement, most_bytes: float) -> None:
        self._index, self._how, self._most_bytes = index, how, most_bytes
        self._position = how.first_window * how.window_records
        self._held: list[Piece | Runs] = []  # the start of the window that `_position` is in
        self._held_bytes = 0.0

    def _as_runs(self, part: Piece | Runs) -> Runs:
        if isinstance(part, Runs):
            return part
        starts = self._index.bounds[part.extents["file"]] + part.extents["first"]
        return Runs(starts, part.extents["count"].copy())

    def _release(self) -> Iterator[Piece]:
        held, self._held = self._held, []
        for part in held:
            yield self._index.extents(part) if isinstance(part, Runs) else part

    def _release_arranged(self, window: int) -> Iterator[Piece]:
        held, self._held = self._held, []
        numbers = np.concatenate([n for part in held for n in numbers_in(self._as_runs(part))])
        order = window_order(self._how.window_seed, window, len(numbers))
        for places in pieces(0, len(numbers)):
            piece = self._index.single_extents(numbers[order[places]])
            piece.extents["arranged"] = True
            yield piece

    def _hold(self, piece: Piece, start: int, stop: int) -> None:
        if start < stop:
            part = replace(piece, extents=piece.extents[start:stop])
            self._held.append(part if len(piece.extents) <= _HELD_EXTENTS else self._as_runs(part))

    def _add(self, runs: Runs) -> Iterator[Piece]:
        size = self._how.window_records
        piece = self._index.extents(_cut_at_windows(runs, self._position, size))
        counts, first = piece.extents["count"], self._position // size
        positions = self._position + offsets_of(counts)
        self._position = int(positions[-1])
        windows, complete = positions[:-1] // size - first, self._position // size - first
        costs = piece.extents["length"] + BOOKKEEPING_BYTES * counts
        sizes = np.bincount(windows, costs, complete + 1).astype(np.float64)
        sizes[0] += self._held_bytes
        edges, at = np.searchsorted(windows, np.arange(complete + 1)).tolist(), 0
        for window in np.flatnonzero(sizes[:complete] > self._most_bytes).tolist():
            if window:
                yield from self._release()
                yield replace(piece, extents=piece.extents[at : edges[window]])
            self._hold(piece, edges[window], at := edges[window + 1])
            yield from self._release_arranged(first + window)
        if complete:
            yield from self._release()
            yield replace(piece, extents=piece.extents[at : edges[-1]])
        self._hold(piece, edges[-1], len(counts))
        self._held_bytes = sizes[-1]

    def pieces(self, plan: Iterable[Runs]) -> Iterator[Piece]:
        for runs in plan:
            yield from self._add(runs)
        if self._held_bytes > self._most_bytes:
            yield from self._release_arranged(self._position // self._how.window_records)
        yield from self._release()


def bounded_extents(index: Index, plan: Plan[Runs], half_window_bytes: int) -> Plan[Piece]:
    """For a plan over plain files whose windows are counted in records."""
    most_bytes = max(_TOLERATED_FACTOR * half_window_bytes, half_window_bytes + _TOLERATED_BYTES)
    windows = _Windows(index, plan.arrangement, most_bytes)
    return Plan(windows.pieces(plan.pieces), plan.arrangement, plan.limit, plan.records)
