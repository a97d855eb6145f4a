"""Batches that are drawn from several pipes by weight."""

import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from uringpipe import arguments
from uringpipe.arrays import Ints
from uringpipe.pipes.base import Pipe
from uringpipe.pipes.combined import children
from uringpipe.pipes.combined.combination import Combination, CombinedPass
from uringpipe.pipes.combined.window_sum import warn_of_large_windows
from uringpipe.plan.keys import Draw, hashed, uniform
from uringpipe.plan.order import pieces

_ENDLESS = 2**62  # steps, which no pass reaches
_EXPECTED = 3  # the coming draws whose batches a crowd makes, however large they are


class Mix(Combination):
    _KIND = "mix"
    _by = "records"

    def __init__(
        self,
        pipes: Iterable[Any],
        weights: Sequence[float],
        num_batches: int | None,
        seed: int,
        by: str,
    ) -> None:
        if children.own_pipe(pipes):
            raise TypeError("mix takes a list of pipes, not one pipe")
        super().__init__(pipes)
        if isinstance(weights, Mapping):
            raise TypeError("weights is a list with a number for each pipe, in their order")
        self._weights = [float(weight) for weight in weights]
        if len(self._weights) != len(self._pipes):
            raise ValueError(f"there are {len(self._weights)} weights for {len(self._pipes)} pipes")
        if (
            not all(weight >= 0 for weight in self._weights)
            or not 0 < sum(self._weights) < math.inf
        ):
            raise ValueError(
                f"weights must be finite, not negative and not all zero: {self._weights}"
            )
        self._num_batches = (
            None if num_batches is None else arguments.integer("num_batches", num_batches, 0)
        )
        self._seed = arguments.seed(seed)
        self._by = arguments.choice("by", by, "records", "items")

    def _length(self) -> int:
        if self._num_batches is None:
            raise TypeError("len() is unavailable: a mix with num_batches=None is endless")
        return self._num_batches

    @property
    def _steps_in_pass(self) -> int:
        return _ENDLESS if self._num_batches is None else self._num_batches

    def _draw_weights(self) -> list[float]:
        return self._weights

    def _drawn(self) -> list[int]:
        """The numbers of the pipes that are ever chosen."""
        return [number for number, weight in enumerate(self._weights) if weight]

    def _choices(self, epoch: int, steps: Ints) -> Ints:
        """The pipe for each of these steps."""
        bounds = np.cumsum(self._weights)
        draws = uniform(hashed(self._seed, epoch, Draw.MIX, steps))
        return np.searchsorted(bounds / bounds[-1], draws, "right")

    def _own_settings(self) -> dict[str, Any]:
        settings = {"weights": self._weights, "num_batches": self._num_batches, "seed": self._seed}
        return settings if self._by == "records" else {**settings, "by": self._by}

    def _warn_of_unread_ends(self) -> None:
        for number, (pipe, weight) in enumerate(zip(self._pipes, self._weights, strict=True)):
            in_order = getattr(getattr(pipe, "options", None), "shuffle", None) is False
            length = children.length_range(pipe) or (0, 0)
            if in_order and 0 < self._steps_in_pass * weight / sum(self._weights) < length[0]:
                warnings.warn(
                    f"Each pass of mix starts pipe {number} anew and stops before its end, so it "
                    "repeats the same records: give that pipe shuffle=True.",
                    stacklevel=2,
                )

    def _items(self, running: CombinedPass) -> Iterator[Any]:
        if self._by == "items":
            raise ValueError(
                'by="items" weighs the items that rebatch makes: put this mix under one'
            )
        if running.epoch:
            self._warn_of_unread_ends()
        for steps in pieces(running.steps, self._steps_in_pass):
            drawn = [running.cycles[n] for n in self._choices(running.epoch, steps).tolist()]
            for step, cycle in enumerate(drawn, 1):
                item = cycle.next_cycling()
                for coming in drawn[step : step + _EXPECTED] if cycle.allowance.crowd else ():
                    coming.allowance.expect()
                yield item


def mix(
    pipes: Iterable[Iterable[Any]],
    weights: Sequence[float],
    *,
    num_batches: int | None,
    seed: int = 0,
    by: str = "records",
) -> Pipe:
    """`num_batches` batches, each from a pipe that is drawn by weight, alike on all ranks.

    An exhausted pipe starts its next epoch. With `num_batches=None` a pass never ends. Over pipes
    with no `batch_size`, each step is one record, and `num_batches` counts those.

    Under `rebatch`, `by="items"` makes the weights shares of the items that it makes, or of the
    tokens that it packs. Each record then comes from the pipe that is furthest behind its share.
    """
    mixed = Mix(pipes, weights, num_batches, seed, by)
    warn_of_large_windows(mixed._sources())
    return mixed
