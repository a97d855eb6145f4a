"""A place in a stream, from which its items can be made again."""

from dataclasses import dataclass
from typing import NamedTuple


class StreamName(NamedTuple):
    """Tells a stream from the others of its `rebatch`. A strand is one worker's part of a rank."""

    rank: int
    strand: int
    strands: int
    epoch: int  # the source's first


class Step(NamedTuple):
    """How far a pipe or a mix has come."""

    epoch: int
    step: int


@dataclass(frozen=True)
class Place:
    """A record of the source, and how much to leave out of what is made from there on."""

    pipes: tuple[Step, ...]
    mix: Step | None = None
    credits: tuple[int, ...] | None = None  # in a mix by items: those that each pipe has given
    skips: tuple[int, ...] = ()  # for each expander, in units of its own

    @property
    def epoch(self) -> int:
        """That of the source."""
        return (self.mix or self.pipes[0]).epoch

    def skipping(self, count: int) -> "Place":
        """The place of an item that one more expander makes."""
        return Place(self.pipes, self.mix, self.credits, (*self.skips, count))
