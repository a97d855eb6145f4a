"""Draws the crop of torchvision's RandomIoUCrop, with all the trials of a round at once."""

import random
import sys
from typing import Any

import numpy as np
import torch

from uringpipe.vision.deferred.holders import is_pillow


def drawn_crop(step: Any, flat_inputs: list[Any]) -> dict[str, Any] | None:
    """The step's parameters, with its own distribution. None for a sample of another kind."""
    kinds = sys.modules["torchvision.tv_tensors"]
    found = [each for each in flat_inputs if isinstance(each, kinds.BoundingBoxes)]
    known = {each.size for each in flat_inputs if is_pillow(each)}
    known |= {tuple(each.shape[:-3:-1]) for each in flat_inputs if isinstance(each, kinds.Image)}
    if len(found) != 1 or found[0].format != kinds.BoundingBoxFormat.XYXY:
        return None
    if known != {tuple(found[0].canvas_size)[::-1]}:
        return None
    sides = np.array(known.pop())
    boxes = found[0].numpy().astype(np.float64)
    lows, highs = boxes[:, :2], boxes[:, 2:]
    centres = (lows + highs) / 2
    areas = (highs - lows).prod(axis=1)
    rng = np.random.default_rng(random.getrandbits(64))
    while (least_overlap := random.choice(step.options)) < 1:
        # The axes are the trial, the box, and x and y.
        sizes = np.floor(sides * rng.uniform(step.min_scale, step.max_scale, (step.trials, 1, 2)))
        starts = np.floor((sides - sizes) * rng.random(sizes.shape))
        ends = starts + sizes
        are_inside = ((starts < centres) & (centres < ends)).all(axis=2)
        shared = (np.minimum(highs, ends) - np.maximum(lows, starts)).clip(0).prod(axis=2)
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = sizes[:, 0, 0] / sizes[:, 0, 1]
            overlaps = shared / (areas + sizes.prod(axis=2) - shared)
        fits = (step.min_aspect_ratio <= ratios) & (ratios <= step.max_aspect_ratio)
        fits &= (are_inside & (overlaps >= least_overlap)).any(axis=1)
        if fits.any():
            trial = fits.argmax()
            left, top, width, height = map(int, (*starts[trial, 0], *sizes[trial, 0]))
            crop = {"top": top, "left": left, "height": height, "width": width}
            return {**crop, "is_within_crop_area": torch.from_numpy(are_inside[trial])}
    return {}
