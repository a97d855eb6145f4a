"""Files that are read from their start take turns in lanes, and then pass through a window.

Where a pass stands in that order depends on the sizes of its records. A bookmark says it for the
pass's own consumer, and `turns` works it out for any other from those sizes. Both must agree with
native/engine/order.c, and saved states refer to the order.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from uringpipe.arrays import Ints, offsets_of

LANES = 32
TURN_BYTES = 32 << 10


class Lane(NamedTuple):
    """uringpipe.h describes the fields, under `up_lane`."""

    extent: int
    taken: int = 0
    offset: int = 0
    number: int = 0


class Bookmark(NamedTuple):
    """Where a consumer's open files stood after `records` of its plan: at the start of a window.

    It only ever saves reading. uringpipe.h describes the other fields, under `up_bookmark`.
    """

    consumer: tuple[int, ...]
    records: int
    lanes: tuple[Lane, ...]
    window: int = 0
    lane: int = 0
    turn_bytes: int = 0

    def _lane_at(self, extent: int) -> Lane:
        if extent < len(self.lanes):
            return self.lanes[extent]
        return Lane(self.lanes[-1].extent + 1 + extent - len(self.lanes))

    def followed_by(self, later: "Bookmark") -> "Bookmark":
        """`later` counts its records and extents among those that were left at this bookmark."""
        lanes = []
        for lane in later.lanes:
            before = self._lane_at(lane.extent)
            place = lane if lane.offset else before
            lanes.append(place._replace(extent=before.extent, taken=before.taken + lane.taken))
        while len(lanes) > 1 and lanes[-1] == Lane(lanes[-2].extent + 1):
            lanes.pop()
        records = self.records + later.records
        return later._replace(consumer=self.consumer, records=records, lanes=tuple(lanes))


class Turn(NamedTuple):
    extent: int
    start: int
    stop: int
    bytes_before: Ints  # for each record of the extent, and for its end


def turns(extents: int, costs_of: Callable[[int], Ints]) -> Iterator[Turn]:
    """`costs_of` gives the bytes that each record of an extent counts as."""
    waiting = (Turn(each, 0, 0, offsets_of(costs_of(each))) for each in range(extents))
    lanes = list(islice(waiting, LANES))
    lane = 0
    while lanes:
        lane %= len(lanes)
        extent, _, start, before = lanes[lane]
        stop = int(before.searchsorted(before[start] + TURN_BYTES))
        lanes[lane] = Turn(extent, start, min(stop, len(before) - 1), before)
        yield lanes[lane]
        if stop < len(before):
            lane += 1
        else:
            del lanes[lane]
            lanes.extend(islice(waiting, 1))
