"""What a job of another shape has left of an epoch, as an order of its own.

The state says how many steps the old consumers took, and their plans say which records those
were. A *place* here is a position in one old consumer's assignment.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from uringpipe.arrays import Ints, offsets_of
from uringpipe.plan import lanes
from uringpipe.plan.order import PIECE_RECORDS, Order, Runs, cut, numbers_in, runs_over
from uringpipe.plan.request import Request
from uringpipe.plan.shards import Assignment, take

# The places that a consumer had not handed over, ascending.
Unused: TypeAlias = Callable[[Order, Assignment, Request], Runs]
# The order in which a window gives its records, from its key, its number and their count.
WindowOrder: TypeAlias = Callable[[int, int, int], NDArray[Any]]

_ESTIMATED_TURNS = 4096


def _joined(parts: Iterable[Runs]) -> Runs:
    starts, counts = zip(*parts, strict=True)
    return Runs(np.concatenate(starts), np.concatenate(counts))


def _merged(singles: Ints, starts: Ints, stops: Ints) -> Runs:
    """Some single places and some ranges, none overlapping, as the fewest ascending runs."""
    filled = stops > starts
    starts = np.sort(np.concatenate([singles, starts[filled]]))
    stops = np.sort(np.concatenate([singles + 1, stops[filled]]))
    apart = starts[1:] != stops[:-1]
    starts = starts[np.append(True, apart)]
    stops = stops[np.append(apart, True)]
    return Runs(starts, stops - starts)


def after_prefix(_: Order, assignment: Assignment, __: Request) -> Runs:
    """For places that are handed over as they come."""
    return Runs(np.array([assignment.done]), np.array([assignment.length - assignment.done]))


def after_windows(assignment: Assignment, size: int, key: int, shuffled: WindowOrder) -> Runs:
    """For windows of `size` records: the rest of the one that was begun, and all after it."""
    window, drawn = divmod(assignment.done, size)
    start = window * size
    stop = min((window + 1) * size, assignment.length)
    undrawn = shuffled(key, window, stop - start)[drawn:].astype(np.int64)
    return _merged(start + undrawn, np.array([stop]), np.array([assignment.length]))


def _windows(turns: Iterable[lanes.Turn], window_bytes: int) -> Iterator[list[tuple[int, ...]]]:
    """Each window's content, as the extent, start and stop of its parts."""
    parts: list[tuple[int, ...]] = []
    room = window_bytes
    for extent, start, stop, before in turns:
        while start < stop:
            end = min(stop, int(before.searchsorted(before[start] + room)))
            parts.append((extent, start, end))
            room -= int(before[end] - before[start])
            start = end
            if room <= 0:
                yield parts
                parts = []
                room = window_bytes
    yield parts


def after_lanes(
    order: Order,
    assignment: Assignment,
    request: Request,
    costs_at: Callable[[Ints], Ints],
    shuffled: WindowOrder,
) -> Runs:
    """For extents that take turns. `costs_at` gives the bytes that records count as."""
    firsts, counts = _joined(runs_over(order, assignment.ranges))
    edges = offsets_of(counts)
    turns = lanes.turns(len(counts), lambda each: costs_at(firsts[each] + np.arange(counts[each])))
    untaken = edges[:-1].copy()
    drawn = assignment.done
    for window, parts in enumerate(_windows(turns, request.half_window_bytes)):
        extents, starts, stops = np.array(parts).T
        np.maximum.at(untaken, extents, edges[extents] + stops)
        if drawn < (count := int((stops - starts).sum())):
            held = np.concatenate(list(numbers_in(Runs(edges[extents] + starts, stops - starts))))
            undrawn = held[shuffled(request.window_key, window, count)[drawn:]]
            return _merged(undrawn, untaken, edges[1:])
        drawn -= count
    raise AssertionError("a consumer that has places left is in one of its windows")


def after_even_lanes(order: Order, assignment: Assignment) -> Runs:
    """An estimate that needs no sizes: all records are alike, and the window changed nothing."""
    counts = _joined(runs_over(order, assignment.ranges)).counts
    edges = offsets_of(counts)
    left = assignment.done
    untaken = edges[:-1].copy()
    cost = max(1, lanes.TURN_BYTES // (1 + left // _ESTIMATED_TURNS))
    for extent, start, stop, _ in lanes.turns(len(counts), lambda e: np.full(counts[e], cost)):
        untaken[extent] += min(stop - start, left)
        if (left := left - (stop - start)) <= 0:
            break
    return _merged(untaken[:0], untaken, edges[1:])


def _between(runs: Runs, start: int, stop: int) -> Runs:
    """Items `start` to `stop` of the runs laid end to end."""
    wanted = Runs(np.array([start]), np.array([stop - start]))
    which, within, counts = cut(wanted, offsets_of(runs.counts))
    return Runs(runs.starts[which] + within, counts)


def _picked(pieces: Iterable[Runs], places: Runs) -> Iterator[Runs]:
    """What stands at these ascending places of the pieces laid end to end."""
    ends = places.starts + places.counts
    passed = 0
    for runs in pieces:
        edges = passed + offsets_of(runs.counts)
        near = slice(ends.searchsorted(passed, "right"), places.starts.searchsorted(edges[-1]))
        starts = np.maximum(places.starts[near], passed)
        inside = Runs(starts, np.minimum(ends[near], edges[-1]) - starts)
        which, within, counts = cut(inside, edges)
        for first in range(0, len(counts), PIECE_RECORDS):
            part = slice(first, first + PIECE_RECORDS)
            yield Runs(runs.starts[which[part]] + within[part], counts[part])
        passed = int(edges[-1])


class Leftovers:
    """What the consumers of one layer left of an order: the first's, then the second's, and so on.

    Only their counts are worked out at once, as a new consumer needs the places of just a few.
    """

    def __init__(
        self, order: Order, total: int, consumers: list[Request], unused: Unused, windowed: bool
    ) -> None:
        self._order = order
        self._assignments = assignments = [each.assign(total, windowed) for each in consumers]
        self._edges = offsets_of([each.length - each.done for each in assignments])
        self._places = lru_cache(2)(lambda old: unused(order, assignments[old], consumers[old]))
        self.total = int(self._edges[-1])

    def runs(self, start: int, stop: int) -> Iterator[Runs]:
        parts = cut(Runs(np.array([start]), np.array([stop - start])), self._edges)
        for old, first, count in zip(*(each.tolist() for each in parts), strict=True):
            places = _between(self._places(old), first, first + count)
            low = int(places.starts[0])
            high = int(places.starts[-1] + places.counts[-1])
            pieces = runs_over(self._order, take(self._assignments[old].ranges, low, high))
            yield from _picked(pieces, Runs(places.starts - low, places.counts))
