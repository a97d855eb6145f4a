"""Chooses the library for an image that isn't decoded natively.

Pillow gives every picture, but cuts or rescales some deep ones. Under mode="unchanged" each of
those goes another way.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uringpipe.engine.jpeg import check_size
from uringpipe.engine.sniff import image_format
from uringpipe.errors import ParseError, printable
from uringpipe.vision import opencv, pillow, tiff

Pixels = NDArray[Any]

_PNG_CHANNELS = {2: 3, 4: 2, 6: 4}  # by colour type
_PPM_HEADER = re.compile(rb"P([2356])" + rb"(?:\s|#[^\r\n]*[\r\n])+(\d{1,9})" * 3 + rb"\s")
# The start of the code stream, its sizes, the number of components, and the first one's depth.
_JPEG_2000_HEADER = re.compile(rb"\xff\x4f\xff\x51.{36}(..)(?=.)", re.DOTALL)
_NEARLY_BLACK = 64
_WITH_PALETTES = ("PNG", "GIF", "BMP")
_AVIF_CODEC = re.compile(rb"av1C\x81.(.)", re.DOTALL)


def _deep_png(data: memoryview) -> Pixels | None:
    if len(data) < 26 or data[24] != 16 or data[25] not in _PNG_CHANNELS:
        return None
    pillow.check_header(data)
    return opencv.decode(memoryview(pillow.without_notes(data)), _PNG_CHANNELS[data[25]], "uint16")


def _ppm(data: memoryview) -> Pixels | None:
    """Both libraries stretch the values from the file's greatest to their type's."""
    if not (header := _PPM_HEADER.match(data)):
        return None
    kind, width, height, greatest = map(int, header.groups())
    check_size(height, width)
    if not (width and height and 0 < greatest < 65536):
        return None
    shape, dtype = (height, width, 3 if kind in (3, 6) else 1), ">u2" if greatest > 255 else "u1"
    count, body = height * width * shape[2], data[header.end() :]
    if kind > 3:
        values = np.frombuffer(body, dtype, count)
    else:
        values = np.array(list(map(int, re.sub(rb"#.*", b"", body).split()[:count])), dtype)
    return values.astype(values.dtype.newbyteorder("=")).reshape(shape)


def _deep_jpeg_2000(data: memoryview) -> Pixels | None:
    if not (header := _JPEG_2000_HEADER.search(data)):
        return None
    channels = int.from_bytes(header[1], "big")
    is_signed, bits = divmod(max(data[header.end() :][: 3 * channels : 3]) + 1, 128)
    if bits == 8 and not is_signed and channels <= 4:
        return None
    if bits <= 16 and channels <= 4 and (bits <= 8 or channels == 1):
        pixels = pillow.decode(data, "unchanged")
        # Pillow moves the values to the top of their type, and lifts signed ones above zero.
        if (spare := 8 * pixels.itemsize - bits) >= 0:
            lift = pixels.dtype.type(is_signed << (bits - 1))
            return np.asarray((pixels >> spare) - lift).view(f"{'ui'[is_signed]}{pixels.itemsize}")
    if is_signed or bits > 16 or channels not in (1, 3, 4):
        raise ParseError(
            f"a {channels}-channel JPEG 2000 image of {bits} {'signed ' * is_signed}bits "
            "can't be read exactly: store it as a TIFF"
        )
    pillow.check_header(data)
    return opencv.decode(data, channels, "uint16")


def _deep_avif(data: memoryview) -> Pixels | None:
    codec = _AVIF_CODEC.search(data[:4096])
    if not (codec and codec[1][0] & 0x40):
        return None
    return opencv.decode(data, pillow.check_header(data), "uint16")


_EXACT: dict[str | None, Callable[[memoryview], Pixels | None]] = {
    "PNG": _deep_png,
    "PPM": _ppm,
    "JPEG 2000": _deep_jpeg_2000,
    "AVIF": _deep_avif,
}


def may_have_alpha(data: memoryview) -> bool:
    """Whether a second or a fourth channel would be alpha. In a TIFF it may be one more band."""
    return image_format(bytes(data[:16])) != "TIFF" or tiff.TiffTags.of(data).has_alpha


def palette_of(data: memoryview) -> list[int] | None:
    """None unless the image's values are indices."""
    name = image_format(bytes(data[:16]))
    is_possible = tiff.TiffTags.of(data).has_palette if name == "TIFF" else name in _WITH_PALETTES
    return pillow.palette_of(data) if is_possible else None


def _loses_low_bits(name: str | None, data: memoryview) -> bool:
    """Whether Pillow makes 8 bits of it by keeping the top half of 16."""
    if name == "PNG":
        return data[24] == 16
    if name == "TIFF":
        return tiff.TiffTags.of(data).bits > 8
    if name == "PPM" and (header := _PPM_HEADER.match(data)):
        return int(header[4]) >= 2**15
    if name == "JPEG 2000" and (header := _JPEG_2000_HEADER.search(data)):
        return data[header.end()] == 15
    return False


def _decoded(name: str | None, data: memoryview, mode: str) -> Pixels:
    if name == "TIFF":
        return tiff.decode(data, mode)
    exact = _EXACT[name](data) if mode == "unchanged" and name in _EXACT else None
    return pillow.decode(data, mode) if exact is None else exact


def _check_is_not_dimmed(name: str | None, data: memoryview, pixels: Pixels) -> None:
    if not _loses_low_bits(name, data) or pixels.max() >= _NEARLY_BLACK:
        return
    if not pixels.any():
        stored = _decoded(name, data, "unchanged")
        if not stored[..., : 3 if stored.shape[2] > 2 else 1].any():
            return  # it really is black
    raise ParseError(
        "the 16-bit image uses only its lower bits, as a 12-bit scan does. The modes 'rgb' and "
        "'gray' keep the top 8, which are nearly black: use mode='unchanged'"
    )


def decode(data: memoryview, mode: str) -> Pixels:
    """The whole image as [H, W, C], as it is stored: no tag turns it."""
    name = image_format(bytes(data[:16]))
    try:
        pixels = _decoded(name, data, mode)
        if mode != "unchanged":
            _check_is_not_dimmed(name, data, pixels)
        return pixels
    except (ParseError, MemoryError, ModuleNotFoundError):
        raise
    except Exception as error:  # the libraries raise many kinds
        image = f"{name} image" if name else "image"
        raise ParseError(f"the {image} can't be decoded: {printable(str(error))}") from None
