"""Changes of colour, each with the rounding of the library that would do it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from uringpipe.engine.program import Value, constant, exp, floor, rounded, sqrt, truncated
from uringpipe.vision.opencv import opencv
from uringpipe.vision.recipes.draft import Draft
from uringpipe.vision.recipes.values import cover

# A tensor's hue and saturation are floats. This many steps come near enough.
_FINE = 6 << 12


@dataclass(frozen=True)
class _Rounding:
    """An offset of a half rounds a result, and 0 truncates it."""

    gray_weights: tuple[float, float, float]
    gray_offset: float
    tone_offset: float  # of brightness and contrast
    saturation_offset: float


_PILLOW = _Rounding((19595 / 2**16, 38470 / 2**16, 7471 / 2**16), 0.5, 0, 0)
_OPENCV = _Rounding((9798 / 2**15, 19235 / 2**15, 3735 / 2**15), 0.5, 0, 0.5)
_BYTES = _Rounding((0.2989, 0.587, 0.114), 0, 0, 0)
_FLOATS = _Rounding((0.2989, 0.587, 0.114), 0.5, 0.5, 0.5)


def _rounding(draft: Draft) -> _Rounding:
    if draft.form.kind == "tensor" and draft.dtype.is_floating_point and draft.values.spans(1):
        return _FLOATS
    need_levels(draft)
    return {"pillow": _PILLOW, "array": _OPENCV, "tensor": _BYTES}[draft.form.kind]


def need_levels(draft: Draft) -> None:
    cover(draft.is_plain, f"on values of {draft.dtype}")


def _blend_with_gray(draft: Draft, **how: Any) -> None:
    rounding = _rounding(draft)
    weights = rounding.gray_weights if draft.channels == 3 else (1, 0, 0)
    draft.recolour("blend", weights=weights, bias=rounding.gray_offset, **how)


def gray(draft: Draft, channels: int) -> None:
    _blend_with_gray(draft)
    draft.set_channels(channels)


def brightness(draft: Draft, factor: Value, shift: Value = 0) -> None:
    draft.recolour("blend", factor=factor, offset=shift + _rounding(draft).tone_offset)


def contrast(draft: Draft, factor: Value) -> None:
    how = {"by_mean": True, "whole_mean": draft.form.kind == "pillow"}
    _blend_with_gray(draft, factor=factor, offset=_rounding(draft).tone_offset, **how)


def saturation(draft: Draft, factor: Value) -> None:
    if draft.channels == 3:
        _blend_with_gray(draft, factor=factor, offset=_rounding(draft).saturation_offset)


@cache
def _opencv_offset() -> float:
    """Back from HSV, OpenCV rounds or truncates, by its release and the CPU. 127.6 tells which."""
    row = np.full((1, 256, 3), (0, 92, 200), np.uint8)
    return 0.5 if opencv().cvtColor(row, opencv().COLOR_HSV2RGB)[0, 0, 2] == 128 else 1e-4


def _shift_hsv(draft: Draft, steps: int, wrap: int, shifts: Sequence[Value], **how: float) -> None:
    turned = shifts[0] - wrap * floor(shifts[0] / wrap)
    draft.recolour("hue", hue_steps=steps, hue_wrap=wrap, shifts=(turned, *shifts[1:]), **how)


def shift_opencv_hsv(draft: Draft, hue: Value, saturation: Value = 0, value: Value = 0) -> None:
    need_levels(draft)
    shifts = floor(hue), truncated(saturation), truncated(value)
    how = {"saturation_steps": 255, "bias": 0.5, "gain": 1, "offset": _opencv_offset()}
    _shift_hsv(draft, 180, 180, shifts, **how)


def hue(draft: Draft, turns: Value) -> None:
    rounding = _rounding(draft)
    if draft.channels == 1:
        return
    if rounding is _OPENCV:
        draft.when(turns, lambda: shift_opencv_hsv(draft, 180 * turns))
    elif rounding is _PILLOW:
        shifts = truncated(255 * turns), 0, 0
        _shift_hsv(draft, 255, 256, shifts, saturation_steps=255, gain=1, offset=0.5)
    else:
        how = {"gain": 255.999 / 255} if rounding is _BYTES else {"gain": 1, "offset": 0.5}
        shifts = _FINE * turns, 0, 0
        _shift_hsv(draft, _FINE, _FINE, shifts, saturation_steps=_FINE, bias=0.5, **how)


def jitter(draft: Draft, *ranges: Sequence[float] | None) -> None:
    """Brightness, contrast, saturation and hue, in a random order."""
    changes: list[Callable[[Draft, Value], None]] = [brightness, contrast, saturation, hue]
    wanted = [(each, span) for each, span in zip(changes, ranges, strict=True) if span]
    draft.shuffled([partial(each, draft, draft.draws.uniform(*span)) for each, span in wanted])


def curve(draft: Draft, **how: Value) -> None:
    """See `up_curve_action`."""
    need_levels(draft)
    draft.recolour("curve", **{"end": 256, "gamma": 1, "factor": 1, **how})


def reorder_channels(draft: Draft) -> None:
    """In a random order."""
    need_levels(draft)
    if draft.channels == 3:
        draft.recolour("table", sources=tuple(draft.draws.distinct([1, 1, 1], 3)))


def invert(draft: Draft) -> None:
    brightness(draft, -1, 255)


def solarize(draft: Draft, threshold: Value) -> None:
    curve(draft, first=threshold, factor=-1, offset=255)


def posterize(draft: Draft, bits: Value) -> None:
    curve(draft, step=rounded(exp(math.log(2) * (8 - bits))))


def autocontrast(draft: Draft) -> None:
    need_levels(draft)
    draft.recolour("autocontrast")


def equalize(draft: Draft) -> None:
    need_levels(draft)
    draft.recolour("equalize")


def sharpness(draft: Draft, factor: Value) -> None:
    need_levels(draft)
    draft.recolour("sharpen", factor=factor)


def blur(draft: Draft, sigma: Value, radius_y: Value, radius_x: Value) -> None:
    how = {"radius_y": radius_y, "radius_x": radius_x, "border": constant("border_reflect")}
    draft.recolour("blur", sigma=sigma, **how)


def blur_as_pillow(draft: Draft, sigma: Value) -> None:
    """Three boxes, each with a third of the variance. Their outermost pixels count in part."""
    variance = sigma * sigma / 3
    whole = floor((sqrt(12 * variance + 1) - 1) / 2)
    lacking = (2 * whole + 1) * (3 * variance - whole * (whole + 1))
    radius = whole + lacking / (6 * ((whole + 1) * (whole + 1) - variance))
    for _ in range(3):
        draft.recolour("blur", radius_y=radius, radius_x=radius, border=constant("border_edge"))


@cache
def normal_values() -> torch.Tensor:
    """A row of 16,384 evenly spaced quantiles of the normal distribution, to draw noise from."""
    shares = (torch.arange(2**14, dtype=torch.float64, device="cpu") + 0.5) / 2**14
    return torch.erfinv(2 * shares - 1)[None] * math.sqrt(2)
