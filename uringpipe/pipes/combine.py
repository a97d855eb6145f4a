"""Pipes that step through several others."""

import copy
import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from torch.utils.data import get_worker_info

from uringpipe import arguments
from uringpipe.pipes import children
from uringpipe.pipes.base import Local, Pipe
from uringpipe.pipes.epochs import Epochs
from uringpipe.plan import state as states
from uringpipe.plan.keys import hashed, uniform
from uringpipe.plan.order import pieces

_END = object()

# How far apart set_epoch puts the epochs of an iterable whose length is unknown.
_UNKNOWN_LAPS = 1 << 16


class _Cycle:
    """One iterable within a pass. Its laps have the epochs from `first` on."""

    def __init__(self, iterable: Any, first: int, saved: Any) -> None:
        self._iterable, self.first, self._saved = iterable, first, saved
        self.laps = states.count_in(saved["laps"]) if saved else 0  # finished ones
        self.lap: children.Lap | None = None

    def next(self) -> Any:
        """The next item, or _END once at the end of each lap."""
        if self.lap is None:
            saved, self._saved = self._saved, None
            children.set_epoch(self._iterable, self.first + self.laps)
            if saved and saved["inner"] is not None:
                self._iterable.load_state_dict(saved["inner"])
            self.lap = children.Lap(
                self._iterable, alone=True, taken=saved["taken"] if saved else 0
            )
        item = next(self.lap, _END)
        if item is _END:
            if not self.lap.taken:
                raise ValueError("one of the pipes is empty")
            self.lap, self.laps = None, self.laps + 1
        return item

    def next_cycling(self) -> Any:
        item = self.next()
        return self.next() if item is _END else item

    def place(self) -> Any:
        return {"laps": self.laps, **self.lap.place()} if self.lap else self._saved


class _Progress:
    def __init__(self, epoch: int, cycles: list[_Cycle], saved: Any) -> None:
        self.epoch, self.cycles = epoch, cycles
        self.steps = states.count_in(saved["steps"]) if saved else 0
        self.ended = bool(saved and saved["ended"])
        self.open = True
        self.last_position: dict[str, Any] | None = None  # kept when its pipes move on
        self.renumbered: int | None = None  # by a set_epoch in the midst of it

    def position(self) -> dict[str, Any]:
        if self.last_position:
            return self.last_position
        places = [None if self.ended else cycle.place() for cycle in self.cycles]
        return {"steps": self.steps, "ended": self.ended, "places": places}


