"""Reads torchvision's transforms, of both its APIs, but for the policies."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from uringpipe.engine.program import Value, cos, floor, greatest, least, rounded, sin, tan, where
from uringpipe.vision.recipes import colours, geometry
from uringpipe.vision.recipes.draft import Draft, Fill
from uringpipe.vision.recipes.geometry import DEGREE, Pair, Warper
from uringpipe.vision.recipes.readers import options, read_all, reader
from uringpipe.vision.recipes.values import cover
from uringpipe.vision.steps import is_second_api

reads = partial(reader, "torchvision")
reads_by_chance = partial(reads, chance="p")

# By torchvision's names, and by Pillow's numbers.
_INTERPOLATIONS: dict[Any, str] = {
    "nearest": "nearest",
    "nearest-exact": "nearest",
    "bilinear": "linear",
    "bicubic": "cubic",
    "box": "area",
    "hamming": "hamming",
    "lanczos": "lanczos",
    **dict(enumerate(("nearest", "lanczos", "linear", "cubic", "area", "hamming"))),
}
BORDERS = {"constant": "fill", "edge": "edge", "reflect": "reflect", "symmetric": "symmetric"}


def interpolation_of(given: Any) -> str:
    name = getattr(given, "value", given)
    cover(isinstance(name, str | int) and name in _INTERPOLATIONS, f"with interpolation={given}")
    return _INTERPOLATIONS[name]


def fill_of(draft: Draft, step: Any, fill: Any) -> Fill | None:
    """Only the second API knows masks. Elsewhere a mask's border is 0."""
    if isinstance(fill, dict):
        held = draft.form.tensor_class.__name__ if draft.form.kind == "tensor" else "Image"
        home = "PIL" if draft.form.kind == "pillow" and not draft.is_mask else "torch"
        name = "Mask" if draft.is_mask else held
        own = [
            k for k in fill if getattr(k, "__name__", "") == name and k.__module__.startswith(home)
        ]
        fill = fill.get(own[0] if own else "others")
    if draft.is_mask and isinstance(fill, Sequence):
        fill = fill[0] if len(fill) == 1 else 0
    if draft.is_mask and not is_second_api(step):
        return 0
    if draft.is_mask:
        cover(fill is None or 0 <= fill <= 255, f"with a fill of {fill} for a mask")
    if fill is None or draft.dtype.is_floating_point:
        return fill  # type: ignore[no-any-return]
    return [int(each) for each in fill] if isinstance(fill, Sequence) else int(fill)


def pair(size: Any) -> list[int]:
    return [int(side) for side in ([*size] * 2 if isinstance(size, Sequence) else [size] * 2)[:2]]


def resize(draft: Draft, size: Pair, interpolation: Any, antialias: Any = True) -> None:
    name = interpolation_of(interpolation)
    if draft.form.kind == "tensor":
        cover(name in ("nearest", "linear", "cubic"), f"with {name} interpolation, on a tensor")
        cover(antialias in (True, False, None), f"with antialias={antialias!r}")
        is_exact = getattr(interpolation, "value", interpolation) == "nearest-exact"
        antialias = is_exact if name == "nearest" else bool(antialias)
    draft.resize(size, name, draft.is_mask or draft.form.kind == "pillow" or antialias)


# Containers

reads("Compose")(read_all)


@reader("torch", "Sequential")
def _sequential(draft: Draft, step: Any) -> None:
    read_all(draft, step)


@reads_by_chance("RandomApply", ignoring=["transforms"])
def _apply(draft: Draft, step: Any) -> None:
    read_all(draft, step.transforms)  # a ModuleList isn't among the attributes


@reads("RandomChoice")
def _choice(draft: Draft, transforms: Any, p: Sequence[float] | None) -> None:
    draft.choose(draft.draws.index(p or [1] * len(transforms)), options(draft, transforms))


@reads("RandomOrder")
def _order(draft: Draft, transforms: Any) -> None:
    cover(len(transforms) <= 8, "with more than 8 steps")
    draft.shuffled(options(draft, transforms))


# Geometry


