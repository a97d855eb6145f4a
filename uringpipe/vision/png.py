"""Decodes PNGs natively, where a mode asks for the values that they store."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from uringpipe.arrays import offsets_of
from uringpipe.engine.jpeg import MAX_PIXELS, Pixels
from uringpipe.engine.png import Headers
from uringpipe.engine.pool import BufferPool
from uringpipe.work import Work

# One native call decodes about this much, so that the threads share a batch evenly.
_CALL_BYTES = 256 << 10

_CHANNELS = {"gray": 1, "rgb": 3}


def stored_as(headers: Headers, mode: str) -> NDArray[np.bool_]:
    """Which images are PNGs that need no conversion for this mode."""
    fits: NDArray[np.bool_] = headers.is_png & (headers.sizes.prod(axis=1) <= MAX_PIXELS)
    if mode == "unchanged":
        return fits
    is_plain = ~headers.is_indexed & (headers.sample_bytes == 1)
    fits &= is_plain & (headers.channels == _CHANNELS[mode])
    return fits


def decode_into(headers: Headers, planar: bool, images: Pixels, pool: BufferPool) -> Work:
    """Fills an image for each PNG. Returns those that were in a call which met an unsound one."""
    ends = offsets_of(headers.sizes.prod(axis=1) * headers.channels * headers.sample_bytes)
    assert images.nbytes == ends[-1]
    addresses = images.ctypes.data + ends
    firsts = np.unique(ends[:-1] // _CALL_BYTES, return_index=True)[1].tolist()
    calls = list(pairwise([*firsts, len(images)]))
    is_sound = [False] * len(calls)

    def decode_some(call: int) -> None:
        is_sound[call] = headers.decode(*calls[call], planar, addresses, pool)

    yield len(calls), decode_some
    failed = (call for call, sound in zip(calls, is_sound, strict=True) if not sound)
    return [image for call in failed for image in range(*call)]
