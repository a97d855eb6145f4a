"""Reads the steps of timm's own that its `create_transform` puts between torchvision's."""

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from uringpipe.engine.program import Value, exp, floor, greatest, least, rounded, sqrt, where
from uringpipe.vision.recipes import colours, geometry, torchvision
from uringpipe.vision.recipes.draft import Draft
from uringpipe.vision.recipes.geometry import Pair, Warper
from uringpipe.vision.recipes.readers import options, read_all, reader
from uringpipe.vision.recipes.torchvision import BORDERS, fill_of, interpolation_of, pair
from uringpipe.vision.recipes.values import cover

reads = partial(reader, "timm")

reads("ToTensor", "MaybeToTensor", "MaybePILToTensor", ignoring=["dtype"])(torchvision.convert)


@reads("ToNumpy")
def _to_planes(draft: Draft, step: Any) -> None:
    draft.convert(lambda image: torch.from_numpy(step(image)))


def _with_any(draft: Draft, interpolation: Any, act: Callable[[Any], None]) -> None:
    choices = interpolation if isinstance(interpolation, tuple | list) else [interpolation]
    draft.choose(draft.draws.integer(0, len(choices) - 1), [partial(act, c) for c in choices])


def _resize(draft: Draft, size: Pair, interpolation: Any) -> None:
    _with_any(draft, interpolation, partial(torchvision.resize, draft, size))


@reads("RandomResizedCropAndInterpolation")
def _resized_crop(draft: Draft, size: Any, scale: Any, ratio: Any, interpolation: Any) -> None:
    geometry.crop_by_area(draft, scale, ratio)
    _resize(draft, pair(size), interpolation)


@reads("ResizeKeepRatio")
def _keep_ratio(
    draft: Draft,
    size: Any,
    longest: float,
    interpolation: Any,
    random_scale_prob: float,
    random_scale_range: Any,
    random_aspect_prob: float,
    random_aspect_range: Any,
    random_scale_area: bool = False,
) -> None:
    draws, (height, width) = draft.draws, draft.size
    ratios = height / size[0], width / size[1]
    ratio = greatest(*ratios) * longest + least(*ratios) * (1 - longest)
    zoom = draws.uniform(*random_scale_range)
    zoom = where(draws.chance(random_scale_prob), 1 / sqrt(zoom) if random_scale_area else zoom, 1)
    stretch = sqrt(exp(draws.uniform(*map(math.log, random_aspect_range))))
    stretch = where(draws.chance(random_aspect_prob), stretch, 1)
    sides = height * (zoom / stretch) / ratio, width * (zoom * stretch) / ratio
    _resize(draft, [rounded(side) for side in sides], interpolation)


@reads("CenterCropOrPad")
def _centre_crop(
    draft: Draft, step: Any, size: Any, fill: Any, padding_mode: str = "constant"
) -> None:
    geometry.crop_centre(draft, pair(size), BORDERS[padding_mode], fill_of(draft, step, fill) or 0)


@reads("RandomCropOrPad")
def _random_crop(draft: Draft, step: Any, size: Any, fill: Any, padding_mode: str) -> None:
    spare = [whole - part for whole, part in zip(draft.size, pair(size), strict=True)]
    corner = [draft.draws.integer(least(each, 0), greatest(each, 0)) for each in spare]
    draft.crop(corner, pair(size), BORDERS[padding_mode], fill_of(draft, step, fill) or 0)


@reads("TrimBorder")
def _trim(draft: Draft, border_size: int) -> None:
    draft.crop((border_size, border_size), [side - 2 * border_size for side in draft.size])


@reads("RandomErasing", chance="probability", ignoring=["device", "num_splits", "mode"])
def _erasing(
    draft: Draft,
    min_area: float,
    max_area: float,
    log_aspect_ratio: Any,
    min_count: int,
    max_count: int,
    per_pixel: bool,
    rand_color: bool,
) -> None:
    cover(draft.form.kind == "tensor", "on a Pillow image")
    values = colours.normal_values() if per_pixel or rand_color else torch.zeros(1, 1, device="cpu")
    erase, count = draft.eraser(values, per_pixel), draft.draws.integer(min_count, max_count)

    def share() -> Value:
        return draft.draws.uniform(min_area, max_area) / count

    for turn in range(max_count):
        draft.when(
            turn < count, lambda: geometry.erase_by_area(draft, erase, share, log_aspect_ratio)
        )


# Policies. An operation's `level` is its magnitude, as a share of timm's full strength of 10.

