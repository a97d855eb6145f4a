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
import sys
import threading
import time
import weakref
from typing import Any

from torch.utils.data import get_worker_info

from uringpipe.loader.torch_internals import BEING_MADE, fetcher_above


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


_launches, _rounds = _Launches(), _Rounds()


def of_spawn(popen: Any) -> tuple[int, int]:
    """The name of the process that is being spawned, for `adopt` in that process."""
    if _launches.popen is None or _launches.popen() is not popen:
        _launches.popen, _launches.count = weakref.ref(popen), _launches.count + 1
    return _launches.thread, _launches.count


def adopt(launch: tuple[int, int]) -> None:
    _rounds.launch, _rounds.count, _rounds.fetcher = launch, 0, None


def _current_fetcher() -> Any:
    """That of the worker's main thread."""
    main = threading.main_thread()
    if threading.current_thread() is main:
        return fetcher_above(sys._getframe())
    while (fetcher := fetcher_above(sys._current_frames().get(main.ident or 0))) is BEING_MADE:
        time.sleep(0.001)
    return fetcher


def round_name(seed_calls: int) -> list[int]:
    """`seed_calls` counts the epochs exactly where the loader sees a datapipe, and is else 0."""
    worker = get_worker_info()
    assert worker is not None
    if fetcher := _current_fetcher():
        _rounds.count += _rounds.fetcher is not None and _rounds.fetcher() is not fetcher
        _rounds.fetcher = weakref.ref(fetcher)
    return [_rounds.launch[0], _rounds.launch[1] - worker.id, seed_calls or _rounds.count]


def _count_fork() -> None:
    _launches.count += 1


os.register_at_fork(
    before=_count_fork, after_in_child=lambda: adopt((_launches.thread, _launches.count))
)
