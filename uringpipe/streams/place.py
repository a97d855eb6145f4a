"""Places in a stream: of an item, from which it can be made again, and of a pass."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from uringpipe.loader.ranks import Worker
from uringpipe.plan import state as states

ALONE = Worker(0, 1)  # a rank's only consumer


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


class Progress(NamedTuple):
    """A state's position: the batches of a pass that one consumer has handed over."""

    steps: int
    worker: Worker  # its turn among those of its rank

    def dump(self) -> dict[str, Any]:
        return {"steps": self.steps, "worker": None if self.worker == ALONE else list(self.worker)}

    @staticmethod
    def load(saved: Any) -> "Progress | None":
        if saved is None:
            return None
        try:
            turn, strands = ALONE if saved["worker"] is None else saved["worker"]
            worker = Worker(states.count_in(turn), states.count_in(strands, 1))
            return Progress(states.count_in(saved["steps"]), worker)
        except (KeyError, TypeError, ValueError):
            raise states.damaged() from None


class Task(NamedTuple):
    """The batches of a stream that one pass gives."""

    stream: StreamName
    before: int  # the stream's batches in earlier passes
    start: Progress
    length: int | None

    @staticmethod
    def of(rank: int, epoch: int, start: Progress, num_batches: int | None) -> "Task":
        """Batch n of a rank comes from the stream in strand n % strands, whatever pass it is in."""
        turn, strands = start.worker
        if num_batches is None:
            return Task(StreamName(rank, turn, strands, epoch), 0, start, None)
        strand = (epoch * num_batches + turn) % strands
        before = len(range(strand, epoch * num_batches, strands))
        length = len(range(turn, num_batches, strands))
        return Task(StreamName(rank, strand, strands, 0), before, start, length)

    def first_item(self, batch_size: int) -> int:
        return (self.before + self.start.steps) * batch_size