@reads("Resize")
def resize_as_asked(
    draft: Draft, size: Any, interpolation: Any, max_size: Any, antialias: Any
) -> None:
    if isinstance(size, Sequence) and len(size) == 2:
        cover(max_size is None, "with both sides and a max_size")
        return resize(draft, pair(size), interpolation, antialias)
    height, width = draft.size
    short, long = least(height, width), greatest(height, width)
    if size is not None:
        cover(max_size is None or max_size > pair(size)[0], f"with max_size={max_size}")
        short, long = pair(size)[0], floor(pair(size)[0] * long / short)
    if max_size is not None:
        is_cut = size is None or long > max_size
        short, long = (
            where(is_cut, floor(max_size * short / long), short),
            where(is_cut, max_size, long),
        )
    sides = where(width <= height, long, short), where(width <= height, short, long)
    return resize(draft, sides, interpolation, antialias)


@reads("RandomResizedCrop")
def _resized_crop(
    draft: Draft, size: Any, scale: Any, ratio: Any, interpolation: Any, antialias: Any
) -> None:
    geometry.crop_by_area(draft, scale, ratio)
    resize(draft, pair(size), interpolation, antialias)


@reads("CenterCrop")
def _centre_crop(draft: Draft, size: Any) -> None:
    geometry.crop_centre(draft, pair(size))


def _margins(padding: Any, padding_mode: str) -> list[int]:
    """Left, top, right and bottom."""
    margins = ([*padding] * 4 if isinstance(padding, Sequence) else [padding or 0] * 4)[:4]
    cover(all(isinstance(each, int) for each in margins), f"with padding={padding}")
    cover(min(margins) >= 0 or padding_mode == "constant", f"with padding={padding}")
    return margins


@reads("Pad")
def pad(draft: Draft, step: Any, padding: Any, fill: Any, padding_mode: str) -> None:
    (height, width), (left, top, right, bottom) = draft.size, _margins(padding, padding_mode)
    size = height + top + bottom, width + left + right
    draft.crop((-top, -left), size, BORDERS[padding_mode], fill_of(draft, step, fill) or 0)


@reads("RandomCrop")
def _random_crop(
    draft: Draft,
    step: Any,
    size: Any,
    padding: Any,
    pad_if_needed: bool,
    fill: Any,
    padding_mode: str,
) -> None:
    if is_second_api(step) and padding:
        padding = [padding[index] for index in (0, 2, 1, 3)]
    elif padding and pad_if_needed:  # the first API pads twice, which a reflection shows
        pad(draft, step, padding, fill, padding_mode)
        padding = None
    (height, width), (left, top, right, bottom) = draft.size, _margins(padding, padding_mode)
    sides = height + top + bottom, width + left + right
    if not pad_if_needed:
        geometry.require_room(draft, "RandomCrop", pair(size), sides)
    spare = [whole - part for whole, part in zip(sides, pair(size), strict=True)]
    y, x = (draft.draws.integer(least(each, 0), greatest(each, 0)) for each in spare)
    border = BORDERS[padding_mode] if padding or pad_if_needed else "edge"
    draft.crop((y - top, x - left), pair(size), border, fill_of(draft, step, fill) or 0)


reads_by_chance("RandomHorizontalFlip")(Draft.mirror)
reads_by_chance("RandomVerticalFlip")(geometry.flip_rows)


@reads("RandomRotation")
def _rotation(
    draft: Draft, step: Any, degrees: Any, interpolation: Any, expand: bool, center: Any, fill: Any
) -> None:
    warper = Warper(draft, interpolation_of(interpolation), fill_of(draft, step, fill))
    warper.rotate(draft.draws.uniform(*degrees), center, expand)


@reads("RandomAffine")
def _affine(
    draft: Draft,
    step: Any,
    degrees: Any,
    translate: Any,
    scale: Any,
    shear: Any,
    interpolation: Any,
    fill: Any,
    center: Any,
) -> None:
    uniform, shears = draft.draws.uniform, [*(shear or ()), 0, 0, 0, 0]
    angle, slant_x, slant_y = (
        uniform(*span) * DEGREE for span in (degrees, shears[:2], shears[2:4])
    )
    a, c = cos(angle - slant_y) / cos(slant_y), sin(angle - slant_y) / cos(slant_y)
    b, d = -a * tan(slant_x) - sin(angle), cos(angle) - c * tan(slant_x)
    zoom = uniform(*scale or (1, 1))
    warper = Warper(draft, interpolation_of(interpolation), fill_of(draft, step, fill))
    centre, reaches = warper.centre(center), zip(translate or (0, 0), draft.size[::-1], strict=True)
    shifts = [rounded(uniform(-share, share) * side) for share, side in reaches]
    moved = [place + shift for place, shift in zip(centre, shifts, strict=True)]
    warper.warp(geometry.about([each / zoom for each in (d, -b, -c, a)], centre, moved))


