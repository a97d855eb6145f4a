"""Batches that are drawn from several pipes by weight."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from uringpipe import arguments
from uringpipe.arrays import Ints
from uringpipe.pipes.base import Pipe, own_pipe
from uringpipe.pipes.combined.children import Child
from uringpipe.pipes.combined.combination import Combination, CombinedPass
from uringpipe.pipes.combined.window_sum import warn_of_large_windows
from uringpipe.pipes.file_producer import FileProducer
from uringpipe.plan.keys import Draw, hashed, uniform
from uringpipe.plan.order import pieces

_ENDLESS = 2**62  # steps, which no pass reaches
_EXPECTED = 3  # among many pipes, the coming draws whose batches are made, however large they are


def _checked_weights(given: Sequence[float], pipes: int) -> list[float]:
    if isinstance(given, Mapping):
        raise TypeError("weights is a list with a number for each pipe, in their order")
    weights = [float(weight) for weight in given]
    if len(weights) != pipes:
        raise ValueError(f"there are {len(weights)} weights for {pipes} pipes")
    if not all(weight >= 0 for weight in weights) or not 0 < sum(weights) < math.inf:
        raise ValueError(f"weights must be finite, not negative and not all zero: {weights}")
    return weights


class Mix(Combination):
    kind = "mix"

    def __init__(
        self,
        pipes: Iterable[Any],
        weights: Sequence[float],
        num_batches: int | None,
        seed: int,
        by: str | None,
    ) -> None:
        if own_pipe(pipes):
            raise TypeError("mix takes a list of pipes, not one pipe")
        super().__init__(pipes)
        self.weights = _checked_weights(weights, len(self.parts))
        if num_batches is not None:
            num_batches = arguments.integer("num_batches", num_batches, 0)
        self.num_batches = num_batches
        self.by = None if by is None else arguments.choice("by", by, "records", "items")
        self._seed = arguments.seed(seed)

    @property
    def children(self) -> list[Child]:
        return [Child(part, sets_length=False) for part in self.parts]

    def length(self) -> int:
        if self.num_batches is None:
            raise TypeError("len() is unavailable: a mix with num_batches=None is endless")
        return self.num_batches

    @property
    def steps_in_pass(self) -> int:
        return _ENDLESS if self.num_batches is None else self.num_batches

    @property
    def shuffles(self) -> bool:
        return True

    @property
    def keeps_step(self) -> bool:
        return self.num_batches is not None and super().keeps_step

    def choices(self, epoch: int, steps: Ints) -> Ints:
        """The pipe for each of these steps."""
        bounds = np.cumsum(self.weights)
        draws = uniform(hashed(self._seed, epoch, Draw.MIX, steps))
        return np.searchsorted(bounds / bounds[-1], draws, "right")

    def own_settings(self) -> dict[str, Any]:
        settings = {"weights": self.weights, "num_batches": self.num_batches, "seed": self._seed}
        return {**settings, "by": self.by} if self.by == "items" else settings

    def refuse_unread_ends(self) -> None:
        """For a pass after the first, which starts each pipe's next epoch."""
        children = self.children
        for number in self.drawn():
            producer = children[number].producer
            if not isinstance(producer, FileProducer) or producer.shuffles:
                continue
            draws = self.steps_in_pass * self.weights[number] / sum(self.weights)
            length = children[number].length_range()
            if length and 0 < draws < length.least:
                raise ValueError(
                    f"Each pass of mix starts pipe {number} anew and stops before its end, so it "
                    "would repeat the same records and never read the others. Give that pipe "
                    "shuffle=True, or pass num_batches=None. For the same batches in each pass, "
                    "as in validation, call set_epoch(0) before it."
                )

    def check_first_epochs(self, epoch: int, firsts: list[int]) -> None:
        if epoch:
            self.refuse_unread_ends()

    def combine(self, running: CombinedPass) -> Iterator[Any]:
        if self.by == "items":
            raise ValueError(
                'by="items" weighs the items that rebatch makes: put this mix under one'
            )
        for steps in pieces(running.steps, self.steps_in_pass):
            drawn = [running.cycles[n] for n in self.choices(running.epoch, steps).tolist()]
            for step, cycle in enumerate(drawn, 1):
                item = cycle.next_cycling()
                for coming in drawn[step : step + _EXPECTED] if cycle.allowance.shared else ():
                    coming.allowance.expect()
                yield item


def mix(
    pipes: Iterable[Iterable[Any]],
    weights: Sequence[float],
    *,
    num_batches: int | None,
    seed: int = 0,
    by: str | None = None,
) -> Pipe:
    """`num_batches` batches, each from a pipe that is drawn by weight, alike on all ranks.

    An exhausted pipe starts its next epoch. With `num_batches=None` a pass never ends. Over pipes
    with no `batch_size`, each step is one record, and `num_batches` counts those.

    Under `rebatch`, `by="items"` makes the weights shares of the items that it makes, or of the
    tokens that it packs. Each record then comes from the pipe that is furthest behind its share.
    `by="records"` says that they are meant as shares of records.
    """
    mixed = Mix(pipes, weights, num_batches, seed, by)
    warn_of_large_windows(mixed.sources())
    return Pipe(mixed)
