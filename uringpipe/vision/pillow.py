"""Decodes images with Pillow, and resizes with its filters those that aren't resized natively."""

import io
import warnings
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uringpipe.engine.jpeg import MAX_PIXELS, check_size
from uringpipe.engine.sniff import image_format
from uringpipe.errors import ParseError, import_extra

# Not every format that Pillow knows: some of its plugins run other programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF")
_KEPT_MODES = ("L", "LA", "P", "PA", "RGB", "RGBA", "I", "F")
_FILTERS = {"nearest": 0, "linear": 2, "cubic": 3, "area": 4}  # Image.Resampling
_BITS, _ORIENTATION = 258, 274  # TIFF's tags
_TURNS_BACK = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}  # for each orientation, an Image.Transpose
_NEARLY_BLACK = 64


@cache
def _pillow() -> tuple[Any, list[str]]:
    module = import_extra("PIL.Image", "vision")
    module.init()
    return module, [name for name in _FORMATS if name in module.OPEN]


def _opened(data: memoryview) -> Any:
    module, formats = _pillow()
    try:
        image = module.open(io.BytesIO(data), formats=formats)
    except module.DecompressionBombError:
        raise ParseError(f"the image is over the limit of {MAX_PIXELS} pixels") from None
    except module.UnidentifiedImageError:
        if image_format(bytes(data[:16])):
            raise ValueError("its header is damaged, or of a kind that isn't read") from None
        raise ParseError(
            f"its {len(data)} bytes, starting with {bytes(data[:8])!r}, are no known image format. "
            "If they are raw pixels, read them with RawFeature(shape, torch.uint8), which needs no "
            "decoding"
        ) from None
    check_size(image.height, image.width)
    return image


def check_header(data: memoryview) -> int:
    """Refuses an image that is too large, before another library tries it. Returns its channels."""
    return len(_opened(data).getbands())


def _loaded(image: Any) -> Any:
    """Of all formats, Pillow turns just a TIFF as its tag says."""
    orientation = image.getexif().get(_ORIENTATION) if image.format == "TIFF" else None
    image.load()
    return image.transpose(_TURNS_BACK[orientation]) if orientation in _TURNS_BACK else image


def _stored_bits(image: Any, data: memoryview) -> int:
    if image.format == "TIFF":
        return int(image.tag_v2.get(_BITS, (1,))[0])
    return data[24] if image.format == "PNG" else 16 if image.mode.startswith("I") else 8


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
        is_cut = mode != "unchanged" and _stored_bits(image, data) > 8
        pixels = np.atleast_3d(_pixels(image, mode))
    if is_cut and pixels.max() < _NEARLY_BLACK:
        warnings.warn(
            "A 16-bit image uses only its lower bits, as a 12-bit scan does. Its top 8 bits, which "
            "the modes 'rgb' and 'gray' keep, are nearly black: use mode='unchanged'.",
            stacklevel=1,
        )
    return pixels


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
