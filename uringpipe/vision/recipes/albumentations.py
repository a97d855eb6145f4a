"""Reads albumentations' transforms."""

import copy
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from uringpipe.engine.program import (
    Value,
    cos,
    floor,
    greatest,
    least,
    rounded,
    sin,
    tan,
    truncated,
    where,
)
from uringpipe.vision.recipes import colours, geometry
from uringpipe.vision.recipes.draft import Draft, Fill
from uringpipe.vision.recipes.geometry import DEGREE, Pair
from uringpipe.vision.recipes.readers import options, read_all, reader
from uringpipe.vision.recipes.values import cover

# Its steps have changed their formulas from release to release, under the same parameters.
RELEASES = ("2.0.8",)

# By OpenCV's numbers.
_INTERPOLATIONS = dict(enumerate(("nearest", "linear", "cubic", "area", "lanczos", "linear")))
_BORDERS = dict(enumerate(("fill", "edge", "symmetric", "wrap", "reflect")))

_OF_MOVES = ("interpolation", "mask_interpolation", "area_for_downscale", "rotate_method")
_OF_BORDERS = ("border_mode", "fill", "fill_mask")


def reads(*names: str, ignoring: Sequence[str] = ()) -> Callable[[Any], Any]:
    """Interpolation and borders are the same for all steps, and are read from the `step` itself."""
    ignoring = (*_OF_MOVES, *_OF_BORDERS, *ignoring)
    return reader("albumentations", *names, chance="p", ignoring=ignoring, check=_check)


def _check(draft: Draft) -> None:
    cover(is_known_release(), f"in any release of albumentations but {', '.join(RELEASES)}")
    cover(draft.form.kind == "array", "on what is no array")


def is_known_release() -> bool:
    return sys.modules["albumentations"].__version__ in RELEASES


def interpolation_of(draft: Draft, step: Any) -> str:
    cover(step.interpolation in _INTERPOLATIONS, f"with interpolation={step.interpolation}")
    if draft.is_mask:
        blends = step.mask_interpolation or vars(step).get("area_for_downscale") == "image_mask"
        cover(not blends, "unless a mask takes the nearest pixel")
    return _INTERPOLATIONS[step.interpolation]


def border_of(draft: Draft, step: Any) -> tuple[str, Fill]:
    cover(step.border_mode in _BORDERS, f"with border_mode={step.border_mode}")
    fill = step.fill_mask if draft.is_mask else step.fill
    cover(fill is not None, "with no fill")
    if not draft.is_mask and not draft.dtype.is_floating_point:
        fill = [round(each) for each in fill] if isinstance(fill, Sequence) else round(fill)
    cover(not isinstance(fill, Sequence) or len(fill) == 3, f"with fill={fill}")
    return _BORDERS[step.border_mode], fill


# Containers

reads("Sequential")(read_all)
reads("Compose", ignoring=["seed", "strict", "is_check_shapes"])(read_all)


@reads("OneOf")
def _one_of(draft: Draft, transforms: Any, transforms_ps: Sequence[float]) -> None:
    if transforms:
        draft.choose(draft.draws.index(transforms_ps), options(draft, transforms, forced=True))


@reads("NoOp")
def _nothing(draft: Draft) -> None:
    pass


# Sizes


def resize_to(draft: Draft, step: Any, size: Pair) -> None:
    usual = partial(draft.resize, size, interpolation_of(draft, step), False)
    if not step.area_for_downscale:
        return usual()
    height, width = draft.size
    shrinks = greatest(size[0] < height, size[1] < width)
    return draft.choose(shrinks, [usual, partial(draft.resize, size, "area", False)])


@reads("Resize")
def _resize(draft: Draft, step: Any, height: int, width: int) -> None:
    resize_to(draft, step, (height, width))


@reads("SmallestMaxSize", "LongestMaxSize")
def _resize_side(draft: Draft, step: Any, max_size: Any, max_size_hw: Any) -> None:
    if max_size is not None:
        max_size_hw = [
            draft.draws.one_of(max_size if isinstance(max_size, Sequence) else [max_size])
        ] * 2
    sides = draft.size
    scales = [
        most / side for most, side in zip(max_size_hw, sides, strict=True) if most is not None
    ]
    scale = (least if type(step).__name__ == "LongestMaxSize" else greatest)(scales[0], scales[-1])
    resize_to(draft, step, [greatest(1, rounded(side * scale)) for side in sides])


@reads("RandomResizedCrop")
def _resized_crop(draft: Draft, step: Any, size: Any, scale: Any, ratio: Any) -> None:
    geometry.crop_by_area(draft, scale, ratio)
    resize_to(draft, step, size)


