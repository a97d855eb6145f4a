"""Reads from memory that may stop being there."""

import os

import numpy as np
from numpy.typing import NDArray

from uringpipe.engine.library import ffi, lib


def read_words(addresses: NDArray[np.int64]) -> NDArray[np.uint64]:
    """The word at each address. Where a mapped file was truncated, some are zero instead."""
    words = np.empty(len(addresses), np.uint64)
    source, target = (ffi.from_buffer("uint64_t[]", array) for array in (addresses, words))
    if len(words) and (code := -lib.up_read_mapped_words(source, len(words), target)):
        raise OSError(code, os.strerror(code))
    return words
