"""Renders views of images: one image on this thread, or many on the renderer's threads.

Images and views go to the library as arrays that mirror `up_image` and `up_image_view` in
native/images.h. Those hold addresses, so their callers keep what they point at alive.
"""

import threading
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from uringpipe.arrays import Ints
from uringpipe.columns import BytesColumn
from uringpipe.engine import jpeg
from uringpipe.engine.library import ffi, lib, mirror
from uringpipe.engine.pool import tensor_over
from uringpipe.engine.program import ACTION_BYTES, check_listing
from uringpipe.errors import ParseError
from uringpipe.work import Clock, Work

Table = NDArray[np.void]

IMAGE = mirror("up_image")
VIEW = mirror("up_image_view")
TABLE_BYTES: int = lib.UP_TABLE_BYTES

_RESULT = mirror("up_image_result")
_STORED = {1: torch.uint8, 2: torch.uint16}  # what a PNG's or a JPEG's samples are, by their bytes


class ImageRow(NamedTuple):
    """A row of `IMAGE`, up to its views."""

    data: int
    size: int = 0
    height: int = 0
    width: int = 0
    channels: int = 0
    sample_bytes: int = 1
    kind: int = ord("u")
    planar: bool = False
    colours: int = 0
    is_rough: bool = False
    point_file: int = 0


def address_of(buffer: Any) -> int:
    return int(ffi.cast("intptr_t", ffi.from_buffer(buffer)))


def spans_of(column: BytesColumn) -> tuple[Ints, Ints]:
    """Each value's address and length."""
    start = np.frombuffer(column._data, np.uint8).ctypes.data
    return start + column._starts, column._ends - column._starts


class Output:
    """An `up_image_output`. Without channels, the pixels are written as they were stored."""

    def __init__(
        self, channels: int, dtype: torch.dtype, planar: bool, samples: bytes | None = None
    ) -> None:
        self.channels = channels
        self.dtype = dtype
        self.planar = planar
        self._samples = ffi.NULL if samples is None else ffi.new("uint8_t[]", samples)
        self._native = ffi.new(
            "up_image_output *", (channels, dtype.itemsize, planar, self._samples)
        )
        self.address = int(ffi.cast("intptr_t", self._native))

    def shape(self, height: int, width: int, stored_channels: int = 0) -> tuple[int, int, int]:
        channels = self.channels or stored_channels
        return (channels, height, width) if self.planar else (height, width, channels)

    def take(self, result: Any, stored: torch.dtype | None = None) -> torch.Tensor:
        """The pixels that the library allocated for a result."""
        dtype = self.dtype if self.channels else stored or _STORED[result.sample_bytes]
        pixels = ffi.gc(result.pixels, lib.up_pixels_free)
        result.pixels = ffi.NULL
        size = result.height * result.width * result.channels * dtype.itemsize
        shape = self.shape(result.height, result.width, result.channels)
        return tensor_over(ffi.buffer(pixels, size), dtype, shape)


def listed_view(
    actions: bytes, tables: bytes, output: Output, place: int = 0, size: tuple[int, int] = (0, 0)
) -> tuple[int, ...]:
    """A row of `VIEW`. `place` is the address of room for a result of this size."""
    counts = len(actions) // ACTION_BYTES, len(tables) // TABLE_BYTES
    first_table = address_of(tables) if tables else 0
    return (0, 0, address_of(actions), *counts, first_table, output.address, place, *size)


class _Painter(threading.local):
    """Each thread keeps its decoder and its working memory."""

    def __init__(self) -> None:
        if not (handle := lib.up_painter_new()):
            raise MemoryError
        self.handle = ffi.gc(handle, lib.up_painter_free)
        self.error = ffi.new("char[]", lib.UP_IMAGE_ERROR_BYTES)


_painter = _Painter()


def render(image: ImageRow, view: tuple[int, ...]) -> Any:
    """One view's result, without the GIL. None if this build doesn't decode the image."""
    result = ffi.new("up_image_result *")
    lib.up_painter_render(
        _painter.handle,
        ffi.from_buffer("up_image[]", np.array([(*image, 0, 1)], IMAGE)),
        ffi.from_buffer("up_image_view[]", np.array([view], VIEW)),
        result,
        _painter.error,
    )
    check_listing(result)
    if result.outcome == lib.UP_IMAGE_TRUNCATED:
        raise ParseError("the JPEG image is truncated")
    if result.outcome == lib.UP_IMAGE_UNDECODABLE:
        cause = ffi.string(_painter.error).decode(errors="replace")
        raise ParseError(f"the JPEG image can't be decoded: {cause}")
    return None if result.outcome == lib.UP_IMAGE_FOREIGN else result


class Job:
    """Images that a renderer's threads are working on. `kept` is all that the tables point at."""

    def __init__(self, renderer: jpeg.Renderer, images: Table, views: Table, kept: object) -> None:
        self._first_views = images["first_view"]
        self._view_count = len(views)
        # The collector doesn't look into arrays, so it never frees what is behind one early.
        hidden = np.empty(1, object)
        hidden[0] = images, views, kept
        free = partial(lib.up_image_job_free)
        vars(free)["kept"] = hidden  # the threads use these until the job is freed
        order = {
            "images": ffi.cast("up_image *", images.ctypes.data),
            "count": len(images),
            "views": ffi.cast("up_image_view *", views.ctypes.data),
            "view_count": len(views),
        }
        handle = lib.up_renderer_submit(renderer.handle, ffi.new("up_image_order *", order))
        if not handle:
            raise OSError("uringpipe has no memory or no thread for decoding images")
        self._handle = ffi.gc(handle, free)

    def _wait(self, _: int) -> None:
        while (status := lib.up_image_job_wait(self._handle)) == lib.UP_NEXT_WAITING:
            pass
        if status == lib.UP_NEXT_STOPPED:
            raise RuntimeError("this iterator was closed")

    def finish(self, clock: Clock) -> Work:
        """Returns the images that weren't rendered: those of other formats, and damaged ones."""
        if errors := (yield 1, self._wait):
            raise errors[0]
        times = lib.up_image_job_times(self._handle)
        clock.add("decode", times.decode_ns / 1e9)
        clock.add("augment", times.augment_ns / 1e9)
        results = ffi.buffer(self.results(), self._view_count * _RESULT.itemsize)
        outcomes = np.frombuffer(results, _RESULT)["outcome"][self._first_views]
        return np.flatnonzero(outcomes > lib.UP_IMAGE_BY_LIBJPEG).tolist()

    def results(self) -> Any:
        """One for each view."""
        return lib.up_image_job_results(self._handle)
