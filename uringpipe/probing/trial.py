"""Runs a copy of a pipe for some seconds, and measures its steady state."""

import itertools
import operator
import time
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist
from tqdm import tqdm

from uringpipe.machine.cores import core_ticks
from uringpipe.probing.copies import Copier
from uringpipe.probing.workers import Counts, Workers
from uringpipe.stages.stats import Stats, of_workers, since

_BAR = "probe: {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
_REDRAW_S = 0.1


@dataclass(frozen=True)
class Trial:
    """All but `first_s` is of the time after the first batch, or each worker's first."""

    stats: Stats
    seconds: float
    first_s: float
    cpu_s: float  # of all the processes
    workers: int
    readers: int  # processes in which a pipe ran
    had_idle_cores: bool = True  # if not, this or other programs kept them busy


@dataclass(frozen=True)
class _Moment:
    time: float
    ticks: tuple[int, int]
    counts: list[Counts | None]  # this process's, and then each worker's

    @staticmethod
    def now(subject: Any, loaders: Sequence[Workers]) -> "_Moment":
        when, own = time.perf_counter(), Counts.here(subject)
        theirs = (each for workers in loaders for each in workers.counts())
        return _Moment(when, core_ticks(), [own, *theirs])


def _passes(subject: Any) -> Generator[Any, None, None]:
    """Ranks get one pass, since starting a DataLoader's pass may wait for all of them."""
    for _ in range(1) if dist.is_available() and dist.is_initialized() else itertools.count():
        items = iter(subject)
        try:
            yield next(items)
        except StopIteration:
            raise ValueError("there is nothing to probe: a pass gives no record") from None
        yield from items


def _between(began: float, start: _Moment, end: _Moment) -> Trial:
    pairs = [
        (before or Counts(Stats(), 0.0), after)
        for before, after in zip(start.counts, end.counts, strict=True)
        if after
    ]
    stats = [since(before.stats, after.stats) for before, after in pairs]
    cpu_s = [after.cpu_s - before.cpu_s for before, after in pairs]
    idle, ticks = map(operator.sub, end.ticks, start.ticks)
    return Trial(
        of_workers(stats),
        seconds=end.time - start.time,
        first_s=start.time - began,
        cpu_s=sum(cpu_s),
        workers=len(pairs) - 1,
        readers=max(1, sum(part.backend is not None for part in stats)),
        had_idle_cores=idle >= 0.1 * ticks,
    )


def _timed(subject: Any, loaders: Sequence[Workers], seconds: float) -> Trial:
    # Workers give their batches in bursts, one from each, so only whole turns are measured.
    turn = max(map(len, loaders), default=1)
    with closing(_passes(subject)) as items, tqdm(total=seconds, bar_format=_BAR) as bar:
        bar.set_postfix_str("waiting for the first batch")
        began = time.perf_counter()
        for _ in itertools.islice(items, turn):
            pass
        start, redraw_at = _Moment.now(subject, loaders), 0.0
        for steps, _ in enumerate(items, 1):
            if (spent := time.perf_counter() - start.time) < min(redraw_at, seconds):
                continue
            redraw_at = spent + _REDRAW_S
            bar.set_postfix_str(f"{steps / spent:,.1f} steps/s", refresh=False)
            bar.update(min(spent, seconds) - bar.n)
            if spent >= seconds and steps % turn == 0:
                break
        return _between(began, start, _Moment.now(subject, loaders))


def try_out(original: Any, seconds: float) -> Trial:
    copier = Copier()
    with ExitStack() as stack:
        subject = copier.copy(original)
        for workers in copier.workers:
            stack.callback(workers.close)
        return _timed(subject, copier.workers, seconds)