_ENHANCERS = {
    "Color": colours.saturation,
    "Contrast": colours.contrast,
    "Brightness": colours.brightness,
    "Sharpness": colours.sharpness,
}
_COLOURS: dict[str, Callable[[Draft, Value], None]] = {
    "AutoContrast": lambda draft, _: colours.autocontrast(draft),
    "Equalize": lambda draft, _: colours.equalize(draft),
    "Invert": lambda draft, _: colours.invert(draft),
    "Posterize": lambda draft, level: colours.posterize(draft, floor(level * 4)),
    "PosterizeIncreasing": lambda draft, level: colours.posterize(draft, 4 - floor(level * 4)),
    "PosterizeOriginal": lambda draft, level: colours.posterize(draft, 4 + floor(level * 4)),
    "Solarize": lambda draft, level: colours.solarize(draft, floor(level * 256)),
    "SolarizeIncreasing": lambda draft, level: colours.solarize(draft, 256 - floor(level * 256)),
    "SolarizeAdd": lambda draft, level: colours.curve(
        draft, end=128, offset=least(128, floor(level * 110))
    ),
    "Desaturate": lambda draft, level: colours.saturation(draft, 0.5 - 0.5 * least(level, 1)),
    "GaussianBlur": lambda draft, level: colours.blur_as_pillow(draft, 0.1 + 1.9 * least(level, 1)),
    "GaussianBlurRand": lambda draft, level: colours.blur_as_pillow(
        draft, draft.draws.uniform(0.1, 2 * least(level, 1))
    ),
}
# Each sets this place in a matrix.
_WARPS = {"ShearX": 1, "ShearY": 3, "TranslateX": 2, "TranslateY": 5}


def _warp(draft: Draft, name: str, level: Value, hparams: Any, fill: Any, resample: Any) -> None:
    warper = Warper(draft, interpolation_of(resample), 0 if draft.is_mask else fill)
    if name == "Rotate":
        return warper.rotate(level * 30)
    if name.endswith("Rel"):
        amount = level * hparams.get("translate_pct", 0.45) * draft.size[name == "TranslateXRel"]
    else:
        amount = level * (0.3 if name.startswith("Shear") else hparams["translate_const"])
    matrix: list[Value] = [1, 0, 0, 0, 1, 0]
    matrix[_WARPS[name.removesuffix("Rel")]] = amount
    return warper.warp(matrix)


def _level(draft: Draft, magnitude: Value, deviation: float, most: float | None) -> Value:
    if deviation == math.inf:
        magnitude = draft.draws.uniform(0, magnitude)
    elif deviation > 0:
        magnitude = magnitude + draft.draws.normal(0, deviation)
    return greatest(0, least(magnitude, most or 10)) / 10


@reads("AugmentOp", chance="prob")
def _operation(
    draft: Draft, step: Any, name: str, magnitude: float, hparams: Any, kwargs: Any
) -> None:
    home = sys.modules[type(step).__module__]
    is_timms = step.aug_fn is home.NAME_TO_OP[name] and step.aug_fn.__module__ == home.__name__
    cover(is_timms and step.level_fn is home.LEVEL_TO_ARG[name], f"with a changed {name}")
    cover(draft.form.kind == "pillow", "on a tensor")
    level = _level(draft, magnitude, step.magnitude_std, step.magnitude_max)
    if name in _COLOURS:
        _COLOURS[name](draft, level)
    elif name in _ENHANCERS:
        _ENHANCERS[name](draft, level * 1.8 + 0.1)
    elif enhance := _ENHANCERS.get(name.removesuffix("Increasing")):
        enhance(draft, greatest(0.1, 1 + level * 0.9 * draft.draws.sign()))
    else:
        cover(name == "Rotate" or name.removesuffix("Rel") in _WARPS, f"with the operation {name}")
        cover(isinstance(kwargs["fillcolor"], tuple), f"with the fill {kwargs['fillcolor']}")
        warp = partial(_warp, draft, name, level * draft.draws.sign(), hparams, kwargs["fillcolor"])
        _with_any(draft, kwargs["resample"], warp)


@reads("RandAugment")
def _rand(draft: Draft, ops: Any, num_layers: int, choice_weights: Sequence[float] | None) -> None:
    if choice_weights is None:
        indexes = [draft.draws.integer(0, len(ops) - 1) for _ in range(num_layers)]
    else:
        indexes = draft.draws.distinct([float(weight) for weight in choice_weights], num_layers)
    for index in indexes:
        draft.choose(index, options(draft, ops))


@reads("AutoAugment")
def _auto(draft: Draft, policy: Any) -> None:
    index = draft.draws.integer(0, len(policy) - 1)
    draft.choose(index, [partial(read_all, draft, operations) for operations in policy])
