"""Reads the libraries' steps into programs, which list an image's actions.

A reader for each library takes a `Draft` of the image through the recipe's steps, once. That writes
a program, which is run for each image.
"""

from uringpipe.vision.recipes import albumentations, policies, timm, torchvision

# Each library's module registers its readers when it is imported.
__all__ = ["albumentations", "policies", "timm", "torchvision"]
