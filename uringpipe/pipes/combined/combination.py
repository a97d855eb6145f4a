"""The epochs and the state of a pipe that steps through several others."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from itertools import compress
from typing import Any

from torch.utils.data import get_worker_info

from uringpipe.integrations.host import Host
from uringpipe.pipes.base import Pipe
from uringpipe.pipes.combined import children
from uringpipe.plan import state as states
from uringpipe.stages import allowances
from uringpipe.stages.allowances import Allowance

END = object()

# The position that set_epoch leaves: the start, with the pipes' epochs derived from this one's.
_NUMBERED = "numbered"

# How far apart set_epoch puts the epochs of an iterable whose length is unknown.
_UNKNOWN_PASSES = 1 << 16


class _Cycle:
    """One iterable within a pass. Its passes have the epochs from `first` on."""

    def __init__(
        self, iterable: Any, first: int, reserved: int, saved: Any, allowance: Allowance
    ) -> None:
        self.allowance = allowance
        self.iterable, self.first, self.reserved, self._saved = iterable, first, reserved, saved
        self.passes = saved["laps"] if saved else 0  # finished ones
        self.current: children.ChildPass | None = None
        self.moved: set[_Cycle] = set()  # its pass's, which it joins whenever it moves

    def next(self) -> Any:
        """The next item, or END once at the end of each of its passes."""
        self.moved.add(self)
        if self.current is None:
            saved, self._saved = self._saved, None
            children.set_epoch(self.iterable, self.first + self.passes)
            if saved and saved["inner"] is not None:
                self.iterable.load_state_dict(saved["inner"])
            self.current = children.ChildPass(
                self.iterable, True, saved["taken"] if saved else 0, self.allowance
            )
        item = next(self.current, END)
        if item is END:
            if not self.current.taken:
                raise ValueError("one of the pipes is empty")
            self.current, self.passes = None, self.passes + 1
        return item

    def next_cycling(self) -> Any:
        item = self.next()
        return self.next() if item is END else item

    def deferred_place(self) -> Callable[[], Any]:
        laps, saved = self.passes, self._saved
        place = self.current.deferred_place() if self.current else None
        return lambda: {"laps": laps, **place()} if place else saved


class CombinedPass:
    """One pass of a combination. `combine` gives its items, from its cycles."""

    def __init__(
        self, epoch: int, cycles: list[_Cycle], saved: Any, combine: "Callable[[CombinedPass], Any]"
    ) -> None:
        self.epoch, self.cycles, self._combine = epoch, cycles, combine
        self.steps: int = saved["steps"] if saved else 0
        self.open = True
        self._firsts, self._moved = [cycle.first for cycle in cycles], set(cycles)
        self._places: dict[_Cycle, Any] = dict.fromkeys(cycles)
        for cycle in cycles:
            cycle.moved = self._moved
        self._position = self._place(ended=bool(saved and saved["ended"]))

    def _place(self, ended: bool) -> dict[str, Any]:
        """The place between two steps: an error may leave the pipes in the midst of one."""
        for cycle in () if ended else list(self._moved):
            self._places[cycle] = cycle.deferred_place()
            if children.own_pipe(cycle.iterable):  # any other may move without being asked to
                self._moved.remove(cycle)
        firsts = self._firsts
        places = [None] * len(firsts) if ended else list(self._places.values())
        return {"steps": self.steps, "ended": ended, "firsts": firsts, "places": places}

    def position(self) -> Any:
        position = self._position
        return {**position, "places": [place and place() for place in position["places"]]}

    def _check_open(self) -> None:
        if not self.open:
            raise RuntimeError("this iterator was closed")

    def items(self) -> Generator[Any, None, None]:
        try:
            for item in () if self._position["ended"] else self._combine(self):
                self._check_open()
                self.steps += 1
                self._position = self._place(ended=False)
                yield item
                self._check_open()
            self._position = self._place(ended=True)
        finally:
            self.close()
            # Both lead back to this pass, whose pipes shouldn't wait for the collector.
            self._moved.clear()
            del self._combine
            for cycle in self.cycles:
                if cycle.current:
                    cycle.current.close()

    def close(self) -> None:
        if not self.open:
            return
        self.open = False
        for cycle in self.cycles:
            if cycle.current:
                cycle.current.interrupt()
            used = cycle.passes + (cycle.current is not None)
            following = cycle.first + max(used, cycle.reserved)
            # An abandoned pass may be collected after the pipe has gone on elsewhere.
            children.set_epoch(
                cycle.iterable, max(following, children.epoch_of(cycle.iterable) or 0)
            )


class Combination(Pipe):
    """Each pass sets aside as many epochs of each pipe as it could use, so that `set_epoch(n)`
    leads to the same batches as n passes do."""

    _START = _NUMBERED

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
        super().__init__()

    def _draw_weights(self) -> list[float]:
        """How often each pipe is read, beside the others."""
        return [1.0] * len(self._pipes)

    def _parts(self) -> list[Any]:
        return self._pipes

    def _sources(self) -> list[Any]:
        drawn = compress(self._pipes, self._draw_weights())
        return [source for pipe in drawn for source in children.sources_of(pipe)]

    def _allowances(self) -> list[Allowance]:
        """Each pipe's part of what this pass may use, which is itself a part if it is nested."""
        whole = allowances.current() or Allowance.among(len(self._sources()))
        return whole.divided(self._draw_weights())

    def _items(self, running: CombinedPass) -> Iterator[Any]:
        raise NotImplementedError

    def _own_settings(self) -> dict[str, Any]:
        return {}

    def _settings(self) -> dict[str, Any]:
        return {"pipes": list(map(children.settings_of, self._pipes)), **self._own_settings()}

    def _accept_settings(self, saved: Mapping[str, Any]) -> None:
        states.check_settings(saved, self._own_settings())
        for pipe, settings in children.one_for_each(saved.get("pipes"), self._pipes):
            children.accept_settings(pipe, settings)

    def _splits_ranks(self) -> bool:
        return any(map(children.splits_ranks, self._pipes))

    @property
    def _can_run_alone(self) -> bool:
        return all(map(children.can_run_alone, self._pipes))

    def _reserved_epochs(self) -> list[int]:
        """The epochs to set aside for each pipe, alike on all ranks."""
        steps, lengths = children.length_range(self), map(children.length_range, self._pipes)
        return [
            -(-steps[1] // max(length[0], 1)) if steps and length else _UNKNOWN_PASSES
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

    def _start(self, epoch: int, position: Any, alone: bool, host: Host) -> CombinedPass:
        if not self._runs_here(alone):
            return CombinedPass(epoch, [], {"steps": 0, "ended": True}, self._items)
        passes = self._reserved_epochs()
        if position == _NUMBERED:
            for pipe, count in zip(self._pipes, passes, strict=True):
                children.set_epoch(pipe, epoch * count)
            position = None
        position = position or self._first_position()
        cycles = list(
            map(
                _Cycle,
                self._pipes,
                position["firsts"],
                passes,
                position["places"],
                self._allowances(),
            )
        )
        return CombinedPass(epoch, cycles, position, self._items)

    def _first_position(self) -> dict[str, Any]:
        places = [None] * len(self._pipes)
        return {"steps": 0, "ended": False, "firsts": self._firsts(), "places": places}

    def _state_fields(self, position: Any) -> dict[str, Any]:
        return {"position": position or self._first_position()}

    def _position_in(self, state: Mapping[str, Any]) -> Any:
        position = state["position"]
        if position == _NUMBERED:
            return position
        if not isinstance(position, Mapping) or not isinstance(position.get("ended"), bool):
            raise states.damaged()
        states.count_in(position.get("steps"))
        # A worker that had no part in the pass saves no pipes.
        pipes = [] if position["ended"] and position.get("firsts") == [] else self._pipes
        for _, first in children.one_for_each(position.get("firsts"), pipes):
            states.count_in(first)
        for pipe, place in children.one_for_each(position.get("places"), pipes):
            if place is not None:
                children.check_place(pipe, place)
                states.count_in(place.get("laps"))
        return position

    def _nearest_state(self, state: Mapping[str, Any]) -> tuple[Mapping[str, Any], int]:
        position = state["position"]
        if not isinstance(position, Mapping) or not position.get("places"):
            return state, 0
        pairs = children.one_for_each(position["places"], self._pipes)
        places, counts = zip(*(children.nearest_place(*pair) for pair in pairs), strict=True)
        return {**state, "position": {**position, "places": list(places)}}, sum(counts)

    def _load(self, epoch: int, position: Any) -> None:
        if position != _NUMBERED and position["ended"]:
            # A loader may go on to the next epoch without running what is left of this one.
            for pipe, first, passes in zip(
                self._pipes, position["firsts"], self._reserved_epochs(), strict=False
            ):
                children.set_epoch(pipe, first + passes)
        super()._load(epoch, position)
