"""Drives the iterables inside to_device, zip_cycle and mix, whether or not they are pipes."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from torch.utils.data import IterDataPipe
from torch.utils.data.graph import traverse_dps

from uringpipe.pipes.base import PassIterator, Pipe, PipeDataset
from uringpipe.plan.state import count_in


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


def _counters(iterable: Any) -> list[Any]:
    """What counts the iterable's epochs: itself, or what is in its DataLoader or its graph."""
    if hasattr(iterable, "set_epoch"):
        return [iterable]
    if isinstance(iterable, IterDataPipe):
        ((_, sources),) = traverse_dps(iterable).values()
        parts: list[Any] = [source for source, _ in sources.values()]
    else:
        parts = [getattr(iterable, name, None) for name in ("dataset", "sampler")]
    return [counter for part in parts if part is not None for counter in _counters(part)]


def set_epoch(iterable: Any, epoch: int) -> None:
    for counter in _counters(iterable):
        counter.set_epoch(epoch)


def epoch_of(iterable: Any) -> int | None:
    epochs = (getattr(counter, "epoch", None) for counter in _counters(iterable))
    return next((epoch for epoch in epochs if isinstance(epoch, int)), None)


def has_state(iterable: Any) -> bool:
    pipe = own_pipe(iterable)
    return pipe._has_state if pipe else hasattr(iterable, "state_dict")


def settings_of(iterable: Any) -> Any:
    pipes = map(own_pipe, _counters(iterable))
    return [pipe._settings() for pipe in pipes if pipe and pipe._has_state]


def can_run_alone(iterable: Any) -> bool:
    pipe = own_pipe(iterable)
    return pipe is not None and pipe._can_run_alone


def place_of(iterable: Any, taken: int) -> dict[str, Any]:
    return {"taken": taken, "inner": iterable.state_dict() if has_state(iterable) else None}


class Lap:
    """One pass over an iterable. One that has no state of its own resumes by reading past items."""

    def __init__(self, iterable: Any, alone: bool, taken: int = 0) -> None:
        self._iterable, self._pipe = iterable, own_pipe(iterable)
        self.taken = count_in(taken)
        self._to_skip = 0 if has_state(iterable) else taken
        self._items: Iterator[Any] = self._pipe._open(alone) if self._pipe else iter(iterable)
        self._number = self._pipe._opened if self._pipe else 0

    def __iter__(self) -> "Lap":
        return self

    def __next__(self) -> Any:
        item = next(islice(self._items, self._to_skip, None))
        self._to_skip = 0
        self.taken += 1
        return item

    def place(self) -> dict[str, Any]:
        return place_of(self._iterable, self.taken)

    def interrupt(self) -> None:
        """Any thread may call this."""
        if self._pipe and self._pipe._opened == self._number:
            self._pipe._end_pass()

    def close(self) -> None:
        items, self._items = self._items, iter(())
        if isinstance(items, PassIterator):
            items.close()
