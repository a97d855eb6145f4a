"""Works out how many records each damaged place of a file stands for, from the file's count.

A scan takes each place for one record. Where the count is known from elsewhere, the records after
a larger loss get their true numbers back.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from uringpipe.arrays import Ints, offsets_of
from uringpipe.engine.framing import Framing
from uringpipe.engine.library import AFTER_RECORDS, BETWEEN_DAMAGE, GAP

_NO_END = 2**62  # how far an inflated stream would have gone is unknown


class Numbering(NamedTuple):
    gaps: NDArray[np.void]  # of `up_gap`s
    offsets: Ints  # of each record, and of the end. A gap's bytes all belong to its first record


class Survey(NamedTuple):
    """The *items* that a reading of a whole file finds: sound records, and damaged places."""

    offsets: Ints  # of each item
    faults: NDArray[np.void]  # the `up_record` of each damaged place
    size: int | None  # of the file, unless it is compressed
    framing: Framing

    @property
    def _ends(self) -> Ints:
        return np.append(self.offsets[1:], _NO_END if self.size is None else self.size)

    @property
    def unsure(self) -> Ints:
        """The items that may stand for any number of records."""
        items = self.faults["number"]
        is_one = (self._ends - self.offsets)[items] == self.faults[
            "size"
        ] + self.framing.frame_bytes
        unsure: Ints = items[~is_one & ~np.isin(self.faults["fault"], AFTER_RECORDS)]
        return unsure

    def by_offsets(self, known: Ints) -> Numbering:
        """`known` has each record's offset from before the damage."""
        return self._numbering(np.append(np.searchsorted(known, self.offsets), len(known)))

    def by_count(self, count: int, needs_numbers: Callable[[int, int], bool]) -> Numbering | None:
        """None if the damage can't explain the count.

        Between two unsure items a record's number is a guess. Such records are lost too if
        `needs_numbers` says, of the range that they lie in, that a wrong guess would matter.
        """
        unsure = self.unsure
        held = np.ones(len(self.offsets), np.int64)
        held[self.faults["number"][np.isin(self.faults["fault"], AFTER_RECORDS)]] = 0
        missing = count - int(held.sum())
        if missing < 0 or (missing and not len(unsure)):
            return None
        held[unsure[-1:]] += missing
        firsts = offsets_of(held)
        first, last = unsure[[0, -1]].tolist() if len(unsure) else (0, 0)
        if last - first > 1 and needs_numbers(int(firsts[first]), int(firsts[last + 1])):
            return self._without(firsts, first + 1, last)
        return self._numbering(firsts)

    def _without(self, firsts: Ints, start: int, stop: int) -> Numbering:
        """The items from `start` to `stop` become one damaged place."""
        before, after = self.faults["number"] < start, self.faults["number"] >= stop
        between = np.zeros(1, self.faults.dtype)
        later = self.faults[after]
        between["number"] = start
        between["fault"] = BETWEEN_DAMAGE
        later["number"] -= stop - start - 1
        faults = np.concatenate([self.faults[before], between, later])
        joined = slice(start + 1, stop)
        survey = Survey(np.delete(self.offsets, joined), faults, self.size, self.framing)
        return survey._numbering(np.delete(firsts, joined))

    def _numbering(self, firsts: Ints) -> Numbering:
        """`firsts` has the number of each item's first record, and then the count."""
        items = self.faults["number"]
        ends = self._ends
        held = np.diff(firsts)
        gaps = np.zeros(len(items), GAP)
        gaps["first"] = firsts[items]
        gaps["stop"] = firsts[items + 1]
        gaps["offset"] = self.offsets[items]
        gaps["end"] = ends[items]
        gaps["fault"] = self.faults["fault"]
        gaps["size"] = self.faults["size"]
        gaps["lost_bytes"] = np.where(gaps["end"] == _NO_END, 0, gaps["end"] - gaps["offset"])
        offsets = np.append(np.repeat(ends, held), ends[-1])
        offsets[firsts[:-1][held > 0]] = self.offsets[held > 0]
        return Numbering(gaps[held[items] > 0], offsets)
