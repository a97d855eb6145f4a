"""Work that several threads can share, and the clock that counts their time."""

import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import chain, repeat
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")

# Each yield is (count, f): the work goes on once f(i) has run for each i below count, on any
# threads, and is sent the exceptions that those calls raised, by i.
Work: TypeAlias = Generator[tuple[int, Callable[[int], Any]], dict[int, Exception], Any]

STAGES = ("read", "inflate", "parse", "decode", "augment", "expand", "transform", "collate")

_S_BETWEEN_TIMINGS = 0.005
# A timed step stands for no more than this part of those before it, so short passes are exact.
_LARGEST_SHARE = 1 / 64


def _stretches() -> Iterator[Iterable[int]]:
    began, done, steps = time.perf_counter(), 0, 1
    while True:
        yield repeat(0, steps - 1)
        yield (steps,)
        done += steps
        # The pace is that of the whole series, as steps come in bursts.
        share = _S_BETWEEN_TIMINGS / (time.perf_counter() - began + 1e-9)
        steps = max(1, int(done * min(share, _LARGEST_SHARE)))


def weights() -> Iterator[int]:
    """For each of a series of like steps, how many its time stands for. 0 leaves it untimed.

    Reading a thread's clock is a system call. So of steps that follow each other quickly, about one
    in 5 ms is timed.
    """
    return chain.from_iterable(_stretches())


class Clock:
    """The time that one pass's threads have spent in each of the `STAGES`."""

    def __init__(self) -> None:
        self.cpu_s = dict.fromkeys(STAGES, 0.0)
        self.wait_s = dict.fromkeys(STAGES, 0.0)  # within a call, but on no core
        self._lock = threading.RLock()

    def add(self, stage: str, seconds: float, wait_s: float = 0.0) -> None:
        with self._lock:
            self.cpu_s[stage] += seconds
            self.wait_s[stage] += wait_s

    def call(self, stage: str, function: Callable[..., T], *arguments: Any, weight: int = 1) -> T:
        """Call the function, and count this thread's time in it `weight` times."""
        if not weight:
            return function(*arguments)
        began, start = time.perf_counter(), time.thread_time()
        try:
            return function(*arguments)
        finally:
            spent = time.thread_time() - start
            waited = max(time.perf_counter() - began - spent, 0.0)
            self.add(stage, weight * spent, weight * waited)

    def timing(self, stage: str, function: Callable[[], T]) -> Callable[[], T]:
        """The function, counted by `weights`, for one that is called again and again."""
        upcoming = weights()

        def timed() -> T:
            weight = next(upcoming)
            return self.call(stage, function, weight=weight) if weight else function()

        return timed
