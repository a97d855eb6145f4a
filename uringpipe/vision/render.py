"""From one encoded image to an ImageFeature's pixels, through calls that release the GIL."""

from collections.abc import Sequence

import numpy as np

from uringpipe.engine import jpeg
from uringpipe.engine.jpeg import Pixels
from uringpipe.errors import ParseError
from uringpipe.features import ImageFeature
from uringpipe.vision import formats, pillow, png
from uringpipe.vision.opencv import opencv

_INTERPOLATIONS = {"nearest": 0, "linear": 1, "cubic": 2, "area": 3}  # cv2.INTER_*
_USUAL_DTYPES = (np.uint8, np.uint16, np.int32, np.float32)


def known_shape(feature: ImageFeature) -> tuple[int, int, int] | None:
    """The shape of every result, if it doesn't depend on the image."""
    if feature.size is None or feature.mode == "unchanged":
        return None
    channels = 3 if feature.mode == "rgb" else 1
    return (channels, *feature.size) if feature.layout == "chw" else (*feature.size, channels)


def _is_usual(pixels: Pixels) -> bool:
    """Whether both libraries take it as it is."""
    return pixels.shape[2] <= 4 and pixels.dtype.type in _USUAL_DTYPES


def _needs_nearest(pixels: Pixels) -> ParseError:
    return ParseError(f"an image of {pixels.dtype} needs interpolation='nearest'")


def _resized(pixels: Pixels, height: int, width: int, feature: ImageFeature, alpha: bool) -> Pixels:
    """`alpha` says that a second or a fourth channel is that, which weighs Pillow's filters."""
    jpeg.check_size(height, width)
    if feature.interpolation == "nearest" and not _is_usual(pixels):
        places = np.arange(pixels[..., 0].size, dtype=np.int32).reshape(*pixels.shape[:2], 1)
        picked = _resized(places, height, width, feature, alpha)[..., 0]
        return pixels.reshape(-1, pixels.shape[2])[picked]
    if pixels.shape[2] > 4 or (pixels.shape[2] in (2, 4) and feature.antialias and not alpha):
        planes = np.split(pixels, pixels.shape[2], axis=2)
        return np.dstack([_resized(plane, height, width, feature, alpha) for plane in planes])
    if pixels.dtype.type not in (*_USUAL_DTYPES, np.int16, np.float64):
        raise _needs_nearest(pixels)
    if feature.antialias:
        return pillow.resized(pixels, height, width, feature.interpolation)
    out = np.empty((height, width, pixels.shape[2]), pixels.dtype)
    try:
        opencv().resize(pixels, (width, height), out, 0, 0, _INTERPOLATIONS[feature.interpolation])
    except opencv().error:
        raise _needs_nearest(pixels) from None
    return out


def _shaped(pixels: Pixels, feature: ImageFeature, draws: Sequence[float], alpha: bool) -> Pixels:
    """What the native way does after decoding, but for the layout."""
    rows, columns, flip = jpeg.geometry(feature, pixels.shape[0], pixels.shape[1], draws)
    pixels = pixels[rows.start :, columns.start :][: rows.length, : columns.length]
    if pixels.shape[:2] != (rows.scaled, columns.scaled):
        pixels = _resized(pixels, rows.scaled, columns.scaled, feature, alpha)
    pixels = pixels[rows.skipped :, columns.skipped :][: rows.kept, : columns.kept]
    if any(spare := (rows.size - rows.kept, columns.size - columns.kept, 0)):
        pixels = np.pad(pixels, [(n // 2, n - n // 2) for n in spare])
    if flip and _is_usual(pixels):
        return np.asarray(opencv().flip(pixels, 1)).reshape(pixels.shape)
    return pixels[:, ::-1] if flip else pixels


def render_other(
    data: memoryview, feature: ImageFeature, draws: Sequence[float], out: Pixels | None = None
) -> Pixels:
    """An image that the JPEG decoder left: in `out`, which is contiguous, or in a new array."""
    stored = png.decode(data, feature.mode)
    stored = formats.decode(data, feature.mode) if stored is None else stored
    pixels = _shaped(stored, feature, draws, feature.antialias and formats.may_have_alpha(data))
    height, width, channels = pixels.shape
    planar = feature.layout == "chw"
    if out is None:
        out = np.empty((channels, height, width) if planar else pixels.shape, pixels.dtype)
    if planar and channels > 1 and _is_usual(pixels):
        opencv().split(pixels, list(out))
    elif planar:
        out[...] = pixels.transpose(2, 0, 1)
    else:
        out.reshape(pixels.shape)[...] = pixels
    return out


def render(
    data: memoryview, feature: ImageFeature, draws: Sequence[float], out: Pixels | None = None
) -> Pixels:
    """An image of any format, in the feature's layout."""
    pixels = jpeg.render(data, feature, draws) if jpeg.AVAILABLE else None
    if pixels is None:
        return render_other(data, feature, draws, out)
    if out is not None:
        out[...] = pixels
    return pixels
