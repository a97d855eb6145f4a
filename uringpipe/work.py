"""Work that several threads can share, and the clock that counts their time."""

import threading
import time
from collections.abc import Callable, Generator
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")

# Each yield is (count, f): the work goes on once f(i) has run for each i below count, on any
# threads, and is sent the exceptions that those calls raised, by i.
Work: TypeAlias = Generator[tuple[int, Callable[[int], Any]], dict[int, Exception], Any]

STAGES = ("read", "inflate", "parse", "decode", "augment", "expand", "transform", "collate")


class Clock:
    """The CPU time that one pass has spent in each of the `STAGES`, on any thread."""

    def __init__(self) -> None:
        self.cpu_s = dict.fromkeys(STAGES, 0.0)
        self._lock = threading.RLock()

    def add(self, stage: str, seconds: float) -> None:
        with self._lock:
            self.cpu_s[stage] += seconds

    def call(self, stage: str, function: Callable[..., T], *arguments: Any) -> T:
        """Call the function, and count this thread's time in it."""
        start = time.thread_time()
        try:
            return function(*arguments)
        finally:
            self.add(stage, time.thread_time() - start)
