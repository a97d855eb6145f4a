"""Puts a `Pending` in the form that its values have, and takes one from an image."""

import sys
from functools import cache
from typing import Any

import numpy as np
import torch

from uringpipe.errors import import_extra
from uringpipe.vision import pillow
from uringpipe.vision.deferred.array import deferred_array
from uringpipe.vision.deferred.pending import Pending
from uringpipe.vision.deferred.tensor import deferred_tensor
from uringpipe.vision.recipes.values import PILLOW, Form
from uringpipe.vision.stored_image import StoredImage


@cache
def _image_class() -> Any:
    import_extra("PIL.Image", "vision")
    from uringpipe.vision.deferred.image import DeferredImage

    return DeferredImage


def is_pillow(value: Any) -> bool:
    return "PIL.Image" in sys.modules and isinstance(value, sys.modules["PIL.Image"].Image)


def holding(pending: Pending, before: Any = None) -> Any:
    """A Pillow image keeps the `info` of the one `before` it."""
    kind = pending.values.form.kind
    if kind == "tensor":
        return deferred_tensor(pending)
    if kind == "array":
        return deferred_array(pending)
    if isinstance(before, _image_class()):
        return before.followed_by(pending)
    return _image_class()(pending, before.info.copy() if is_pillow(before) else None)


def adopted(pixels: Any, form: Form) -> Pending:
    """For a copy of uint8 pixels that are [H, W] or [H, W, C], with one channel or three."""
    pixels = np.asarray(pixels) if is_pillow(pixels) else np.array(pixels, order="K")
    return Pending.of(StoredImage.of_pixels(np.atleast_3d(pixels)), form)


def opened(source: StoredImage, mode: str) -> Any:
    """A Pillow image, deferred if it can be. What Pillow has no mode for is a [C, H, W] tensor."""
    if mode != "unchanged" or source.channels:
        return holding(Pending.of(source, PILLOW, mode))
    pixels = source.whole()
    if (image := pillow.from_pixels(pixels)) is None:
        return torch.from_numpy(np.array(pixels.transpose(2, 0, 1), order="C"))
    if source.palette:
        image.putpalette(source.palette)
    image.info.update(source.info)
    return image
