"""Copies batches to a device ahead of the consumer."""

import copy
from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import Any

import torch

from uringpipe import arguments
from uringpipe.columns import map_tensors
from uringpipe.pipes import children
from uringpipe.pipes.base import Local, Pipe
from uringpipe.pipes.rows import Work, ready
from uringpipe.pipes.stage import Stage
from uringpipe.plan import state as states


class _PlainCopier:
    def __init__(self, device: torch.device) -> None:
        self._device = device

    def send(self, batch: Any) -> Any:
        """Start the copy, on the prefetching thread."""
        return map_tensors(batch, lambda tensor: tensor.to(self._device))

    def receive(self, sent: Any) -> Any:
        """Make the batch usable on the consumer's thread."""
        return sent


class _CudaCopier(_PlainCopier):
    def __init__(self, device: torch.device) -> None:
        # The current device belongs to a thread, so it is looked up on the consumer's.
        index = torch.cuda.current_device() if device.index is None else device.index
        super().__init__(torch.device("cuda", index))
        self._stream = torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]

    def send(self, batch: Any) -> Any:
        made_on = torch.cuda.current_stream(self._device)

        def copy_tensor(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.is_cpu:
                # torch's host allocator reuses pinned buffers, each once its copy has finished.
                tensor = tensor.pin_memory()
            else:
                self._stream.wait_stream(made_on)
            return tensor.to(self._device, non_blocking=True)

        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            return map_tensors(batch, copy_tensor), self._stream.record_event()

    def receive(self, sent: Any) -> Any:
        batch, copied = sent
        stream = torch.cuda.current_stream(self._device)
        stream.wait_event(copied)
        # Or the side stream could reuse this memory while the consumer's kernels still read it.
        map_tensors(batch, lambda tensor: tensor.record_stream(stream))
        return batch


@dataclass
class _Progress:
    epoch: int
    place: dict[str, Any]  # of the iterable, just after the last batch that was handed over
    stage: Stage
    open: bool = True


class _ToDevice(Pipe):
    """The epochs are those of the iterable, where it counts any."""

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
        self._own_epoch = 0
        self._loaded = (0, 0)  # an epoch, and the batches of it that were handed over
        self._progress: Local[_Progress] = Local()

    def __len__(self) -> int:
        return len(self._iterable)

    def _length_range(self) -> tuple[int, int]:
        return children.length_range(self._iterable) or super()._length_range()

    @property
    def _can_run_alone(self) -> bool:
        return children.can_run_alone(self._iterable)

    def _settings(self) -> dict[str, Any]:
        return {"pipes": children.settings_of(self._iterable)}

    @property
    def epoch(self) -> int:
        """The number of the next pass. Starting a pass advances it."""
        epoch = children.epoch_of(self._iterable)
        return self._own_epoch if epoch is None else epoch

    def _set_epoch(self, epoch: int) -> None:
        children.set_epoch(self._iterable, epoch)
        self._own_epoch = epoch
        if not (self._progress.value and self._progress.value.open):
            self._forget_pass()

    def _upcoming(self) -> tuple[int, int]:
        epoch = self.epoch
        return epoch, self._loaded[1] if self._loaded[0] == epoch else 0

    def _steps(self, alone: bool) -> Generator[Any, None, None]:
        epoch, taken = self._upcoming()
        self._own_epoch, self._loaded = epoch + 1, (0, 0)
        copier = (_CudaCopier if self._device.type == "cuda" else _PlainCopier)(self._device)
        lap = children.Lap(self._iterable, alone, taken)

        def pull() -> Work | None:
            for batch in lap:
                return ready((copier.send(batch), lap.place()))
            return None

        stage = Stage(
            pull, interrupt=lap.interrupt, on_exit=lap.close, threads=1, most_jobs=self._prefetch
        )
        self._progress.value = progress = _Progress(epoch, lap.place(), stage)
        try:
            while (fetched := stage.next()) is not None:
                batch, progress.place = copier.receive(fetched[0]), fetched[1]
                yield batch
        finally:
            progress.open = False
            stage.close()
        if self._progress.value is progress:
            self._forget_pass()

    def _end_pass(self) -> None:
        if (progress := self._progress.value) and progress.open:
            progress.open = False
            progress.stage.close()

    def _forget_pass(self) -> None:
        self._progress.value = None

    def state_dict(self) -> dict[str, Any]:
        """The place after what was handed over, as small JSON."""
        if progress := self._progress.value:
            epoch, place = progress.epoch, copy.deepcopy(progress.place)
        else:
            epoch, taken = self._upcoming()
            place = children.place_of(self._iterable, taken)
        return states.new_state("to_device", epoch, settings=self._settings(), **place)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next pass the rest of the saved epoch."""
        epoch = states.check_state(state, "to_device", self._settings(), "taken", "inner")
        self._end_pass()
        self._set_epoch(epoch)
        if state["inner"] is not None:
            self._iterable.load_state_dict(state["inner"])
        self._loaded = epoch, states.count_in(state["taken"])


def to_device(iterable: Iterable[Any], device: torch.device | str | int, prefetch: int = 2) -> Pipe:
    """Yields the iterable's batches on the device, copying up to `prefetch` of them ahead.

    On CUDA the copies go through pinned memory on a side stream. Tensors are found within dicts,
    lists, tuples and Raggeds; everything else is left as it is.
    """
    return _ToDevice(iterable, device, prefetch)
