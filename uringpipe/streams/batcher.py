"""Cuts a stream's items into batches, and keeps a mark from which it can be made again."""

import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from uringpipe.machine.memory import Headroom
from uringpipe.streams.expand.expander import Expander, Lot, Lots, Origin

_PATIENCE_S = 10.0
# The next window is full when this much of the current one has been given out.
_FILLED_BY = 0.8
# A window that is smaller and fills more quickly than this isn't worth holding twice.
_SMALL_ITEMS, _QUICK_S = 1000, 0.3

# The number of an item, and its origin. It is worked out only if a state is asked for.
Mark = Callable[[], tuple[int, Origin]]

# Items, and for each a mark that is no later than it.
Marked = tuple[Any, Callable[[int], Mark]]


def mark_in(lot: Lot, first: int, index: int) -> Mark:
    return partial(_marked, lot.origin, first + index, index)


def _marked(origin: Callable[[int], Origin], number: int, index: int) -> tuple[int, Origin]:
    return number, origin(index)


def unmixed(lots: Lots, first: int) -> Iterator[Marked]:
    for lot in filter(None, lots):
        yield lot.items, partial(mark_in, lot, first)
        first += len(lot.items)


class Batcher:
    """Takes items in order. `mark` is that of the last one taken, or None before the first.

    `marked` may also yield how full its next window is. With `headroom`, each batch then fills that
    a little further if there is memory for both windows, so that no batch waits for all of it.
    """

    def __init__(
        self, marked: Iterator[Marked | float], expander: Expander, headroom: Headroom | None
    ) -> None:
        self._marked, self._expander, self._headroom = marked, expander, headroom
        self._items: Any = ()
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
        self._items, self._used = (), 0
        self._fill(float("inf"))
        if isinstance(self._coming, Exception):
            raise self._coming
        if isinstance(self._coming, tuple):
            (self._items, self._mark_of), self._coming = self._coming, 0.0
        is_felt = len(self._items) >= _SMALL_ITEMS or self._filling_s > _QUICK_S
        self._fills_ahead = bool(self._headroom and is_felt and self._headroom.can_double())
        self._filling_s = 0.0

    def _next(self, most: int) -> Any:
        if self._used == len(self._items):
            self._turn_over()
            if not len(self._items):
                return ()
        part = self._items[self._used : self._used + most]
        self._used += len(part)
        self.mark = self._mark_of(self._used - 1)
        return part

    def skip(self, count: int) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while count and (skipped := len(self._next(count))):
            count -= skipped
            if count and time.monotonic() > deadline:
                deadline = float("inf")
                warnings.warn(
                    f"rebatch must read past {count:,} more items to reach the start of this pass, "
                    "as it has no saved place nearer to it. Load each rank's own state, and after "
                    "a look at the first batch, call set_epoch(0).",
                    stacklevel=2,
                )

    def take(self, count: int) -> Any:
        """Fewer at the end, and then None."""
        parts, left = [], count
        while left and len(part := self._next(left)):
            parts.append(part)
            left -= len(part)
        if self._fills_ahead:
            self._fill(self._used / max(len(self._items), 1) / _FILLED_BY)
        return self._expander.join(parts) if parts else None
