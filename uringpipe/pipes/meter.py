"""Keeps what a pipe's passes have counted, and brings the counts of workers to their parent.

The counts of a pipe of pipes are the difference between two looks at the totals of those within.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from torch.utils.data import get_worker_info

from uringpipe.loader.epochs import Epochs
from uringpipe.stages.stats import Stats, in_turn, of_workers, since

Look = Callable[[], Stats]


@dataclass
class WorkerCounts:
    round: list[int] | None = None  # that of the last pass, if workers made it
    workers: int = 0  # how many have a part in that pass
    ended: dict[str, dict[str, Any]] = field(default_factory=dict)  # the stats of each


class Counted(NamedTuple):
    stats: Stats
    is_whole: bool = True


@dataclass
class _Span:
    """A pipe's running totals at the two ends of a pass."""

    start: Stats
    end: Stats | None = None


class Meter:
    """The passes that one pipe has made in this process."""

    def __init__(self, epochs: Epochs) -> None:
        self._epochs = epochs
        # One value, so that another thread never sees a pass in both parts.
        self._counted: tuple[Stats, Look] = Stats(), Stats
        self._span: _Span | None = None

    def follow(self, look: Look) -> None:
        """A pass has begun, whose counts this function gives."""
        self._counted = self.total(), look

    def last(self) -> Stats:
        _, look = self._counted
        return look()

    def total(self) -> Stats:
        earlier, look = self._counted
        return in_turn(earlier, look())

    @property
    def has_counted(self) -> bool:
        return self._span is not None

    def growth_of(self, totals: Look) -> Stats:
        """By how much these totals grew during the current or last pass."""
        span = self._span
        return since(span.start, span.end or totals()) if span else Stats()

    @contextmanager
    def counting(self, totals: Look, of_pass: Look, alone: bool) -> Iterator[None]:
        """Surrounds a pass. A worker leaves its counts in a note when its pass ends."""
        pid = os.getpid()
        worker = get_worker_info() if self._epochs.in_worker else None
        round = self._epochs.round()
        self._span = span = _Span(totals())
        with self._epochs.note(WorkerCounts) as counts:
            if not worker or counts.round != round:
                counts.round = round
                counts.ended = {}
            if worker:
                counts.workers = 1 if alone else worker.num_workers
                counts.ended.pop(str(worker.id), None)
        try:
            yield
        finally:
            # An abandoned pass may be collected in a forked child, or after the next one has begun.
            if pid == os.getpid() and self._span is span:
                span.end = totals()
                if worker:
                    self._leave(worker.id, round, of_pass())

    def _leave(self, worker: int, round: list[int] | None, stats: Stats) -> None:
        with self._epochs.note(WorkerCounts) as counts:
            if counts.round == round:
                counts.ended[str(worker)] = asdict(stats)

    def from_workers(self) -> Counted | None:
        """None unless workers made the last pass."""
        with self._epochs.note(WorkerCounts) as counts:
            if counts.round is None or self._epochs.in_worker:
                return None
            parts = [Stats(**each) for each in counts.ended.values()]
            return Counted(of_workers(parts), is_whole=len(parts) >= counts.workers)