def _margins(draft: Draft, extra: Pair, position: str) -> Pair:
    """How much of the padding goes above the image, and to its left."""
    if position == "random":
        return [draft.draws.integer(0, each) for each in extra]
    if position == "center":
        return [floor(each / 2) for each in extra]
    return extra[0] * position.startswith("bottom"), extra[1] * position.endswith("right")


@reads("PadIfNeeded")
def _pad(
    draft: Draft,
    step: Any,
    min_height: int | None,
    min_width: int | None,
    pad_height_divisor: int | None,
    pad_width_divisor: int | None,
    position: str,
) -> None:
    sides, fewest, units = (
        draft.size,
        (min_height, min_width),
        (pad_height_divisor, pad_width_divisor),
    )
    size = [
        -floor(-side / (unit or 1)) * (unit or 1) if low is None else greatest(side, low)
        for side, low, unit in zip(sides, fewest, units, strict=True)
    ]
    top, left = _margins(draft, (size[0] - sides[0], size[1] - sides[1]), position)
    draft.crop((-top, -left), size, *border_of(draft, step))


@reads("RandomCrop", "CenterCrop")
def _crop(
    draft: Draft, step: Any, height: int, width: int, pad_if_needed: bool, pad_position: str
) -> None:
    name, size, sides = type(step).__name__, (height, width), draft.size
    if not pad_if_needed:
        geometry.require_room(draft, name, size, sides)
    spare = [whole - part for whole, part in zip(sides, size, strict=True)]
    margins = _margins(draft, [greatest(-each, 0) for each in spare], pad_position)
    inner = [
        floor(each / 2) if name == "CenterCrop" else draft.draws.integer(0, each) for each in spare
    ]
    corner = [where(s < 0, -m, i) for s, m, i in zip(spare, margins, inner, strict=True)]
    draft.crop(corner, size, *(border_of(draft, step) if pad_if_needed else ("edge", 0)))


# Turns

reads("HorizontalFlip")(Draft.mirror)
reads("VerticalFlip")(geometry.flip_rows)
reads("Transpose")(geometry.transpose)


@reads("RandomRotate90")
def _rotate_90(draft: Draft) -> None:
    draft.choose(
        draft.draws.integer(0, 3), [partial(geometry.quarter_turn, draft, n) for n in range(4)]
    )


@reads("D4", "SquareSymmetry")
def _symmetry(draft: Draft) -> None:
    draft.maybe(0.5, draft.mirror)
    _rotate_90(draft)


def _warp(draft: Draft, step: Any, linear: Sequence[Value], shift: Pair) -> None:
    """The linear part takes the image to the result, about their centre."""
    a, b, c, d = linear
    determinant = a * d - b * c
    centre = [(side - 1) / 2 for side in draft.size[::-1]]
    moved = centre[0] + shift[0], centre[1] + shift[1]
    matrix = geometry.about([each / determinant for each in (d, -b, -c, a)], centre, moved)
    interpolation = interpolation_of(draft, step).replace("area", "linear")  # as OpenCV takes it
    draft.warp(matrix, interpolation, *border_of(draft, step))


@reads("Rotate")
def _rotate(draft: Draft, step: Any, limit: Any) -> None:
    angle = draft.draws.uniform(*limit) * DEGREE
    _warp(draft, step, (cos(angle), sin(angle), -sin(angle), cos(angle)), (0, 0))


def _zoom(draft: Draft, span: Any, balanced: bool) -> Value:
    low, high = span if isinstance(span, Sequence) else (span, span)
    if balanced and isinstance(span, Sequence):
        ends = [end for end, counts in ((low, low < 1), (high, high > 1)) if counts]
        low, high = 1, draft.draws.one_of(ends or [1])
    return draft.draws.uniform(low, high)


@reads(
    "Affine",
    "ShiftScaleRotate",
    ignoring=["scale_limit", "rotate_limit", "shift_limit_x", "shift_limit_y"],
)
def _affine(
    draft: Draft,
    step: Any,
    scale: Any,
    translate_percent: Any,
    translate_px: Any,
    rotate: Any,
    shear: Any,
    keep_ratio: bool,
    balanced_scale: bool,
) -> None:
    draws, shift = draft.draws, []
    for axis, side in zip("xy", draft.size[::-1], strict=True):
        if translate_px is not None:
            shift.append(draws.integer(*map(int, translate_px[axis])))
        else:
            share = draws.uniform(*translate_percent[axis]) if translate_percent else 0
            shift.append(truncated(share * side))
    zoom_x = _zoom(draft, scale["x"], balanced_scale)
    zoom_y = zoom_x if keep_ratio else _zoom(draft, scale["y"], balanced_scale)
    slant_x, slant_y = (-tan(draws.uniform(*shear[axis]) * DEGREE) for axis in "xy")
    angle = draws.uniform(*rotate) * DEGREE
    a, b, c, d = (
        cos(angle) * zoom_x,
        sin(angle) * zoom_y,
        -sin(angle) * zoom_x,
        cos(angle) * zoom_y,
    )
    _warp(draft, step, (a + slant_x * c, b + slant_x * d, c + slant_y * a, d + slant_y * b), shift)


