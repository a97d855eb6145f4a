"""Copies a batch to a device on one thread, for use on another."""

from typing import Any

import torch

from uringpipe.columns import is_dense, map_tensors


class Copier:
    def __init__(self, device: torch.device) -> None:
        self._device = device

    def prepare_thread(self) -> None:
        """Called first on the prefetching thread, which also runs the iterable's own code."""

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


class _CudaCopier(Copier):
    def __init__(self, device: torch.device) -> None:
        # The current device belongs to a thread, so it is looked up on the consumer's.
        index = torch.cuda.current_device() if device.index is None else device.index
        super().__init__(torch.device("cuda", index))
        self._stream = torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]

    def prepare_thread(self) -> None:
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


def copier_for(device: torch.device) -> Copier:
    """Call it on the consumer's thread."""
    return _CudaCopier(device) if device.type == "cuda" else Copier(device)
