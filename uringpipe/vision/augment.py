"""Runs an albumentations Compose or a torchvision transform on a record's fields."""

import copy
import random
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from uringpipe.columns import nested
from uringpipe.columns.nested import Name
from uringpipe.vision import records, torchvision
from uringpipe.vision.labels import BoxLabels
from uringpipe.vision.opencv import opencv
from uringpipe.vision.pictures import Picture, as_array, like
from uringpipe.vision.torchvision_sample import transform_sample


def _keys(names: Name | Sequence[Name] | None) -> tuple[Name, ...]:
    return () if names is None else (names,) if isinstance(names, str | int) else tuple(names)


def _kept_rows(values: Any, kept: list[int]) -> Any:
    return (
        values[kept] if isinstance(values, torch.Tensor | np.ndarray) else [values[i] for i in kept]
    )


class Augment:
    """A mapper that runs an augmentation on some fields of a dict or a tuple.

    `compose` is an albumentations Compose or a torchvision transform. It is seeded for each record.
    `image` and `mask` name one picture each. `boxes` is one [N, 4] field or four fields: in the
    order of the Compose's box format, or for torchvision (xmin, ymin, xmax, ymax) in pixels.
    `masks` and each of `labels` have an entry for each box, and lose it when the box is dropped.
    albumentations' transforms see the labels after a box's corners, and may change them.
    """

    def __init__(
        self,
        compose: Any,
        *,
        image: Name = "image",
        mask: Name | None = None,
        masks: Name | None = None,
        boxes: Name | Sequence[Name] | None = None,
        labels: Name | Sequence[Name] = (),
    ) -> None:
        by_torchvision = torchvision.is_torchvision(compose)
        if by_torchvision:
            torchvision.check_seedable(compose)
            if any(field is not None for field in (mask, masks, boxes)):
                torchvision.check_moves_targets(compose)
        elif not hasattr(compose, "set_random_state") or not hasattr(compose, "processors"):
            raise TypeError(
                "compose must be an albumentations Compose or a torchvision transform, "
                f"not {compose!r}"
            )
        self._compose, self._image, self._mask, self._masks = compose, image, mask, masks
        self._boxes, self._labels = _keys(boxes), _keys(labels)
        if boxes is not None and len(self._boxes) not in (1, 4):
            raise ValueError(f"boxes must be one field or four, not {len(self._boxes)}")
        if self._boxes and not by_torchvision and "bboxes" not in compose.processors:
            raise ValueError("boxes needs a Compose with bbox_params")
        if self._labels and not self._boxes:
            raise ValueError("labels go with boxes, and there are none")
        self._copies = threading.local()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_copies"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _copies=threading.local())

    @property
    def _label_fields(self) -> tuple[str, ...]:
        params = self._compose.processors["bboxes"].params if self._boxes else None
        return tuple(params.label_fields or ()) if params else ()

    def _seeded_compose(self, rng: np.random.Generator) -> Any:
        """A Compose holds its own random state, so each thread has a copy."""
        if not hasattr(self._copies, "compose"):
            opencv()
            self._copies.compose = copy.deepcopy(self._compose)
        self._copies.compose.set_random_state(rng, random.Random(int(rng.integers(2**63))))
        return self._copies.compose

    def _corners(self, record: Any) -> NDArray[np.float32]:
        parts = [as_array(nested.get(record, key)) for key in self._boxes]
        corners = (
            np.stack([p.ravel() for p in parts], 1) if len(parts) == 4 else parts[0].reshape(-1, 4)
        )
        for key in (*self._labels, *_keys(self._masks)):
            if (count := len(nested.get(record, key))) != len(corners):
                raise ValueError(f"field {key!r} has {count} entries for {len(corners)} boxes")
        return corners.astype(np.float32)

    def _moved_boxes(self, record: Any, moved: Any) -> dict[Name, Any]:
        boxes = np.asarray(moved, np.float32).reshape(-1, 4)
        parts = boxes.T if len(self._boxes) == 4 else [boxes]
        return {k: like(nested.get(record, k), p) for k, p in zip(self._boxes, parts, strict=True)}

    def _gathered_masks(self, original: Any, masks: list[Any], image: Any) -> Any:
        if isinstance(original, list | tuple):
            return masks
        if masks:
            return like(original, np.stack(list(map(as_array, masks))))
        size = image.shape[-2:] if isinstance(image, torch.Tensor) else np.shape(image)[:2]
        planar = original.ndim == 4 and original.shape[1] <= 4
        shape = (original.shape[1], *size) if planar else (*size, *original.shape[3:])
        return like(original, np.zeros((0, *shape), as_array(original).dtype))

    def _by_albumentations(
        self,
        record: Any,
        rng: np.random.Generator,
        pictures: dict[str, Picture],
        masks: list[Picture],
    ) -> dict[Name, Any]:
        inputs = {name: picture.pixels for name, picture in pictures.items()}
        if masks:
            inputs["masks"] = np.stack([mask.pixels for mask in masks])
        compose = self._seeded_compose(rng)
        if self._boxes:
            inputs["bboxes"] = corners = self._corners(record)
            fields = {key: nested.get(record, key) for key in self._labels}
            labels = BoxLabels(fields, self._label_fields, len(corners), bool(masks))
            inputs.update(labels.declare_to(compose))

        result = compose(**inputs)

        changes, kept = {}, [*range(len(masks))]
        if self._boxes:
            changes = self._moved_boxes(record, result["bboxes"]) | labels.restore(result)
            kept = labels.kept_rows(result) if masks else []
        changes[self._image] = pictures["image"].restore(result["image"])
        if self._mask is not None:
            changes[self._mask] = pictures["mask"].restore(result["mask"])
        if self._masks is not None:
            moved = [masks[i].restore(result["masks"][i]) for i in kept]
            original = nested.get(record, self._masks)
            changes[self._masks] = self._gathered_masks(original, moved, result["image"])
        return changes

    def _by_torchvision(
        self,
        record: Any,
        rng: np.random.Generator,
        pictures: dict[str, Picture],
        masks: list[Picture],
    ) -> dict[Name, Any]:
        corners = self._corners(record) if self._boxes else None
        image, mask = pictures["image"], pictures.get("mask")
        result = transform_sample(self._compose, rng, image, mask, masks, corners)
        if result.kept is None and (self._labels or masks):
            raise ValueError(
                "the transform dropped boxes and kept their labels or masks: leave labels_getter "
                "at its default"
            )
        changes = self._moved_boxes(record, as_array(result.boxes)) if self._boxes else {}
        for key in self._labels:
            changes[key] = _kept_rows(nested.get(record, key), result.kept or [])
        changes[self._image] = image.restore_planes(result.image)
        if mask and self._mask is not None:
            changes[self._mask] = mask.restore_planes(result.mask)
        if self._masks is not None:
            pairs = zip(
                result.kept or (), () if result.masks is None else result.masks, strict=False
            )
            moved = [masks[row].restore_planes(planes) for row, planes in pairs]
            original = nested.get(record, self._masks)
            changes[self._masks] = self._gathered_masks(original, moved, result.image)
        return changes

    def __call__(self, record: Any, rng: np.random.Generator | None = None) -> Any:
        pictures = {"image": Picture(nested.get(record, self._image), "rgb")}
        if self._mask is not None:
            pictures["mask"] = Picture(nested.get(record, self._mask), "unchanged")
        stored_masks = () if self._masks is None else nested.get(record, self._masks)
        masks = [Picture(mask, "unchanged") for mask in stored_masks]
        by_torchvision = torchvision.is_torchvision(self._compose)
        run = self._by_torchvision if by_torchvision else self._by_albumentations
        return nested.updated(record, run(record, records.generator(rng), pictures, masks))
