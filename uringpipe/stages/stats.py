"""What a pass counts, and how the counts of several passes add up."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import reduce

from uringpipe.work import STAGES

_NAMES = ("backend", "fallback_reason")
_PEAKS = ("max_reads_in_flight", "max_channel_bytes")


def _by_stage() -> dict[str, float]:
    return dict.fromkeys(STAGES, 0.0)


@dataclass(frozen=True)
class Stats:
    """Counts for the current or last pass. docs/reference.md describes them."""

    backend: str | None = None
    records: int = 0
    bytes_read: int = 0
    skipped: int = 0
    max_reads_in_flight: int = 0
    max_channel_bytes: int = 0
    producer_wait_s: float = 0.0
    consumer_wait_s: float = 0.0
    fallback_reason: str | None = None
    bytes_lost: int = 0
    requests: int = 0
    retries: int = 0
    bytes_fetched: int = 0
    bytes_cached: int = 0
    bytes_inflated: int = 0
    cpu_s: dict[str, float] = field(default_factory=_by_stage, hash=False)
    wait_s: dict[str, float] = field(default_factory=_by_stage, hash=False)


def _joined(
    first: Stats,
    second: Stats,
    counts: Callable[[float, float], float],
    peaks: Callable[[int, int], int],
) -> Stats:
    joined = dict(vars(first))
    for name, value in vars(first).items():
        other = getattr(second, name)
        if name in _NAMES:
            joined[name] = value or other
        elif isinstance(value, dict):
            joined[name] = {stage: counts(value[stage], other[stage]) for stage in STAGES}
        else:
            joined[name] = (peaks if name in _PEAKS else counts)(value, other)
    return Stats(**joined)


def in_turn(earlier: Stats, later: Stats) -> Stats:
    """Of two passes, one after the other."""
    return _joined(later, earlier, operator.add, max)


def _growth(now: float, earlier: float) -> float:
    return now - min(earlier, now)


def since(earlier: Stats, now: Stats) -> Stats:
    """What was counted between two looks at a running total. Peaks stay those of the whole."""
    return _joined(now, earlier, _growth, max)


def side_by_side(parts: Iterable[Stats]) -> Stats:
    """Of passes that run at once for one consumer, which waits for one of them at a time."""
    started = [part for part in parts if part.backend]
    total = reduce(lambda a, b: _joined(a, b, operator.add, operator.add), started, Stats())
    return replace(total, producer_wait_s=total.producer_wait_s / max(len(started), 1))


def of_workers(parts: Iterable[Stats]) -> Stats:
    """Of passes that run at once, each for a consumer of its own."""
    started = [part for part in parts if part.backend]
    total = side_by_side(started)
    return replace(total, consumer_wait_s=total.consumer_wait_s / max(len(started), 1))


def on_top(source: Stats, own: Stats, works_ahead: bool) -> Stats:
    """Of a pass that expands a source's records, given each one's own counts."""
    total = _joined(source, own, operator.add, operator.add)
    expand_s = max(own.wait_s["expand"] - source.consumer_wait_s, 0.0)
    # Where nothing works ahead, the source waited for the expanding as well as for the consumer.
    idle_s = max(source.producer_wait_s - own.consumer_wait_s, 0.0)
    return replace(
        total,
        records=own.records,
        wait_s=total.wait_s | {"expand": expand_s},
        consumer_wait_s=own.consumer_wait_s,
        producer_wait_s=own.producer_wait_s if works_ahead else idle_s,
    )
