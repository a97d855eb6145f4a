"""Where the streams of a `rebatch` begin anew, after a state from a job of another shape.

A stream depends on its consumer, so no new one can continue an old one. Each pipe shares out what
the old consumers left of its epoch, taking them all to be as far as the one that saved the state.
A restart is then one of the settings that the new streams are a function of.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from uringpipe.loader.epochs import Epochs
from uringpipe.pipes.file_producer import FileProducer
from uringpipe.pipes.saving import warn_of_inexact
from uringpipe.plan import state as states
from uringpipe.plan.position import Layer, Position
from uringpipe.plan.state import Start
from uringpipe.streams.bookmarks import StreamBookmark
from uringpipe.streams.place import Place, Step, StreamName


@dataclass(frozen=True)
class Restart:
    """docs/formats.md describes its JSON."""

    at: Step  # of each rank in the `rebatch`
    pipes: tuple[Start, ...]  # the epoch of each, and how far the old consumers had read it
    mix: Step | None

    def dump(self) -> dict[str, Any]:
        pipes = list(map(list, self.pipes))
        mix = list(self.mix) if self.mix else None
        return {"epoch": self.at.epoch, "steps": self.at.step, "pipes": pipes, "mix": mix}

    @staticmethod
    def load(saved: Any) -> "Restart | None":
        if saved is None:
            return None
        try:
            at = Step(states.count_in(saved["epoch"]), states.count_in(saved["steps"]))
            pipes = tuple(Start(states.count_in(epoch), own) for epoch, own in saved["pipes"])
            for pipe in pipes:
                states.load_position(pipe.position)
            mix = Step(*map(states.count_in, saved["mix"])) if saved["mix"] else None
        except (KeyError, TypeError, ValueError):
            raise states.damaged() from None
        return Restart(at, pipes, mix)

    def holds_for(self, epoch: int, is_resumed: bool, length: int | None) -> bool:
        """Whether a pass in this epoch lies in the streams that begin here."""
        if epoch == self.at.epoch:
            return is_resumed or not self.at.step
        return length is not None and epoch > self.at.epoch

    def first_bookmark(
        self, stream: StreamName, length: int | None, step_items: int
    ) -> StreamBookmark:
        def own_part(steps: int) -> int:
            return len(range(stream.strand, steps, stream.strands))

        pipes = tuple(Step(pipe.epoch, 0) for pipe in self.pipes)
        mix = Step(self.mix.epoch, own_part(self.mix.step)) if self.mix else None
        item = own_part(_batches_before(self.at, length)) * step_items
        return StreamBookmark(stream, item, Place(pipes, mix))


def _batches_before(at: Step, length: int | None) -> int:
    """Without a length, each pass has streams of its own."""
    return at.epoch * (length or 0) + at.step


@dataclass(frozen=True)
class SavedJob:
    """What a state says of the job that saved it."""

    world_size: int
    step_items: int
    strands: int
    at: Step  # of its rank
    length: int | None
    bookmark: StreamBookmark | None
    restart: Restart | None

    def _pipe_after(self, number: int, pipe: FileProducer, place: Step) -> tuple[Start, int]:
        history: tuple[Layer, ...] = ()
        if self.restart and self.restart.pipes[number].epoch == place.epoch:
            history = states.load_position(self.restart.pipes[number].position).history
        if place.step:
            world_size = self.world_size if pipe.sharding.is_on else 1
            history += (Layer(world_size, workers=self.strands, worker_steps=place.step),)
        saved = states.dump_position(Position(history)) if history else None
        position, doubtful = pipe.sharding.nearest(saved, None)
        return Start(place.epoch, position), doubtful

    def restarted(self, pipes: Sequence[FileProducer]) -> tuple[Restart | None, int]:
        """With about how many items it may get wrong. None if no pipe's place is known."""
        batches = _batches_before(self.at, self.length)
        if self.bookmark is None:
            if self.restart:
                batches -= _batches_before(self.restart.at, self.length)
            known = self.restart and replace(self.restart, at=self.at)
            return known, batches * self.step_items * self.world_size
        # The items since the bookmark are made again, and the ranks differ by a batch or so.
        items = max(batches * self.step_items - self.bookmark.item * self.strands, 0)
        doubtful = (items + self.step_items * self.strands) * self.world_size
        place = self.bookmark.place
        starts, counts = zip(
            *map(self._pipe_after, range(len(pipes)), pipes, place.pipes), strict=True
        )
        mix = Step(place.mix.epoch, place.mix.step * self.strands) if place.mix else None
        return Restart(self.at, starts, mix), doubtful + sum(counts)


@dataclass
class LoadedState:
    """What the last state that a `rebatch` loaded means for its passes. Its workers share this."""

    epoch: int = 0
    strands: int | None = None  # that the pass of this epoch must have, if that is known
    restart: dict[str, Any] | None = None
    # After `exact=False`, only a pass shows whether it has other workers than the state had. These
    # are the state's strands, and for any other number the restart and the items it may get wrong.
    saved_strands: int | None = None
    other_restart: dict[str, Any] | None = None
    doubtful: int = 0


def current(epochs: Epochs) -> Restart | None:
    with epochs.note(LoadedState) as loaded:
        return Restart.load(loaded.restart)


def settle(
    epochs: Epochs, epoch: int, is_resumed: bool, strands: int, length: int | None
) -> Restart | None:
    """Decide which restart a pass that begins now lies after, if any."""
    with epochs.note(LoadedState) as loaded:
        has_other_workers = loaded.saved_strands not in (None, strands)
        if has_other_workers:
            loaded.restart = loaded.other_restart
            loaded.strands = None
        else:
            loaded.saved_strands = None
        restart = Restart.load(loaded.restart)
        if restart and not restart.holds_for(epoch, is_resumed, length):
            loaded.restart = loaded.saved_strands = restart = None
    if has_other_workers and epochs.is_news("restart", loaded.other_restart):
        warn_of_inexact(loaded.doubtful)
    return restart
