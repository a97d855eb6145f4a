"""From encoded bytes to an ImageFeature's pixels, through calls that release the GIL."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uringpipe.engine import jpeg
from uringpipe.errors import ParseError
from uringpipe.features import ImageFeature
from uringpipe.vision import geometry, pillow
from uringpipe.vision.geometry import Geometry
from uringpipe.vision.opencv import opencv

Pixels = NDArray[Any]

_INTERPOLATIONS = {"nearest": 0, "linear": 1, "cubic": 2, "area": 3}  # cv2.INTER_*

_scratch = threading.local()
_KEPT_SCRATCH_BYTES = 32 << 20


def known_shape(feature: ImageFeature) -> tuple[int, int, int] | None:
    """The shape of every result, if it doesn't depend on the image."""
    if feature.size is None or feature.mode == "unchanged":
        return None
    channels = 3 if feature.mode == "rgb" else 1
    return (channels, *feature.size) if feature.layout == "chw" else (*feature.size, channels)


def _canvas(height: int, width: int, channels: int) -> Pixels:
    size = height * width * channels
    memory: Pixels | None = getattr(_scratch, "memory", None)
    if memory is None or len(memory) < size:
        memory = np.empty(size, np.uint8)
        _scratch.memory = memory if size <= _KEPT_SCRATCH_BYTES else None
    return memory[:size].reshape(height, width, channels)


def _decode_jpeg(data: memoryview, header: Any, feature: ImageFeature, plan: Geometry) -> Pixels:
    shrink = 1 if feature.interpolation == "nearest" else geometry.largest_shrink(plan)
    size = -(-header.height // shrink), -(-header.width // shrink)
    gray = feature.mode == "gray" or (feature.mode == "unchanged" and header.components == 1)
    canvas = _canvas(*size, 1 if gray else 3)
    box = geometry.shrunk(plan.box, shrink, size)
    jpeg.decode_region(data, shrink, geometry.needed(plan, box), canvas)
    return canvas[box.top : box.bottom, box.left : box.right]


def _decode(
    data: memoryview, feature: ImageFeature, draws: Sequence[float]
) -> tuple[Pixels, Geometry]:
    """The geometry's box, of which at least the part that the window needs is decoded."""
    if header := jpeg.read_header(data):
        pillow.check_size(header.height, header.width)
        # A crop may never reach the place where the data stops.
        if not header.complete:
            raise ParseError("the JPEG image is truncated")
        if jpeg.AVAILABLE and header.common:
            plan = geometry.plan(feature, (header.height, header.width), draws)
            return _decode_jpeg(data, header, feature, plan), plan
    pixels = pillow.decode(data, feature.mode)
    plan = geometry.plan(feature, (pixels.shape[0], pixels.shape[1]), draws)
    return pixels[plan.box.top : plan.box.bottom, plan.box.left : plan.box.right], plan


def _resize(pixels: Pixels, plan: Geometry, feature: ImageFeature, out: Pixels | None) -> Pixels:
    height, width = plan.scaled
    pillow.check_size(height, width)
    if out is None:
        out = np.empty((height, width, pixels.shape[2]), pixels.dtype)
    try:
        opencv().resize(pixels, (width, height), out, 0, 0, _INTERPOLATIONS[feature.interpolation])
    except opencv().error:
        raise ParseError(f"an image of {pixels.dtype} needs interpolation='nearest'") from None
    return out


def _padded(pixels: Pixels, size: geometry.Size) -> Pixels:
    rows, columns = size[0] - pixels.shape[0], size[1] - pixels.shape[1]
    return np.pad(pixels, [(n // 2, n - n // 2) for n in (rows, columns, 0)])


def render(
    data: memoryview, feature: ImageFeature, draws: Sequence[float], out: Pixels | None = None
) -> Pixels:
    """The image in the feature's layout: in `out`, which is contiguous, or in a new array."""
    pixels, plan = _decode(data, feature, draws)
    channels, window = pixels.shape[2], plan.window
    planar = feature.layout == "chw"
    if out is None:
        out = np.empty((channels, *plan.size) if planar else (*plan.size, channels), pixels.dtype)
    interleaved = None if planar and channels > 1 else out.reshape(*plan.size, channels)

    if pixels.shape[:2] != plan.scaled:
        is_last_step = plan.scaled == plan.size and not plan.flip and interleaved is not None
        pixels = _resize(pixels, plan, feature, interleaved if is_last_step else None)
        if is_last_step:
            return out
    pixels = pixels[window.top : window.bottom, window.left : window.right]
    if window.size != plan.size:
        pixels = _padded(pixels, plan.size)
    if interleaved is None:
        opencv().split(opencv().flip(pixels, 1) if plan.flip else pixels, list(out))
    elif plan.flip:
        opencv().flip(pixels, 1, interleaved)
    else:
        interleaved[...] = pixels
    return out
