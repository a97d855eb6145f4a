"""JPEG headers, and decoding of regions by libjpeg-turbo. Both calls release the GIL."""

from typing import Any

from numpy.typing import NDArray

from uringpipe.engine.library import ffi, lib
from uringpipe.errors import ParseError

AVAILABLE: bool = lib.up_jpeg_available()


def read_header(data: memoryview) -> Any:
    """An `up_jpeg_header`, or None if the data has none."""
    header = ffi.new("up_jpeg_header *")
    found = lib.up_jpeg_read_header(ffi.from_buffer("uint8_t[]", data), len(data), header)
    return header if found else None


def decode_region(
    data: memoryview, shrink: int, region: tuple[int, int, int, int], canvas: NDArray[Any]
) -> None:
    """Fill (top, left, bottom, right) of a contiguous canvas as large as the shrunk image."""
    height, width, channels = canvas.shape
    top, left, bottom, right = region
    job = ffi.new("up_jpeg_job *", (shrink, channels, width, height, left, top, right, bottom))
    source, target = ffi.from_buffer("uint8_t[]", data), ffi.from_buffer("uint8_t[]", canvas)
    if not lib.up_jpeg_decode(source, len(data), job, target):
        cause = ffi.string(job.error).decode(errors="replace")
        raise ParseError(f"the JPEG image can't be decoded: {cause}")
