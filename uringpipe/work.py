"""Work that several threads can share, and the clock that counts their time."""

import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, count, repeat
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")


@dataclass(frozen=True)
class UserCalls:
    """Calls of a user's code, which may be faster on fewer threads."""

    count: int
    function: Callable[[int], object]
    make_rows: bool = False  # each returns one row, and the rows may be cut short after any


@dataclass(frozen=True)
class RowSizes:
    """What each row is about to take. The work goes on once it has room, maybe with fewer rows."""

    bytes: NDArray[np.int64]


# After (count, f), the work goes on once f(i) has run for each i below count, on any threads. It is
# sent the exceptions that those calls raised, by i.
Request: TypeAlias = tuple[int, Callable[[int], object]] | UserCalls | RowSizes
Work: TypeAlias = Generator[Request, dict[int, Exception], Any]

STAGES = ("read", "inflate", "parse", "decode", "augment", "expand", "transform", "collate")

_CPU_S_BETWEEN_TIMINGS = 0.1
# A timed step stands for no more than this part of those before it, for the sake of short passes.
_LARGEST_SHARE = 1 / 8
_GOLDEN = 0.6180339887


def _stretches() -> Iterator[Iterable[int]]:
    began = time.process_time()
    done = 0
    steps = 1
    for turn in count():
        # The timed step moves about, or it could keep missing work that comes at a fixed period.
        before = int(turn * _GOLDEN % 1 * steps)
        yield chain(repeat(0, before), (steps,), repeat(0, steps - 1 - before))
        done += steps
        share = _CPU_S_BETWEEN_TIMINGS / (time.process_time() - began + 1e-9)
        steps = max(1, int(done * min(share, _LARGEST_SHARE)))


def weights() -> Iterator[int]:
    """For each of a series of like steps, how many its time stands for. 0 leaves it untimed.

    Reading a thread's clock is a system call, at which the kernel often gives the core away while
    the GIL is held. So of cheap steps, about one is timed for each 100 ms of the process's CPU.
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
        began = time.perf_counter()
        start = time.thread_time()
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
