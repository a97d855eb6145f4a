"""Recycled memory: faulting in fresh pages costs several times more than filling them."""

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from uringpipe.engine.library import ffi, lib


def keeping(pointer: Any, owner: Any) -> Any:
    """A copy of the pointer that keeps `owner` alive."""
    # No Python code runs in any destructor here, as a Ctrl-C that landed in one would be lost.
    return ffi.gc(pointer, partial(operator.is_, owner))


def adopt(buffer: Any, data: Any, size: int) -> Any:
    """A Python buffer that takes over a reference to a native one."""
    owner = ffi.gc(buffer, lib.up_buffer_release)
    return ffi.buffer(keeping(data, owner), size)


def tensor_over(buffer: Any, dtype: torch.dtype) -> torch.Tensor:
    if not len(buffer):
        return torch.empty(0, dtype=dtype, device="cpu")
    return torch.frombuffer(buffer, dtype=dtype)


class BufferPool:
    def __init__(self, keep_bytes: int) -> None:
        handle = lib.up_pool_new(keep_bytes)
        if not handle:
            raise MemoryError
        self.handle = ffi.gc(handle, lib.up_pool_release)

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        """An uninitialised tensor whose memory returns here when it is no longer referenced."""
        size = math.prod(shape) * dtype.itemsize
        buffer = lib.up_buffer_new(self.handle, size)
        if not buffer:
            raise MemoryError(f"no memory for a batch of {size} bytes")
        return tensor_over(adopt(buffer, lib.up_buffer_data(buffer), size), dtype).view(
            tuple(shape)
        )
