"""A pipe's epoch and position, which advance only when an item is handed over."""

import threading
import warnings
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from multiprocessing.context import get_spawning_popen
from typing import Any, Protocol

from torch.utils.data import get_worker_info

from uringpipe.integrations import frameworks
from uringpipe.integrations.host import Host
from uringpipe.loader.epochs import Adjust, Epochs
from uringpipe.loader.pass_iterator import PassIterator
from uringpipe.pipes.meter import Meter
from uringpipe.plan.state import Start


class Pass(Protocol):
    """One pass over a pipe, from the place that it was started at."""

    open: bool

    def items(self) -> Generator[Any, None, None]:
        """An item is counted by plain assignments just before its `yield`, with no call between.

        Python handles signals only at calls and at the ends of loops. So neither Ctrl-C nor a
        handler that saves the state can come between counting an item and handing it over.
        """

    def position(self) -> Any:
        """JSON for the place after the items that were yielded. It must hold after an error."""

    def close(self) -> None:
        """Stop the pass's threads. Any thread may call this, any number of times."""


@dataclass(frozen=True)
class ReadAhead:
    """A caller that takes `items` at a time, a step before it hands them over."""

    items: int | None  # None if that number is unknown
    holds_items: Callable[[], bool]


_this_thread = threading.local()


def prefetch_for(outer: Pass) -> None:
    """Says that the passes which this thread begins run ahead of what `outer` hands over."""
    _this_thread.outer = outer


def _outer_pass() -> Pass | None:
    return getattr(_this_thread, "outer", None)


class _Latest:
    """The pass that began last in this process."""

    def __init__(self, start: Start, round: Any, read_ahead: ReadAhead | None) -> None:
        self.epoch, self.held_position = start
        self.round, self.read_ahead = round, read_ahead
        self.running: Pass | None = None
        self.outer = _outer_pass()
        self.settings: dict[str, Any] | None = None
        self.ended = False  # once true, the place is the start of the next pass

    def position(self) -> Any:
        if self.read_ahead and self.read_ahead.items is None:
            raise RuntimeError(
                "Accelerate has read ahead in this pipe, so its place is unknown. Pass "
                "use_stateful_dataloader=True to Accelerate, and save the loader's state_dict()."
            )
        if self.running is None or self.read_ahead:
            return self.held_position
        return self.running.position()


class Cursor:
    """Between passes the place is that of the next pass, and within one it is that pass's.

    A copy has the count of epochs, and no pass.
    """

    def __init__(self, epochs: Epochs | None = None) -> None:
        self.epochs = epochs or Epochs()
        self.iterator: Callable[[], PassIterator | None] = lambda: None  # the last one given out
        self.meter = Meter()
        self._latest: _Latest | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        if get_spawning_popen() is None or get_worker_info():
            return Cursor, (self.epochs,)
        return _in_spawned_process, (self.epochs, frameworks.for_worker())

    def run(
        self,
        start_pass: Callable[[int, Any], Pass],
        adjust: Adjust,
        read_ahead: ReadAhead | None,
        stays: bool,
    ) -> Generator[Any, None, None]:
        """The items of the next pass. With `stays`, the place remains at its end afterwards."""
        # A signal handler may ask for the place at any line from here on.
        self._latest = latest = _Latest(self.epochs.upcoming(), self.epochs.round(), read_ahead)
        start = latest.epoch, latest.held_position = self.epochs.begin(adjust)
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
        latest.ended |= not (stays or read_ahead)

    def _current(self) -> _Latest | None:
        latest = self._latest
        if latest is None or latest.ended or latest.round != self.epochs.round():
            return None
        return latest if latest.read_ahead is None or latest.read_ahead.holds_items() else None

    def place(self) -> Start:
        self.epochs.refuse_state_after_workers()
        current = self._current()
        return (current.epoch, current.position()) if current else self.epochs.upcoming()

    def running(self) -> Pass | None:
        """The pass whose own position is the place, if there is one."""
        current = self._current()
        return current.running if current and not current.read_ahead else None

    def warn_if_ahead(self) -> None:
        outer = self._latest and self._latest.outer
        if outer and outer.open and _outer_pass() is not outer:
            warnings.warn(
                "to_device has read ahead in this pipe, so resuming from this state would skip "
                "batches. Save and load the state of the pipe that to_device returned.",
                stacklevel=3,
            )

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
                latest.held_position = latest.running.position()
    finally:
        items.close()
