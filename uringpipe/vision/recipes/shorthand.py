"""Reads an ImageFeature's own size, crop and flip, which are shorthand for a recipe."""

from functools import lru_cache

from uringpipe.engine.program import Program, floor, greatest, least, rounded, where
from uringpipe.features import ImageFeature
from uringpipe.vision.recipes import geometry
from uringpipe.vision.recipes.draft import Draft
from uringpipe.vision.recipes.segments import Segment
from uringpipe.vision.recipes.values import PILLOW, levels


def _resize_shorter(draft: Draft, feature: ImageFeature, side: int) -> None:
    """torchvision truncates the longer side, and OpenCV's users round it."""
    sides = draft.size
    shorter = least(*sides)
    if feature.antialias:
        size = [floor(side * each / shorter) for each in sides]
    else:
        size = [rounded(each * (side / shorter)) for each in sides]
    draft.resize(size, feature.interpolation, feature.antialias)


def _crop(draft: Draft, feature: ImageFeature, size: tuple[int, int]) -> None:
    """An image that is too small is centred between zeros."""
    corner = []
    for whole, part in zip(draft.size, size, strict=True):
        spare = whole - part
        if feature.crop == "random":
            inside = draft.draws.integer(0, greatest(spare, 0))
        else:
            inside = rounded(spare / 2) if feature.antialias else floor(spare / 2)
        corner.append(where(spare < 0, -floor(-spare / 2), inside))
    draft.crop(corner, size, "fill")


@lru_cache(256)
def shorthand_segment(feature: ImageFeature) -> Segment:
    program = Program()
    draft = Draft(levels(PILLOW, 1 if feature.mode == "gray" else 3), program)
    is_flipped = draft.draws.chance(0.5)  # first, so that features with any crops flip together
    if feature.size and feature.crop in (None, "random_resized"):
        if feature.crop:
            geometry.crop_by_area(draft, feature.scale, feature.ratio)
        draft.resize(feature.size, feature.interpolation, feature.antialias)
    else:
        if feature.resize:
            _resize_shorter(draft, feature, feature.resize)
        if feature.size:
            _crop(draft, feature, feature.size)
    if feature.flip:
        draft.when(is_flipped, draft.mirror)
    return Segment.of(draft, program)
