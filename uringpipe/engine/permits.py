"""Lets only a few of many engines have threads, a ring and open files at a time.

An engine needs a permit for those. To free one, the engine that was used longest ago finishes
reading ahead and is then suspended. Its batches can still be taken, and it asks for a permit again
when the last of them goes.
"""

import threading
import weakref
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Protocol

from uringpipe.engine.settings import Settings

_PERMITS = 4
# A permit is good for two threads and their helpers, a ring, and a file for each read in flight.
_HELPERS = 2
_MOST_READS = 32


def within_permit(settings: Settings) -> Settings:
    """The settings, cut down to what one permit allows."""
    depth = min(settings.queue_depth, _MOST_READS)
    return replace(settings, threads=1, queue_depth=depth, helpers=_HELPERS, frugal=True)


class Suspendable(Protocol):
    def try_to_suspend(self) -> bool: ...


class Permits:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._holders: OrderedDict[int, weakref.ref[Suspendable]] = OrderedDict()  # by last use

    @contextmanager
    def acquiring(self, engine: Suspendable) -> Iterator[None]:
        """The engine starts its threads in this block, where no other can take its permit."""
        with self._lock:
            self.release(engine)
            while len(holders := list(self._holders.items())) >= _PERMITS:
                key, reference = holders[0]
                if (other := reference()) and not other.try_to_suspend():
                    self.note_use(other)  # its server may have stalled, so another is tried
                else:
                    self._holders.pop(key, None)
            self._holders[id(engine)] = weakref.ref(engine)
            yield

    def note_use(self, engine: Suspendable) -> None:
        with suppress(KeyError):
            self._holders.move_to_end(id(engine))

    def release(self, engine: Suspendable) -> None:
        """It takes no lock, as closing must not wait for an engine whose server has stalled."""
        self._holders.pop(id(engine), None)
