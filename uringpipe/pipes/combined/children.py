"""Drives the iterables inside to_device, zip_cycle and mix, whether or not they are pipes."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from torch.utils.data import IterDataPipe
from torch.utils.data.graph import traverse_dps

from uringpipe.integrations import frameworks, stack
from uringpipe.loader.pass_iterator import PassIterator
from uringpipe.pipes.base import Pipe, PipeDataset
from uringpipe.plan import state as states
from uringpipe.stages import allowances
from uringpipe.stages.allowances import Allowance


def length_range(iterable: Any) -> tuple[int, int] | None:
    """The least and the greatest length among the ranks, if they are known."""
    try:
        pipe = own_pipe(iterable)
        return pipe._length_range() if pipe else (len(iterable), len(iterable))
    except TypeError:
        return None


def own_pipe(iterable: Any) -> Pipe | None:
    inner = iterable._pipe if isinstance(iterable, PipeDataset) else iterable
    return inner if isinstance(inner, Pipe) else None


def check_iterable(iterable: Any) -> None:
    if not isinstance(iterable, Iterable):
        raise TypeError(f"expected a pipe or another iterable, not {type(iterable).__name__}")


def counters(iterable: Any) -> list[Any]:
    """What counts the iterable's epochs: itself, or what is in its DataLoader or its graph."""
    if hasattr(iterable, "set_epoch"):
        return [iterable]
    if isinstance(iterable, IterDataPipe):
        ((_, sources),) = traverse_dps(iterable).values()
        parts: list[Any] = [source for source, _ in sources.values()]
    else:
        parts = [getattr(iterable, name, None) for name in ("dataset", "sampler")]
    return [counter for part in parts if part is not None for counter in counters(part)]


def set_epoch(iterable: Any, epoch: int) -> None:
    for counter in counters(iterable):
        pipe = own_pipe(counter)
        (pipe._set_epoch if pipe else counter.set_epoch)(epoch)


def first_epoch(found: list[Any]) -> int | None:
    """The epoch of the first of these counters that shows one."""
    epochs = (getattr(counter, "epoch", None) for counter in found)
    return next((epoch for epoch in epochs if isinstance(epoch, int)), None)


def epoch_of(iterable: Any) -> int | None:
    return first_epoch(counters(iterable))


def has_state(iterable: Any) -> bool:
    pipe = own_pipe(iterable)
    return pipe._has_state if pipe else hasattr(iterable, "state_dict")


def _pipes_in(iterable: Any) -> list[Pipe]:
    return [pipe for pipe in map(own_pipe, counters(iterable)) if pipe]


def sources_of(iterable: Any) -> list[Any]:
    """What reads for the iterable, through any wrappers and combinations."""
    found: list[Any] = []
    for pipe in _pipes_in(iterable):
        inner = getattr(pipe, "_sources", None)
        found += inner() if inner else [pipe]
    return found or [iterable]


def splits_ranks(iterable: Any) -> bool:
    return any(
        pipe._splits_ranks() for pipe in frameworks.pipes_within([iterable]) if own_pipe(pipe)
    )


def settings_of(iterable: Any) -> Any:
    return [pipe._settings() for pipe in _pipes_in(iterable) if pipe._has_state]


def one_for_each(saved: Any, pipes: list[Any]) -> list[tuple[Any, Any]]:
    """Each pipe with its entry in a saved list."""
    if not isinstance(saved, list) or len(saved) != len(pipes):
        raise ValueError("this state is damaged, or was saved for another number of pipes")
    return list(zip(pipes, saved, strict=True))


def accept_settings(iterable: Any, saved: Any) -> None:
    for pipe, settings in one_for_each(saved, [p for p in _pipes_in(iterable) if p._has_state]):
        if not isinstance(settings, Mapping):
            raise ValueError("this state is damaged: its settings can't be read")
        pipe._accept_settings(settings)


def can_run_alone(iterable: Any) -> bool:
    pipe = own_pipe(iterable)
    return pipe is not None and pipe._can_run_alone


def place_of(iterable: Any, taken: int) -> dict[str, Any]:
    if not has_state(iterable):
        return {"taken": taken, "inner": None}
    # Another library's state may be an object that its next step changes.
    state = iterable.state_dict()
    return {"taken": taken, "inner": state if own_pipe(iterable) else copy.deepcopy(state)}


def check_place(iterable: Any, place: Any) -> None:
    """Raise ValueError unless `place_of` could have given this."""
    if not isinstance(place, Mapping) or not {"taken", "inner"} <= place.keys():
        raise states.damaged()
    states.count_in(place["taken"])
    if place["taken"] and (place["inner"] is None) == has_state(iterable):
        raise states.damaged()
    if place["inner"] is not None and (pipe := own_pipe(iterable)):
        pipe._checked_state(place["inner"])


def nearest_place(iterable: Any, place: Any) -> tuple[Any, int]:
    """For `exact=False`, with how many records it may get wrong."""
    pipe = own_pipe(iterable)
    if not (pipe and isinstance(place, Mapping) and place.get("inner")):
        return place, 0
    inner, doubtful = pipe._loosened(place["inner"])
    return {**place, "inner": inner}, doubtful


class ChildPass:
    """One pass over an iterable. One that has no state of its own resumes by reading past items."""

    def __init__(self, iterable: Any, alone: bool, taken: int, allowance: Allowance | None) -> None:
        self._allowance = allowance
        self._iterable, self._pipe = iterable, own_pipe(iterable)
        self.taken = taken
        self._to_skip = 0 if has_state(iterable) else taken
        self._items: Iterator[Any] = self._pipe._open(alone) if self._pipe else iter(iterable)
        self._number = self._pipe._opened if self._pipe else 0

    def __iter__(self) -> "ChildPass":
        return self

    def __next__(self) -> Any:
        item = allowances.within(self._allowance, next, islice(self._items, self._to_skip, None))
        self._to_skip = 0
        self.taken += 1
        return item

    def place(self) -> dict[str, Any]:
        return place_of(self._iterable, self.taken)

    def deferred_place(self) -> Callable[[], dict[str, Any]]:
        """Gives the place of this moment later."""
        if self._pipe and self._pipe._has_state:
            taken, state = self.taken, self._pipe._deferred_state()
            return lambda: {"taken": taken, "inner": state()}
        place = self.place()
        return lambda: place

    def interrupt(self) -> None:
        """Any thread may call this."""
        if self._pipe and self._pipe._opened == self._number:
            self._pipe._cursor.close_pass()

    def close(self) -> None:
        items, self._items = self._items, iter(())
        if isinstance(items, PassIterator):
            items.close()


stack.boundaries.update((ChildPass.__init__.__code__, ChildPass.__next__.__code__))
