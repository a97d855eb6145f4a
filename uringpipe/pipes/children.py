"""Drives the iterables inside to_device, zip_cycle and mix, whether or not they are pipes."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from uringpipe.pipes.base import PassIterator, Pipe, PipeDataset
from uringpipe.plan.state import count_in


def length_of(iterable: Any) -> int | None:
    try:
        return len(iterable)
    except TypeError:
        return None


def own_pipe(iterable: Any) -> Pipe | None:
    inner = iterable._pipe if isinstance(iterable, PipeDataset) else iterable
    return inner if isinstance(inner, Pipe) else None


def check_iterable(iterable: Any) -> None:
    if not isinstance(iterable, Iterable):
        raise TypeError(f"expected a pipe or another iterable, not {type(iterable).__name__}")


def _holders(iterable: Any) -> list[Any]:
    """It, and what in it may count epochs: a DataLoader's data set (unwrapped) and sampler."""
    dataset = getattr(iterable, "dataset", None)
    return [iterable, getattr(dataset, "_datapipe", dataset), getattr(iterable, "sampler", None)]


def set_epoch(iterable: Any, epoch: int) -> None:
    for holder in _holders(iterable):
        if hasattr(holder, "set_epoch"):
            holder.set_epoch(epoch)


def epoch_of(iterable: Any) -> int | None:
    epochs = (getattr(holder, "epoch", None) for holder in _holders(iterable))
    return next((epoch for epoch in epochs if isinstance(epoch, int)), None)


def has_state(iterable: Any) -> bool:
    pipe = own_pipe(iterable)
    return pipe._has_state if pipe else hasattr(iterable, "state_dict")


def settings_of(iterable: Any) -> Any:
    pipe = own_pipe(iterable)
    return pipe._settings() if pipe and pipe._has_state else None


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
        if self._pipe:
            self._pipe._end_pass()

    def close(self) -> None:
        items, self._items = self._items, iter(())
        if isinstance(items, PassIterator):
            items.close()
