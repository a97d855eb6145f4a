"""Decoding and augmenting images. Transforms, and most formats, need the `vision` extra."""

from uringpipe.vision.augment import Augment
from uringpipe.vision.mappers import Decode, decode_image
from uringpipe.vision.scaling import normalize

__all__ = ["Augment", "Decode", "decode_image", "normalize"]
