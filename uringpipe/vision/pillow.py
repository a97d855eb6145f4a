"""Decodes every image that the native JPEG path doesn't, and resizes those with antialiasing."""

import io
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uringpipe.engine.jpeg import MAX_PIXELS, check_size
from uringpipe.errors import ParseError, import_extra, printable
from uringpipe.vision.opencv import opencv

# Not every format that Pillow knows: some of its plugins run other programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF")
_KEPT_MODES = ("L", "LA", "P", "RGB", "RGBA", "I", "F")
_FILTERS = {"nearest": 0, "linear": 2, "cubic": 3, "area": 4}  # Image.Resampling


@cache
def _pillow() -> tuple[Any, list[str]]:
    module = import_extra("PIL.Image", "vision")
    module.init()
    return module, [name for name in _FORMATS if name in module.OPEN]


def _deep_colour_png(data: memoryview) -> NDArray[Any]:
    """Pillow keeps only eight bits of these."""
    pixels = opencv().imdecode(np.frombuffer(data, np.uint8), opencv().IMREAD_UNCHANGED)
    channels = {2: [2, 1, 0], 4: [0, 3], 6: [2, 1, 0, 3]}[data[25]]
    return np.ascontiguousarray(pixels[..., channels])


def _pixels(image: Any, data: memoryview, mode: str) -> NDArray[Any]:
    image.load()
    is_png16 = image.format == "PNG" and data[24] == 16
    if mode == "unchanged" and is_png16 and data[25]:
        return _deep_colour_png(data)
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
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
    """The whole image as [H, W, C]. EXIF rotation is ignored."""
    module, formats = _pillow()
    try:
        with module.open(io.BytesIO(data), formats=formats) as image:
            check_size(image.height, image.width)
            pixels = _pixels(image, data, mode)
    except (ParseError, MemoryError):
        raise
    except module.DecompressionBombError:
        raise ParseError(f"the image is over the limit of {MAX_PIXELS} pixels") from None
    except module.UnidentifiedImageError:
        raise ParseError(
            f"its {len(data)} bytes, starting with {bytes(data[:8])!r}, are no known image format. "
            "If they are raw pixels, read them with RawFeature(shape, torch.uint8), which needs no "
            "decoding"
        ) from None
    except Exception as error:  # Pillow's plugins raise many kinds
        raise ParseError(f"the image can't be decoded: {printable(str(error))}") from None
    return pixels if pixels.ndim == 3 else pixels[..., None]


def resized(pixels: NDArray[Any], height: int, width: int, interpolation: str) -> NDArray[Any]:
    """[H, W, C] pixels, as Pillow resizes them."""

    def resize(array: NDArray[Any]) -> NDArray[Any]:
        image = _pillow()[0].fromarray(array)
        return np.asarray(image.resize((width, height), _FILTERS[interpolation]))

    if pixels.dtype == np.uint8:
        return np.atleast_3d(resize(pixels if pixels.shape[2] > 1 else pixels[..., 0]))
    # Pillow has deeper values only for a single channel.
    wide = pixels.astype(np.int32) if pixels.dtype == np.uint16 else pixels
    planes = np.dstack([resize(wide[..., channel]) for channel in range(pixels.shape[2])])
    return planes.clip(0, 65535).astype(np.uint16) if pixels.dtype == np.uint16 else planes
