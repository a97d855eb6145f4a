"""Where the streams of a `rebatch` begin anew, after a state from a job of another shape.

A stream depends on its consumer, so no new one can continue an old one. Each source shares out what
the old consumers left of its epoch, taking them all to be as far as the one that saved the state.
A restart is then one of the settings that the new streams are a function of.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from uringpipe.pipes.file_producer import FileProducer
from uringpipe.plan import state as states
from uringpipe.plan.position import Layer, Position
from uringpipe.streams.bookmarks import Bookmark
from uringpipe.streams.place import Place, Step, StreamName

# "epoch" and "steps" are the place of each rank in the `rebatch`. "pipes" has an epoch and a
# position for each source, and "mix" is null or the mix's epoch and steps.
Restart = dict[str, Any]


def checked(saved: Any, pipes: int, is_mixed: bool) -> Restart | None:
    if saved is None:
        return None
    try:
        counts = [saved["epoch"], saved["steps"], *(epoch for epoch, _ in saved["pipes"])]
        for count in [*counts, *(saved["mix"] or ())]:
            states.count_in(count)
        positions = [states.load_position(position) for _, position in saved["pipes"]]
        if len(positions) == pipes and len(saved["mix"] or ()) == 2 * is_mixed:
            return dict(saved)
    except (KeyError, TypeError, ValueError):
        pass
    raise states.damaged()


@dataclass(frozen=True)
class Saved:
    """What a state says of the job that saved it."""

    world_size: int
    step_items: int
    strands: int
    epoch: int
    steps: int  # of its rank, in that pass
    length: int | None
    bookmark: Bookmark | None
    restart: Restart | None

    def _source_after(self, number: int, pipe: FileProducer) -> tuple[list[Any], int]:
        assert self.bookmark is not None
        epoch, step = self.bookmark.place.pipes[number]
        before, position = self.restart["pipes"][number] if self.restart else (None, None)
        history = states.load_position(position).history if before == epoch else ()
        world_size = self.world_size if pipe.sharding.is_on else 1
        history += (Layer(world_size, workers=self.strands, worker_steps=step),) * (step > 0)
        saved = states.dump_position(Position(history)) if history else None
        position, doubtful = pipe.sharding.nearest(saved, None)
        return [epoch, position], doubtful

    def restarted(self, pipes: Sequence[FileProducer]) -> tuple[Restart | None, int]:
        """With about how many items it may get wrong. None if no source's place is known."""
        batches = _batches_before(self.epoch, self.steps, self.length)
        place = {"epoch": self.epoch, "steps": self.steps}
        if self.bookmark is None:
            known = self.restart
            batches -= _batches_before(known["epoch"], known["steps"], self.length) if known else 0
            return known and known | place, batches * self.step_items * self.world_size
        # The items since the bookmark are made again, and the ranks differ by a batch or so.
        items = max(batches * self.step_items - self.bookmark.item * self.strands, 0)
        doubtful = (items + self.step_items * self.strands) * self.world_size
        sources = [self._source_after(number, pipe) for number, pipe in enumerate(pipes)]
        mix = self.bookmark.place.mix
        restart = {
            **place,
            "pipes": [source for source, _ in sources],
            "mix": mix and [mix.epoch, mix.step * self.strands],
        }
        return restart, doubtful + sum(count for _, count in sources)


def _batches_before(epoch: int, steps: int, length: int | None) -> int:
    """Without a length, each pass has streams of its own."""
    return epoch * (length or 0) + steps


def holds_for(restart: Mapping[str, Any], epoch: int, position: Any, length: int | None) -> bool:
    """Whether a pass from this place lies in the streams that begin at the restart."""
    if epoch == restart["epoch"]:
        return position is not None or not restart["steps"]
    return length is not None and epoch > restart["epoch"]


def first_bookmark(
    restart: Restart, stream: StreamName, length: int | None, step_items: int
) -> Bookmark:
    def own_part(steps: int) -> int:
        return len(range(stream.strand, steps, stream.strands))

    batches = own_part(_batches_before(restart["epoch"], restart["steps"], length))
    pipes = tuple(Step(epoch, 0) for epoch, _ in restart["pipes"])
    mix = restart["mix"] and Step(restart["mix"][0], own_part(restart["mix"][1]))
    return Bookmark(stream, batches * step_items, Place(pipes, mix))
