"""Decides how far a pass may work ahead, by the bytes of its batches.

A finished batch counts with its size, and an unfinished one with a forecast. A batch may be worked
on while it fits beside the finished ones and the unfinished ones before it.
"""

from dataclasses import dataclass

import numpy as np

from uringpipe.arrays import Ints

# A group of single records is cut when it would take more than this part of the budget.
_GROUP_SHARE = 1 / 4
# So many batches may be in the stages at once if their results fit, whatever they take on the
# way. Otherwise one stage would idle while another works.
_OVERLAPPING = 2


@dataclass(eq=False)
class Footprint:
    """What is known of one batch's bytes."""

    stated: int = 0  # by its stages, before they made them
    made: int = 0  # the most that it was seen to hold in its stages
    final: int = 0


class Budget:
    def __init__(self, most_bytes: float) -> None:
        self.group_bytes = most_bytes * _GROUP_SHARE
        self.max_finished_bytes = 0
        self._most_bytes = most_bytes
        self._finished_bytes = 0
        self._unfinished: list[Footprint] = []  # in the order of their batches
        self._last_bytes: int | None = None
        self._growth = 1.0  # the last batch's bytes for each one that was stated

    def begin(self, after: Footprint | None = None) -> Footprint:
        """A new batch, which is the last or comes right after an unfinished one."""
        footprint = Footprint()
        place = self._unfinished.index(after) + 1 if after else len(self._unfinished)
        self._unfinished.insert(place, footprint)
        return footprint

    def finish(self, footprint: Footprint, size: int) -> None:
        self._unfinished.remove(footprint)
        footprint.final = size
        self._last_bytes = size
        self._finished_bytes += size
        self.max_finished_bytes = max(self.max_finished_bytes, self._finished_bytes)
        if footprint.stated:
            self._growth = max(size, footprint.made) / footprint.stated

    def hand_over(self, footprint: Footprint) -> None:
        self._finished_bytes -= footprint.final

    def has_room(self, footprint: Footprint | None = None) -> bool:
        """For an unfinished batch, or else for one more. There is none before a size is known."""
        last = self._last_bytes
        if last is None:
            return False
        count = (self._unfinished.index(footprint) if footprint else len(self._unfinished)) + 1
        room = self._most_bytes - self._finished_bytes
        if count * last > room:
            return False
        if count <= _OVERLAPPING:
            return True
        forecast = 0.0 if footprint else last
        for each in self._unfinished[:count]:
            forecast += max(last, each.stated * self._growth, each.made)
        return forecast <= room

    def rows_in_group(self, stated: Ints) -> int:
        """How many of the rows with these stated sizes may stay together. At least one does."""
        totals = np.cumsum(stated) * self._growth
        return max(1, int(np.searchsorted(totals, self.group_bytes, side="right")))
