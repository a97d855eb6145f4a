"""Who reads which positions of an epoch's order, and what is left of them after some steps.

A step is a batch, or a record where there are no batches.
"""

from dataclasses import dataclass

from uringpipe.plan.order import Range
from uringpipe.plan.position import Position


@dataclass(frozen=True)
class Consumer:
    rank: int = 0
    world_size: int = 1
    worker: int = 0
    workers: int = 1


@dataclass(frozen=True)
class Batching:
    batch_size: int | None
    drop_last: bool
    even: bool

    @property
    def size(self) -> int:
        return self.batch_size or 1


@dataclass(frozen=True)
class Share:
    """A rank's part of an epoch: `count` to deliver, then `spare` ones that are dropped."""

    start: int
    count: int
    steps: int
    size: int
    spare: int = 0
    cut: int = 0  # where the last batch starts, if the one before it is short too

    @property
    def short_steps(self) -> int:
        if self.cut:
            return 2
        return 1 if self.count % self.size else 0

    def consumed(self, steps: int) -> int:
        if self.cut and steps == self.steps - 1:
            return self.cut
        return min(steps * self.size, self.count)


def _split(total: int, part: int, parts: int) -> Range:
    size, larger = divmod(total, parts)
    start = part * size + min(part, larger)
    return start, start + (size + 1 if part < larger else size)


def rank_share(total: int, rank: int, world_size: int, batching: Batching) -> Share:
    size = batching.size
    if batching.drop_last and batching.even:
        steps = total // (world_size * size)
        spare = total % (world_size * size) if rank == world_size - 1 else 0
        return Share(rank * steps * size, steps * size, steps, size, spare)
    start, stop = _split(total, rank, world_size)
    count = stop - start
    if batching.drop_last:
        return Share(start, count - count % size, count // size, size, count % size)
    if not batching.even or batching.batch_size is None:
        return Share(start, count, -(-count // size), size)
    steps = -(-total // (world_size * size))
    if total // world_size < steps:
        raise ValueError(
            f"{total} records can't give each of {world_size} ranks {steps} batches of at most "
            f"{size} with none empty. Use drop_last=True, or even_batches=False if the ranks "
            "needn't keep in step. If these records are the rest of a resumed epoch, set_epoch() "
            "with the next epoch goes on without them."
        )
    # A rank that is one record short of a last batch makes two out of the one before.
    one_short = count == (steps - 1) * size
    return Share(start, count, steps, size, cut=count - size // 2 if one_short else 0)


def take(ranges: list[Range], start: int, stop: int) -> list[Range]:
    """Items `start` to `stop` of the ranges laid end to end."""
    taken = []
    for low, high in ranges:
        if start < high - low and max(start, 0) < stop:
            taken.append((low + max(start, 0), min(high, low + stop)))
        start -= high - low
        stop -= high - low
    return taken


def _length(ranges: list[Range]) -> int:
    return sum(high - low for low, high in ranges)


@dataclass(frozen=True)
class Assignment:
    """One consumer's positions. Of the first `count`, `done` were handed over before this pass.

    The others are dropped, but are still read, so that damage among them is reported.
    """

    ranges: list[Range]
    count: int = 0
    done: int = 0
    cut: int = 0

    @property
    def length(self) -> int:
        return _length(self.ranges)

    @property
    def limit(self) -> int:
        return self.count - self.done

    @property
    def cut_at(self) -> int:
        return max(self.cut - self.done, 0)

    def ranges_from(self, start: int) -> list[Range]:
        return take(self.ranges, start, self.length)


def loader_batches(records: int, workers: int, batch_size: int, drop_last: bool) -> int:
    """How many batches a loader makes, when it batches each worker's even part."""
    parts = (_split(records, worker, workers) for worker in range(workers))
    spare = 0 if drop_last else batch_size - 1
    return sum((stop - start + spare) // batch_size for start, stop in parts)


def is_miscounted(records: int, workers: int, batch_size: int, drop_last: bool) -> bool:
    """Whether that differs from the length that the loader gives."""
    made = loader_batches(records, workers, batch_size, drop_last)
    return made != loader_batches(records, 1, batch_size, drop_last)


def _worker_part(share: Share, done_steps: int, consumer: Consumer, grain: int) -> list[Range]:
    """Full batches are split into ranges. Short ones go to the workers that are asked last."""
    left = max(share.steps - done_steps, 0)
    short = min(left, share.short_steps)
    grains = -(-(left - short) // grain)
    edges = _split(grains, consumer.worker, consumer.workers)
    first, last = (min(edge * grain, left - short) for edge in edges)
    parts = [(first, last)]
    for step in range(left - short, left):
        if step % consumer.workers == consumer.worker:
            parts.append((step, step + 1))
    return [(share.consumed(done_steps + a), share.consumed(done_steps + b)) for a, b in parts]


def assign(
    total: int, consumer: Consumer, batching: Batching, position: Position, windowed: bool
) -> Assignment:
    """A consumer's part of the `total` positions that the position's earlier layers have left.

    `windowed` says that positions are mixed further, so that a begun share can't be divided.
    """
    layer = position.current
    share = rank_share(total, consumer.rank, consumer.world_size, batching)
    ranges = take([(0, total)], share.start, share.start + share.count + share.spare)
    if consumer.workers == 1 or position.is_divided:
        return Assignment(
            ranges, share.count, share.consumed(layer.steps + layer.worker_steps), share.cut
        )
    if windowed and layer.steps:
        alone = Consumer(consumer.rank, consumer.world_size)
        return Assignment([]) if consumer.worker else assign(total, alone, batching, position, True)

    parts = _worker_part(share, layer.steps, consumer, layer.grain)
    count = _length(parts)
    if consumer.worker == consumer.workers - 1:
        parts.append((share.count, share.count + share.spare))
    own = [piece for start, stop in parts for piece in take(ranges, start, stop)]
    return Assignment(own, count, min(layer.worker_steps * share.size, count))
