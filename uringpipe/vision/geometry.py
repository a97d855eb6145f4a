"""Where an image is cut and how it is scaled: arithmetic on its size, before it is decoded."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from uringpipe.features import ImageFeature

_TRIES = 10

# The uniform numbers that one image uses: flip, top, left, and an area and a ratio for each try.
DRAWS = 3 + 2 * _TRIES

Size = tuple[int, int]


class Box(NamedTuple):
    top: int
    left: int
    bottom: int
    right: int

    @property
    def size(self) -> Size:
        return self.bottom - self.top, self.right - self.left


class Geometry(NamedTuple):
    """`box` of the image is resized to `scaled`, and `window` of that is centred in `size`."""

    box: Box
    scaled: Size
    window: Box
    size: Size
    flip: bool


def _whole(size: Size) -> Box:
    return Box(0, 0, *size)


def _placed(inner: Size, outer: Size, draws: Sequence[float] | None) -> Box:
    spare_rows, spare_columns = outer[0] - inner[0], outer[1] - inner[1]
    top = int(draws[1] * (spare_rows + 1)) if draws else spare_rows // 2
    left = int(draws[2] * (spare_columns + 1)) if draws else spare_columns // 2
    return Box(top, left, top + inner[0], left + inner[1])


def _random_resized(feature: ImageFeature, source: Size, draws: Sequence[float]) -> Box:
    height, width = source
    (smallest, largest), (narrowest, widest) = feature.scale, feature.ratio
    for at in range(3, DRAWS, 2):
        area = height * width * (smallest + draws[at] * (largest - smallest))
        ratio = narrowest * (widest / narrowest) ** draws[at + 1]
        inner = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < inner[0] <= height and 0 < inner[1] <= width:
            return _placed(inner, source, draws)
    inner = (
        min(height, max(1, round(width / narrowest))),
        min(width, max(1, round(height * widest))),
    )
    return _placed(inner, source, None)


def plan(feature: ImageFeature, source: Size, draws: Sequence[float]) -> Geometry:
    size, flip = feature.size, feature.flip and draws[0] < 0.5
    if size and feature.crop in (None, "random_resized"):
        box = _random_resized(feature, source, draws) if feature.crop else _whole(source)
        return Geometry(box, size, _whole(size), size, flip)
    factor = feature.resize / min(source) if feature.resize else 1
    scaled = round(source[0] * factor), round(source[1] * factor)
    size = size or scaled
    inner = min(size[0], scaled[0]), min(size[1], scaled[1])
    window = _placed(inner, scaled, draws if feature.crop == "random" else None)
    return Geometry(_whole(source), scaled, window, size, flip)


def largest_shrink(geometry: Geometry) -> int:
    """The most that a JPEG may be reduced while its box stays as large as the result."""
    (height, width), (rows, columns) = geometry.box.size, geometry.scaled
    most = min(height // rows, width // columns)
    return 8 if most >= 8 else 4 if most >= 4 else 2 if most >= 2 else 1


def shrunk(box: Box, shrink: int, canvas: Size) -> Box:
    """The box on an image of size `canvas`, which is the original divided by `shrink`."""
    if shrink == 1:
        return box
    top, left, bottom, right = ((edge + shrink // 2) // shrink for edge in box)
    return Box(top, left, min(bottom, canvas[0]), min(right, canvas[1]))


def needed(geometry: Geometry, box: Box) -> Box:
    """The part of the (perhaps shrunk) box that the window's pixels depend on."""
    window, (rows, columns) = geometry.window, geometry.scaled
    if window.size == geometry.scaled:
        return box
    height, width = box.size
    # Cubic interpolation reaches two pixels past a sample's place.
    margin = 0 if box.size == geometry.scaled else 3
    return Box(
        max(box.top + window.top * height // rows - margin, box.top),
        max(box.left + window.left * width // columns - margin, box.left),
        min(box.top - -window.bottom * height // rows + margin, box.bottom),
        min(box.left - -window.right * width // columns + margin, box.right),
    )
