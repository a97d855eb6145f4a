"""Crops and warps that more than one library has."""

import math
from collections.abc import Callable, Sequence

from uringpipe.engine.program import (
    Value,
    cos,
    exp,
    floor,
    least,
    rounded,
    sin,
    sqrt,
    where,
)
from uringpipe.vision.recipes.draft import Draft, Fill
from uringpipe.vision.recipes.values import cover

Pair = Sequence[Value]
DEGREE = math.pi / 180
_TRIES = 10


def drawn_size(
    draft: Draft,
    area: Callable[[], Value],
    log_ratio: Sequence[float],
    fits: Callable[[Value, Value], Value],
    otherwise: Pair,
) -> tuple[Value, Pair]:
    """The first of ten sizes that fits, and whether there is one. The ratio is height to width."""
    found: Value = 0
    for _ in range(_TRIES):
        pixels, ratio = area(), exp(draft.draws.uniform(*log_ratio))
        size = rounded(sqrt(pixels * ratio)), rounded(sqrt(pixels / ratio))
        is_good = fits(*size)
        found = where(is_good, 1, found)
        otherwise = [where(is_good, new, old) for new, old in zip(size, otherwise, strict=True)]
    return found, otherwise


def drawn_corner(draft: Draft, size: Pair) -> Pair:
    return [
        draft.draws.integer(0, whole - part) for whole, part in zip(draft.size, size, strict=True)
    ]


def crop_by_area(draft: Draft, scale: Sequence[float], ratio: Sequence[float]) -> None:
    """The first half of every library's RandomResizedCrop. The ratio is width to height."""
    cover(min(ratio) > 0 and min(scale) >= 0, f"with scale={scale} and ratio={ratio}")
    height, width = sides = draft.size
    nearest = least(height, rounded(width / min(ratio))), least(width, rounded(height * max(ratio)))
    found, size = drawn_size(
        draft,
        lambda: height * width * draft.draws.uniform(*scale),
        [-math.log(bound) for bound in ratio],
        lambda h, w: (h > 0) * (w > 0) * (h <= height) * (w <= width),
        nearest,
    )
    centred = [floor((whole - part) / 2) for whole, part in zip(sides, size, strict=True)]
    drawn = drawn_corner(draft, size)
    draft.crop([where(found, *either) for either in zip(drawn, centred, strict=True)], size)


def crop_centre(draft: Draft, size: Sequence[int], border: str = "fill", fill: Fill = 0) -> None:
    """As torchvision does: it rounds a half to even, and pads more after the image than before."""
    spare = [whole - part for whole, part in zip(draft.size, size, strict=True)]
    fits = all(isinstance(each, int) and each >= 0 for each in spare)
    corner = [where(each < 0, -floor(-each / 2), rounded(each / 2)) for each in spare]
    draft.crop(corner, size, "edge" if fits else border, fill)


def require_room(draft: Draft, name: str, size: Pair, sides: Pair) -> None:
    fits = (size[0] <= sides[0]) * (size[1] <= sides[1])
    draft.require(fits, f"{name} of {size[1]}x{size[0]} is larger than the image")


def erase_by_area(
    draft: Draft, erase: Callable[..., None], share: Callable[[], Value], log_ratio: Sequence[float]
) -> None:
    """One rectangle of RandomErasing, in torchvision and in timm."""
    height, width = draft.size
    _, size = drawn_size(
        draft,
        lambda: height * width * share(),
        log_ratio,
        lambda h, w: (h < height) * (w < width),
        (0, 0),
    )
    erase(drawn_corner(draft, size), size)


def flip_rows(draft: Draft) -> None:
    draft.warp((1, 0, 0, 0, -1, draft.size[0] - 1))


def transpose(draft: Draft) -> None:
    draft.warp((0, 1, 0, 1, 0, 0), size=draft.size[::-1])


def quarter_turn(draft: Draft, turns: int) -> None:
    """Anticlockwise."""
    height, width = draft.size
    if turns == 2:
        draft.warp((-1, 0, width - 1, 0, -1, height - 1))
    elif turns:
        matrix = (0, -1, width - 1, 1, 0, 0) if turns == 1 else (0, 1, 0, -1, 0, height - 1)
        draft.warp(matrix, size=(width, height))


def about(linear: Sequence[Value], source: Pair, result: Pair) -> list[Value]:
    """The matrix with this linear part that takes the point (x, y) `result` to `source`."""
    a, b, c, d = linear
    x, y = result
    return [a, b, source[0] - a * x - b * y, c, d, source[1] - c * x - d * y]


class Warper:
    """Warps as torchvision and timm do, in coordinates where a pixel's corners are whole."""

    def __init__(self, draft: Draft, interpolation: str, fill: Fill | None) -> None:
        self._draft, self._interpolation, self._fill = draft, interpolation, fill

    def warp(self, matrix: Sequence[Value], size: Pair | None = None) -> None:
        draft, (a, b, x, c, d, y) = self._draft, matrix
        matrix = [a, b, x + (a + b - 1) / 2, c, d, y + (c + d - 1) / 2]
        if draft.form.kind != "pillow":
            cover(self._interpolation != "cubic", "with cubic interpolation, on a tensor")
            border = "fill" if self._fill is None else "fade"
        else:
            border = "cut"
            if self._interpolation == "nearest":  # Pillow's 16 bits below the point decide ties
                matrix = [floor(each * 2**16 + 0.5) / 2**16 for each in matrix]
        draft.warp(matrix, self._interpolation, border, self._fill or 0, size)

    def centre(self, given: Pair | None) -> Pair:
        return given or [side / 2 for side in self._draft.size[::-1]]

    def rotate(self, degrees: Value, centre: Pair | None = None, expand: bool = False) -> None:
        # A right angle must give whole numbers.
        c, s = (rounded(f(degrees * DEGREE) * 1e14) / 1e14 for f in (cos, sin))
        matrix = about((c, -s, s, c), self.centre(centre), self.centre(centre))
        if not expand:
            return self.warp(matrix)
        cover(self._draft.form.kind == "pillow", "with expand=True, on a tensor")
        height, width = self._draft.size
        sides = []
        for a, b, start in (matrix[:3], matrix[3:]):
            low = start + least(a * width, 0) + least(b * height, 0)
            extent = abs(a * width) + abs(b * height)
            is_transposed = 0 if centre else abs(c) < 1e-13
            sides.append(where(is_transposed, extent, -floor(-low - extent) - floor(low)))
        x, y = (sides[0] - width) / 2, (sides[1] - height) / 2
        return self.warp(about((c, -s, s, c), matrix[2::3], (x, y)), sides[::-1])
