"""Reads the libraries' steps into programs, which list an image's actions.

A reader for each library takes a `Draft` of the image through the recipe's steps, once. That writes
a program, which is run for each image. Drawing in NumPy for each batch would hold the GIL, and
couldn't know an image's size before its header is read. A conversion such as `Normalize` is run
once, by its library, on the 256 levels, and the renderer looks each pixel up in that table.
"""

from uringpipe.vision.recipes import albumentations, policies, timm, torchvision

# Each library's module registers its readers when it is imported.
__all__ = ["albumentations", "policies", "timm", "torchvision"]
