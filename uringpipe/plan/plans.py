"""The plan for one consumer's pass: which records to read, and how to mix them once read."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from uringpipe.arrays import Ints
from uringpipe.plan import leftovers, order
from uringpipe.plan.keys import Permutation
from uringpipe.plan.lanes import LANES
from uringpipe.plan.leftovers import Leftovers, Unused, WindowOrder
from uringpipe.plan.order import Runs
from uringpipe.plan.request import Request
from uringpipe.plan.shards import Assignment
from uringpipe.plan.subsets import Picks, Subset

T = TypeVar("T")
U = TypeVar("U")

_BLOCKS_IN_WINDOW = 512
_LEAST_BLOCKS_FOR_A_RANK = 1024
BOOKKEEPING_BYTES = 56
# A subset's window is sized by this many of its records.
_MEASURED_RECORDS = 256
# A pass warns if it must read more bytes than this, and more than this many times the data set.
_TOLERATED_BYTES = 64 << 20
_TOLERATED_READINGS = 8
# About how much of a compressed file lies between a record and the entry point before it.
_ENTRY_LEAD_BYTES = 1 << 20


@dataclass(frozen=True)
class Arrangement:
    """What happens to records between being read and being batched. The engine and the Parquet
    source both follow it, and uringpipe.h describes each field under `up_config`."""

    lanes: int = 1
    window_records: int = 0
    window_bytes: int = 0
    window_seed: int = 0
    first_window: int = 0
    skip_records: int = 0
    cut_at: int = 0
    first_lane: int = 0
    first_turn_bytes: int = 0


@dataclass(frozen=True)
class Plan(Generic[T]):
    pieces: Iterator[T]  # made as they are needed, so that nothing grows with the data set
    arrangement: Arrangement = Arrangement()
    limit: int | None = None  # the records to hand over; any further ones are dropped
    records: int | None = None  # in all the pieces

    def map(self, convert: Callable[[T], U]) -> "Plan[U]":
        return Plan(map(convert, self.pieces), self.arrangement, self.limit, self.records)

    def expand(self, convert: Callable[[T], Iterable[U]]) -> "Plan[U]":
        pieces = chain.from_iterable(map(convert, self.pieces))
        return Plan(pieces, self.arrangement, self.limit, self.records)


class Census(Protocol):
    """The bytes and records of each file, and the number of each file's first record."""

    sizes: Ints
    counts: Ints
    bounds: Ints
    total: int
    compressed: bool

    def record_bytes(self, numbers: Ints) -> Ints: ...

    def record_costs(self, numbers: Ints) -> Ints:
        """What these records count as in a lane or a window of bytes. It needs an index."""

    def window_order(self, key: int, window: int, count: int) -> NDArray[Any]:
        """The order in which the reader of these files gives out a window."""


def _assigned(
    chosen: order.Order, total: int, request: Request, unused: Unused | None
) -> tuple[order.Order, Assignment]:
    """What is left to this world, and the consumer's part. Only a windowed plan has `unused`."""
    windowed = unused is not None
    for consumers in request.earlier():
        chosen = left = Leftovers(
            chosen, total, consumers, unused or leftovers.after_prefix, windowed
        )
        total = left.total
    return chosen, request.assign(total, windowed)


def _planned(
    chosen: order.Order, assignment: Assignment, start: int, how: Arrangement
) -> Plan[Runs]:
    runs = order.runs_over(chosen, assignment.ranges_from(start))
    how = replace(how, cut_at=assignment.cut_at)
    return Plan(runs, how, assignment.limit, assignment.length - start)


def _plan_unmixed(chosen: order.Order, total: int, request: Request) -> Plan[Runs]:
    chosen, assignment = _assigned(chosen, total, request, None)
    return _planned(chosen, assignment, assignment.done, Arrangement())


