"""Does a pass's Python work when its batch is asked for, on the threads of a crowd.

A finished batch in hand for each of hundreds of pipes would fit no budget.
"""

import os
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from uringpipe.stages.crowd import Crowd
from uringpipe.stages.helpers import Helpers
from uringpipe.stages.rows import Work


class OnDemand:
    """Stands in for an `OrderedPool`, which describes the arguments."""

    def __init__(
        self,
        crowd: Crowd,
        pull: Callable[[], Work | None],
        *,
        interrupt: Callable[[], None],
        on_exit: Callable[[], None] = lambda: None,
        threads: int,
        size_of: Callable[[Any], int],
    ) -> None:
        self._crowd, self._pull, self._interrupt = crowd, pull, interrupt
        self._on_exit, self._threads, self._size_of = on_exit, threads, size_of
        self._busy = threading.Lock()
        self._pid, self._closed = os.getpid(), False
        self._max_bytes, self._wait_s = 0, 0.0
        crowd.join(self)

    def _check_open(self) -> None:
        if self._pid != os.getpid():
            raise RuntimeError("this iterator belongs to the process that started it")
        if self._closed:
            raise RuntimeError("this iterator was closed")

    def _call_each(
        self, helpers: Helpers, count: int, step: Callable[[int], None]
    ) -> dict[int, Exception]:
        errors: dict[int, Exception] = {}
        rows = iter(range(count))

        def serve() -> None:
            for row in rows:
                if self._closed:
                    return
                try:
                    step(row)
                except Exception as error:
                    errors[row] = error

        others = [helpers.submit(serve) for _ in range(1, min(count, self._threads))]
        serve()
        for other in others:
            if not other.cancel():
                other.result()
        return errors

    def next(self) -> Any:
        """The next result, or None at the end."""
        self._check_open()
        try:
            with self._busy:
                self._check_open()
                return self._make()
        finally:
            self._release_if_closed()

    def _make(self) -> Any:
        start = time.perf_counter()
        if (work := self._pull()) is None:
            return None
        # Never on the caller's thread, whose autocast or default device would reach a transform.
        helpers = self._crowd.helpers()
        result = helpers.submit(partial(self._finish, helpers, work)).result()
        self._max_bytes = max(self._max_bytes, self._size_of(result))
        self._wait_s += time.perf_counter() - start
        return result

    def _finish(self, helpers: Helpers, work: Work) -> Any:
        errors: Any = None
        try:
            while True:
                errors = self._call_each(helpers, *work.send(errors))
                self._check_open()
        except StopIteration as end:
            return end.value

    def stats(self) -> dict[str, Any]:
        return {"max_channel_bytes": self._max_bytes, "consumer_wait_s": self._wait_s}

    def _release_if_closed(self) -> None:
        """It falls to whichever ends last: `close`, or a `next` on another thread."""
        if not (self._closed and self._busy.acquire(blocking=False)):
            return
        try:
            self._crowd.leave(self)
            self._on_exit()
            # These refer back to the owner, whose memory shouldn't wait for the collector.
            self._pull = self._on_exit = lambda: None
        finally:
            self._busy.release()

    def close(self) -> None:
        if self._pid != os.getpid():
            return
        self._closed = True
        self._interrupt()
        self._release_if_closed()
