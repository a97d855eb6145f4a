"""Copies batches to a device ahead of the consumer."""

import threading
from collections.abc import Generator, Iterable, Mapping
from typing import Any

import torch

from uringpipe import arguments
from uringpipe.columns import is_dense, map_tensors
from uringpipe.integrations.host import Host
from uringpipe.pipes.base import Local, Pipe
from uringpipe.pipes.combined import children
from uringpipe.pipes.cursor import prefetch_for
from uringpipe.plan.state import Start
from uringpipe.stages import allowances
from uringpipe.stages.executor import Executor, Limits, Line


def _use_one_torch_thread() -> None:
    """Or each copy on this thread would start a team of threads as large as the machine."""
    usual = torch.get_num_threads()
    torch.set_num_threads(1)
    # That also became the default for threads that haven't used torch yet, so it is put back.
    restorer = threading.Thread(target=torch.set_num_threads, args=(usual,))
    restorer.start()
    restorer.join()


class _PlainCopier:
    def __init__(self, device: torch.device) -> None:
        self._device = device

    def prepare_thread(self) -> None:
        """Called first on the prefetching thread, which also runs the iterable's own code."""
        _use_one_torch_thread()

    def send(self, batch: Any) -> Any:
        """Start the copy, on the prefetching thread."""
        return map_tensors(batch, lambda tensor: tensor.to(self._device))

    def receive(self, sent: Any) -> Any:
        """Make the batch usable on the consumer's thread."""
        return sent


def _pinned(tensor: torch.Tensor) -> torch.Tensor:
    """A copy to send from. `pin_memory()` would lose a subclass, and refuse an expanded tensor.

    torch's host allocator reuses pinned buffers, each once its copy has finished.
    """
    if type(tensor) is not torch.Tensor:
        return tensor  # only its own `to` knows what it must keep
    if tensor.is_pinned() or tensor.requires_grad:
        return tensor
    return torch.empty_like(tensor, pin_memory=True).copy_(tensor)


class _CudaCopier(_PlainCopier):
    def __init__(self, device: torch.device) -> None:
        # The current device belongs to a thread, so it is looked up on the consumer's.
        index = torch.cuda.current_device() if device.index is None else device.index
        super().__init__(torch.device("cuda", index))
        self._stream = torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]

    def prepare_thread(self) -> None:
        super().prepare_thread()
        # A new thread starts on GPU 0, where every rank would otherwise make a context.
        torch.cuda.set_device(self._device)

    def send(self, batch: Any) -> Any:
        made_on = torch.cuda.current_stream(self._device)

        def copy_tensor(tensor: torch.Tensor) -> torch.Tensor:
            if not tensor.is_cpu:
                self._stream.wait_stream(made_on)
            if not is_dense(tensor):
                return tensor  # it has no `record_stream`, so the consumer's stream copies it
            ready = _pinned(tensor) if tensor.is_cpu else tensor
            return ready.to(self._device, non_blocking=True)

        with torch.cuda.stream(self._stream):
            return map_tensors(batch, copy_tensor), self._stream.record_event()

    def receive(self, sent: Any) -> Any:
        batch, copied = sent
        stream = torch.cuda.current_stream(self._device)
        stream.wait_event(copied)

        def take_over(tensor: torch.Tensor) -> torch.Tensor:
            if not is_dense(tensor):
                return tensor.to(self._device)
            # Or the side stream could reuse this memory while the consumer's kernels still read it.
            tensor.record_stream(stream)
            return tensor

        return map_tensors(batch, take_over)


class _Prefetch:
    """One pass. Only its thread touches the iterable, and sends each place with its batch."""

    def __init__(self, child: children.ChildPass, copier: _PlainCopier, most_batches: int) -> None:
        self.open = True
        self._copier, self._place = copier, child.place()
        unprepared = [copier]

        def pull() -> tuple[Any, Any] | None:
            if unprepared:
                unprepared.pop().prepare_thread()
                prefetch_for(self)
            for batch in child:
                return copier.send(batch), child.place()
            return None

        executor = Executor(on_exit=child.close)
        self._line = Line(executor, pull, child.interrupt, Limits(threads=1, jobs=most_batches))

    def items(self) -> Generator[Any, None, None]:
        while (fetched := self._line.next()) is not None:
            batch, self._place = self._copier.receive(fetched[0]), fetched[1]
            yield batch

    def position(self) -> Any:
        return self._place

    def close(self) -> None:
        self.open = False
        self._line.close()


