"""Runs a copy of a pipe for some seconds, and measures it."""

import itertools
import time
from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field

import torch.distributed as dist
from tqdm import tqdm

from uringpipe.columns import nbytes
from uringpipe.machine.cores import core_ticks
from uringpipe.probing.copies import Copier
from uringpipe.probing.workers import Counts, Workers
from uringpipe.stages.stats import Stats, of_workers

_REDRAW_S = 0.1


@dataclass(frozen=True)
class Trial:
    """What was counted while a copy ran."""

    stats: Stats
    seconds: float
    first_s: float  # until the first batch, or each worker's first
    cpu_s: float  # of all the processes
    workers: int
    readers: int  # processes in which a pipe ran
    had_idle_cores: bool = True  # if not, this or other programs kept them busy
    bytes: int = 0  # that were handed over; counted only for one pass
    jpegs: Counter[str] = field(default_factory=Counter)  # by the way that they were decoded

    @property
    def records_per_s(self) -> float:
        return self.stats.records / self.seconds

    @property
    def busy_cores(self) -> float:
        return self.cpu_s / self.seconds

    @property
    def other_cpu_s(self) -> float:
        """What no stage counted: handing over, a DataLoader, and the user's code after the pipe."""
        return max(self.cpu_s - sum(self.stats.cpu_s.values()), 0.0)


class _Moment:
    """The running totals of this process and of each worker, now."""

    def __init__(self, subject: object, loaders: Sequence[Workers]) -> None:
        self.time = time.perf_counter()
        self.counts = [Counts.here(subject)]
        for workers in loaders:
            self.counts += workers.counts()
        self.idle_ticks, self.ticks = core_ticks()


def _between(start: _Moment, end: _Moment, first_s: float, size: int) -> Trial:
    parts = list(map(Counts.since, end.counts, start.counts))
    return Trial(
        of_workers(part.stats for part in parts),
        seconds=end.time - start.time,
        first_s=first_s,
        cpu_s=sum(part.cpu_s for part in parts),
        workers=len(parts) - 1,
        readers=max(1, sum(part.stats.backend is not None for part in parts)),
        had_idle_cores=end.idle_ticks - start.idle_ticks >= 0.1 * (end.ticks - start.ticks),
        bytes=size,
        jpegs=sum((part.jpegs for part in parts), Counter[str]()),
    )


def _sizes(subject: Iterable[object], one_pass: bool) -> Generator[int, None, None]:
    """A number for each item: its bytes in one pass, and else 0, as weighing takes time."""
    if one_pass:
        yield from map(nbytes, subject)
        return
    # Ranks get one pass too, since starting a DataLoader's pass may wait for all of them.
    repeats = not (dist.is_available() and dist.is_initialized())
    while True:
        is_empty = True
        for _ in subject:
            is_empty = False
            yield 0
        if is_empty or not repeats:
            return


def _run(
    subject: Iterable[object], loaders: Sequence[Workers], seconds: float, one_pass: bool, name: str
) -> Trial:
    # Workers give their batches in bursts, one from each, so only whole turns are measured.
    turn = max(map(len, loaders), default=1)
    progress = tqdm(desc=name, bar_format="{desc}: {elapsed}{postfix}")
    with progress, closing(_sizes(subject, one_pass)) as sizes:
        progress.set_postfix_str("waiting for the first batch")
        start = _Moment(subject, loaders)
        size = sum(itertools.islice(sizes, turn))
        first_s = time.perf_counter() - start.time
        if not one_pass:
            start = _Moment(subject, loaders)
        redraw_at = 0.0
        for steps, item_bytes in enumerate(sizes, 1):
            size += item_bytes
            spent = time.perf_counter() - start.time
            if spent >= redraw_at:
                redraw_at = spent + _REDRAW_S
                progress.set_postfix_str(f"{steps / spent:,.1f} steps/s")
            if spent >= seconds and steps % turn == 0:
                break
        return _between(start, _Moment(subject, loaders), first_s, size)


def try_out(
    original: Iterable[object], seconds: float, *, one_pass: bool = False, name: str = "probe"
) -> Trial:
    """Measure the time after the first batch, over as many epochs as it takes.

    With `one_pass`, measure one pass from its very start, as a cold cache or a server needs.
    """
    copier = Copier()
    try:
        return _run(copier.copy(original), copier.workers, seconds, one_pass, name)
    finally:
        for workers in copier.workers:
            workers.close()