# Colours


@reads("ColorJitter")
def _jitter(draft: Draft, brightness: Any, contrast: Any, saturation: Any, hue: Any) -> None:
    colours.jitter(draft, brightness, contrast, saturation, hue)


@reads("RandomChannelPermutation")
def _reorder(draft: Draft) -> None:
    colours.reorder_channels(draft)


@reads("RandomPhotometricDistort")
def _distort(
    draft: Draft, brightness: Any, contrast: Any, saturation: Any, hue: Any, p: float
) -> None:
    def maybe(change: Callable[[Draft, Value], None], span: Any) -> None:
        draft.maybe(p, lambda: change(draft, draft.draws.uniform(*span)))

    is_contrast_first = draft.draws.chance(0.5)
    maybe(colours.brightness, brightness)
    draft.when(is_contrast_first, partial(maybe, colours.contrast, contrast))
    maybe(colours.saturation, saturation)
    maybe(colours.hue, hue)
    draft.when(1 - is_contrast_first, partial(maybe, colours.contrast, contrast))
    draft.maybe(p, partial(colours.reorder_channels, draft))


@reads("Grayscale")
def _gray(draft: Draft, num_output_channels: int) -> None:
    colours.gray(draft, num_output_channels)


@reads_by_chance("RandomGrayscale")
def _random_gray(draft: Draft) -> None:
    colours.gray(draft, draft.channels)


@reads("RGB")
def _rgb(draft: Draft) -> None:
    if draft.channels == 1:
        colours.gray(draft, 3)


@reads("GaussianBlur")
def _blur(draft: Draft, kernel_size: Any, sigma: Any) -> None:
    across, down = pair(kernel_size)
    colours.blur(draft, draft.draws.uniform(*sigma), down // 2, across // 2)


@reads_by_chance("RandomSolarize")
def _solarize(draft: Draft, threshold: float) -> None:
    colours.solarize(draft, threshold)


@reads_by_chance("RandomPosterize")
def _posterize(draft: Draft, bits: int) -> None:
    cover(bits in range(1, 9), f"with bits={bits}")
    colours.posterize(draft, bits)


@reads_by_chance("RandomAdjustSharpness")
def _sharpness(draft: Draft, sharpness_factor: float) -> None:
    cover(sharpness_factor >= 0, "with a negative factor")
    colours.sharpness(draft, sharpness_factor)


reads_by_chance("RandomInvert")(colours.invert)
reads_by_chance("RandomAutocontrast")(colours.autocontrast)
reads_by_chance("RandomEqualize")(colours.equalize)


@reads_by_chance("RandomErasing", ignoring=["inplace"])
def _erasing(draft: Draft, step: Any, scale: Any, ratio: Any, value: Any) -> None:
    cover(is_second_api(step) or draft.form.kind == "tensor", "on a Pillow image")
    if value is None or isinstance(value, str):
        erase = draft.eraser(colours.normal_values(), by_pixel=True)
    else:
        erase = draft.eraser(torch.tensor(value, dtype=torch.float32, device="cpu").reshape(-1, 1))
    share: Callable[[], Value] = partial(draft.draws.uniform, *scale)
    geometry.erase_by_area(draft, erase, share, [math.log(bound) for bound in ratio])


# Conversions


@reads(
    *("ToTensor", "PILToTensor", "ToImage", "ToPureTensor", "Identity"),
    *("ToDtype", "ConvertImageDtype", "Normalize"),
    ignoring=["dtype", "scale", "mean", "std", "inplace"],
)
def convert(draft: Draft, step: Any) -> None:
    is_by_type = isinstance(getattr(step, "dtype", None), dict)
    cover(not (is_by_type and draft.is_mask), "with a dtype for masks")
    draft.convert(step)


@reads("ToPILImage")
def _to_pillow(draft: Draft, step: Any) -> None:
    """A recipe that was written for arrays starts with it, and has a Pillow image already."""
    if draft.form.kind != "pillow":
        draft.convert(step)
