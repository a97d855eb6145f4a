"""Keeps a mask on its image, where only one of them asks for `antialias`.

That option also chooses torchvision's rounding of sizes and offsets, and another nearest pixel.
"""

import warnings
from collections.abc import Mapping
from dataclasses import replace

from uringpipe.features import ImageFeature


def _geometry(feature: ImageFeature) -> tuple[object, ...]:
    return feature.size, feature.resize, feature.crop, feature.scale, feature.ratio


def _only_picks_pixels(feature: ImageFeature) -> bool:
    """If so, `antialias` blends nothing, and changes only where the pixels are taken."""
    is_scaled = feature.resize or feature.crop not in ("center", "random")
    return feature.interpolation == "nearest" or not is_scaled


def aligned(features: Mapping[str, ImageFeature]) -> dict[str, ImageFeature]:
    """The features, with each mask given the rounding of an antialiased image of its geometry."""
    result = dict(features)
    for name, feature in features.items():
        others = {
            other: its
            for other, its in features.items()
            if its.antialias and not feature.antialias and _geometry(its) == _geometry(feature)
        }
        is_mask = feature.mode == "unchanged" or feature.interpolation == "nearest"
        if others and is_mask and _only_picks_pixels(feature):
            result[name] = replace(feature, antialias=True)
        elif others and (feature.resize or feature.crop == "center"):
            warnings.warn(
                f"The feature {next(iter(others))!r} has antialias=True and {name!r} doesn't, so "
                "their crops may lie a pixel or two apart. Give both the same antialias.",
                stacklevel=2,
            )
    return result