def _window_size(assignment: Assignment, record_bytes: float, request: Request) -> int:
    fitting = max(1, int(request.half_window_bytes / (record_bytes + BOOKKEEPING_BYTES)))
    count = max(1, -(-assignment.length // fitting))
    return max(1, -(-assignment.length // count))


def _plan_windows(
    chosen: order.Order,
    total: int,
    record_bytes: float,
    request: Request,
    shuffled: WindowOrder,
) -> Plan[Runs]:
    """Windows are of equal length, so that a resumed pass can start at the one that it was in."""

    def unused(chosen: order.Order, assignment: Assignment, old: Request) -> Runs:
        size = _window_size(assignment, record_bytes, old)
        return leftovers.after_windows(assignment, size, old.window_key, shuffled)

    chosen, assignment = _assigned(chosen, total, request, unused)
    size = _window_size(assignment, record_bytes, request)
    first, skip = divmod(assignment.done, size)
    windows = Arrangement(
        window_records=size, window_seed=request.window_key, first_window=first, skip_records=skip
    )
    return _planned(chosen, assignment, first * size, windows)


def interleaving(request: Request, skip_records: int = 0) -> Arrangement:
    """For files that are read from their start, and whose records' sizes aren't known."""
    if not request.shuffle:
        return Arrangement(skip_records=skip_records)
    return Arrangement(
        LANES,
        window_bytes=request.half_window_bytes,
        window_seed=request.window_key,
        skip_records=skip_records,
    )


def _plan_blocks(
    total: int, sizes: Ints, counts: Ints, request: Request, shuffled: WindowOrder
) -> Plan[Runs]:
    """`sizes` and `counts` are the bytes and records of the files, or of a sample of records."""
    # Weighted by bytes, so that a few files of large records don't get huge blocks.
    weighted = sum(s * s // c for s, c in zip(sizes.tolist(), counts.tolist(), strict=True) if c)
    record_bytes = max(weighted // max(int(sizes.sum()), 1), 1)
    fitting = request.shuffle_bytes // _BLOCKS_IN_WINDOW // record_bytes
    size = max(1, min(fitting, total // (_LEAST_BLOCKS_FOR_A_RANK * request.first_world_size)))
    blocks = order.Blocks(total, size, request.order_key)
    return _plan_windows(blocks, total, sizes.sum() / max(int(counts.sum()), 1), request, shuffled)


def _units(bounds: Ints, request: Request) -> order.Units:
    return order.Units(bounds, request.order_key, rotate=request.first_world_size > 1)


def _unshuffled(key: int, window: int, count: int) -> Ints:
    """Stands in for a window's order where that is unknown, and gets its ends right."""
    return np.arange(count)


def _plan_from_starts(
    bounds: Ints, costs_at: Callable[[Ints], Ints], shuffled: WindowOrder, request: Request
) -> Plan[Runs]:
    """For units that can only be read from their start."""
    total = int(bounds[-1])
    if not request.shuffle:
        return _plan_unmixed(order.InOrder(), total, request)

    def unused(chosen: order.Order, assignment: Assignment, old: Request) -> Runs:
        if old.position.current.rough:
            return leftovers.after_even_lanes(chosen, assignment)
        return leftovers.after_lanes(chosen, assignment, old, costs_at, shuffled)

    chosen, assignment = _assigned(_units(bounds, request), total, request, unused)
    return _planned(chosen, assignment, 0, interleaving(request, assignment.done))


def _check_random_access(census: Census, request: Request) -> None:
    if request.shuffle == "global" and census.compressed:
        raise ValueError(
            "shuffle='global' needs random access, which compressed files don't allow: "
            "use shuffle=True, or decompress them"
        )


def plan_indexed(census: Census, request: Request) -> Plan[Runs]:
    """For TFRecord files whose records have been counted."""
    _check_random_access(census, request)
    if request.shuffle is not True:
        return plan_single_reads(census.total, request)
    if census.compressed:
        return _plan_from_starts(census.bounds, census.record_costs, census.window_order, request)
    return _plan_blocks(census.total, census.sizes, census.counts, request, census.window_order)


def plan_subset(census: Census, subset: Subset, request: Request) -> Plan[Runs | Picks]:
    """For some records of such files."""
    _check_random_access(census, request)
    if census.compressed:
        return plan_visits(census, subset, request, _ENTRY_LEAD_BYTES)
    total = len(subset)
    if request.shuffle is not True:
        return plan_single_reads(total, request).expand(subset.runs)
    # A subset may be of the long records alone, so the files' average would say nothing.
    sample = Permutation(total, 0).at(np.arange(min(total, _MEASURED_RECORDS)))
    sizes = census.record_bytes(subset.at(sample))
    return _plan_blocks(total, sizes, np.ones_like(sizes), request, census.window_order).expand(
        subset.runs
    )


def plan_visits(
    census: Census, subset: Subset, request: Request, lead_bytes: int | None = None
) -> Plan[Runs | Picks]:
    """For some records of files that are read from their start, or from `lead_bytes` before."""
    bounds = census.bounds
    sizes = census.sizes
    visits = subset.visits(bounds, any_order=bool(request.shuffle))
    leads = np.diff(bounds)
    if lead_bytes:
        leads = leads * lead_bytes // np.maximum(sizes, lead_bytes)
    readings = visits.records_passed(bounds, leads) / max(int(bounds[-1]), 1)
    if readings > _TOLERATED_READINGS and readings * sizes.sum() > _TOLERATED_BYTES:
        warnings.warn(
            "These files can't be read from just any record, so giving the records in this order "
            f"takes as long as reading all of them {readings:,.0f} times. Sort the record "
            "numbers, use shuffle=True, or use uncompressed files with an index.",
            stacklevel=2,
        )

    def costs_at(positions: Ints) -> Ints:
        return census.record_costs(visits.subset.at(positions))

    return _plan_from_starts(visits.edges, costs_at, census.window_order, request).expand(
        visits.reads
    )


def plan_single_reads(total: int, request: Request) -> Plan[Runs]:
    """For records that can each be read alone, where a shuffle is a full permutation."""
    key = request.order_key
    piece = request.piece_records
    chosen = order.Blocks(total, 1, key, piece) if request.shuffle else order.InOrder()
    return _plan_unmixed(chosen, total, request)


def plan_row_groups(bounds: Ints, row_bytes: float, request: Request) -> Plan[Runs]:
    total = int(bounds[-1])
    if not request.shuffle:
        return _plan_unmixed(order.InOrder(), total, request)
    return _plan_windows(_units(bounds, request), total, row_bytes, request, _unshuffled)


def _records_taken(request: Request) -> int:
    layer = request.position.current
    consumer = request.consumer
    steps = layer.worker_steps
    if consumer.worker == 0:
        steps += layer.steps
    return steps * request.batching.size * (1 if layer.worker is None else consumer.workers)


def plan_whole_files(count: int, request: Request) -> Plan[Ints]:
    """Without an index, consumers split whole files, and a resumed pass reads up to its place."""
    consumer = request.consumer
    files = np.arange(count)
    if request.shuffle:
        files = Permutation(len(files), request.order_key).at(files)
    files = files[consumer.rank :: consumer.world_size]
    if not request.steps_before:
        files = files[consumer.worker :: consumer.workers]
    elif consumer.worker:
        files = files[:0]
    # No count says where other worlds stood in these files, so this one passes over as many.
    done = sum(map(_records_taken, chain.from_iterable(request.earlier())))
    done //= consumer.world_size * (1 if request.steps_before else consumer.workers)
    layer = request.position.current
    done += (layer.steps + layer.worker_steps) * request.batching.size
    return Plan(iter([files]), interleaving(request, done))
