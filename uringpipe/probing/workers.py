"""Asks a DataLoader's workers what they have counted, while they run."""

import multiprocessing
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import Connection

from torch.utils.data import get_worker_info

from uringpipe.engine import jpeg
from uringpipe.pipes.base import pipes_in
from uringpipe.stages.stats import Stats, side_by_side, since

_PATIENCE_S = 60

WorkerInit = Callable[[int], None]


@dataclass(frozen=True)
class Counts:
    """One process's running totals."""

    stats: Stats = field(default_factory=Stats)
    cpu_s: float = 0.0
    jpegs: Counter[str] = field(default_factory=Counter)  # by the way that they were decoded

    @staticmethod
    def here(iterable: object) -> "Counts":
        totals = side_by_side(pipe.producer.totals() for pipe in pipes_in([iterable]))
        return Counts(totals, time.process_time(), Counter(jpeg.counts()))

    def since(self, earlier: "Counts") -> "Counts":
        stats = since(earlier.stats, self.stats)
        return Counts(stats, self.cpu_s - earlier.cpu_s, self.jpegs - earlier.jpegs)


def _answer(parent: Connection, dataset: object, inherited: Counts) -> None:
    with suppress(EOFError, OSError):
        while True:
            parent.recv()
            parent.send(Counts.here(dataset).since(inherited))


def _start(ends: Sequence[Connection], users_init: WorkerInit | None, number: int) -> None:
    if users_init:
        users_init(number)
    worker = get_worker_info()
    assert worker is not None
    arguments = ends[number], worker.dataset, Counts.here(worker.dataset)
    ends[number].send("started")
    threading.Thread(target=_answer, args=arguments, daemon=True).start()


class Workers:
    """The workers of one loader. Each says when it has started, and then answers when asked."""

    def __init__(self, count: int) -> None:
        self._own, self._theirs = zip(*(multiprocessing.Pipe() for _ in range(count)), strict=True)
        self._started: set[Connection] = set()

    def __len__(self) -> int:
        return len(self._own)

    def starter(self, users_init: WorkerInit | None) -> WorkerInit:
        """The loader's `worker_init_fn`, given the one that it had."""
        return partial(_start, self._theirs, users_init)

    def counts(self) -> list[Counts]:
        """What each has counted since it started."""
        for end in self._own:
            if end not in self._started and end.poll():
                end.recv()
                self._started.add(end)
            if end in self._started:
                end.send(None)
        if not all(end.poll(_PATIENCE_S) for end in self._started):
            raise RuntimeError(f"a DataLoader worker didn't answer the probe in {_PATIENCE_S} s")
        return [end.recv() if end in self._started else Counts() for end in self._own]

    def close(self) -> None:
        for end in (*self._own, *self._theirs):
            end.close()
