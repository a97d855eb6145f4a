"""What the library knows of JPEGs, and the threads that render images."""

from typing import Any

from numpy.typing import NDArray

from uringpipe.engine.library import ffi, lib
from uringpipe.errors import ParseError

Pixels = NDArray[Any]

AVAILABLE: bool = lib.up_jpeg_available()
INTERLEAVES: bool = lib.up_jpeg_can_interleave()
MAX_PIXELS: int = lib.UP_IMAGE_MOST_PIXELS

_WAYS = {
    "entry points": lib.UP_IMAGE_BY_ENTRY_POINTS,
    "own decoder": lib.UP_IMAGE_BY_OWN_DECODER,
    "libjpeg": lib.UP_IMAGE_BY_LIBJPEG,
}


def check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise ParseError(f"an image of {width}x{height} is over the limit of {MAX_PIXELS} pixels")


def counts() -> dict[str, int]:
    """How many JPEGs this process has decoded in each way."""
    return {name: lib.up_image_count(outcome) for name, outcome in _WAYS.items()}


def make_entry(data: memoryview, most_bytes: int) -> bytes:
    """The image's entry for a file of entry points. It is empty if the image can have none."""
    entry = ffi.new("uint8_t[]", max(most_bytes, 0))
    size = lib.up_entry_points_make(
        ffi.from_buffer("uint8_t[]", data), len(data), entry, len(entry)
    )
    return bytes(ffi.buffer(entry, size))


class Renderer:
    """Native threads that render images. They start with the first job."""

    def __init__(self, threads: int) -> None:
        if not (handle := lib.up_renderer_new(threads)):
            raise MemoryError
        self.handle = ffi.gc(handle, lib.up_renderer_release)

    def stop(self) -> None:
        """Any thread may call this, any number of times."""
        lib.up_renderer_stop(self.handle)
