"""Runs a torchvision transform on a sample, with a record's draws."""

import copy
import importlib
import warnings
from contextlib import nullcontext
from itertools import chain, islice
from typing import Any

import numpy as np
import torch

from uringpipe.vision.pictures import Picture, as_array
from uringpipe.vision.sample import Changes, Sample, kept_rows
from uringpipe.vision.torch_uint16 import WholeUint16
from uringpipe.vision.torchvision import call_seeded, check_moves_targets, parts_of

# The last three are timm's.
_FROM_PILLOW = ("ToTensor", "PILToTensor", "MaybeToTensor", "MaybePILToTensor", "ToNumpy")


def _wants_pillow(transform: Any) -> bool:
    """A recipe that makes a tensor before it makes a Pillow image was written for the latter."""
    names = (type(part).__name__ for part in parts_of(transform))
    return next((n for n in names if n in (*_FROM_PILLOW, "ToPILImage")), None) in _FROM_PILLOW


def _pillow_frames(picture: Picture) -> list[Any]:
    from_array = importlib.import_module("PIL.Image").fromarray
    return [from_array(f[..., 0] if f.shape[2:] == (1,) else f) for f in picture.frames()]


def _mask_planes(mask: Picture, boxes: int | None = None) -> torch.Tensor:
    """torchvision drops entries from a mask whose first axis is as long as there are boxes."""
    planes = mask.as_planes()
    planes = planes[0] if planes.shape[:-2] == (1,) else planes
    return planes[None] if len(planes) == boxes != 1 else planes


def _targets(sample: Sample, kinds: Any) -> dict[str, Any]:
    """What is left of the "labels" tells which boxes are, or else which keypoints."""
    count = len(sample.boxes.rows) if sample.boxes else None
    targets = {}
    for number, mask in enumerate(sample.dense.values()):
        targets[_key("mask", number)] = kinds.Mask(_mask_planes(mask, count))
    if sample.masks:
        targets["masks"] = kinds.Mask(torch.stack(list(map(_mask_planes, sample.masks))))
    if sample.keypoints:
        if not hasattr(kinds, "KeyPoints"):
            raise TypeError("torchvision moves keypoints from its version 0.23 on")
        points = _in_pixels(sample.keypoints.rows[..., :2].copy(), "keypoints")
        targets["keypoints"] = kinds.KeyPoints(points, canvas_size=sample.size)
        targets["labels"] = torch.arange(len(points))
    if sample.boxes:
        corners = _in_pixels(sample.boxes.rows, "boxes")
        targets["boxes"] = kinds.BoundingBoxes(corners, format="XYXY", canvas_size=sample.size)
        targets["labels"] = torch.arange(len(corners))
    return targets


def _key(kind: str, number: int) -> str:
    return f"{kind}{number or ''}"


def _in_pixels(rows: Any, things: str) -> Any:
    if rows.size and rows.max() <= 1 and (rows % 1).any():
        warnings.warn(
            f"torchvision takes {things} in pixels, and these lie between 0 and 1: multiply them "
            "by the image's width and height first.",
            stacklevel=2,
        )
    return rows


def _lost_track(things: str) -> ValueError:
    return ValueError(
        f"the transform dropped {things} and didn't drop what goes with them: give its sanitizing "
        "step labels_getter='default', and sanitize either boxes or keypoints"
    )


def _moved_keypoints(sample: Sample, result: Any, kept: list[int]) -> Changes:
    assert sample.keypoints
    rows, moved = sample.keypoints.rows, as_array(result["keypoints"].as_subclass(torch.Tensor))
    if len(moved) == len(rows):
        moved = np.concatenate([moved, rows[..., 2:]], -1)
        moved = moved[kept] if sample.keypoints_go_with_boxes else moved
    elif not sample.boxes and len(moved) == len(kept):
        moved = np.concatenate([moved, rows[kept][..., 2:]], -1)
    elif rows.shape[-1] > 2 or sample.keypoints_go_with_boxes:
        raise _lost_track("keypoints")
    return sample.keypoints.restore(moved)


def _moved_targets(sample: Sample, result: Any) -> Changes:
    changes: Changes = {}
    for number, (name, mask) in enumerate(sample.dense.items()):
        planes = result[_key("mask", number)]
        changes[name] = mask.restore_planes(planes[0] if planes.ndim > mask.axes else planes)
    things, counted = ("boxes", sample.boxes) if sample.boxes else ("keypoints", sample.keypoints)
    kept = result["labels"].tolist() if counted else []
    if counted:
        has_followers = sample.names.labels or (
            sample.boxes and (sample.masks or sample.keypoints_go_with_boxes)
        )
        if has_followers and len(result[things]) != len(kept):
            raise _lost_track(things)
        labels = sample.entries(sample.names.labels, len(counted.rows), things)
        changes |= {name: kept_rows(values, kept) for name, values in labels.items()}
    if sample.boxes:
        changes |= sample.boxes.restore(as_array(result["boxes"]))
    if sample.keypoints:
        changes |= _moved_keypoints(sample, result, kept)
    rows = kept if sample.boxes and sample.masks else range(len(sample.masks))
    pairs = zip(rows, result.get("masks", ()), strict=True)
    masks = [sample.masks[row].restore_planes(planes) for row, planes in pairs]
    return changes | sample.restore_masks(masks, result["image"])


def _call(
    transform: Any, images: list[Any], sample: Sample, rng: np.random.Generator
) -> tuple[list[Any], Changes]:
    has_targets = sample.dense or sample.names.masks or sample.boxes or sample.keypoints
    if not has_targets and len({picture.frame_shape for picture in sample.images.values()}) == 1:
        # Many transforms take just one image. The same draws do the same to each of one shape.
        others = [call_seeded(transform, image, copy.deepcopy(rng)) for image in images[1:]]
        return [call_seeded(transform, images[0], rng), *others], {}
    check_moves_targets(transform)
    kinds = importlib.import_module("torchvision.tv_tensors")
    inputs = {
        _key("image", number): kinds.Image(image) if isinstance(image, torch.Tensor) else image
        for number, image in enumerate(images)
    }
    result = call_seeded(transform, inputs | _targets(sample, kinds), rng)
    return [result[key] for key in inputs], _moved_targets(sample, result)


def transform_sample(transform: Any, sample: Sample, rng: np.random.Generator) -> Changes:
    by_frames = _wants_pillow(transform)
    parts = [_pillow_frames(p) if by_frames else [p.as_planes()] for p in sample.images.values()]
    pictures = (*sample.images.values(), *sample.dense.values(), *sample.masks)
    with WholeUint16() if any(picture.is_uint16 for picture in pictures) else nullcontext():
        moved, changes = _call(transform, list(chain(*parts)), sample, rng)
    results = iter(moved)
    for (name, picture), part in zip(sample.images.items(), parts, strict=True):
        own = list(islice(results, len(part)))
        changes[name] = picture.restore_planes(picture.joined(own) if by_frames else own[0])
    return changes
