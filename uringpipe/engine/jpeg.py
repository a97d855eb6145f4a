"""The native way from a JPEG's bytes to an ImageFeature's pixels."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uringpipe.arrays import Ints
from uringpipe.columns import BytesColumn
from uringpipe.engine.library import ffi, lib, mirror
from uringpipe.errors import ParseError
from uringpipe.features import ImageFeature

Pixels = NDArray[Any]

AVAILABLE: bool = lib.up_jpeg_available()
INTERLEAVES: bool = lib.up_jpeg_can_interleave()
DRAWS: int = lib.UP_IMAGE_DRAWS
MAX_PIXELS: int = lib.UP_IMAGE_MOST_PIXELS

_RESULT = mirror("up_image_result")
_CHANNELS = {"unchanged": 0, "gray": 1, "rgb": 3}
_WAYS = {
    "entry points": lib.UP_IMAGE_BY_ENTRY_POINTS,
    "own decoder": lib.UP_IMAGE_BY_OWN_DECODER,
    "libjpeg": lib.UP_IMAGE_BY_LIBJPEG,
}


class Axis(NamedTuple):
    """See `up_image_axis` in uringpipe.h."""

    start: int
    length: int
    scaled: int
    skipped: int
    kept: int
    size: int


class Geometry(NamedTuple):
    rows: Axis
    columns: Axis
    flip: bool


@lru_cache(64)
def _spec(feature: ImageFeature) -> Any:
    height, width = feature.size or (0, 0)
    spec = {
        "height": height,
        "width": width,
        "resize": feature.resize or 0,
        "crop": getattr(lib, f"UP_CROP_{feature.crop}".upper()),
        "scale": feature.scale,
        "ratio": feature.ratio,
        "flip": feature.flip,
        "interpolation": getattr(lib, f"UP_INTERPOLATION_{feature.interpolation}".upper()),
        "antialias": feature.antialias,
        "channels": _CHANNELS[feature.mode],
        "planar": feature.layout == "chw",
    }
    return ffi.new("up_image_spec *", spec)


def _draws(draws: Sequence[float]) -> Any:
    return ffi.new(f"double[{DRAWS}]", draws)


def _way(by_numpy: bool) -> Any:
    return lib.UP_DRAWS_NUMPY if by_numpy else lib.UP_DRAWS_HASHED


def draws_of(key: int, by_numpy: bool) -> list[float]:
    draws = _draws(())
    lib.up_image_draws(_way(by_numpy), key, draws)
    return list(draws)


def check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise ParseError(f"an image of {width}x{height} is over the limit of {MAX_PIXELS} pixels")


def geometry(feature: ImageFeature, height: int, width: int, draws: Sequence[float]) -> Geometry:
    """Where an image of any format is cut, and how it is scaled."""
    found = ffi.new("up_geometry *")
    lib.up_image_geometry(_spec(feature), height, width, _draws(draws), found)
    rows, columns = (
        Axis(*(getattr(axis, name) for name in Axis._fields))
        for axis in (found.rows, found.columns)
    )
    return Geometry(rows, columns, found.flip)


def _take_pixels(result: Any, feature: ImageFeature) -> Pixels:
    height, width, channels = result.height, result.width, result.channels
    pixels, result.pixels = result.pixels, ffi.NULL
    memory = ffi.buffer(ffi.gc(pixels, lib.up_pixels_free), height * width * channels)
    shape = (channels, height, width) if feature.layout == "chw" else (height, width, channels)
    return np.frombuffer(memory, np.uint8).reshape(shape)


def render(data: memoryview, feature: ImageFeature, draws: Sequence[float]) -> Pixels | None:
    """One image, without the GIL. None if it is no JPEG that this build decodes."""
    result, error = ffi.new("up_image_result *"), ffi.new("char[]", lib.UP_IMAGE_ERROR_BYTES)
    # The array hides the memoryview from the collector, which may clear it while it is in use.
    source = ffi.from_buffer("uint8_t[]", np.frombuffer(data, np.uint8))
    lib.up_image_render(_spec(feature), source, len(data), _draws(draws), result, error)
    if result.outcome in _WAYS.values():
        return _take_pixels(result, feature)
    if result.outcome == lib.UP_IMAGE_TOO_LARGE:
        check_size(result.height, result.width)
    if result.outcome == lib.UP_IMAGE_TRUNCATED:
        raise ParseError("the JPEG image is truncated")
    if result.outcome == lib.UP_IMAGE_UNDECODABLE:
        cause = ffi.string(error).decode(errors="replace")
        raise ParseError(f"the JPEG image can't be decoded: {cause}")
    if result.outcome == lib.UP_IMAGE_NO_MEMORY:
        raise MemoryError("uringpipe ran out of memory while decoding an image")
    return None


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


class Order(NamedTuple):
    """See `up_image_order` in uringpipe.h."""

    feature: ImageFeature
    images: BytesColumn
    keys: NDArray[np.uint64]
    by_numpy: bool
    pixels: Pixels | None
    point_files: tuple[list[bytes | None], Ints] | None


class Job:
    """Images that a renderer's threads are working on."""

    def __init__(self, renderer: Any, order: Order) -> None:
        self._feature, self._count = order.feature, len(order.images)
        kept: list[Any] = []

        def pointer(kind: str, values: Any) -> Any:
            # The collector doesn't look into arrays, so it never frees what is behind one early.
            kept.append(np.ascontiguousarray(values))
            return ffi.cast(f"{kind} *", kept[-1].__array_interface__["data"][0])

        images = order.images
        native = {
            "spec": _spec(order.feature)[0],
            "count": self._count,
            "data": pointer("uint8_t", np.frombuffer(images._data, np.uint8)),
            "starts": pointer("int64_t", np.asarray(images._starts, np.int64)),
            "ends": pointer("int64_t", np.asarray(images._ends, np.int64)),
            "keys": pointer("uint64_t", order.keys),
            "draws": _way(order.by_numpy),
            "pixels": ffi.NULL if order.pixels is None else pointer("uint8_t", order.pixels),
        }
        if order.point_files:
            paths = [ffi.new("char[]", path) if path else ffi.NULL for path in order.point_files[0]]
            kept += [paths, table := ffi.new("char *[]", paths)]
            numbers = np.asarray(order.point_files[1], np.int64)
            native.update(point_files=table, point_file_of=pointer("int64_t", numbers))
        free = partial(lib.up_image_job_free)
        vars(free)["kept"] = kept  # the threads use these until the job is freed
        handle = lib.up_renderer_submit(renderer, ffi.new("up_image_order *", native))
        if not handle:
            raise OSError("uringpipe has no memory or no thread for decoding images")
        self._handle = ffi.gc(handle, free)

    def wait(self) -> None:
        while (status := lib.up_image_job_wait(self._handle)) == lib.UP_NEXT_WAITING:
            pass
        if status == lib.UP_NEXT_STOPPED:
            raise RuntimeError("this iterator was closed")

    def left_over(self) -> list[int]:
        """The images that weren't rendered: those of other formats, and the damaged ones."""
        results = lib.up_image_job_results(self._handle)
        outcomes = np.frombuffer(ffi.buffer(results, self._count * _RESULT.itemsize), _RESULT)
        return list(np.flatnonzero(outcomes["outcome"] > lib.UP_IMAGE_BY_LIBJPEG).tolist())

    def take_images(self) -> list[Pixels | None]:
        """For an order without `pixels`."""
        results = lib.up_image_job_results(self._handle)[0 : self._count]
        return [_take_pixels(each, self._feature) if each.pixels else None for each in results]


class Renderer:
    """Native threads that render images. They start with the first job."""

    def __init__(self, threads: int) -> None:
        if not (handle := lib.up_renderer_new(threads)):
            raise MemoryError
        self._handle = ffi.gc(handle, lib.up_renderer_release)

    def submit(self, order: Order) -> Job:
        return Job(self._handle, order)

    def stop(self) -> None:
        """Any thread may call this, any number of times."""
        lib.up_renderer_stop(self._handle)
