"""Decodes images with Pillow, and resizes with its filters those that aren't resized natively."""

import io
import re
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from uringpipe.engine.jpeg import MAX_PIXELS, check_size
from uringpipe.engine.sniff import image_format
from uringpipe.errors import ParseError, import_extra

T = TypeVar("T")

# Not every format that Pillow knows: some of its plugins run other programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF")
_KEPT_MODES = ("L", "LA", "P", "PA", "RGB", "RGBA", "I", "F")
_FILTERS = {"nearest": 0, "linear": 2, "cubic": 3, "area": 4}  # Image.Resampling
_ORIENTATION = 274  # TIFF's tag
_TURNS_BACK = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}  # for each orientation, an Image.Transpose
_PNG_PIXEL_CHUNKS = (b"tRNS", b"eXIf")  # the optional chunks that say more than notes do
_JPEG_FRAMES = re.compile(rb"\xff[\xc0-\xc3\xc5-\xc7\xc9-\xcb\xcd-\xcf]")
_CONVERT = "Store it as an 8-bit JPEG or a PNG, or read it as bytes and decode it in a transform"


@cache
def _pillow() -> tuple[Any, list[str]]:
    module = import_extra("PIL.Image", "vision")
    module.init()
    return module, [name for name in _FORMATS if name in module.OPEN]


def without_notes(png: memoryview) -> bytes:
    """A PNG less its texts and profiles, which libraries refuse if they are long or damaged."""
    parts = [png[:8]]
    at = 8
    while at + 8 <= len(png):
        kind = bytes(png[at + 4 : at + 8])
        end = at + 12 + int.from_bytes(png[at : at + 4], "big")
        if not kind[:1].islower() or kind in _PNG_PIXEL_CHUNKS or end > len(png):
            parts.append(png[at:end])
        at = end
    return b"".join(parts)


def _jpeg_bits(data: memoryview) -> int | None:
    at = 2
    while at + 4 < len(data) and data[at] == 0xFF:
        if _JPEG_FRAMES.match(data, at):
            return data[at + 4]
        at += 2 + int.from_bytes(data[at + 2 : at + 4], "big")
    return None


def _refusal(data: memoryview) -> Exception:
    """Why Pillow knows no way to open it."""
    name = image_format(bytes(data[:16]))
    if name is None and bytes(data[:2]) == b"\xff\x0a":  # too short a sign to go by in other places
        name = "JPEG XL"
    if name in ("HEIC", "JPEG XL"):
        return ParseError(f"it is a {name} image, and that format isn't decoded. {_CONVERT}")
    if name == "JPEG" and (bits := _jpeg_bits(data)) not in (None, 8):
        return ParseError(f"it is a {bits}-bit JPEG, and only 8 bits are decoded. {_CONVERT}")
    if name is not None:
        return ValueError("its header is damaged, or of a kind that isn't read")
    if not data:
        return ParseError("the value is empty, so it has no known image format")
    return ParseError(
        f"its {len(data)} bytes, starting with {bytes(data[:8])!r}, are no known image format. "
        "If they are raw pixels, give their shape, as in ImageFeature(raw=(32, 32, 3))"
    )


def _opened(data: memoryview, with_notes: bool = False) -> Any:
    module, formats = _pillow()
    is_png = image_format(bytes(data[:8])) == "PNG"
    file = io.BytesIO(without_notes(data) if is_png and not with_notes else data)
    try:
        image = module.open(file, formats=formats)
    except module.DecompressionBombError:
        raise ParseError(f"the image is over the limit of {MAX_PIXELS} pixels") from None
    except module.UnidentifiedImageError:
        raise _refusal(data) from None
    check_size(image.height, image.width)
    return image


def check_header(data: memoryview) -> int:
    """Refuses an image that is too large, before another library tries it. Returns its channels."""
    return len(_opened(data).getbands())


def _from_header(data: memoryview, read: Callable[[Any], T], with_notes: bool = False) -> T | None:
    """None for a TIFF, whose tags turn it, and for a header whose fault decoding will report."""
    if image_format(bytes(data[:16])) == "TIFF":
        return None
    try:
        with _opened(data, with_notes) as image:
            return read(image)
    except (ParseError, ValueError, OSError):
        return None


def info_of(data: memoryview) -> dict[Any, Any]:
    """What `Image.open(file).convert("RGB").info` holds, such as EXIF tags."""
    read = attrgetter("info")
    info: dict[Any, Any] = _from_header(data, read, True) or _from_header(data, read) or {}
    info.pop("transparency", None)
    return info


def size_of(data: memoryview) -> tuple[int, int] | None:
    """The height and the width."""
    return _from_header(data, lambda image: (image.height, image.width))


def palette_of(data: memoryview) -> list[int] | None:
    with _opened(data) as image:
        palette: list[int] | None = image.getpalette() if image.mode in ("P", "PA") else None
    return palette


def from_pixels(pixels: NDArray[Any]) -> Any:
    """A Pillow image of [H, W, C] pixels, in memory of its own. None if it has no mode for them."""
    if pixels.dtype.name not in ("uint8", "uint16", "int32", "float32"):
        return None
    try:
        return _pillow()[0].fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).copy()
    except TypeError:
        return None


def _loaded(image: Any) -> Any:
    """Of all formats, Pillow turns just a TIFF as its tag says."""
    orientation = image.getexif().get(_ORIENTATION) if image.format == "TIFF" else None
    image.load()
    return image.transpose(_TURNS_BACK[orientation]) if orientation in _TURNS_BACK else image


def _pixels(image: Any, mode: str) -> NDArray[Any]:
    has_16_bits = image.mode == "I" and image.format in ("PNG", "PPM")
    image = _loaded(image)
    if has_16_bits or image.mode.startswith("I;16"):
        deep = np.asarray(image).astype(np.uint16)
        if mode == "unchanged":
            return deep
        image = _pillow()[0].fromarray((deep >> 8).astype(np.uint8))
    if mode == "unchanged":
        target = image.mode if image.mode in _KEPT_MODES else "L" if image.mode == "1" else "RGB"
    elif image.mode in ("I", "F"):
        raise ParseError("the image has 32 bits a value, so it needs mode='unchanged'")
    else:
        target = "RGB" if mode == "rgb" else "L"
        image.info.pop("transparency", None)
    return np.asarray(image if image.mode == target else image.convert(target))


def decode(data: memoryview, mode: str) -> NDArray[Any]:
    """The whole image as [H, W, C]. Pillow's own errors are left to `formats.decode`."""
    with _opened(data) as image:
        return np.atleast_3d(_pixels(image, mode))


def resized(pixels: NDArray[Any], height: int, width: int, interpolation: str) -> NDArray[Any]:
    """[H, W, C] pixels, as Pillow resizes them."""

    def resize(array: NDArray[Any]) -> NDArray[Any]:
        image = _pillow()[0].fromarray(array)
        return np.asarray(image.resize((width, height), _FILTERS[interpolation]))

    if pixels.dtype == np.uint8:
        return np.atleast_3d(resize(pixels if pixels.shape[2] > 1 else pixels[..., 0]))
    # Pillow has deeper values only for a single channel.
    is_whole = pixels.dtype.kind in "iu"
    wide = pixels.astype(np.int32 if is_whole else np.float32)
    planes = np.dstack([resize(wide[..., channel]) for channel in range(pixels.shape[2])])
    if is_whole:
        planes = planes.clip(np.iinfo(pixels.dtype).min, np.iinfo(pixels.dtype).max)
    return planes.astype(pixels.dtype)
