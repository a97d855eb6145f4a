"""Runs a torchvision transform on an image with its masks and boxes."""

import importlib
import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from uringpipe.vision.pictures import Picture
from uringpipe.vision.torchvision import call_seeded, parts_of


class Transformed(NamedTuple):
    image: Any
    mask: Any = None
    masks: Any = None  # [N, H, W], of the boxes that were kept
    boxes: Any = None
    kept: list[int] | None = None  # None if the transform dropped boxes and didn't say which


def _wants_pillow(transform: Any) -> bool:
    """A recipe that makes a tensor before it makes a Pillow image was written for the latter."""
    names = (type(part).__name__ for part in parts_of(transform))
    conversions = ("ToTensor", "PILToTensor", "ToPILImage")
    return next((name for name in names if name in conversions), "ToPILImage") != "ToPILImage"


def _image_for(transform: Any, image: Picture) -> Any:
    if _wants_pillow(transform):
        pixels = image.pixels[..., 0] if image.pixels.shape[2:] == (1,) else image.pixels
        return importlib.import_module("PIL.Image").fromarray(pixels)
    planes = image.as_planes()
    return planes[None] if planes.ndim == 2 else planes


def _plane(mask: Picture) -> torch.Tensor:
    """Without a channel axis, which could be taken for one that counts boxes."""
    planes = mask.as_planes()
    planes = planes.int() if planes.dtype == torch.uint16 else planes  # torch can't flip those
    return planes[0] if planes.shape[:-2] == (1,) else planes


def transform_sample(
    transform: Any,
    rng: np.random.Generator,
    image: Picture,
    mask: Picture | None,
    masks: list[Picture],
    corners: NDArray[np.float32] | None,
) -> Transformed:
    pixels = _image_for(transform, image)
    if mask is None and not masks and corners is None:
        return Transformed(call_seeded(transform, pixels, rng), kept=[])
    kinds = importlib.import_module("torchvision.tv_tensors")
    size, count = image.size, len(masks if corners is None else corners)
    sample = {"image": kinds.Image(pixels) if isinstance(pixels, torch.Tensor) else pixels}
    if mask is not None:
        sample["mask"] = kinds.Mask(_plane(mask))
    if masks:
        sample["masks"] = kinds.Mask(torch.stack(list(map(_plane, masks))))
    if corners is not None:
        if len(corners) and corners.max() <= 1 and (corners % 1).any():
            warnings.warn(
                "torchvision takes boxes in pixels, and these lie between 0 and 1: multiply them "
                "by the image's width and height first.",
                stacklevel=3,
            )
        sample["boxes"] = kinds.BoundingBoxes(corners, format="XYXY", canvas_size=size)
        sample["labels"] = torch.arange(count)  # what is left of these tells which boxes are
    result = call_seeded(transform, sample, rng)
    kept = list(range(count)) if corners is None else result["labels"].tolist()
    parts = (result.get("boxes"), result.get("masks"))
    in_step = all(len(part) == len(kept) for part in parts if part is not None)
    return Transformed(
        result["image"], result.get("mask"), parts[1], parts[0], kept if in_step else None
    )
