"""What one ImageFeature does to an image: a native program, or the user's code."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from uringpipe.draws import own_draws
from uringpipe.engine.rendering import Output
from uringpipe.errors import ParseError, import_extra
from uringpipe.features import ImageFeature
from uringpipe.plan.keys import Words, hashed
from uringpipe.vision import steps
from uringpipe.vision.deferred.batch import laid_out, rendered_now
from uringpipe.vision.deferred.holders import holding, opened
from uringpipe.vision.deferred.installing import install_wrappers
from uringpipe.vision.deferred.pending import Deferred, Pending
from uringpipe.vision.recipes.readers import has_reader
from uringpipe.vision.recipes.segments import Segment, segment_of
from uringpipe.vision.recipes.shorthand import shorthand_segment
from uringpipe.vision.recipes.values import ARRAY, PILLOW, Values, levels
from uringpipe.vision.scope import Scope
from uringpipe.vision.stored_image import StoredImage
from uringpipe.vision.torch_uint16 import whole_uint16_for

_FOR_LABELS = ("BoundingBox", "KeyPoints", "IoUCrop")
_AS_STORED = [Output(0, torch.uint8, planar) for planar in (False, True)]


def check_transform(feature: ImageFeature) -> None:
    if feature.transform is not None or feature.layout == "pillow":
        import_extra("PIL.Image", "vision")
    if feature.transform is None:
        return
    for part in steps.parts_of(feature.transform):
        library, name = steps.identity(part)
        is_torchvisions = library == "torchvision" and any(word in name for word in _FOR_LABELS)
        has_boxes = steps.is_albumentations(part) and getattr(part, "processors", None)
        if (is_torchvisions or has_boxes) and not steps.is_wrapper(feature.transform):
            raise ValueError(
                "this transform is for boxes or keypoints, and an ImageFeature would move only the "
                "image. Give the pipe transform=vision.Augment(compose, boxes=..., keypoints=...)"
            )
    segment = native(feature)
    gives_tensors = segment and segment.values.form.kind == "tensor" and feature.target == "image"
    if gives_tensors and feature.layout == "hwc":
        raise ValueError("this transform gives a [C, H, W] tensor, so layout='hwc' can't apply")


def first_values(feature: ImageFeature) -> Values:
    form = ARRAY if steps.is_albumentations(feature.transform) else PILLOW
    return levels(form, 1 if feature.mode == "gray" else 3)


def native(feature: ImageFeature, beside: ImageFeature | None = None) -> Segment | None:
    """The program for all that it does, if there is one. A mask is `beside` its image."""
    if feature.transform is None:
        return shorthand_segment(feature)
    is_mask = feature.target == "mask"
    if (feature.mode == "unchanged" and not is_mask) or not has_reader(type(feature.transform)):
        return None
    segment = segment_of([feature.transform], first_values(beside or feature), is_mask)
    return segment if segment.count else None


def output_of(feature: ImageFeature, segment: Segment) -> Output:
    planar = feature.layout != "hwc"
    if feature.mode == "unchanged":
        return _AS_STORED[planar]
    return segment.values.output(planar or segment.values.form.kind == "tensor")


def own_keys(feature: ImageFeature, keys: Words) -> Words:
    """An albumentations Compose has a seed of its own."""
    seed = getattr(feature.transform, "seed", None)
    has_seed = seed is not None and steps.is_albumentations(feature.transform)
    return hashed(keys, int(seed or 0)) if has_seed else keys


def by_program(source: StoredImage, segment: Segment, output: Output, key: int) -> torch.Tensor:
    """One image, on this thread."""
    try:
        actions, _, _ = segment.program.run(key, source.height, source.width)
    except ParseError as error:
        raise source.named(error) from None
    return source.render(actions, b"", output)


def _array(source: StoredImage, mode: str) -> Any:
    if mode != "unchanged" or source.channels:
        return holding(Pending.of(source, ARRAY, mode))
    pixels = source.whole()
    return np.array(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def as_code(feature: ImageFeature, is_paired: bool = False) -> Callable[[StoredImage, int], Any]:
    """A function of an image and a key, which runs the transform. Its result is still deferred."""
    install_wrappers()
    transform, mode = feature.transform, feature.mode
    takes_arrays = steps.is_albumentations(transform)
    # A step of the user's own class is called before any wrapper of ours.
    takes_deferred = steps.identity(transform)[0] == "albumentations"

    def call(source: StoredImage) -> Any:
        if takes_arrays:
            image = _array(source, mode)
            is_hidden = isinstance(image, Deferred) and not takes_deferred
            return transform(image=image.rendered() if is_hidden else image)["image"]
        image = opened(source, mode)
        if isinstance(image, Deferred):
            return transform(image)
        with whole_uint16_for(image):
            return transform(image)

    def run(source: StoredImage, key: int) -> Any:
        with own_draws(key), Scope(defers=True, is_paired=is_paired):
            result = call(source)
        is_array = type(result) is np.ndarray and result.ndim in (2, 3)
        return laid_out(result, feature.layout == "chw") if is_array else result

    return run


def decode_one(source: StoredImage, feature: ImageFeature, key: int) -> Any:
    """One image, on this thread."""
    key = int(own_keys(feature, np.array([key], np.uint64))[0])
    if segment := native(feature):
        return by_program(source, segment, output_of(feature, segment), key)
    return rendered_now(as_code(feature)(source, key), feature.layout == "chw")
