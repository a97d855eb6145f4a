"""Keeps what a pipe's passes have counted, and brings the counts of workers to their parent."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from torch.utils.data import get_worker_info

from uringpipe.stages.stats import Stats, in_turn, of_workers, side_by_side, since

if TYPE_CHECKING:
    from uringpipe.pipes.base import Pipe


@dataclass
class _Span:
    """A pipe's running totals at the two ends of a pass."""

    start: Stats
    end: Stats | None = None


class Meter:
    """The passes that one pipe has made in this process."""

    def __init__(self) -> None:
        # One value, so that another thread never sees a pass in both parts.
        self._counted: tuple[Stats, Callable[[], Stats]] = Stats(), Stats
        self.span: _Span | None = None

    def follow(self, look: Callable[[], Stats]) -> None:
        """A pass has begun, whose counts this function gives."""
        self._counted = self.total(), look

    def last(self) -> Stats:
        return self._counted[1]()

    def total(self) -> Stats:
        earlier, look = self._counted
        return in_turn(earlier, look())

    def within_span(self, totals: Callable[[], Stats]) -> Stats:
        """By how much these totals grew during the current or last pass."""
        span = self.span
        return since(span.start, span.end or totals()) if span else Stats()


@contextmanager
def counting(pipe: "Pipe", alone: bool) -> Iterator[None]:
    """Surrounds a pass. A worker leaves its counts in the marks when its pass ends."""
    meter, epochs, pid = pipe._cursor.meter, pipe._cursor.epochs, os.getpid()
    worker, round = get_worker_info() if epochs.in_worker else None, epochs.round()
    meter.span = span = _Span(pipe._totals())
    with epochs.marks() as marks:
        if not worker or marks.counted_round != round:
            marks.counted_round, marks.counts = round, {}
        if worker:
            marks.counters = 1 if alone else worker.num_workers
            marks.counts.pop(str(worker.id), None)
    try:
        yield
    finally:
        # An abandoned pass may be collected in a forked child, or after the next one has begun.
        if pid == os.getpid() and meter.span is span:
            span.end = pipe._totals()
            if worker:
                counts = asdict(pipe._stats_here())
                with epochs.marks() as marks:
                    if marks.counted_round == round:
                        marks.counts[str(worker.id)] = counts


def _from_workers(pipe: "Pipe") -> tuple[Stats, bool] | None:
    """What workers counted if they made the pipe's last pass, and whether all have ended."""
    epochs = pipe._cursor.epochs
    with epochs.marks() as marks:
        if marks.counted_round is None or epochs.in_worker:
            return None
        parts = [Stats(**counts) for counts in marks.counts.values()]
        return of_workers(parts), len(parts) >= marks.counters


def _from_loaders_within(pipe: "Pipe") -> Iterator[tuple[Stats, bool]]:
    for inner in pipe._inner():
        counted = _from_workers(inner)
        yield from [counted] if counted else _from_loaders_within(inner)


def stats_of(pipe: "Pipe") -> Stats:
    if counted := _from_workers(pipe):
        parts = [counted]
    else:
        parts = [(pipe._stats_here(), True)]
        parts += _from_loaders_within(pipe) if pipe._cursor.meter.span else ()
    if not all(is_whole for _, is_whole in parts):
        warnings.warn(
            "DataLoader workers make this pass, and each adds its counts to stats() only at the "
            "end of its part, so some are missing. Ask after a whole epoch, or use probe().",
            stacklevel=3,
        )
    return side_by_side(stats for stats, _ in parts) if len(parts) > 1 else parts[0][0]