class _ToDevice(Pipe):
    """The epochs are those of the iterable, where it counts any."""

    _KIND = "to_device"
    _STATE_FIELDS = ("taken", "inner")

    def __init__(self, iterable: Iterable[Any], device: Any, prefetch: int) -> None:
        children.check_iterable(iterable)
        try:
            self._device = torch.device(device)
        except RuntimeError as error:
            raise ValueError(f"{device!r} is not a device: {error}") from None
        if self._device.type == "cuda" and not torch.cuda.is_available():
            raise ValueError(f"device is {device!r}, but CUDA is not available")
        self._iterable: Any = iterable
        self._prefetch = arguments.integer("prefetch", prefetch, 1)
        self._counters: Local[list[Any]] = Local()
        super().__init__()

    def _inner_epoch(self) -> int | None:
        # Finding the counters walks a graph, which must not happen while the thread runs it.
        return children.first_epoch(self._counters.get(lambda: children.counters(self._iterable)))

    def _upcoming(self) -> Start:
        """This also takes note of passes and calls that reached the iterable directly."""
        epochs, inner = self._cursor.epochs, self._inner_epoch()
        if inner is not None and inner != epochs.upcoming()[0]:
            epochs.set_epoch(inner)
        return epochs.upcoming()

    def _length(self) -> int:
        return len(self._iterable)

    def _splits_ranks(self) -> bool:
        return children.splits_ranks(self._iterable)

    def _length_range(self) -> tuple[int, int]:
        return children.length_range(self._iterable) or super()._length_range()

    @property
    def _can_run_alone(self) -> bool:
        return children.can_run_alone(self._iterable)

    def _settings(self) -> dict[str, Any]:
        return {"pipes": children.settings_of(self._iterable)}

    def _accept_settings(self, saved: Mapping[str, Any]) -> None:
        children.accept_settings(self._iterable, saved.get("pipes"))

    def _set_epoch(self, epoch: int) -> None:
        children.set_epoch(self._iterable, epoch)
        super()._set_epoch(epoch)

    def _parts(self) -> list[Any]:
        return [self._iterable]

    def _sources(self) -> list[Any]:
        return children.sources_of(self._iterable)

    def _steps(self, alone: bool) -> Generator[Any, None, None]:
        self._upcoming()
        yield from super()._steps(alone)

    def _start(self, epoch: int, position: Any, alone: bool, host: Host) -> _Prefetch:
        if self._inner_epoch() not in (None, epoch):
            children.set_epoch(self._iterable, epoch)
        self._cursor.settings(self._settings)  # now, while no other thread uses the iterable
        torch.get_num_threads()  # settles this thread's own number, before the other sets one
        copier = (_CudaCopier if self._device.type == "cuda" else _PlainCopier)(self._device)
        taken = position["taken"] if position else 0
        child = children.ChildPass(self._iterable, alone, taken, allowances.current())
        return _Prefetch(child, copier, self._prefetch)

    def state_dict(self) -> dict[str, Any]:
        """The place after what was handed over, as small JSON."""
        if not self._cursor.in_pass:
            self._upcoming()
        return super().state_dict()

    def _state_fields(self, position: Any) -> dict[str, Any]:
        if position and (position["inner"] is not None or not children.has_state(self._iterable)):
            return dict(position)
        return children.place_of(self._iterable, position["taken"] if position else 0)

    def _position_in(self, state: Mapping[str, Any]) -> Any:
        place = {name: state[name] for name in self._STATE_FIELDS}
        children.check_place(self._iterable, place)
        return place

    def _nearest_state(self, state: Mapping[str, Any]) -> tuple[Mapping[str, Any], int]:
        return children.nearest_place(self._iterable, state)

    def _load(self, epoch: int, position: Any) -> None:
        children.set_epoch(self._iterable, epoch)
        if position["inner"] is not None:
            self._iterable.load_state_dict(position["inner"])
        # The iterable keeps its own state from here, which needn't be JSON as a position is.
        taken = position["taken"]
        super()._load(epoch, {"taken": taken, "inner": None} if taken else None)


def to_device(iterable: Iterable[Any], device: torch.device | str | int, prefetch: int = 2) -> Pipe:
    """Yields the iterable's batches on the device, copying up to `prefetch` of them ahead.

    On CUDA the copies go through pinned memory on a side stream. Tensors are found within mappings,
    lists, tuples and Raggeds; everything else is left as it is.
    """
    return _ToDevice(iterable, device, prefetch)
