"""Lets a few of many engines have threads and descriptors at a time, while the others rest."""

import threading
import weakref
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Protocol

from uringpipe.engine.settings import Settings

# A seat is good for two workers and their helpers, a ring, and a file for each read in flight.
_SEATS, _HELPERS, _MOST_READS = 4, 2, 32


def seated(settings: Settings) -> Settings:
    """The settings, cut down to what one seat allows."""
    depth = min(settings.queue_depth, _MOST_READS)
    return replace(settings, threads=1, queue_depth=depth, helpers=_HELPERS, frugal=True)


class Sitter(Protocol):
    def try_to_rest(self) -> bool: ...


class Seats:
    """The engine that has gone unused for longest gives up its seat."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._seated: OrderedDict[int, weakref.ref[Sitter]] = OrderedDict()

    @contextmanager
    def taking(self, engine: Sitter) -> Iterator[None]:
        """The engine starts its threads in this block, where no other can take its seat."""
        with self._lock:
            self.leave(engine)
            while len(seated := list(self._seated.items())) >= _SEATS:
                key, reference = seated[0]
                if (other := reference()) and not other.try_to_rest():
                    self.note_use(other)  # its server may have stalled, so another is tried
                else:
                    self._seated.pop(key, None)
            self._seated[id(engine)] = weakref.ref(engine)
            yield

    def note_use(self, engine: Sitter) -> None:
        with suppress(KeyError):
            self._seated.move_to_end(id(engine))

    def leave(self, engine: Sitter) -> None:
        """It takes no lock, as closing must not wait for an engine whose server has stalled."""
        self._seated.pop(id(engine), None)
