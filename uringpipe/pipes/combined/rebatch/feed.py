"""The records that `rebatch` is fed: those of one pipe, or of several that a mix draws from."""

from collections.abc import Iterator

import numpy as np

from uringpipe.arrays import Ints, offsets_of
from uringpipe.pipes.combined.mix import Mix
from uringpipe.pipes.combined.rebatch.reader import Reader
from uringpipe.pipes.reading import ReadingPipe
from uringpipe.stages import allowances
from uringpipe.stages.expand.portions import Place, Places, Portion

_DRAWS = 1024  # that are made for a mix at a time

REJECTED = (
    "a whole epoch of the source gave no item{whose}, so there is nothing to make a batch from: "
    "check what expand keeps"
)


def _earlier_alike(choices: Ints) -> Ints:
    """For each choice, how many before it are the same."""
    order = np.argsort(choices, kind="stable")
    earlier = np.empty_like(order)
    earlier[order] = np.arange(len(order)) - offsets_of(np.bincount(choices))[choices[order]]
    return earlier


class Feed:
    """One consumer's records. The expander adds to `yields` whenever records give it something."""

    def __init__(
        self, pipes: list[ReadingPipe], mix: Mix | None, strand: int, strands: int
    ) -> None:
        parts = mix._allowances() if mix else [allowances.current()]
        self._readers = [Reader(pipe, n, strand, strands, parts[n]) for n, pipe in enumerate(pipes)]
        self._mix, self._strand, self._strands = mix, strand, strands
        self._whose = f" to worker {strand} of {strands}" if strands > 1 else ""
        self.yields = 0
        self.has_records = False
        # By pipe: `yields` when its epoch began, and when an epoch that added none ended.
        self._began_at: dict[int, int] = {}
        self._barren_at: dict[int, int] = {}

    def portions(self, epoch: int, place: Place | None, endless: bool) -> Iterator[Portion | None]:
        """From the place, or else the start of the epoch. None follows each epoch's records."""
        try:
            yield from self._epochs(place[-1][0] if place else epoch, place, endless)
        finally:
            for reader in self._readers:
                reader.release()

    def _epochs(self, epoch: int, place: Place | None, endless: bool) -> Iterator[Portion | None]:
        while True:
            place, yields = place or self._first_place(epoch), self.yields
            for reader, pair in zip(self._readers, place, strict=False):
                reader.move_to(*pair)
            yield from self._mixed(self._mix, *place[-1]) if self._mix else self._unmixed()
            yield None
            if not endless:
                return
            if self.yields == yields:
                raise ValueError(REJECTED.format(whose=self._whose))
            epoch, place = epoch + 1, None

    def _first_place(self, epoch: int) -> Place:
        reserved = self._mix._reserved_epochs() if self._mix else []
        return [*([epoch * count, 0] for count in reserved), [epoch, 0]]

    def _portion(self, counts: dict[int, int], choices: Ints | None, own: Place) -> Portion:
        self.has_records = True
        first = [[reader.epoch, reader.step] for reader in self._readers] + own
        spans = [self._readers[pipe].take(count) for pipe, count in counts.items()]
        steps = {span.group.pipe: span.group.steps[span.start :] for span in spans}
        return Portion(spans, choices, Places(first, steps, choices))

    def _unmixed(self) -> Iterator[Portion]:
        (reader,) = self._readers
        while reader.read():
            yield self._portion({0: reader.waiting}, None, [])

    def _read_on(self, mix: Mix, pipe: int) -> None:
        """Have a record of this pipe waiting, from its next epoch if need be."""
        reader = self._readers[pipe]
        while True:
            if is_first := not (reader.step or reader.waiting):
                self._began_at[pipe] = self.yields
            if reader.read():
                return
            if is_first:
                raise ValueError(f"pipe {pipe} of the mix gives no record{self._whose}")
            if self._began_at.get(pipe) == self.yields:
                self._barren_at[pipe] = self.yields
            if all(self._barren_at.get(drawn) == self.yields for drawn in mix._drawn()):
                raise ValueError(REJECTED.format(whose=self._whose))

    def _mixed(self, mix: Mix, epoch: int, step: int) -> Iterator[Portion]:
        """Workers take the mix's draws in turn, and each has its own part of every pipe."""
        if epoch:
            mix._warn_of_unread_ends()
        steps = len(range(self._strand, mix._steps_in_pass, self._strands))
        while step < steps:
            draws = np.arange(step, min(step + _DRAWS, steps)) * self._strands + self._strand
            choices = mix._choices(epoch, draws)
            earlier, taken = _earlier_alike(choices), np.zeros(len(self._readers), np.int64)
            while len(choices):
                # A portion ends before the first draw of a pipe that has no record waiting.
                self._read_on(mix, int(choices[0]))
                within = taken + [reader.waiting for reader in self._readers]
                count = int(np.argmax(earlier >= within[choices])) or len(choices)
                counts = np.bincount(choices[:count], minlength=len(taken))
                by_pipe = {p: n for p, n in enumerate(counts.tolist()) if n}
                yield self._portion(by_pipe, choices[:count], [[epoch, step]])
                choices, earlier = choices[count:], earlier[count:]
                step, taken = step + count, taken + counts

    def close(self) -> None:
        """Any thread may call this."""
        for reader in self._readers:
            reader.close()