class _Combination(Pipe):
    """Each pass sets aside as many epochs of each pipe as it could use, so that `set_epoch(n)`
    leads to the same batches as n passes do."""

    _KIND: ClassVar[str]

    def __init__(self, pipes: Iterable[Any]) -> None:
        self._pipes = list(pipes)
        if not self._pipes:
            raise ValueError(f"{self._KIND} needs at least one pipe")
        for number, pipe in enumerate(self._pipes):
            children.check_iterable(pipe)
            if children.length_of(pipe) == 0:
                raise ValueError(f"pipe {number} is empty")
            if children.own_pipe(pipe) and any(pipe is other for other in self._pipes[:number]):
                raise ValueError("a pipe has one iterator at a time: pass a copy from replace()")
        self._epochs = Epochs()
        self._progress: Local[_Progress] = Local()

    def _items(self, progress: _Progress) -> Iterator[Any]:
        raise NotImplementedError

    def _settings(self) -> dict[str, Any]:
        return {"pipes": list(map(children.settings_of, self._pipes))}

    @property
    def _can_run_alone(self) -> bool:
        return all(map(children.can_run_alone, self._pipes))

    def _laps(self) -> list[int | None]:
        steps, lengths = children.length_of(self), map(children.length_of, self._pipes)
        return [-(-steps // length) if steps and length else None for length in lengths]

    def _firsts(self) -> list[int]:
        return [children.epoch_of(pipe) or 0 for pipe in self._pipes]

    def _runs_here(self, alone: bool) -> bool:
        """Workers can't share out the steps, so the first takes them all."""
        worker = get_worker_info()
        if alone or not worker or worker.num_workers == 1:
            return True
        if not self._can_run_alone:
            raise RuntimeError(
                f"{self._KIND} can't share these iterables among DataLoader workers: give each "
                f"its own DataLoader, and put {self._KIND} around those"
            )
        return worker.id == 0

    def _steps(self, alone: bool) -> Generator[Any, None, None]:
        epoch, saved = self._epochs.begin()
        if not self._runs_here(alone):
            self._progress.value = _Progress(epoch, [], {"steps": 0, "ended": True})
            return
        places = saved["places"] if saved else [None] * len(self._pipes)
        cycles = list(map(_Cycle, self._pipes, self._firsts(), places))
        self._progress.value = progress = _Progress(epoch, cycles, saved)
        try:
            for item in () if progress.ended else self._items(progress):
                progress.steps += 1
                yield item
                if not progress.open:
                    raise RuntimeError("this iterator was closed")
            progress.ended = True
        finally:
            self._close(progress)
            for cycle in cycles:
                if cycle.lap:
                    cycle.lap.close()
        # A worker that has finished must stay in this epoch while the others finish theirs.
        if alone or not get_worker_info():
            self._forget_pass()

    def _close(self, progress: _Progress) -> None:
        if not progress.open:
            return
        progress.open = False
        progress.last_position = progress.position()
        for pipe, cycle, laps in zip(self._pipes, progress.cycles, self._laps(), strict=False):
            if cycle.lap:
                cycle.lap.interrupt()
            used = cycle.laps + (cycle.lap is not None)
            children.set_epoch(pipe, cycle.first + max(used, laps or 0))
        if progress.renumbered is not None:
            self._number_pipes(progress.renumbered)

    def _end_pass(self) -> None:
        if progress := self._progress.value:
            self._close(progress)

    def _forget_pass(self) -> None:
        self._progress.value = None

    @property
    def epoch(self) -> int:
        """The number of the next pass. Starting a pass advances it."""
        return self._epochs.upcoming()[0]

    def _set_epoch(self, epoch: int) -> None:
        self._epochs.set_epoch(epoch)
        progress = self._progress.value
        if progress and progress.open:
            progress.renumbered = epoch
            return
        self._forget_pass()
        if self._epochs.upcoming()[1] is None:
            self._number_pipes(epoch)

    def _number_pipes(self, epoch: int) -> None:
        for pipe, laps in zip(self._pipes, self._laps(), strict=True):
            children.set_epoch(pipe, epoch * (laps or _UNKNOWN_LAPS))

    def state_dict(self) -> dict[str, Any]:
        """The place after what was handed over, as small JSON."""
        self._epochs.refuse_state_after_workers()
        if progress := self._progress.value:
            epoch, position = progress.epoch, progress.position()
            firsts = [cycle.first for cycle in progress.cycles]
        else:
            (epoch, position), firsts = self._epochs.upcoming(), self._firsts()
        fields = {"settings": self._settings(), "position": position, "first_epochs": firsts}
        return states.new_state(self._KIND, epoch, **copy.deepcopy(fields))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next pass the rest of the saved epoch."""
        epoch = states.check_state(state, self._KIND, self._settings(), "position", "first_epochs")
        self._end_pass()
        self._forget_pass()
        if self._runs_here(alone=False):
            for pipe, first in zip(self._pipes, state["first_epochs"], strict=True):
                children.set_epoch(pipe, states.count_in(first))
        self._epochs.load(epoch, copy.deepcopy(state["position"]))


class _ZipCycle(_Combination):
    _KIND = "zip_cycle"

    def __len__(self) -> int:
        return max(map(len, self._pipes))

    def _items(self, progress: _Progress) -> Iterator[Any]:
        while True:
            items = [cycle.next() for cycle in progress.cycles]
            if all(cycle.laps for cycle in progress.cycles):
                return
            pairs = zip(progress.cycles, items, strict=True)
            yield tuple(cycle.next() if item is _END else item for cycle, item in pairs)


class _Mix(_Combination):
    _KIND = "mix"

    def __init__(
        self, pipes: Iterable[Any], weights: Sequence[float], num_batches: int, seed: int
    ) -> None:
        if children.own_pipe(pipes):
            raise TypeError("mix takes a list of pipes, not one pipe")
        super().__init__(pipes)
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
        self._num_batches = arguments.integer("num_batches", num_batches, 0)
        self._seed = arguments.seed(seed)

    def __len__(self) -> int:
        return self._num_batches

    def _settings(self) -> dict[str, Any]:
        own = {"weights": self._weights, "num_batches": self._num_batches, "seed": self._seed}
        return {**super()._settings(), **own}

    def _items(self, progress: _Progress) -> Iterator[Any]:
        bounds = np.cumsum(self._weights)
        for steps in pieces(progress.steps, self._num_batches):
            draws = uniform(hashed(self._seed, progress.epoch, 4, steps))
            for choice in np.searchsorted(bounds / bounds[-1], draws, "right").tolist():
                yield progress.cycles[choice].next_cycling()


def zip_cycle(*pipes: Iterable[Any]) -> Pipe:
    """A tuple of one batch from each pipe.

    Shorter ones start their next epoch until the longest ends.
    """
    return _ZipCycle(pipes)


def mix(
    pipes: Iterable[Iterable[Any]], weights: Sequence[float], *, num_batches: int, seed: int = 0
) -> Pipe:
    """`num_batches` batches, each from a pipe that is drawn by weight, alike on all ranks.

    An exhausted pipe starts its next epoch.
    """
    return _Mix(pipes, weights, num_batches, seed)
