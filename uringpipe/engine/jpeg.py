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
from uringpipe.work import Clock, Work

Pixels = NDArray[Any]
# The files of entry points, of which any may be None, and each image's index into them.
PointFiles = tuple[list[bytes | None], Ints] | None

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


def way_of(by_numpy: bool) -> Any:
    return lib.UP_DRAWS_NUMPY if by_numpy else lib.UP_DRAWS_HASHED


def draws_of(key: int, by_numpy: bool) -> list[float]:
    draws = _draws(())
    lib.up_image_draws(way_of(by_numpy), key, draws)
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


def take_memory(result: Any, sample_bytes: int = 1) -> Any:
    pixels, result.pixels = result.pixels, ffi.NULL
    size = result.height * result.width * result.channels * sample_bytes
    return ffi.buffer(ffi.gc(pixels, lib.up_pixels_free), size)


def _take_pixels(result: Any, feature: ImageFeature) -> Pixels:
    height, width, channels = result.height, result.width, result.channels
    shape = (channels, height, width) if feature.layout == "chw" else (height, width, channels)
    return np.frombuffer(take_memory(result), np.uint8).reshape(shape)


def source_of(data: memoryview) -> Any:
    # The array hides the memoryview from the collector, which may clear it while it is in use.
    return ffi.from_buffer("uint8_t[]", np.frombuffer(data, np.uint8))


def render(data: memoryview, feature: ImageFeature, draws: Sequence[float]) -> Pixels | None:
    """One image, without the GIL. None if it is no JPEG that this build decodes."""
    result, error = ffi.new("up_image_result *"), ffi.new("char[]", lib.UP_IMAGE_ERROR_BYTES)
    lib.up_image_render(_spec(feature), source_of(data), len(data), _draws(draws), result, error)
    check_result(result, error)
    return _take_pixels(result, feature) if result.pixels else None


def check_result(result: Any, error: Any) -> None:
    if result.outcome == lib.UP_IMAGE_TOO_LARGE:
        check_size(result.height, result.width)
    if result.outcome == lib.UP_IMAGE_TRUNCATED:
        raise ParseError("the JPEG image is truncated")
    if result.outcome == lib.UP_IMAGE_UNDECODABLE:
        cause = ffi.string(error).decode(errors="replace")
        raise ParseError(f"the JPEG image can't be decoded: {cause}")
    if result.outcome == lib.UP_IMAGE_NO_MEMORY:
        raise MemoryError("uringpipe ran out of memory while decoding an image")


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


class ImageOrder(NamedTuple):
    """See `up_image_order` in uringpipe.h."""

    feature: ImageFeature
    images: BytesColumn
    keys: NDArray[np.uint64]
    by_numpy: bool
    pixels: Pixels | None
    point_files: PointFiles


def _pointer(kept: list[Any], kind: str, values: Any) -> Any:
    # The collector doesn't look into arrays, so it never frees what is behind one early.
    kept.append(np.ascontiguousarray(values))
    return ffi.cast(f"{kind} *", kept[-1].__array_interface__["data"][0])


class Job:
    """Images that a renderer's threads are working on."""

    def __init__(
        self,
        renderer: "Renderer",
        images: BytesColumn,
        order: dict[str, Any],
        point_files: PointFiles,
        kept: list[Any],
    ) -> None:
        """`order` has the fields that say what to make, and `kept` is what they point at."""
        pointer = partial(_pointer, kept)
        self._count, self._each = len(images), order.get("view_count", 1)
        native = {
            "count": self._count,
            "data": pointer("uint8_t", np.frombuffer(images._data, np.uint8)),
            "starts": pointer("int64_t", np.asarray(images._starts, np.int64)),
            "ends": pointer("int64_t", np.asarray(images._ends, np.int64)),
            **order,
        }
        if point_files:
            paths = [ffi.new("char[]", path) if path else ffi.NULL for path in point_files[0]]
            kept += [paths, table := ffi.new("char *[]", paths)]
            numbers = np.asarray(point_files[1], np.int64)
            native.update(point_files=table, point_file_of=pointer("int64_t", numbers))
        free = partial(lib.up_image_job_free)
        vars(free)["kept"] = kept  # the threads use these until the job is freed
        handle = lib.up_renderer_submit(renderer.handle, ffi.new("up_image_order *", native))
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
        results = ffi.buffer(self.results(), self._count * self._each * _RESULT.itemsize)
        outcomes = np.frombuffer(results, _RESULT)["outcome"][:: self._each]
        return np.flatnonzero(outcomes > lib.UP_IMAGE_BY_LIBJPEG).tolist()

    def results(self) -> Any:
        return lib.up_image_job_results(self._handle)


class FeatureJob(Job):
    """For a feature without a recipe."""

    def __init__(self, renderer: "Renderer", order: ImageOrder) -> None:
        self._feature = order.feature
        kept: list[Any] = []
        native = {
            "spec": _spec(order.feature)[0],
            "keys": _pointer(kept, "uint64_t", order.keys),
            "draws": way_of(order.by_numpy),
            "pixels": ffi.NULL if order.pixels is None else _pointer(kept, "uint8_t", order.pixels),
        }
        super().__init__(renderer, order.images, native, order.point_files, kept)

    def take_images(self) -> list[Pixels | None]:
        """For an order without `pixels`."""
        results = self.results()[0 : self._count]
        return [_take_pixels(each, self._feature) if each.pixels else None for each in results]


class Renderer:
    """Native threads that render images. They start with the first job."""

    def __init__(self, threads: int) -> None:
        if not (handle := lib.up_renderer_new(threads)):
            raise MemoryError
        self.handle = ffi.gc(handle, lib.up_renderer_release)

    def stop(self) -> None:
        """Any thread may call this, any number of times."""
        lib.up_renderer_stop(self.handle)
