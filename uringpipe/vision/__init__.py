"""Decoding and augmenting images. Needs the `vision` extra, except for `normalize`."""

from uringpipe.vision.augment import Augment
from uringpipe.vision.mappers import Decode, decode_image
from uringpipe.vision.scaling import normalize

__all__ = ["Augment", "Decode", "decode_image", "normalize"]
