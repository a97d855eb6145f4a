"""The deferred array, which only albumentations' own containers and steps are ever shown."""

from functools import cache
from typing import Any

import numpy as np
import torch

from uringpipe.vision.deferred.pending import Deferred, Pending


class DeferredArray(Deferred, np.ndarray[Any, Any]):
    """NumPy has no hook for reading an array, so it has the right shape and holds only zeros."""

    pending: Pending

    def rendered(self) -> Any:
        return self.pending.render(False).numpy().reshape(self.shape)


@cache
def _numpy_dtype(dtype: torch.dtype) -> Any:
    return torch.empty(0, dtype=dtype, device="cpu").numpy().dtype


def deferred_array(pending: Pending) -> DeferredArray:
    """[H, W, C], or [H, W] for one channel."""
    shape: tuple[int, ...] = pending.height, pending.width
    if pending.values.channels > 1:
        shape += (pending.values.channels,)
    dtype = _numpy_dtype(pending.values.dtype)
    array = DeferredArray(shape, dtype, bytes(8), strides=(0,) * len(shape))
    array.pending = pending
    return array
