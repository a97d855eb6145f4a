"""Loads OpenCV when it is first needed, and keeps it from starting threads of its own."""

import sys
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uringpipe.errors import import_extra


@cache
def opencv() -> Any:
    module = import_extra("cv2", "vision")
    use_one_thread()
    return module


def use_one_thread() -> None:
    """The pipes already run an image on each core. OpenCV has only a process-wide setting."""
    module = sys.modules.get("cv2")
    if module is not None and module.getNumThreads() > 1:
        module.setNumThreads(1)


def decode(data: memoryview, channels: int, dtype: str) -> NDArray[Any]:
    """[H, W, C] in RGB order, for an image that is known to have these channels and this dtype."""
    pixels = opencv().imdecode(np.frombuffer(data, np.uint8), opencv().IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("it is truncated or damaged, or of a kind that OpenCV doesn't read")
    pixels = np.atleast_3d(pixels)
    if pixels.dtype != dtype or pixels.shape[2] < channels:
        raise ValueError(f"OpenCV doesn't keep its {channels} channels of {dtype}")
    order = {1: [0], 2: [0, -1], 3: [2, 1, 0], 4: [2, 1, 0, 3]}[channels]
    return np.ascontiguousarray(pixels[..., order])
