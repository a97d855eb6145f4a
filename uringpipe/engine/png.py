"""Measures a column of encoded images, and decodes its PNGs. Both calls release the GIL."""

from typing import Any

import numpy as np

from uringpipe.arrays import Ints
from uringpipe.columns import BytesColumn
from uringpipe.engine.library import ffi, lib
from uringpipe.engine.pool import BufferPool


def _integers(array: Ints) -> Any:
    return ffi.from_buffer("int64_t[]", np.ascontiguousarray(array, np.int64))


class Headers:
    """`sizes` has each image's height and width, or zeros where its format isn't known here.

    `is_png` marks those that `decode` takes. One that `is_indexed` has one channel, of its
    palette's numbers.
    """

    def __init__(self, column: BytesColumn) -> None:
        # The array hides the memoryview from the collector, which would clear it while in use.
        data = ffi.from_buffer("uint8_t[]", np.frombuffer(column._data, np.uint8))
        self._kept = data, _integers(column._starts), _integers(column._ends)
        self._native = ffi.new("up_bytes_column *", self._kept)
        table = np.empty((len(column), 5), np.int64)
        lib.up_pictures_measure(self._native, len(table), ffi.from_buffer("up_picture[]", table))
        self.is_indexed = table[:, 0] == lib.UP_PICTURE_INDEXED_PNG
        self.is_png = (table[:, 0] == lib.UP_PICTURE_PNG) | self.is_indexed
        self.sizes, self.channels, self.sample_bytes = table[:, 1:3], table[:, 3], table[:, 4]

    def decode(
        self, first: int, stop: int, planar: bool, addresses: Ints, pool: BufferPool
    ) -> bool:
        """Write these PNGs, each at its address. False if one is unsound."""
        outs = ffi.from_buffer("uint8_t *[]", addresses)
        return bool(
            lib.up_pictures_decode(self._native, first, stop - first, planar, outs, pool.handle)
        )
