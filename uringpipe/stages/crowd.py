"""What many passes use together, where each of a few would have its own."""

import threading

from uringpipe.engine.jpeg import Renderer
from uringpipe.engine.pool import BufferPool
from uringpipe.engine.seats import Seats
from uringpipe.stages.helpers import Helpers

# For Python, and as many for images. With the seats' 16, that leaves a few of 32 for the caller.
MOST_THREADS = 6


class Crowd:
    """Its threads start when a member needs them, and end when the last member leaves."""

    def __init__(self) -> None:
        self.seats = Seats()
        self._lock = threading.RLock()
        self._members: set[int] = set()
        self._pool: BufferPool | None = None
        self._renderer: Renderer | None = None
        self._helpers: Helpers | None = None

    def pool(self, keep_bytes: int) -> BufferPool:
        """One for all, since a pool takes a huge page for each size of buffer."""
        self._pool = self._pool or BufferPool(keep_bytes)
        return self._pool

    def renderer(self, threads: int) -> Renderer:
        with self._lock:
            self._renderer = self._renderer or Renderer(threads)
            return self._renderer

    def helpers(self) -> Helpers:
        with self._lock:
            self._helpers = self._helpers or Helpers(MOST_THREADS)
            return self._helpers

    def join(self, member: object) -> None:
        with self._lock:
            self._members.add(id(member))

    def leave(self, member: object) -> None:
        with self._lock:
            self._members.discard(id(member))
            if self._members:
                return
            renderer, helpers = self._renderer, self._helpers
            self._renderer = self._helpers = None
        if renderer:
            renderer.stop()
        if helpers:
            helpers.stop()
