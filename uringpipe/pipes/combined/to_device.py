"""Copies batches to a device ahead of the consumer."""

from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any, NamedTuple

import torch

from uringpipe import arguments
from uringpipe.integrations.host import Host
from uringpipe.pipes.base import Pipe
from uringpipe.pipes.combined.children import Child, ChildPass, Composite, Place, first_epoch
from uringpipe.pipes.combined.copiers import Copier, copier_for
from uringpipe.pipes.cursor import Cursor, Outer, prefetch_for
from uringpipe.pipes.producer import Lengths, Local
from uringpipe.plan.state import Start
from uringpipe.stages import allowances
from uringpipe.stages.executor import Executor, Limits, Line


class _Fetched(NamedTuple):
    sent: Any
    place: Callable[[], Place]


class _Prefetch(Outer):
    """One pass. Only its thread touches the iterable, and sends each place with its batch."""

    def __init__(self, pipe: "_ToDevice", items: ChildPass, copier: Copier) -> None:
        super().__init__(pipe.kind)
        self.open = True
        self._cursor = pipe.cursor
        self._child = pipe.child
        self._items = items
        self._copier = copier
        self._place = items.deferred_place()
        self._has_thread = False
        limits = Limits(threads=1, jobs=pipe.prefetch)
        self._line = Line(Executor(on_exit=items.close), self._fetch, items.interrupt, limits)

    def _fetch(self) -> _Fetched | None:
        if not self._has_thread:
            self._has_thread = True
            self._copier.prepare_thread()
            prefetch_for(self)
        for batch in self._items:
            return _Fetched(self._copier.send(batch), self._items.deferred_place())
        return None

    def items(self) -> Generator[Any, None, None]:
        while (fetched := self._line.next()) is not None:
            batch = self._copier.receive(fetched.sent)
            self._place = fetched.place
            yield batch

    def position(self) -> Place:
        return self._place()

    def close(self) -> None:
        self.open = False
        self._line.close()

    @property
    def is_reading(self) -> bool:
        return self.open

    @property
    def is_apart(self) -> bool:
        return self._cursor.running() is self or self._cursor.outer() is not None

    def handed_state(self, inner: Cursor) -> dict[str, Any] | None:
        producer = self._child.producer
        if producer is None or producer.cursor is not inner or self._cursor.outer():
            return None
        position = self._cursor.place().position
        return position["inner"] if position else None


class _ToDevice(Composite):
    """The epochs are those of the iterable, where it counts any."""

    kind = "to_device"
    STATE_FIELDS = ("taken", "inner")

    def __init__(self, iterable: Iterable[Any], device: Any, prefetch: int) -> None:
        super().__init__([iterable])
        try:
            self._device = torch.device(device)
        except RuntimeError as error:
            raise ValueError(f"{device!r} is not a device: {error}") from None
        if self._device.type == "cuda" and not torch.cuda.is_available():
            raise ValueError(f"device is {device!r}, but CUDA is not available")
        self.prefetch = arguments.integer("prefetch", prefetch, 1)
        self._counters: Local[list[Any]] = Local()

    @property
    def child(self) -> Child:
        return Child(self.parts[0])

    def length(self) -> int:
        return len(self.child.iterable)

    def length_range(self) -> Lengths:
        return self.child.length_range() or super().length_range()

    # Epochs and passes.

    def _inner_epoch(self) -> int | None:
        # Finding the counters walks a graph, which must not happen while the thread runs it.
        return first_epoch(self._counters.get(self.child.counters))

    def upcoming(self) -> Start:
        """This also takes note of passes and calls that reached the iterable directly."""
        epochs = self.cursor.epochs
        inner = self._inner_epoch()
        if inner is not None and inner != epochs.upcoming().epoch:
            epochs.set_epoch(inner)
        return epochs.upcoming()

    def set_epoch(self, epoch: int) -> None:
        self.child.set_epoch(epoch)
        super().set_epoch(epoch)

    @property
    def repeats_in_worker(self) -> bool:
        return any(each.repeats_in_worker for each in self.inner())

    def start(self, epoch: int, position: Any, alone: bool, host: Host) -> _Prefetch:
        self.check_steps(host, workers_divide=True)
        if self._inner_epoch() not in (None, epoch):
            self.child.set_epoch(epoch)
        self.cursor.settings(self.settings)  # now, while no other thread uses the iterable
        copier = copier_for(self._device)
        taken = position["taken"] if position else 0
        return _Prefetch(self, ChildPass(self.child, alone, taken, allowances.current()), copier)

    # States.

    def settings(self) -> dict[str, Any]:
        return {"pipes": self.child.settings()}

    def accept_settings(self, saved: Mapping[str, Any]) -> None:
        self.child.accept_settings(saved.get("pipes"))

    def state_fields(self, position: Any) -> dict[str, Any]:
        if position and (position["inner"] is not None or not self.child.has_state):
            return dict(position)
        return self.child.deferred_place(position["taken"] if position else 0)()

    def position_in(self, state: Mapping[str, Any]) -> Any:
        place = {name: state[name] for name in self.STATE_FIELDS}
        self.child.check_place(place)
        return place

    def nearest_state(self, state: Mapping[str, Any]) -> tuple[Mapping[str, Any], int]:
        return self.child.nearest_place(state)

    def load(self, epoch: int, position: Any) -> None:
        self.child.set_epoch(epoch)
        if position["inner"] is not None:
            self.child.iterable.load_state_dict(position["inner"])
        # The iterable keeps its own state from here, which needn't be JSON as a position is.
        taken = position["taken"]
        super().load(epoch, {"taken": taken, "inner": None} if taken else None)

    def is_mid_epoch(self, position: Any) -> bool:
        inner = self.child.producer
        if inner and inner.has_state:
            return inner.is_mid_epoch(inner.upcoming().position)
        length = self.child.length_range()
        return position is not None and (length is None or position["taken"] < length.least)


def to_device(iterable: Iterable[Any], device: torch.device | str | int, prefetch: int = 2) -> Pipe:
    """Yields the iterable's batches on the device, copying up to `prefetch` of them ahead.

    On CUDA the copies go through pinned memory on a side stream. Tensors are found within mappings,
    lists, tuples and Raggeds; everything else is left as it is.
    """
    return Pipe(_ToDevice(iterable, device, prefetch))
