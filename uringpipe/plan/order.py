"""An epoch's order: which record stands at each position.

Records are numbered through the whole data set. An order turns a range of positions into runs of
record numbers, a piece at a time, so that nothing grows with the data set.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from uringpipe.arrays import Ints, offsets_of
from uringpipe.plan.keys import OrderDraw, Permutation, key_of

Range = tuple[int, int]


class Runs(NamedTuple):
    starts: Ints
    counts: Ints


class Order(Protocol):
    def runs(self, start: int, stop: int) -> Iterator[Runs]: ...


PIECE_RECORDS = 16384


def pieces(start: int, stop: int, most: int = PIECE_RECORDS) -> Iterator[Ints]:
    """The range in arrays that start small, for a quick first batch, and grow."""
    size = min(512, most)
    while start < stop:
        yield np.arange(start, min(stop, start + size))
        start += size
        size = min(2 * size, most)


def numbers_in(runs: Runs) -> Iterator[Ints]:
    """Each number of these runs, in pieces."""
    if (runs.counts == 1).all():
        yield runs.starts
        return
    edges = offsets_of(runs.counts)
    shifts = runs.starts - edges[:-1]
    for places in pieces(0, int(edges[-1])):
        yield places + shifts[np.searchsorted(edges, places, "right") - 1]


def cut(runs: Runs, bounds: Ints) -> tuple[Ints, Ints, Ints]:
    """Split runs where they cross `bounds`: each part's unit, its start in it, and its count."""
    ends = runs.starts + runs.counts
    first = np.searchsorted(bounds, runs.starts, "right") - 1
    spans = np.maximum(np.searchsorted(bounds, ends, "left") - first, 0)
    run = np.repeat(np.arange(len(spans)), spans)
    units = first[run] + np.arange(len(run)) - offsets_of(spans)[run]
    starts = np.maximum(runs.starts[run], bounds[units])
    counts = np.minimum(ends[run], bounds[units + 1]) - starts
    filled = counts > 0
    return units[filled], (starts - bounds[units])[filled], counts[filled]


def _one_run(start: int, stop: int) -> Runs:
    return Runs(np.array([start]), np.array([stop - start]))


def _rotate(runs: Runs, shift: int, total: int) -> Runs:
    shifted = Runs(runs.starts + shift, runs.counts)
    return Runs(*cut(shifted, np.array([0, total, 2 * total]))[1:])


class InOrder:
    def runs(self, start: int, stop: int) -> Iterator[Runs]:
        yield _one_run(start, stop)


class Blocks:
    """Blocks of `size` records in random order; with a size of 1, a full permutation."""

    def __init__(self, total: int, size: int, key: int, piece: int = PIECE_RECORDS) -> None:
        self._total = total
        self._size = size
        self._piece = piece
        self._blocks = Permutation(total // size, key_of(key, OrderDraw.PERMUTATION))
        # The shift moves the blocks' edges, and the short block at the end, in each epoch.
        self._shift = key_of(key, OrderDraw.SHIFT) % max(total, 1)

    def runs(self, start: int, stop: int) -> Iterator[Runs]:
        size = self._size
        for places in pieces(start // size, -(-stop // size), self._piece):
            blocks = places.copy()
            whole = places < self._total // size
            blocks[whole] = self._blocks.at(places[whole])
            first = np.maximum(places * size, start)
            counts = np.minimum((places + 1) * size, stop) - first
            yield _rotate(Runs(first + (blocks - places) * size, counts), self._shift, self._total)


class Units:
    """Files or row groups in random order, each read from its start.

    `rotate` starts at a random record, so that even a single file's parts change hands.
    """

    def __init__(self, bounds: Ints, key: int, rotate: bool) -> None:
        count = len(bounds) - 1
        self._total = int(bounds[-1])
        units = Permutation(count, key_of(key, OrderDraw.PERMUTATION)).at(np.arange(count))
        self._starts = bounds[units]
        self._bounds = offsets_of(np.diff(bounds)[units])
        self._shift = key_of(key, OrderDraw.SHIFT) % max(self._total, 1) if rotate else 0

    def runs(self, start: int, stop: int) -> Iterator[Runs]:
        positions = _rotate(_one_run(start, stop), self._shift, self._total)
        places, within, counts = cut(positions, self._bounds)
        yield Runs(self._starts[places] + within, counts)


def runs_over(order: Order, ranges: Iterable[Range]) -> Iterator[Runs]:
    for start, stop in ranges:
        yield from order.runs(start, stop)
