"""Mixes an expander's items a window at a time, and cuts them into batches."""

import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from uringpipe.plan.keys import hashed
from uringpipe.stages.expand.expander import Expander, Lot, Origin

_PATIENCE_S = 10.0
_ENDED: Any = object()

# The number of an item, and its origin. It is worked out only if a state is asked for.
Mark = Callable[[], tuple[int, Origin]]


def _mark(lot: Lot, first: int, index: int) -> Mark:
    return partial(_marked, lot.origin, first + index, index)


def _marked(origin: Callable[[int], Origin], number: int, index: int) -> tuple[int, Origin]:
    return number, origin(index)


# Items, and for each a mark that is no later than it.
_Marked = tuple[Any, Callable[[int], Mark]]


def unmixed(lots: Iterator[Lot | None], first: int) -> Iterator[_Marked]:
    for lot in filter(None, lots):
        yield lot.items, partial(_mark, lot, first)
        first += len(lot.items)


def mixed(
    lots: Iterator[Lot | None], first: int, expander: Expander, size: int, key: int
) -> Iterator[_Marked]:
    """A window ends with its epoch, so that an epoch's items all come before the next one's."""
    lot, used = next(lots, _ENDED), 0
    while lot is not _ENDED:
        parts: list[Any] = []
        room = size
        while room and isinstance(lot, Lot):
            if used == len(lot.items):
                lot, used = next(lots, _ENDED), 0
                continue
            if not parts:
                mark = _mark(lot, first - used, used)
            parts.append(lot.items[used : used + room])
            used, room = used + len(parts[-1]), room - len(parts[-1])
        if parts:
            order = np.argsort(hashed(key, first, np.arange(size - room)))
            window, parts = expander.join(parts), []
            window = expander.pick(window, order)
            yield window, partial(_always, mark)
            first += len(window)
            del window  # or two would be held while the next one fills
        if lot is None:
            lot, used = next(lots, _ENDED), 0


def _always(mark: Mark, index: int) -> Mark:
    return mark


class Batcher:
    """Takes items in order. `mark` is that of the last one taken, or None before the first."""

    def __init__(self, marked: Iterator[_Marked], expander: Expander) -> None:
        self._marked, self._expander = marked, expander
        self._items: Any = ()
        self._used = 0
        self.mark: Mark | None = None

    def _next(self, most: int) -> Any:
        if self._used == len(self._items):
            self._items, self._used = (), 0
            if (marked := next(self._marked, None)) is None:
                return ()
            self._items, self._mark_of = marked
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
        parts = []
        while count and len(part := self._next(count)):
            parts.append(part)
            count -= len(part)
        return self._expander.join(parts) if parts else None
