"""Crops, resizes and mirrors the pixels that the renderer doesn't take, such as 13 bands."""

import numpy as np

from uringpipe.engine.jpeg import Pixels
from uringpipe.engine.program import constant, unpacked
from uringpipe.errors import ParseError
from uringpipe.vision import pillow
from uringpipe.vision.opencv import opencv

_INTERPOLATIONS = ("nearest", "linear", "cubic", "area")  # by the header's numbers, and OpenCV's
_USUAL_DTYPES = (np.uint8, np.uint16, np.int32, np.float32)


def _needs_nearest(pixels: Pixels) -> ParseError:
    return ParseError(f"an image of {pixels.dtype} needs interpolation='nearest'")


def _resized(
    pixels: Pixels, size: tuple[int, int], interpolation: str, antialias: bool, has_alpha: bool
) -> Pixels:
    """`has_alpha` says that a second or a fourth channel is that, which weighs Pillow's filters."""
    channels = pixels.shape[2]
    is_usual = channels <= 4 and pixels.dtype.type in _USUAL_DTYPES
    if interpolation == "nearest" and not is_usual:
        places = np.arange(pixels[..., 0].size, dtype=np.int32).reshape(*pixels.shape[:2], 1)
        picked = _resized(places, size, interpolation, antialias, has_alpha)[..., 0]
        return pixels.reshape(-1, channels)[picked]
    if channels > 4 or (channels in (2, 4) and antialias and not has_alpha):
        planes = np.split(pixels, channels, axis=2)
        return np.dstack([_resized(each, size, interpolation, antialias, False) for each in planes])
    if pixels.dtype.type not in (*_USUAL_DTYPES, np.int16, np.float64):
        raise _needs_nearest(pixels)
    if antialias:
        return pillow.resized(pixels, *size, interpolation)
    out = np.empty((*size, channels), pixels.dtype)
    try:
        opencv().resize(pixels, size[::-1], out, 0, 0, _INTERPOLATIONS.index(interpolation))
    except opencv().error:
        raise _needs_nearest(pixels) from None
    return out


def _cropped(pixels: Pixels, height: int, width: int, top: int, left: int) -> Pixels:
    inside = pixels[max(top, 0) : top + height, max(left, 0) : left + width]
    if inside.shape[:2] == (height, width):
        return inside
    padded = np.zeros((height, width, pixels.shape[2]), pixels.dtype)
    padded[max(-top, 0) :, max(-left, 0) :][: inside.shape[0], : inside.shape[1]] = inside
    return padded


def carried_out(pixels: Pixels, actions: bytes, has_alpha: bool, are_indices: bool) -> Pixels:
    """[H, W, C] pixels after the actions that an ImageFeature's shorthand has."""
    for kernel, arguments in unpacked(actions):
        height, width, third, fourth, border, *fill = map(int, arguments)
        if kernel == constant("kernel_mirror"):
            pixels = pixels[:, ::-1]
        elif kernel == constant("kernel_resize"):
            interpolation = "nearest" if are_indices else _INTERPOLATIONS[third]
            if pixels.shape[:2] != (height, width):
                pixels = _resized(pixels, (height, width), interpolation, bool(fourth), has_alpha)
        else:
            cropped = _cropped(pixels, height, width, third, fourth)
            is_padded_so = border == constant("border_fill") and not any(fill)
            is_inside = np.may_share_memory(cropped, pixels)
            if kernel != constant("kernel_crop") or not (is_inside or is_padded_so):
                raise ParseError(
                    f"target='mask' can't turn or pad pixels of {pixels.shape[2]} x {pixels.dtype}"
                    ", but only those of at most four bytes: use vision.Augment"
                )
            pixels = cropped
    return pixels