# Colours


@reads("RandomBrightnessContrast")
def _brightness_contrast(draft: Draft, brightness_limit: Any, contrast_limit: Any) -> None:
    uniform = draft.draws.uniform
    colours.brightness(draft, 1 + uniform(*contrast_limit), 255 * uniform(*brightness_limit))


@reads("RandomGamma")
def _gamma(draft: Draft, gamma_limit: Any) -> None:
    colours.curve(draft, gamma=draft.draws.uniform(*gamma_limit) / 100)


@reads("HueSaturationValue")
def _hsv(draft: Draft, hue_shift_limit: Any, sat_shift_limit: Any, val_shift_limit: Any) -> None:
    spans = hue_shift_limit, sat_shift_limit, val_shift_limit
    if any(map(any, spans)):
        colours.shift_opencv_hsv(draft, *(draft.draws.uniform(*span) for span in spans))


@reads("ColorJitter")
def _jitter(draft: Draft, brightness: Any, contrast: Any, saturation: Any, hue: Any) -> None:
    colours.jitter(draft, brightness, contrast, saturation, hue)


@reads("ToGray")
def _gray(draft: Draft, num_output_channels: int) -> None:
    if draft.channels == 3:
        colours.gray(draft, num_output_channels)


@reads("GaussianBlur")
def _blur(draft: Draft, blur_limit: Any, sigma_limit: Any) -> None:
    cover(max(sigma_limit) > 0, "with no sigma")
    cover(draft.is_plain or draft.values.spans(1), "on normalised values, which it clips")
    sigma, taps = draft.draws.uniform(*sigma_limit), draft.draws.integer(*blur_limit)
    radius = where(taps, floor(taps / 2), floor(sigma * 3.5))
    colours.blur(draft, sigma, radius, radius)


def _hole_filler(draft: Draft, fill: Any, fill_mask: Any) -> Callable[..., None]:
    if fill in ("random", "random_uniform"):
        cover(draft.is_plain and draft.channels == 3, f"with fill={fill!r}, unless on RGB levels")
        erase = None
    else:
        cover(not isinstance(fill, str), f"with fill={fill!r}")
        erase = draft.eraser(torch.tensor(fill, dtype=torch.float32, device="cpu").reshape(-1, 1))

    def fill_hole(corner: Pair, size: Pair) -> None:
        colour = tuple(draft.draws.integer(0, 255) for _ in range(3))
        seed = (1 - draft.draws.fraction()) * (fill == "random")
        if erase:
            erase(corner, size)
        else:
            draft.fill(corner, size, fill=colour, seed=seed)
        if draft.is_mask and fill_mask is not None:
            draft.mark(corner, size, fill_mask)

    return fill_hole


@reads("CoarseDropout")
def _dropout(
    draft: Draft, step: Any, num_holes_range: Any, hole_height_range: Any, hole_width_range: Any
) -> None:
    cover(num_holes_range[1] <= 256, "with more than 256 holes")
    draws, fill_hole = draft.draws, _hole_filler(draft, step.fill, step.fill_mask)

    def side_of(span: Any, side: Value) -> Value:
        if hole_height_range[1] < 1:
            return floor(side * draws.uniform(*span))
        draft.require(int(span[0]) <= side, "CoarseDropout's holes are larger than the image")
        return draws.integer(int(span[0]), least(int(span[1]), side))

    def drop() -> None:
        size = list(map(side_of, (hole_height_range, hole_width_range), draft.size))
        fill_hole(geometry.drawn_corner(draft, size), size)

    count = draws.integer(*num_holes_range)
    for turn in range(num_holes_range[1]):
        draft.when(turn < count, drop)


# Conversions


@reads(
    *("Normalize", "ToFloat", "ToTensorV2"),
    ignoring=["mean", "std", "max_pixel_value", "max_value", "transpose_mask"],
)
def _convert(draft: Draft, step: Any) -> None:
    draft.convert(lambda image: copy.deepcopy(step)(image=image, force_apply=True)["image"])
