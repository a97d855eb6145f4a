"""Runs a user's augmentation recipe natively.

A reader for each library takes a `Draft` of the image through the recipe's steps, once. That writes
a program, which the renderer's threads run for each image.
"""

from uringpipe.vision.recipes import albumentations, policies, timm, torchvision
from uringpipe.vision.recipes.recipe import Recipe, recipe_of

# Each library's module registers its readers when it is imported.
__all__ = ["Recipe", "albumentations", "policies", "recipe_of", "timm", "torchvision"]
