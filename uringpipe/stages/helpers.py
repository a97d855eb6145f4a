"""A few threads that call functions for the passes of a crowd.

A `ThreadPoolExecutor` would make the interpreter's exit wait for ever for a stuck transform,
and refuses work once the main thread has returned.
"""

import atexit
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from uringpipe.stages.executor import JOIN_AT_EXIT_S, join_within

_live: "weakref.WeakSet[Helpers]" = weakref.WeakSet()


class Helpers:
    def __init__(self, count: int) -> None:
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._lock, self._stopped = threading.RLock(), False
        self._threads = [
            threading.Thread(target=self._serve, name="uringpipe", daemon=True)
            for _ in range(count)
        ]
        _live.add(self)
        for thread in self._threads:
            thread.start()

    def _serve_once(self) -> bool:
        if (call := self._calls.get()) is None:
            return False
        future, function = call
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)
        return True

    def _serve(self) -> None:
        while self._serve_once():
            pass

    def submit(self, function: Callable[[], Any]) -> "Future[Any]":
        future: Future[Any] = Future()
        with self._lock:
            if self._stopped:
                raise RuntimeError("this iterator was closed")
            self._calls.put((future, function))
        return future

    def stop(self, patience_s: float = 0) -> None:
        """The threads end once they have made the calls that were submitted."""
        with self._lock:
            self._stopped = True
            for _ in self._threads:
                self._calls.put(None)
        if patience_s:
            join_within(self._threads, patience_s)


@atexit.register
def _stop_all() -> None:
    """A thread that the interpreter ends inside OpenCV or torch would abort the process."""
    for helpers in list(_live):
        helpers.stop(JOIN_AT_EXIT_S)
