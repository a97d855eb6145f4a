"""Converts an image to a leaf's channels and dtype, as TensorFlow has libpng do it."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from uringpipe.errors import ParseError
from uringpipe.sources.tfds.leaves import Leaf
from uringpipe.vision import decode_image
from uringpipe.vision.opencv import opencv

Pixels = NDArray[Any]

_DEPTH_AT, _COLOUR_TYPE_AT, _HEADER_END = 24, 25, 33
_HAS_COLOUR, _PALETTE = 2, 3


def _colour_type(data: bytes | memoryview) -> int | None:
    is_png = len(data) >= _HEADER_END and data[:4] == b"\x89PNG"
    return data[_COLOUR_TYPE_AT] if is_png else None


def is_colour_png(data: bytes | memoryview) -> bool:
    return bool((_colour_type(data) or 0) & _HAS_COLOUR)


def _transparency(data: bytes) -> bytes | None:
    """The body of a PNG's tRNS chunk."""
    at = _HEADER_END
    while (kind := data[at + 4 : at + 8]) not in (b"", b"IDAT"):
        end = at + 8 + int.from_bytes(data[at : at + 4], "big")
        if kind == b"tRNS":
            return data[at + 8 : end]
        at = end + 4
    return None


def _decoded(data: bytes, mode: str) -> Pixels:
    return decode_image(data, mode=mode, layout="hwc").numpy()


def _from_palette(data: bytes) -> Pixels:
    colours, opacities = _decoded(data, "rgb"), _transparency(data)
    if opacities is None:
        return colours
    indices = _decoded(data, "unchanged")
    return np.dstack([colours, np.frombuffer(opacities.ljust(256, b"\xff"), np.uint8)[indices]])


def _with_keyed_alpha(pixels: Pixels, data: bytes) -> Pixels:
    """A PNG without alpha may name one colour that is transparent."""
    key = _transparency(data)
    if pixels.shape[2] % 2 == 0 or key is None or len(key) != 2 * pixels.shape[2]:
        return pixels
    white = np.iinfo(pixels.dtype).max
    colour = np.frombuffer(key, ">u2").astype(int) * (white // (2 ** data[_DEPTH_AT] - 1))
    return np.dstack([pixels, (pixels != colour).any(axis=2) * pixels.dtype.type(white)])


def _gray(colour: Pixels, data: bytes) -> Pixels:
    if _colour_type(data) is None:
        return np.atleast_3d((colour @ [0.299, 0.587, 0.114]).round().astype(colour.dtype))
    # OpenCV makes the same call of libpng, which mixes in linear light if the PNG has a gamma.
    cv2 = opencv()
    flags = cv2.IMREAD_GRAYSCALE | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    if (gray := cv2.imdecode(np.frombuffer(data, np.uint8), flags)) is None:
        raise ParseError("the PNG image is damaged")
    return np.atleast_3d(gray)


def _with_channels(pixels: Pixels, channels: int, data: bytes) -> Pixels:
    """Gray or colour, with or without alpha."""
    if channels % 2 == 0 and _colour_type(data) is not None:
        pixels = _with_keyed_alpha(pixels, data)
    colour, alpha = np.split(pixels, [3 if pixels.shape[2] > 2 else 1], axis=2)
    if channels < 3 and colour.shape[2] == 3:
        colour = _gray(colour, data)
    colour = np.broadcast_to(colour, (*pixels.shape[:2], 3 if channels > 2 else 1))
    if not alpha.shape[2]:
        alpha = np.full_like(colour[..., :1], np.iinfo(pixels.dtype).max)
    return np.concatenate([colour, alpha], axis=2)[..., :channels]


def convert(data: bytes, leaf: Leaf) -> torch.Tensor:
    """For floats, 16 bits, alpha and gray from colour, which an ImageFeature doesn't give so."""
    channels, has_palette = leaf.shape[2], _colour_type(data) == _PALETTE
    pixels = _from_palette(data) if has_palette else _decoded(data, "unchanged")
    if leaf.dtype == torch.float32:
        if pixels.dtype != np.uint8 or pixels.shape[2] != 4:
            raise ParseError("an image of floats must be stored with four channels of 8 bits")
        return torch.from_numpy(pixels.view(np.float32)[None, ..., 0])
    if pixels.dtype not in (np.uint8, np.uint16):
        raise ParseError(f"the image holds {pixels.dtype}, but {leaf.dtype} is declared")
    pixels = pixels if channels < 0 else _with_channels(pixels, channels, data)
    if leaf.dtype == torch.uint16 and pixels.dtype == np.uint8:
        pixels = pixels.astype(np.uint16) * 257
    elif leaf.dtype == torch.uint8 and pixels.dtype == np.uint16:
        pixels = (pixels >> 8).astype(np.uint8)
    return torch.from_numpy(np.ascontiguousarray(pixels.transpose(2, 0, 1)))
