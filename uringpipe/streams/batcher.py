"""Shuffles a stream's items, cuts them into batches, and marks where each can be made again."""

import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from uringpipe.columns.operations import Allocate
from uringpipe.machine.memory import Headroom
from uringpipe.plan.keys import hashed
from uringpipe.streams.items import Items, Runs
from uringpipe.streams.place import Place

_PATIENCE_S = 10.0
# The next window is full when this much of the current one has been given out.
_FILLED_BY = 0.8
# A window that is smaller and fills more quickly than this isn't worth holding twice.
_SMALL_ITEMS = 1000
_QUICK_S = 0.3


class Mark(NamedTuple):
    """An item's number in its stream, and its place, which is worked out only for a state."""

    item: int
    place: Callable[[], Place]


class Marked(NamedTuple):
    items: Items
    mark: Callable[[int], Mark]  # for each item, one that is no later than it


def _mark(place: Callable[[int], Place], first: int, index: int) -> Mark:
    return Mark(first + index, partial(place, index))


def _same(mark: Mark, index: int) -> Mark:
    return mark


def in_order(runs: Runs, first: int) -> Iterator[Marked]:
    for run in filter(None, runs):
        yield Marked(run.items, partial(_mark, run.place, first))
        first += len(run.items)


def shuffled(
    runs: Runs, first: int, size: int, key: int, allocate: Allocate
) -> Iterator[Marked | float]:
    """Yields each window, and while one fills, how full it is.

    A window ends with its epoch, so that an epoch's items all come before the next one's. Its
    content follows from its first item alone, so a state needn't list it.
    """
    parts: list[Items] = []

    def window(mark: Mark) -> Marked:
        items = Items.join(parts)
        parts.clear()
        items.merge_blocks(allocate)
        order = np.argsort(hashed(key, mark.item, np.arange(len(items))))
        return Marked(items[order], partial(_same, mark))

    room = size
    for run in runs:
        used = 0
        while run is not None and used < len(run.items):
            if not parts:
                mark = _mark(run.place, first - used, used)
            count = min(room, len(run.items) - used)
            parts.append(run.items if count == len(run.items) else run.items[used : used + count])
            used += count
            first += count
            room -= count
            if not room:
                room = size
                yield window(mark)
        if run is not None:
            yield 1 - room / size
        elif parts:
            room = size
            yield window(mark)


class Batcher:
    """Takes items in order. `mark` is that of the last one taken, or None before the first.

    `marked` may also yield how full its next window is. With `headroom`, each batch then fills that
    a little further if there is memory for both windows, so that no batch waits for all of it.
    """

    def __init__(self, marked: Iterator[Marked | float], headroom: Headroom | None) -> None:
        self._marked = marked
        self._headroom = headroom
        self._current: Marked | None = None
        self._used = 0
        self._coming: Marked | float | Exception | None = 0.0  # None at the end
        self._fills_ahead = False
        self._filling_s = 0.0  # for the coming window
        self.mark: Mark | None = None

    def _fill(self, share: float) -> None:
        """An error waits for its turn."""
        start = time.monotonic()
        try:
            while isinstance(self._coming, float) and self._coming < share:
                self._coming = next(self._marked, None)
        except Exception as error:
            self._coming = error
        self._filling_s += time.monotonic() - start

    def _turn_over(self) -> None:
        self._current = None
        self._used = 0
        self._fill(float("inf"))
        if isinstance(self._coming, Exception):
            raise self._coming
        if isinstance(self._coming, Marked):
            self._current = self._coming
            self._coming = 0.0
            is_felt = len(self._current.items) >= _SMALL_ITEMS or self._filling_s > _QUICK_S
            self._fills_ahead = bool(self._headroom and is_felt and self._headroom.can_double())
        self._filling_s = 0.0

    def _next(self, most: int) -> Items | None:
        if self._current is None or self._used == len(self._current.items):
            self._turn_over()
        if self._current is None:
            return None
        part = self._current.items[self._used : self._used + most]
        self._used += len(part)
        self.mark = self._current.mark(self._used - 1)
        return part

    def skip(self, count: int) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while count and (skipped := self._next(count)):
            count -= len(skipped)
            if count and time.monotonic() > deadline:
                deadline = float("inf")
                warnings.warn(
                    f"rebatch must read past {count:,} more items to reach the start of this pass, "
                    "as it has no saved place nearer to it. Load each rank's own state, and after "
                    "a look at the first batch, call set_epoch(0).",
                    stacklevel=2,
                )

    def take(self, count: int) -> Items | None:
        """Fewer at the end, and then None."""
        parts = []
        while count and (part := self._next(count)):
            parts.append(part)
            count -= len(part)
        if len(parts) == 1 and not self._headroom:  # a part of a window would keep all of it alive
            return parts[0]
        items = Items.join(parts) if parts else None
        if self._fills_ahead and self._current:
            self._fill(self._used / len(self._current.items) / _FILLED_BY)
        return items
