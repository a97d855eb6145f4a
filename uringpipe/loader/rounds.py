"""Names each round, which is one epoch of a DataLoader, so that its workers agree on it.

A name has two parts. One tells the loader's workers from those that were started before them. The
other counts the rounds of a persistent worker.

That count needs a look at the call stack. torch tells only datapipes that a round has begun. A pipe
inside another data set sees just calls of `iter`, and can't tell a new round from a wrapper that
loops over it. The one thing that torch does make anew for each round is a fetcher, which is a local
variable of the worker's loop.
"""

import itertools
import os
import threading
import time
import weakref
from typing import Any

from torch.utils.data import get_worker_info

from uringpipe.loader import stack
from uringpipe.loader.torch_internals import BEING_MADE, innermost_fetcher


class _Launches(threading.local):
    """Counts the processes that a thread starts. A DataLoader starts its workers in a row."""

    _threads = itertools.count()

    def __init__(self) -> None:
        self.thread = next(self._threads)
        self.count = 0
        self.popen: weakref.ref[Any] | None = None


class _Rounds:
    """Counts a persistent worker's epochs, by the fetcher that its loader makes for each."""

    def __init__(self) -> None:
        self.launch = (0, 0)
        self.count = 0
        self.fetcher: weakref.ref[Any] | None = None


_launches = _Launches()
_rounds = _Rounds()


def of_spawn(popen: Any) -> tuple[int, int]:
    """The name of the process that is being spawned, for `adopt` in that process."""
    if _launches.popen is None or _launches.popen() is not popen:
        _launches.popen = weakref.ref(popen)
        _launches.count += 1
    return _launches.thread, _launches.count


def adopt(launch: tuple[int, int]) -> None:
    _rounds.launch = launch
    _rounds.count = 0
    _rounds.fetcher = None


def _current_fetcher() -> Any:
    """That of the worker's main thread."""
    if stack.is_main_thread():
        return innermost_fetcher(stack.calls())
    while (fetcher := innermost_fetcher(stack.calls_of_main_thread())) is BEING_MADE:
        time.sleep(0.001)
    return fetcher


def earlier_rounds() -> int:
    """How many rounds this worker has had before its current one."""
    if fetcher := _current_fetcher():
        if _rounds.fetcher is not None and _rounds.fetcher() is not fetcher:
            _rounds.count += 1
        _rounds.fetcher = weakref.ref(fetcher)
    return _rounds.count


def round_name(seed_calls: int) -> list[int]:
    """`seed_calls` counts the epochs exactly where the loader sees a datapipe, and is else 0."""
    worker = get_worker_info()
    assert worker is not None
    thread, launches = _rounds.launch
    earlier = earlier_rounds()
    return [thread, launches - worker.id, seed_calls or earlier]


def _count_fork() -> None:
    _launches.count += 1


os.register_at_fork(
    before=_count_fork, after_in_child=lambda: adopt((_launches.thread, _launches.count))
)
