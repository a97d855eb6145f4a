"""Runs a torchvision transform on a sample, with a record's draws."""

import importlib
from itertools import chain, islice
from typing import Any

import numpy as np
import torch

from uringpipe.draws import own_draws, wrapping
from uringpipe.vision import records, steps
from uringpipe.vision.deferred.batch import laid_out
from uringpipe.vision.deferred.holders import is_pillow
from uringpipe.vision.deferred.pending import pending_of
from uringpipe.vision.pictures import Picture, as_array
from uringpipe.vision.sample import Changes, Sample, kept_rows
from uringpipe.vision.scope import Scope
from uringpipe.vision.torch_uint16 import whole_uint16_for

# The last three are timm's.
_FROM_PILLOW = ("ToTensor", "PILToTensor", "MaybeToTensor", "MaybePILToTensor", "ToNumpy")
_FOR_TENSORS = ("ToPILImage", "ToDtype", "ConvertImageDtype", "Normalize", "GaussianNoise")


def _what_it_wants(transform: Any) -> str:
    """One of "pillow", "tensor", "as it came", or "either" for Pillow where it can.

    The first step that takes only one of the two tells what the recipe was written for.
    """
    for leaf in steps.leaves_of(transform):
        name = type(leaf).__name__
        types = [each for each in wrapping.transformed_types(leaf) if isinstance(each, type)]
        is_for_pillow = any(each.__module__.startswith("PIL") for each in types)
        is_for_pillow = is_for_pillow and not any(issubclass(t, torch.Tensor) for t in types)
        if name == "ToImage":
            return "either"
        if name in _FROM_PILLOW or is_for_pillow or steps.identity(leaf)[0] == "timm":
            return "pillow"
        if name in _FOR_TENSORS:
            return "tensor"
    return "either" if steps.is_wrapper(transform) else "as it came"


def _mask_planes(mask: Picture, boxes: int | None = None) -> torch.Tensor:
    """torchvision drops entries from a mask whose first axis is as long as there are boxes."""
    planes = mask.as_planes()
    planes = planes[0] if planes.shape[:-2] == (1,) else planes
    return planes[None] if len(planes) == boxes != 1 else planes


def _kinds() -> Any:
    return importlib.import_module("torchvision.tv_tensors")


def _targets(sample: Sample) -> dict[str, Any]:
    """What is left of the "labels" tells which boxes are, or else which keypoints."""
    count = len(sample.boxes.rows) if sample.boxes else None
    kinds = _kinds()
    targets = {}
    for number, mask in enumerate(sample.dense.values()):
        targets[_key("mask", number)] = kinds.Mask(_mask_planes(mask, count))
    if sample.masks:
        targets["masks"] = kinds.Mask(torch.stack(list(map(_mask_planes, sample.masks))))
    if sample.keypoints:
        if not hasattr(kinds, "KeyPoints"):
            raise TypeError("torchvision moves keypoints from its version 0.23 on")
        points = sample.keypoints.rows[..., :2].copy()
        sample.check_in_pixels(points, "keypoints")
        targets["keypoints"] = kinds.KeyPoints(points, canvas_size=sample.size)
        targets["labels"] = torch.arange(len(points))
    if sample.boxes:
        corners = sample.boxes.rows
        sample.check_in_pixels(corners, "boxes")
        targets["boxes"] = kinds.BoundingBoxes(corners, format="XYXY", canvas_size=sample.size)
        targets["labels"] = torch.arange(len(corners))
    return targets


def _key(kind: str, number: int) -> str:
    return f"{kind}{number or ''}"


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
        planes = laid_out(planes, True) if is_pillow(planes) else torch.as_tensor(planes)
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


class Runner:
    def __init__(self, transform: Any) -> None:
        self._transform = transform
        leaves = steps.leaves_of(transform)
        self._wants = _what_it_wants(transform)
        self._makes_tensors = self._wants in ("pillow", "either") or any(
            type(leaf).__name__ in _FROM_PILLOW for leaf in leaves
        )
        own = [part for part in steps.parts_of(transform) if steps.is_wrapper(part)]
        self._takes_pairs = any(map(steps.takes_two, own))
        self._knows_masks = any(map(steps.is_second_api, steps.parts_of(transform)))

    def check_moves_targets(self) -> None:
        for part in () if self._takes_pairs else steps.parts_of(self._transform):
            if steps.is_first_api(part):
                raise TypeError(
                    f"{type(part).__module__}.{type(part).__name__} can't move masks or boxes, nor "
                    "keypoints: use torchvision.transforms.v2"
                )

    def _as_a_pair(self, image: Any, sample: Sample) -> dict[str, Any]:
        """The target is a lone mask itself, and otherwise a dict."""
        names = sample.names
        if len(names.dense) != 1 or names.masks or names.boxes or names.keypoints:
            image, moved = self._transform(image, _targets(sample))
            return {"image": image, **moved}
        (mask,) = sample.dense.values()
        given = _targets(sample)["mask"] if self._knows_masks else mask.as_pillow()[0]
        return dict(zip(("image", "mask"), self._transform(image, given), strict=True))

    def _call(self, images: list[Any], sample: Sample, key: int) -> tuple[list[Any], Changes]:
        has_targets = sample.dense or sample.names.masks or sample.boxes or sample.keypoints
        are_alike = len({picture.frame_shape for picture in sample.images.values()}) == 1
        if not has_targets and are_alike:
            # Many transforms take just one image. The same draws do the same to each of one shape.
            # A native step has draws of its own, so it has to serve all of them or none.
            defers = len(images) == 1 or all(map(pending_of, images))
            moved = []
            for image in images:
                with own_draws(key), Scope(defers):
                    moved.append(self._transform(image))
            return moved, {}
        self.check_moves_targets()
        inputs = {
            _key("image", number): image if is_pillow(image) else _kinds().Image(image)
            for number, image in enumerate(images)
        }
        with own_draws(key):
            if self._takes_pairs and len(images) == 1:
                result = self._as_a_pair(inputs["image"], sample)
            else:
                result = self._transform(inputs | _targets(sample))
        return [result[name] for name in inputs], _moved_targets(sample, result)

    def _gets_pillow(self, picture: Picture) -> bool:
        if self._wants == "either":
            return picture.has_levels or picture.came_as_pillow
        return self._wants == "pillow" or (self._wants == "as it came" and picture.came_as_pillow)

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Changes:
        key = records.key_from(rng)
        parts = [
            picture.as_pillow() if self._gets_pillow(picture) else [picture.as_tensor()]
            for picture in sample.images.values()
        ]
        with whole_uint16_for(*sample.images.values(), *sample.dense.values(), *sample.masks):
            moved, changes = self._call(list(chain(*parts)), sample, key)
        results = iter(moved)
        for (name, picture), part in zip(sample.images.items(), parts, strict=True):
            own = list(islice(results, len(part)))
            if is_pillow(own[0]):
                changes[name] = picture.restore_pillow(own)
            else:
                planes = picture.joined(own) if is_pillow(part[0]) else own[0]
                changes[name] = picture.restore_planes(planes, self._makes_tensors)
        return changes
