"""Starts a plan at a bookmark, and notes where a pass has come to, for the next one."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from uringpipe.arrays import Ints
from uringpipe.engine.batch import Batch
from uringpipe.engine.extents import Piece
from uringpipe.engine.library import PLAIN
from uringpipe.plan import state as states
from uringpipe.plan.lanes import LANES, Bookmark, Lane
from uringpipe.plan.plans import Plan
from uringpipe.plan.request import Request


def _move_on(extent: Any, lane: Lane, fed: bytes) -> None:
    """Make an extent give only the records after those that its lane had taken."""
    following = int(extent["first"] + extent["skip"]) + lane.taken
    if 0 <= extent["count"] < lane.taken:
        raise states.damaged()
    if extent["picks"]:
        picks = np.frombuffer(fed, "<i8", extent["count"], extent["picks"])
        is_done = lane.taken == len(picks)
        following = int(picks[-1] + 1 if is_done else picks[lane.taken])
        extent["picks"] = 0 if is_done else extent["picks"] + 8 * lane.taken
    if extent["count"] >= 0:
        extent["count"] -= lane.taken
    # A record that is picked twice may lie before that offset.
    if lane.offset and lane.number <= following:
        end = int(extent["offset"] + extent["length"])
        if lane.offset > end:
            raise states.damaged()
        extent["offset"] = lane.offset
        extent["length"] = end - lane.offset
        extent["first"] = lane.number
        extent["codec"] = PLAIN
    extent["skip"] = 0 if extent["picks"] else following - extent["first"]


def _rest(pieces: Iterable[Piece], lanes: tuple[Lane, ...]) -> Iterator[Piece]:
    begun = {lane.extent: lane for lane in lanes}
    passed = 0
    for piece in pieces:
        places = passed + np.arange(len(piece.extents))
        passed += len(places)
        is_left = (places > lanes[-1].extent) | np.isin(places, list(begun))
        extents = piece.extents[is_left]
        for row, place in enumerate(places[is_left][:LANES].tolist()):
            if place in begun:
                _move_on(extents[row], begun[place], piece.paths)
        if len(extents):
            yield replace(piece, extents=extents)


class Bookmarker:
    """For one engine, whose plan would otherwise be read from its start to find its place.

    `files_in_order` are the plan's files, if it reads them whole and with no window.
    """

    def __init__(self, request: Request, done: int, files_in_order: Ints | None) -> None:
        """`done` is how many records of the plan were handed over before."""
        self._files = files_in_order
        self._reader = request.reader
        self._slots = done
        saved = request.position.bookmark
        is_usable = saved and saved.consumer == self._reader and saved.records <= done
        self._latest = saved if is_usable else None
        self._start = self._latest or Bookmark(self._reader, 0, (Lane(0),))
        self._noted = 0

    def shortened(self, plan: Plan[Piece]) -> Plan[Piece]:
        """The plan from the request's bookmark on."""
        if not (start := self._start).records:
            return plan
        how = replace(
            plan.arrangement,
            skip_records=plan.arrangement.skip_records - start.records,
            first_window=start.window,
            first_lane=start.lane,
            first_turn_bytes=start.turn_bytes,
        )
        return replace(plan, pieces=_rest(plan.pieces, start.lanes), arrangement=how)

    def before(self, batch: Batch) -> Bookmark | None:
        """The last bookmark that isn't after the batch's start. Give it every batch, in order."""
        if self._files is None:
            if (found := batch.bookmark(after=self._noted)) is not None:
                self._latest = self._start.followed_by(found)
                self._noted = found.records
            return self._latest
        latest = self._latest
        if batch.rows:
            slot, file, number, offset = batch.after_last_row()
            lane = Lane(int(self._files.searchsorted(file)), number, offset, number)
            self._latest = Bookmark(self._reader, self._slots + slot, (lane,))
        self._slots += batch.slots
        return latest
