"""Finds the image beside each mask, since a mask that draws other numbers is silently wrong."""

import warnings
from collections.abc import Hashable, Mapping

from uringpipe.features import ImageFeature
from uringpipe.vision.recipes.recipe import moves_of, recipe_of


def _is_random(feature: ImageFeature) -> bool:
    if feature.transform is None:
        return feature.flip or feature.crop in ("random", "random_resized")
    return moves_of(feature).are_random


def _images_for(name: Hashable, features: Mapping[Hashable, ImageFeature]) -> list[Hashable]:
    mask = features[name]
    images = {other: its for other, its in features.items() if its.target == "image"}
    alike = [other for other, its in images.items() if its.transform is mask.transform]
    alike = alike or [
        other
        for other, its in images.items()
        if its.transform is not None and moves_of(its) == moves_of(mask)
    ]
    if images and not alike and any(map(_is_random, (mask, *images.values()))):
        raise ValueError(
            f"the mask {name!r} wouldn't move with any of the images {[*images]}, as none has its "
            "transform. Give it the image's own: target='mask' leaves out the changes of colour"
        )
    return alike


def images_beside(features: Mapping[Hashable, ImageFeature]) -> dict[Hashable, list[Hashable]]:
    """For each mask with a recipe, the images that the same draws move in the same way."""
    with_recipes = [name for name, each in features.items() if each.transform is not None]
    for name in with_recipes:
        recipe_of(features[name])
    for name, each in features.items():
        seems_a_mask = each.mode == "unchanged" or each.interpolation == "nearest"
        others = [its for its in features.values() if its is not each and its.target == "image"]
        are_recipes = all(its.transform is not None for its in others)
        if each.transform is None and seems_a_mask and others and are_recipes and _is_random(each):
            warnings.warn(
                f"The feature {name!r} isn't cropped and flipped with the images that have a "
                "transform. If it is their mask, give it that transform and target='mask'.",
                stacklevel=2,
            )
    masks = [name for name in with_recipes if features[name].target == "mask"]
    return {name: _images_for(name, features) for name in masks}
