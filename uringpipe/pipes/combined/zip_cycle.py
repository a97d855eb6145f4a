"""A tuple of one batch from each of several pipes."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from uringpipe.pipes.base import Pipe
from uringpipe.pipes.combined.children import Child
from uringpipe.pipes.combined.combination import END, Combination, CombinedPass
from uringpipe.pipes.combined.window_sum import warn_of_large_windows
from uringpipe.pipes.file_producer import FileProducer
from uringpipe.pipes.producer import Lengths


def _shuffled_order(child: Child, epoch: int) -> Hashable:
    """Equal for children that shuffle alike. None for one that isn't a shuffled pipe of files."""
    source, *others = child.sources()
    reshuffling = child.producer.reshuffling if child.producer else None
    if others or not isinstance(source, FileProducer) or not (source.shuffles or reshuffling):
        return None
    files = source.source.files
    if files is None:
        return None
    units = source.count() if source.source.has_length else len(files.paths)
    options = source.options
    shuffling = (options.shuffle, options.seed) if source.shuffles else None
    return shuffling, reshuffling, epoch, units, child.length_range(), source.sharding.rank


class _ZipCycle(Combination):
    kind = "zip_cycle"

    def length(self) -> int:
        return max(map(len, self.parts))

    def length_range(self) -> Lengths:
        ranges = [child.length_range() for child in self.children]
        known = [each for each in ranges if each]
        if len(known) < len(ranges):
            raise TypeError("len() is unavailable: one of the pipes has no length")
        return Lengths(max(each.least for each in known), max(each.most for each in known))

    @property
    def repeats_in_worker(self) -> bool:
        """It draws nothing itself, so pipes from the main process still count the epochs."""
        return super().repeats_in_worker and any(each.repeats_in_worker for each in self.inner())

    def check_first_epochs(self, epoch: int, firsts: list[int]) -> None:
        seen: dict[Hashable, int] = {}
        for number, order in enumerate(map(_shuffled_order, self.children, firsts)):
            if order is not None and seen.setdefault(order, number) != number:
                raise ValueError(
                    f"Pipes {seen[order]} and {number} are equally long and have one seed, so they "
                    "shuffle alike, and zip_cycle would make the same pairs in every epoch. Give "
                    "each pipe its own seed. For records that belong together, give both "
                    'shuffle="global" and use first.zip(second).'
                )

    def combine(self, running: CombinedPass) -> Iterator[Any]:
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
    warn_of_large_windows(zipped.sources())
    return Pipe(zipped)
