"""The epochs and the state of a pipe that steps through several others."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from torch.utils.data import get_worker_info

from uringpipe.integrations.host import Host
from uringpipe.pipes.combined import laps
from uringpipe.pipes.combined.children import Child, ChildPass, Composite, one_for_each
from uringpipe.plan import state as states
from uringpipe.stages import allowances
from uringpipe.stages.allowances import Allowance

END = object()

# The position that set_epoch leaves: the start, with the pipes' epochs derived from this one's.
_NUMBERED = "numbered"

# How far apart set_epoch puts the epochs of an iterable whose length is unknown.
_UNKNOWN_PASSES = 1 << 16


@dataclass
class _Reserved:
    """A worker may be ended within a pass, and then never moves its pipes on to these epochs."""

    following: list[int] | None = None


class Cycle:
    """One child within a pass. Its passes have the epochs from `first` on."""

    def __init__(
        self, child: Child, first: int, reserved: int, saved: Any, allowance: Allowance
    ) -> None:
        self.child = child
        self.first = first
        self.allowance = allowance
        self.passes: int = saved["laps"] if saved else 0  # finished ones
        self.current: ChildPass | None = None
        self.moved: set[Cycle] = set()  # its pass's, which it joins whenever it moves
        self._reserved = reserved
        self._saved = saved
        self._reader = laps.uneven_reader(child)  # None if its places hold for every rank
        self._given = 0  # the items of all its passes
        self._is_behind = False  # whether the saved place is another rank's
        if saved and self._reader:
            saver, self._given = laps.given_in(saved) or (None, 0)
            if saver and saver._replace(rank=self._reader.rank) == self._reader:
                self._is_behind = saver != self._reader
            else:  # the count is that of another shape of job
                self._reader = None

    def _catch_up(self) -> None:
        self._is_behind = False
        self._saved = laps.place_after(self.child, self.first, self._given)
        self.passes = self._saved["laps"] if self._saved else 0
        if self._saved is None:
            given = self._given
            self._given = 0
            for _ in range(given):
                self.next_cycling()

    def _begin(self) -> ChildPass:
        saved = self._saved or {"taken": 0, "inner": None}
        self._saved = None
        self.child.set_epoch(self.first + self.passes)
        if saved["inner"] is not None:
            self.child.iterable.load_state_dict(saved["inner"])
        return ChildPass(self.child, alone=True, taken=saved["taken"], allowance=self.allowance)

    def next(self) -> Any:
        """The next item, or END once at the end of each of its passes."""
        self.moved.add(self)
        if self._is_behind:
            self._catch_up()
        if self.current is None:
            self.current = self._begin()
        item = next(self.current, END)
        if item is not END:
            self._given += 1
        elif not self.current.taken:
            raise ValueError("one of the pipes is empty")
        else:
            self.current = None
            self.passes += 1
        return item

    def next_cycling(self) -> Any:
        item = self.next()
        return self.next() if item is END else item

    def deferred_place(self) -> Callable[[], Any]:
        saved = self._saved
        if self.current is None:
            return lambda: saved
        counts: dict[str, Any] = {"laps": self.passes}
        if self._reader:
            counts["given"] = [*self._reader, self._given]
        place = self.current.deferred_place()
        return lambda: {**counts, **place()}

    def stop(self) -> None:
        """Any thread may call this. The child is left at the first epoch that wasn't set aside."""
        used = self.passes
        if self.current:
            self.current.interrupt()
            used += 1
        following = self.first + max(used, self._reserved)
        # An abandoned pass may be collected after the pipe has gone on elsewhere.
        self.child.set_epoch(max(following, self.child.epoch() or 0))


class CombinedPass:
    """One pass of a combination. `combine` gives its items, from its cycles."""

    def __init__(
        self, epoch: int, cycles: list[Cycle], saved: Any, combine: "Callable[[CombinedPass], Any]"
    ) -> None:
        self.epoch = epoch
        self.cycles = cycles
        self.steps: int = saved["steps"]
        self.open = True
        self._combine = combine
        self._firsts = [cycle.first for cycle in cycles]
        self._moved = set(cycles)
        self._places: dict[Cycle, Any] = dict.fromkeys(cycles)
        for cycle in cycles:
            cycle.moved = self._moved
        self._position = self._place(ended=saved["ended"])

    def _place(self, ended: bool) -> dict[str, Any]:
        """The place between two steps: an error may leave the pipes in the midst of one."""
        if ended:
            places = [None] * len(self.cycles)
        else:
            for cycle in list(self._moved):
                self._places[cycle] = cycle.deferred_place()
                if cycle.child.producer:  # any other may move without being asked to
                    self._moved.remove(cycle)
            places = list(self._places.values())
        return {"steps": self.steps, "ended": ended, "firsts": self._firsts, "places": places}

    def deferred_position(self) -> Callable[[], Any]:
        position = self._position
        return lambda: {**position, "places": [place and place() for place in position["places"]]}

    def position(self) -> Any:
        return self.deferred_position()()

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
        if self.open:
            self.open = False
            for cycle in self.cycles:
                cycle.stop()


