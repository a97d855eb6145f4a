"""Mixes an expander's items a window at a time."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from uringpipe.plan.keys import hashed
from uringpipe.streams.batcher import Mark, Marked, mark_in
from uringpipe.streams.expand.expander import Expander, Lot, Lots

_ENDED: Any = object()


def _always(mark: Mark, index: int) -> Mark:
    return mark


def mixed(
    lots: Lots, first: int, expander: Expander, size: int, key: int
) -> Iterator[Marked | float]:
    """Yields each window, and while one fills, how full it is.

    A window ends with its epoch, so that an epoch's items all come before the next one's. Its
    content follows from its first item alone, so a state needn't list it.
    """
    lot, used = next(lots, _ENDED), 0
    while lot is not _ENDED:
        parts: list[Any] = []
        room = size
        while room and isinstance(lot, Lot):
            if used == len(lot.items):
                yield 1 - room / size
                lot, used = next(lots, _ENDED), 0
                continue
            if not parts:
                mark = mark_in(lot, first - used, used)
            parts.append(lot.items[used : used + room])
            used, room = used + len(parts[-1]), room - len(parts[-1])
        if parts:
            order = np.argsort(hashed(key, first, np.arange(size - room)))
            window, parts = expander.join(parts), []
            window = expander.pick(window, order)
            first += len(window)
            yield window, partial(_always, mark)
            del window
        if lot is None:
            lot, used = next(lots, _ENDED), 0
