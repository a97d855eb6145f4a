"""A pipe's epoch and position, which advance only when an item is handed over."""

import threading
from collections.abc import Callable, Generator, Hashable, Iterator
from dataclasses import dataclass
from multiprocessing.context import get_spawning_popen
from typing import Any, Protocol

from torch.utils.data import get_worker_info

from uringpipe.integrations import frameworks
from uringpipe.integrations.host import Host
from uringpipe.loader.epochs import Adjust, Epochs
from uringpipe.loader.pass_iterator import PassIterator
from uringpipe.pipes.meter import Meter, WorkerCounts
from uringpipe.plan.state import Start


class Pass(Protocol):
    """One pass over a pipe, from the place that it was started at."""

    @property
    def open(self) -> bool: ...

    def items(self) -> Generator[Any, None, None]:
        """An item is counted by plain assignments just before its `yield`, with no call between.

        Python handles signals only at calls and at the ends of loops. So neither Ctrl-C nor a
        handler that saves the state can come between counting an item and handing it over.
        """

    def position(self) -> Any:
        """JSON for the place after the items that were yielded. It must hold after an error.

        A pass may also have a `deferred_position`, which returns a function that gives this later.
        """

    def close(self) -> None:
        """Stop the pass's threads. Any thread may call this, any number of times."""


@dataclass(frozen=True)
class ReadAhead:
    """A caller that takes `items` at a time, a step before it hands them over."""

    items: int | None  # None if that number is unknown
    holds_items: Callable[[], bool]


class Outer:
    """A pipe that reads another, so that the inner one's own place isn't what the user has had."""

    def __init__(self, kind: str) -> None:
        self.kind = kind

    @property
    def is_reading(self) -> bool:
        return False

    @property
    def is_apart(self) -> bool:
        """Whether the two places differ just now."""
        return True

    def handed_state(self, inner: "Cursor") -> dict[str, Any] | None:
        """The inner pipe's state after what the user has had, if that is known."""
        return None


class _ThisThread(threading.local):
    outer: Outer | None = None


_this_thread = _ThisThread()


def prefetch_for(outer: Outer) -> None:
    """Says that the passes which this thread begins run ahead of what `outer` hands over."""
    _this_thread.outer = outer


@dataclass
class _Latest:
    """The pass that began last in this process."""

    place: Start  # its start, or under a `read_ahead` what that has handed over
    round: list[int] | None
    read_ahead: ReadAhead | None
    running: Pass | None = None
    settings: dict[str, Any] | None = None
    ended: bool = False  # once true, the place is the start of the next pass


class Cursor:
    """Between passes the place is that of the next pass, and within one it is that pass's.

    A copy has the count of epochs, and no pass.
    """

    def __init__(self, epochs: Epochs | None = None) -> None:
        self.epochs = epochs or Epochs()
        self.meter = Meter(self.epochs)
        self.iterator: Callable[[], PassIterator | None] = lambda: None  # the last one given out
        self.opened = 0  # counts iterators, so that an old one can tell that it was replaced
        self.followed: Hashable = None  # the host's turn when this process last followed it
        self._outer: Outer | None = None
        self._latest: _Latest | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        if get_spawning_popen() is None or get_worker_info():
            return Cursor, (self.epochs,)
        return _in_spawned_process, (self.epochs, frameworks.for_worker())

    def copy_at(self, start: Start) -> "Cursor":
        return Cursor(self.epochs.copy_at(start, without=WorkerCounts))

    def run(
        self,
        start_pass: Callable[[int, Any], Pass],
        adjust: Adjust,
        read_ahead: ReadAhead | None,
        stays: bool,
    ) -> Generator[Any, None, None]:
        """The items of the next pass. With `stays`, the place remains at its end afterwards."""
        self._outer = _this_thread.outer
        # A signal handler may ask for the place at any line from here on.
        self._latest = latest = _Latest(self.epochs.upcoming(), self.epochs.round(), read_ahead)
        latest.place = start = self.epochs.begin(adjust)
        try:
            latest.running = running = start_pass(*start)
        except BaseException:
            latest.ended = self.epochs.take_back(start)
            raise
        try:
            items = running.items()
            yield from _noting_places(items, latest) if read_ahead else items
        finally:
            running.close()
        if not stays and not read_ahead:
            latest.ended = True

    def _current(self) -> _Latest | None:
        latest = self._latest
        if latest is None or latest.ended or latest.round != self.epochs.round():
            return None
        return latest if latest.read_ahead is None or latest.read_ahead.holds_items() else None

    def place(self) -> Start:
        self.epochs.refuse_state_after_workers()
        current = self._current()
        if current is None:
            return self.epochs.upcoming()
        if current.read_ahead and current.read_ahead.items is None:
            raise RuntimeError(
                "Accelerate has read ahead in this pipe, so its place is unknown. Pass "
                "use_stateful_dataloader=True to Accelerate, and save the loader's state_dict()."
            )
        if current.running is None or current.read_ahead:
            return current.place
        return Start(current.place.epoch, current.running.position())

    def deferred_place(self) -> tuple[int, Callable[[], Any]] | None:
        """The epoch, and what gives this moment's position later, if the pass can put that off."""
        current = self._current()
        if current is None or current.read_ahead:
            return None
        defer = getattr(current.running, "deferred_position", None)
        return (current.place.epoch, defer()) if defer else None

    def running(self) -> Pass | None:
        """The pass that the place lies in, if there is one."""
        current = self._current()
        return current.running if current else None

    @property
    def in_pass(self) -> bool:
        return self._current() is not None

    def settings(self, look: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """What `look` gives. Within a pass, what it gave when it was first asked in that pass."""
        if (current := self._current()) is None:
            return look()
        current.settings = current.settings or look()
        return current.settings

    def close_pass(self) -> None:
        """Stop the live pass's threads, from any thread. The place stays."""
        if self._latest and self._latest.running:
            self._latest.running.close()

    def leave_pass(self) -> None:
        self.close_pass()
        if self._latest:
            self._latest.ended = True

    def set_epoch(self, epoch: int, position: Any) -> None:
        """`position` applies unless one is loaded for this epoch. A live pass goes on."""
        self.epochs.set_epoch(epoch, position)
        if self._latest and not (self._latest.running and self._latest.running.open):
            self._latest.ended = True

    # Under another pipe.

    def outer(self) -> Outer | None:
        """The pipe whose place stands for this one's, except on that pipe's own thread."""
        outer = self._outer
        return outer if outer and outer is not _this_thread.outer and outer.is_apart else None

    def come_under(self, outer: Outer) -> None:
        self._outer = outer

    def leave_outer(self) -> None:
        """The user has given this pipe a place of its own."""
        if self._outer and not self._outer.is_reading:
            self._outer = None


def _in_spawned_process(epochs: Epochs, host: Host) -> Cursor:
    frameworks.inherit(host)
    return Cursor(epochs)


def _noting_places(items: Generator[Any, None, None], latest: _Latest) -> Iterator[Any]:
    """When the caller begins to fetch a step's items, it is about to hand over those before."""
    assert latest.running and latest.read_ahead
    try:
        for count, item in enumerate(items, 1):
            yield item
            if count % (latest.read_ahead.items or 1) == 0:
                latest.place = Start(latest.place.epoch, latest.running.position())
    finally:
        items.close()
