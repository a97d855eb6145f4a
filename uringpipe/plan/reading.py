"""The plan for one consumer's pass over TFRecord files: extents, and how the engine mixes them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from uringpipe.engine.reader import Piece
from uringpipe.plan import order
from uringpipe.plan.extents import file_extents
from uringpipe.plan.files import Snapshot
from uringpipe.plan.index import Index
from uringpipe.plan.keys import Permutation, key_of
from uringpipe.plan.shards import Assignment, Batching, Consumer, Position, assign

# Files that can only be read from their start take turns, this many at a time.
_LANES = 32
_BLOCKS_IN_WINDOW = 512
_LEAST_BLOCKS_FOR_A_RANK = 1024
_BOOKKEEPING_BYTES = 56


@dataclass(frozen=True)
class Request:
    """All that a pass's order depends on, apart from the files."""

    shuffle: bool | str
    shuffle_bytes: int
    seed: int
    epoch: int
    consumer: Consumer
    batching: Batching
    position: Position
    workers: int  # that divide the window, whether or not they divide the records

    @property
    def order_key(self) -> int:
        return key_of(self.seed, self.epoch, 0)

    @property
    def window_key(self) -> int:
        return key_of(self.seed, self.epoch, 1, self.consumer.rank, self.consumer.worker)

    @property
    def steps_before(self) -> int:
        """The steps that the rank took in this world before its workers took over, if any did."""
        return self.position.in_world(self.consumer.world_size).history[-1][1]

    @property
    def half_window_bytes(self) -> int:
        """One half fills while the other is handed over. A begun share keeps its rank's window."""
        return max(1, self.shuffle_bytes // 2 // (1 if self.steps_before else self.workers))

    def assign(self, total: int, windowed: bool) -> Assignment:
        return assign(total, self.consumer, self.batching, self.position, windowed)


@dataclass(frozen=True)
class Plan:
    pieces: Iterator[Piece]
    settings: dict[str, Any] = field(default_factory=dict)  # fields of `up_config`
    limit: int | None = None  # the records to hand over; any further ones are dropped


def planned(pieces: Iterator[Piece], assignment: Assignment, **settings: Any) -> Plan:
    return Plan(pieces, {"cut_at": assignment.cut_at, **settings}, assignment.limit)


def windows(
    assignment: Assignment, record_bytes: float, request: Request
) -> tuple[int, dict[str, Any]]:
    """Where to start reading, and the settings that shuffle from there in equal windows."""
    fitting = max(1, int(request.half_window_bytes / (record_bytes + _BOOKKEEPING_BYTES)))
    count = max(1, -(-assignment.length // fitting))
    size = max(1, -(-assignment.length // count))
    first, skip = divmod(assignment.done, size)
    return first * size, {"window_records": size, "first_window": first, "skip_records": skip}


def interleaving(request: Request) -> dict[str, Any]:
    """The settings that shuffle whole files."""
    if not request.shuffle:
        return {}
    window = {"window_bytes": request.half_window_bytes, "window_seed": request.window_key}
    return {"lanes": _LANES, **window}


def _block_records(index: Index, request: Request) -> int:
    # Weighted by bytes, so that a few files of large records don't get huge blocks.
    sizes = index.snapshot.sizes.tolist()
    weighted = sum(s * s // c for s, c in zip(sizes, index.counts.tolist(), strict=True) if c)
    record_bytes = max(weighted // max(sum(sizes), 1), 1)
    fitting = request.shuffle_bytes // _BLOCKS_IN_WINDOW // record_bytes
    return max(
        1, min(fitting, index.total // (_LEAST_BLOCKS_FOR_A_RANK * request.consumer.world_size))
    )


def plan_indexed(index: Index, request: Request) -> Plan:
    if request.shuffle == "global" and index.compressed:
        raise ValueError(
            "shuffle='global' needs random access, which compressed files don't allow: "
            "use shuffle=True, or decompress them"
        )
    assignment = request.assign(index.total, windowed=request.shuffle is True)
    start, settings = assignment.done, {}
    chosen: order.Order
    if not request.shuffle:
        chosen = order.InOrder()
    elif request.shuffle == "global":
        chosen = order.Blocks(index.total, 1, request.order_key)
    elif index.compressed:
        chosen = order.Units(index.bounds, request.order_key, request.consumer.world_size > 1)
        start, settings = 0, {**interleaving(request), "skip_records": assignment.done}
    else:
        chosen = order.Blocks(index.total, _block_records(index, request), request.order_key)
        record_bytes = index.snapshot.sizes.sum() / max(index.total, 1)
        start, settings = windows(assignment, record_bytes, request)
        settings["window_seed"] = request.window_key
    runs = order.runs_over(chosen, assignment.ranges_from(start))
    return planned(map(index.extents, runs), assignment, **settings)


def plan_whole_files(snapshot: Snapshot, format: int, request: Request) -> Plan:
    """Without an index, consumers split whole files, and a resumed pass reads up to its place."""
    consumer = request.consumer
    files = np.arange(len(snapshot.paths))
    if request.shuffle:
        files = Permutation(len(files), request.order_key).at(files)
    files = files[consumer.rank :: consumer.world_size]
    if not request.steps_before:
        files = files[consumer.worker :: consumer.workers]
    elif consumer.worker:
        files = files[:0]
    done = (request.steps_before + request.position.worker_steps) * request.batching.size
    settings = {**interleaving(request), "skip_records": done}
    return Plan(iter([file_extents(snapshot, files, format=format)]), settings)
