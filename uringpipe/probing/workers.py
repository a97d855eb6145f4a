"""Asks a DataLoader's workers what they have counted, while they run."""

import multiprocessing
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from torch.utils.data import get_worker_info

from uringpipe.pipes.base import pipes_in
from uringpipe.stages.stats import Stats, side_by_side

_PATIENCE_S = 60


class Counts(NamedTuple):
    """One process's running totals."""

    stats: Stats
    cpu_s: float

    @staticmethod
    def here(iterable: Any) -> "Counts":
        totals = side_by_side(pipe._totals() for pipe in pipes_in([iterable]))
        return Counts(totals, time.process_time())


def _answer(parent: Connection, dataset: Any) -> None:
    with suppress(EOFError, OSError):
        while True:
            parent.send(Counts.here(dataset))
            parent.recv()


def _start(ends: Sequence[Connection], users: Callable[[int], None] | None, number: int) -> None:
    if users:
        users(number)
    worker = get_worker_info()
    assert worker is not None
    threading.Thread(target=_answer, args=(ends[number], worker.dataset), daemon=True).start()


class Workers:
    """Each gives its counts once unasked, which shows that it has started."""

    def __init__(self, count: int) -> None:
        self._own, self._theirs = zip(*(multiprocessing.Pipe() for _ in range(count)), strict=True)
        self._started: set[Connection] = set()

    def __len__(self) -> int:
        return len(self._own)

    def starter(self, users: Callable[[int], None] | None) -> Callable[[int], None]:
        """The loader's `worker_init_fn`, given the one that it had."""
        return partial(_start, self._theirs, users)

    def counts(self) -> list[Counts | None]:
        """None for a worker that hasn't started."""
        for end in self._own:
            if end not in self._started and end.poll():
                end.recv()
                self._started.add(end)
            if end in self._started:
                end.send(None)
        if not all(end.poll(_PATIENCE_S) for end in self._started):
            raise RuntimeError(f"a DataLoader worker didn't answer the probe in {_PATIENCE_S} s")
        return [end.recv() if end in self._started else None for end in self._own]

    def close(self) -> None:
        for end in (*self._own, *self._theirs):
            end.close()
