"""Recycled memory: faulting in fresh pages costs several times more than filling them."""

import math
import operator
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from uringpipe.engine.library import ffi, lib


def keeping(pointer: Any, owner: object) -> Any:
    """A copy of the pointer that keeps `owner` alive."""
    # No Python code runs in any destructor here, as a Ctrl-C that landed in one would be lost.
    return ffi.gc(pointer, partial(operator.is_, owner))


def adopt(buffer: Any, data: Any, size: int) -> Any:
    """A Python buffer that takes over a reference to a native one."""
    owner = ffi.gc(buffer, lib.up_buffer_release)
    return ffi.buffer(keeping(data, owner), size)


@cache
def _numpy_dtype(dtype: torch.dtype) -> np.dtype[Any] | None:
    with suppress(TypeError):
        return torch.empty(0, dtype=dtype, device="cpu").numpy().dtype
    return None


def tensor_over(buffer: Any, dtype: torch.dtype, shape: Sequence[int] = (-1,)) -> torch.Tensor:
    """NumPy gives it its shape where it can, as each of torch's operations gives up the GIL."""
    if not len(buffer):
        return torch.empty([max(size, 0) for size in shape], dtype=dtype, device="cpu")
    if (known := _numpy_dtype(dtype)) is None:
        return torch.frombuffer(buffer, dtype=dtype).view(tuple(shape))
    return torch.from_numpy(np.frombuffer(buffer, known).reshape(shape))


class BufferPool:
    def __init__(self, keep_bytes: int) -> None:
        handle = lib.up_pool_new(keep_bytes)
        if not handle:
            raise MemoryError
        self.handle = ffi.gc(handle, lib.up_pool_release)

    def _buffer(self, size: int) -> Any:
        buffer = lib.up_buffer_new(self.handle, size)
        if not buffer:
            raise MemoryError(f"no memory for a batch of {size} bytes")
        return adopt(buffer, lib.up_buffer_data(buffer), size)

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        """An uninitialised tensor whose memory returns here when it is no longer referenced."""
        return tensor_over(self._buffer(math.prod(shape) * dtype.itemsize), dtype, shape)
