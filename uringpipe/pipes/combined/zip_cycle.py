"""A tuple of one batch from each of several pipes."""

from collections.abc import Iterable, Iterator
from typing import Any

from uringpipe.pipes.base import Pipe
from uringpipe.pipes.combined import children
from uringpipe.pipes.combined.combination import END, Combination, CombinedPass
from uringpipe.pipes.combined.window_sum import warn_of_large_windows


class _ZipCycle(Combination):
    _KIND = "zip_cycle"

    def _length(self) -> int:
        return max(map(len, self._pipes))

    def _length_range(self) -> tuple[int, int]:
        lengths = [children.length_range(pipe) or (len(pipe),) * 2 for pipe in self._pipes]
        return max(least for least, _ in lengths), max(most for _, most in lengths)

    def _items(self, running: CombinedPass) -> Iterator[Any]:
        while True:
            items = [cycle.next() for cycle in running.cycles]
            if all(cycle.passes for cycle in running.cycles):
                return
            pairs = zip(running.cycles, items, strict=True)
            step = tuple(cycle.next() if item is END else item for cycle, item in pairs)
            for cycle in running.cycles:
                cycle.allowance.expect()
            yield step


def zip_cycle(*pipes: Iterable[Any]) -> Pipe:
    """A tuple of one batch from each pipe.

    Shorter ones start their next epoch until the longest ends.
    """
    zipped = _ZipCycle(pipes)
    warn_of_large_windows(zipped._sources())
    return zipped
