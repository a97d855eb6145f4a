"""How far an epoch has come, through any changes to the shape of the job that reads it.

A step is a batch, or a record where there are no batches. A position has a *layer* for each shape
of job that has worked on the epoch. `leftovers.py` makes what one layer left into an order of its
own, which the next shares out as if it were the whole epoch.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from uringpipe.plan.lanes import Bookmark

OWN_SIZE = 0  # stands for the pipe's own `batch_size`


class Layer(NamedTuple):
    """What one shape of job took of the records that the layers before it had left."""

    world_size: int
    steps: int = 0  # of each rank
    batch_size: int | None = OWN_SIZE
    # After those steps, this many workers divided each rank's rest in multiples of `grain` steps.
    workers: int = 0
    grain: int = 1
    worker_steps: int = 0
    # The one that took `worker_steps`. It knows nothing of the others, so later layers share out
    # only what the workers of this number left. With None, every worker is taken to be as far.
    worker: int | None = None
    rough: bool = False  # which records it took may be estimated


@dataclass(frozen=True)
class Position:
    history: tuple[Layer, ...] = ()
    bookmark: Bookmark | None = None  # within the last layer

    @property
    def current(self) -> Layer:
        return self.history[-1] if self.history else Layer(1)

    @property
    def started(self) -> bool:
        return any(layer.steps or layer.worker_steps for layer in self.history)

    @property
    def is_divided(self) -> bool:
        """Whether the earlier layers have left the records of one worker alone."""
        return any(layer.worker is not None for layer in self.history[:-1])

    def goes_on_in(self, world_size: int) -> bool:
        """Whether a job of this size, with the pipe's batches, would add to the last layer."""
        last = self.current
        has_shape = (last.world_size, last.batch_size) == (world_size, OWN_SIZE)
        return bool(self.history) and has_shape and (last.worker is not None or not last.workers)

    def in_world(self, world_size: int) -> "Position":
        """The same place, with a layer for this world as the last."""
        last = self.current
        if self.goes_on_in(world_size):
            return self.with_current(last._replace(rough=False))
        # Even without a step, the first layer with workers says which records are whose.
        divides = last.worker is not None and not self.is_divided
        if self.history and not (last.steps or last.worker_steps or divides):
            return Position(self.history[:-1]).in_world(world_size).for_worker(last)
        return Position((*self.history, Layer(world_size))).for_worker(last)

    def for_worker(self, other: Layer) -> "Position":
        """The same place, for the worker of another layer, if it has one."""
        if other.worker is None:
            return self
        return self.with_current(self.current._replace(worker=other.worker, workers=other.workers))

    def with_current(self, layer: Layer) -> "Position":
        return replace(self, history=(*self.history[:-1], layer))

    def after(self, steps: int, bookmark: Bookmark | None = None) -> "Position":
        last = self.current
        if last.worker is None:
            last = last._replace(steps=last.steps + steps)
        else:
            last = last._replace(worker_steps=last.worker_steps + steps)
        return Position((*self.history[:-1], last), bookmark)

    def resized(self, old: int | None, new: int | None) -> "Position":
        """The same place, for a pipe whose `batch_size` is `new` where it was `old`."""
        sizes = (old if each.batch_size == OWN_SIZE else each.batch_size for each in self.history)
        return Position(
            tuple(
                layer._replace(batch_size=OWN_SIZE if size == new else size)
                for layer, size in zip(self.history, sizes, strict=True)
            )
        )
