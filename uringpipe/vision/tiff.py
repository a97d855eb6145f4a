"""Reads a TIFF's values as they are stored, with the first library that is known to keep them."""

import io
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uringpipe.engine.jpeg import MAX_PIXELS, check_size
from uringpipe.errors import ParseError, import_extra
from uringpipe.vision import opencv, pillow

_GRAY, _RGB, _PALETTE = 1, 2, 3
_WHITE_IS_ZERO, _CMYK, _YCBCR, _LAB = 0, 5, 6, 8
_PLAIN_ALPHA = 2
_OPENCV_COMPRESSIONS = (1, 5, 8, 32946, 32773)  # none, LZW, deflate twice, and PackBits
_KINDS = {1: "uint", 2: "int", 3: "float"}


class TiffTags(NamedTuple):
    """What the tags of the first page say."""

    bands: int
    kind: str
    bits: int
    colours: int
    extra_bands: tuple[int, ...]
    in_planes: bool
    is_upright: bool
    is_big_endian: bool
    is_big: bool
    compression: int
    is_stack: bool  # whether the pages are declared to be parts of one array

    @classmethod
    def of(cls, data: memoryview) -> "TiffTags":
        order, is_big = bytes(data[:2]), b"+" in bytes(data[2:4])
        start = b"II+\0" + data[4:16] if is_big else bytes(data[:8])  # Pillow knows no b"MM\0+"
        tags = import_extra("PIL.TiffImagePlugin", "vision").ImageFileDirectory_v2(start, order)
        (file := io.BytesIO(data)).seek(tags.next)
        tags.load(file)
        if 256 not in tags or 257 not in tags:
            raise ParseError("the TIFF image is truncated or damaged: its size is missing")
        height, width, bands = tags[257], tags[256], tags.get(277, 1)
        check_size(height, width)
        if height * width * bands > 4 * MAX_PIXELS:
            raise ParseError(f"a TIFF of {width}x{height}x{bands} values is over the limit")
        about = str(tags.get(270, ""))
        return cls(
            bands=bands,
            kind=_KINDS.get(tags.get(339, (1,))[0], "unusual"),
            bits=tags.get(258, (1,))[0],
            colours=tags.get(262, _WHITE_IS_ZERO),
            extra_bands=tuple(tags.get(338, ())),
            in_planes=tags.get(284) == 2 and bands > 1,
            is_upright=tags.get(274, 1) == 1,
            is_big_endian=order == b"MM",
            is_big=is_big,
            compression=tags.get(259, 1),
            is_stack=bool(tags.next) and _is_of_a_stack(about),
        )

    @property
    def dtype(self) -> str:
        return f"{self.kind}{self.bits}"

    @property
    def has_alpha(self) -> bool:
        return self.extra_bands == (_PLAIN_ALPHA,)

    @property
    def has_palette(self) -> bool:
        return self.colours == _PALETTE and self.suits_pillow

    @property
    def is_a_picture(self) -> bool:
        """Whether its values mean brightness, so that Pillow can make RGB of them."""
        fewest = {_RGB: 3, _CMYK: 4, _YCBCR: 3, _LAB: 3}.get(self.colours, 1)
        is_plain = self.bands == fewest or (self.bands - fewest == 1 and 0 not in self.extra_bands)
        return self.kind == "uint" and self.bits <= 16 and (is_plain or self.colours == _RGB)

    @property
    def suits_pillow(self) -> bool:
        if self.is_big and self.is_big_endian:
            return False
        if self.kind != "uint" or self.bits > 8:
            is_known = self.dtype in ("uint12", "uint16", "int16", "int32", "float32")
            return is_known and (self.bands, self.colours, self.is_big_endian) == (1, _GRAY, False)
        if self.bits < 8 or self.colours in (_CMYK, _YCBCR, _LAB):
            return self.is_a_picture
        bands = {_GRAY: 1, _PALETTE: 1, _RGB: 3}.get(self.colours, 0) + len(self.extra_bands)
        is_known = not self.extra_bands or (self.has_alpha and not self.in_planes)
        return bands == self.bands and is_known

    @property
    def suits_opencv(self) -> bool:
        is_plain = (self.colours, self.bands) in ((_GRAY, 1), (_RGB, 3), (_RGB, 4))
        is_known = self.dtype in ("uint16", "int16", "int32", "float32", "float64")
        is_known &= self.compression in _OPENCV_COMPRESSIONS
        return is_plain and is_known and self.is_upright and not self.in_planes


def _is_of_a_stack(description: str) -> bool:
    """tifffile, ImageJ and OME each begin the first page's description in their own way."""
    return description.startswith(('{"shape"', "ImageJ=")) or "<OME" in description[:1000]


def _by_tifffile(data: memoryview) -> NDArray[Any]:
    with import_extra("tifffile", "tiff").TiffFile(io.BytesIO(data)) as file:
        page = file.pages[0]
        try:
            values = page.asarray(squeeze=False, maxworkers=1)
        except (ValueError, NotImplementedError, ImportError) as error:
            if "imagecodecs" in str(error):
                import_extra("imagecodecs", "tiff")
            raise
    planes, depth, height, width, bands = values.shape
    if depth > 1:
        raise ParseError(f"the TIFF holds a volume of {depth} slices, not an image")
    # torch knows uint64 under only one of NumPy's two names for it.
    values = values.astype(values.dtype.name, copy=False).view(values.dtype.name)
    return np.asarray(np.moveaxis(values, 0, -1).reshape(height, width, bands * planes))


def decode(data: memoryview, mode: str) -> NDArray[Any]:
    header = TiffTags.of(data)
    if mode != "unchanged":
        if not header.is_a_picture:
            raise ParseError(
                f"the TIFF image has {header.bands} band{'s' * (header.bands > 1)} of "
                f"{header.dtype}, so it needs mode='unchanged'"
            )
        return pillow.decode(data, mode)
    if header.is_stack:
        raise ParseError(
            "the TIFF is a stack of several pages, and only one page is an image: store the bands "
            "in one, as tifffile.imwrite(..., planarconfig=...) does"
        )
    if header.suits_pillow:
        pixels = pillow.decode(data, mode)
        return pixels.astype(np.int16) if header.dtype == "int16" else pixels
    if header.suits_opencv:
        return opencv.decode(data, header.bands, header.dtype)
    return _by_tifffile(data)
