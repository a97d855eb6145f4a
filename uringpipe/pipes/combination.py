"""The epochs and the state of a pipe that steps through several others."""

import copy
from collections.abc import Generator, Iterable, Iterator
from typing import Any, ClassVar

from torch.utils.data import get_worker_info

from uringpipe.pipes import children
from uringpipe.pipes.base import Local, Pipe
from uringpipe.pipes.epochs import Epochs
from uringpipe.plan import state as states

END = object()

# The position that set_epoch leaves: the start, with the pipes' epochs derived from this one's.
_NUMBERED = "numbered"

# How far apart set_epoch puts the epochs of an iterable whose length is unknown.
_UNKNOWN_LAPS = 1 << 16


class _Cycle:
    """One iterable within a pass. Its laps have the epochs from `first` on."""

    def __init__(self, iterable: Any, first: int, reserved: int, saved: Any) -> None:
        self.iterable, self.first, self.reserved, self._saved = iterable, first, reserved, saved
        self.laps = states.count_in(saved["laps"]) if saved else 0  # finished ones
        self.lap: children.Lap | None = None

    def next(self) -> Any:
        """The next item, or END once at the end of each lap."""
        if self.lap is None:
            saved, self._saved = self._saved, None
            children.set_epoch(self.iterable, self.first + self.laps)
            if saved and saved["inner"] is not None:
                self.iterable.load_state_dict(saved["inner"])
            self.lap = children.Lap(self.iterable, alone=True, taken=saved["taken"] if saved else 0)
        item = next(self.lap, END)
        if item is END:
            if not self.lap.taken:
                raise ValueError("one of the pipes is empty")
            self.lap, self.laps = None, self.laps + 1
        return item

    def next_cycling(self) -> Any:
        item = self.next()
        return self.next() if item is END else item

    def place(self) -> Any:
        return {"laps": self.laps, **self.lap.place()} if self.lap else self._saved


class Progress:
    def __init__(self, epoch: int, round: Any, cycles: list[_Cycle], saved: Any) -> None:
        self.epoch, self.round, self.cycles = epoch, round, cycles
        self.steps = states.count_in(saved["steps"]) if saved else 0
        self.open = True
        self.mark(ended=bool(saved and saved["ended"]))

    def mark(self, ended: bool) -> None:
        """Note the place between two steps: an error may leave the pipes in the midst of one."""
        places = [None if ended else cycle.place() for cycle in self.cycles]
        firsts = [cycle.first for cycle in self.cycles]
        self.position = {"steps": self.steps, "ended": ended, "firsts": firsts, "places": places}


class Combination(Pipe):
    """Each pass sets aside as many epochs of each pipe as it could use, so that `set_epoch(n)`
    leads to the same batches as n passes do."""

    _KIND: ClassVar[str]

    def __init__(self, pipes: Iterable[Any]) -> None:
        self._pipes = list(pipes)
        if not self._pipes:
            raise ValueError(f"{self._KIND} needs at least one pipe")
        for number, pipe in enumerate(self._pipes):
            children.check_iterable(pipe)
            if children.length_range(pipe) == (0, 0):
                raise ValueError(f"pipe {number} is empty")
            if children.own_pipe(pipe) and any(pipe is other for other in self._pipes[:number]):
                raise ValueError("a pipe has one iterator at a time: pass a copy from replace()")
        self._epochs = Epochs()
        self._progress: Local[Progress] = Local()

    def _items(self, progress: Progress) -> Iterator[Any]:
        raise NotImplementedError

    def _settings(self) -> dict[str, Any]:
        return {"pipes": list(map(children.settings_of, self._pipes))}

    @property
    def _can_run_alone(self) -> bool:
        return all(map(children.can_run_alone, self._pipes))

    def _laps(self) -> list[int]:
        """The epochs to set aside for each pipe, alike on all ranks."""
        steps, lengths = children.length_range(self), map(children.length_range, self._pipes)
        return [
            -(-steps[1] // max(length[0], 1)) if steps and length else _UNKNOWN_LAPS
            for length in lengths
        ]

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

    def _begin(self, alone: bool) -> Progress:
        epoch, saved = self._epochs.begin()
        if not self._runs_here(alone):
            return Progress(epoch, self._epochs.round(), [], {"steps": 0, "ended": True})
        if saved == _NUMBERED:
            self._number_pipes(epoch)
            saved = None
        places = saved["places"] if saved else [None] * len(self._pipes)
        firsts = saved["firsts"] if saved else self._firsts()
        cycles = list(map(_Cycle, self._pipes, firsts, self._laps(), places))
        return Progress(epoch, self._epochs.round(), cycles, saved)

    def _steps(self, alone: bool) -> Generator[Any, None, None]:
        self._progress.value = progress = self._begin(alone)
        try:
            for item in () if progress.position["ended"] else self._items(progress):
                progress.steps += 1
                progress.mark(ended=False)
                yield item
                if not progress.open:
                    raise RuntimeError("this iterator was closed")
            progress.mark(ended=True)
        finally:
            self._close(progress)
            for cycle in progress.cycles:
                if cycle.lap:
                    cycle.lap.close()
        # A worker that has finished must stay in this epoch while the others finish theirs.
        if alone or not get_worker_info():
            self._forget_pass()

    def _close(self, progress: Progress) -> None:
        if not progress.open:
            return
        progress.open = False
        for cycle in progress.cycles:
            if cycle.lap:
                cycle.lap.interrupt()
            used = cycle.laps + (cycle.lap is not None)
            following = cycle.first + max(used, cycle.reserved)
            # An abandoned pass may be collected after the pipe has gone on elsewhere.
            children.set_epoch(
                cycle.iterable, max(following, children.epoch_of(cycle.iterable) or 0)
            )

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
        self._epochs.set_epoch(epoch, _NUMBERED)
        if not (self._progress.value and self._progress.value.open):
            self._forget_pass()

    def _number_pipes(self, epoch: int) -> None:
        for pipe, laps in zip(self._pipes, self._laps(), strict=True):
            children.set_epoch(pipe, epoch * laps)

    def state_dict(self) -> dict[str, Any]:
        """The place after what was handed over, as small JSON."""
        self._epochs.refuse_state_after_workers()
        progress = self._progress.value
        if progress and progress.round == self._epochs.round():
            epoch, position = progress.epoch, progress.position
        else:
            epoch, position = self._epochs.upcoming()
            places = [None] * len(self._pipes)
            position = position or {
                "steps": 0,
                "ended": False,
                "firsts": self._firsts(),
                "places": places,
            }
        fields = {"settings": self._settings(), "position": position}
        return states.new_state(self._KIND, epoch, **copy.deepcopy(fields))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next pass the rest of the saved epoch."""
        epoch = states.check_state(state, self._KIND, self._settings(), "position")
        position = copy.deepcopy(state["position"])
        self._end_pass()
        self._forget_pass()
        if position != _NUMBERED and position["ended"]:
            # A loader may go on to the next epoch without running what is left of this one.
            for pipe, first, laps in zip(
                self._pipes, position["firsts"], self._laps(), strict=False
            ):
                children.set_epoch(pipe, first + laps)
        self._epochs.load(epoch, position)