class Combination(Composite):
    """Each pass sets aside as many epochs of each pipe as it could use, so that `set_epoch(n)`
    leads to the same batches as n passes do."""

    START = _NUMBERED

    def __init__(self, pipes: Iterable[Any]) -> None:
        super().__init__(pipes)
        if not self.parts:
            raise ValueError(f"{self.kind} needs at least one pipe")
        self.weights = [1.0] * len(self.parts)  # how often each pipe is read, beside the others
        seen = set()
        for number, child in enumerate(self.children):
            if child.length_range() == (0, 0):
                raise ValueError(f"pipe {number} is empty")
            if child.producer and child.producer in seen:
                raise ValueError("a pipe has one iterator at a time: pass a copy from replace()")
            seen.add(child.producer)

    def combine(self, running: CombinedPass) -> Iterator[Any]:
        raise NotImplementedError

    def own_settings(self) -> dict[str, Any]:
        return {}

    def drawn(self) -> list[int]:
        """The numbers of the pipes that are ever read."""
        return [number for number, weight in enumerate(self.weights) if weight]

    def sources(self) -> list[Any]:
        return [source for n in self.drawn() for source in Child(self.parts[n]).sources()]

    def allowances(self) -> list[Allowance]:
        """Each pipe's part of what this pass may use, which is itself a part if it is nested."""
        whole = allowances.current() or Allowance.among(len(self.sources()))
        return whole.divided(self.weights)

    def reserved_epochs(self) -> list[int]:
        """The epochs to set aside for each pipe, alike on all ranks."""
        try:
            steps = self.length_range().most
        except TypeError:
            return [_UNKNOWN_PASSES] * len(self.parts)
        lengths = (child.length_range() for child in self.children)
        return [-(-steps // max(each.least, 1)) if each else _UNKNOWN_PASSES for each in lengths]

    # Passes.

    def _runs_here(self, alone: bool) -> bool:
        """Workers can't share out the steps, so the first takes them all."""
        worker = get_worker_info()
        if alone or not worker or worker.num_workers == 1:
            return True
        if not self.can_run_alone:
            raise RuntimeError(
                f"{self.kind} can't share these iterables among DataLoader workers: give each "
                f"its own DataLoader, and put {self.kind} around those"
            )
        return worker.id == 0

    def check_first_epochs(self, epoch: int, firsts: list[int]) -> None:
        """Raise if a pass can't begin with its pipes at these epochs."""

    def start(self, epoch: int, position: Any, alone: bool, host: Host) -> CombinedPass:
        if not self._runs_here(alone):
            return CombinedPass(epoch, [], {"steps": 0, "ended": True}, self.combine)
        self.check_steps(host, workers_divide=False)
        children = self.children
        reserved = self.reserved_epochs()
        if position == _NUMBERED:
            self._note_following(None)
            for child, count in zip(children, reserved, strict=True):
                child.set_epoch(epoch * count)
            position = None
        position = position or self._first_position()
        firsts = position["firsts"]
        if not position["steps"]:
            self.check_first_epochs(epoch, firsts)
        if self.cursor.epochs.in_worker:
            self._note_following([a + b for a, b in zip(firsts, reserved, strict=False)])
        cycles = map(Cycle, children, firsts, reserved, position["places"], self.allowances())
        return CombinedPass(epoch, list(cycles), position, self.combine)

    def _note_following(self, epochs: list[int] | None) -> None:
        with self.cursor.epochs.note(_Reserved) as reserved:
            reserved.following = epochs

    def _first_position(self) -> dict[str, Any]:
        firsts = [child.epoch() or 0 for child in self.children]
        with self.cursor.epochs.note(_Reserved) as reserved:
            if reserved.following:
                firsts = list(map(max, firsts, reserved.following))
        return {"steps": 0, "ended": False, "firsts": firsts, "places": [None] * len(firsts)}

    # States.

    def settings(self) -> dict[str, Any]:
        return {"pipes": [child.settings() for child in self.children], **self.own_settings()}

    def accept_settings(self, saved: Mapping[str, Any]) -> None:
        states.check_settings(saved, self.own_settings())
        for child, settings in one_for_each(saved.get("pipes"), self.children):
            child.accept_settings(settings)

    def state_fields(self, position: Any) -> dict[str, Any]:
        return {"position": position or self._first_position()}

    def position_in(self, state: Mapping[str, Any]) -> Any:
        position = state["position"]
        if position == _NUMBERED:
            return position
        if not isinstance(position, Mapping) or not isinstance(position.get("ended"), bool):
            raise states.damaged()
        states.count_in(position.get("steps"))
        # A worker that had no part in the pass saves no pipes.
        children = [] if position["ended"] and position.get("firsts") == [] else self.children
        for _, first in one_for_each(position.get("firsts"), children):
            states.count_in(first)
        for child, place in one_for_each(position.get("places"), children):
            if place is not None:
                child.check_place(place)
                states.count_in(place.get("laps"))
                laps.given_in(place)
        return position

    def nearest_state(self, state: Mapping[str, Any]) -> tuple[Mapping[str, Any], int]:
        position = state["position"]
        if not isinstance(position, Mapping) or not position.get("places"):
            return state, 0
        places = []
        doubtful = 0
        for child, saved in one_for_each(position["places"], self.children):
            place, count = child.nearest_place(saved)
            places.append(place)
            doubtful += count
        return {**state, "position": {**position, "places": places}}, doubtful

    def load(self, epoch: int, position: Any) -> None:
        self._note_following(None)
        if position != _NUMBERED and position["ended"]:
            # A loader may go on to the next epoch without running what is left of this one.
            pairs = zip(position["firsts"], self.reserved_epochs(), strict=False)
            for child, (first, count) in zip(self.children, pairs, strict=False):
                child.set_epoch(first + count)
        super().load(epoch, position)

    def is_mid_epoch(self, position: Any) -> bool:
        if position in (None, _NUMBERED) or position["ended"] or not position["steps"]:
            return False
        try:
            return bool(position["steps"] < self.length_range().least)
        except TypeError:
            return True
