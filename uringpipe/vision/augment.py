"""Runs an albumentations Compose on a record's fields."""

import copy
import random
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from uringpipe.vision import records
from uringpipe.vision.labels import BoxLabels
from uringpipe.vision.mappers import decode_image
from uringpipe.vision.opencv import opencv
from uringpipe.vision.records import Key


def _array(value: Any) -> NDArray[Any]:
    return value.numpy() if isinstance(value, torch.Tensor) else np.asarray(value)


def _like(original: Any, value: Any) -> Any:
    """A tensor for a tensor or for encoded bytes, and an array for an array."""
    if isinstance(value, torch.Tensor):
        return value
    array = np.ascontiguousarray(value)
    return array if isinstance(original, np.ndarray) else torch.from_numpy(array)


def _is_planar(image: Any) -> bool:
    """Arrays are [H, W, C]. Tensors are [C, H, W], unless only the last size fits channels."""
    if not isinstance(image, torch.Tensor) or image.ndim != 3:
        return False
    return not image.shape[2] <= 4 < image.shape[0]


class _Picture:
    """An image or a mask, in the layout that albumentations takes and back."""

    def __init__(self, value: Any, mode: str) -> None:
        encoded = not isinstance(value, torch.Tensor | np.ndarray) or value.ndim == 1
        self._value = decode_image(value, mode=mode) if encoded else value
        self._planar = _is_planar(self._value)
        pixels = _array(self._value)
        self.pixels = np.ascontiguousarray(pixels.transpose(1, 2, 0) if self._planar else pixels)

    def restore(self, pixels: Any) -> Any:
        if isinstance(pixels, np.ndarray):
            pixels = pixels[..., None] if pixels.ndim < self.pixels.ndim else pixels
            pixels = pixels.transpose(2, 0, 1) if self._planar else pixels
        return _like(self._value, pixels)


def _keys(names: Key | Sequence[Key] | None) -> tuple[Key, ...]:
    return () if names is None else (names,) if isinstance(names, str | int) else tuple(names)


class Augment:
    """A mapper that runs an albumentations Compose on these fields of a dict or a tuple.

    `boxes` is one [N, 4] field or four fields, in the order of the Compose's box format. `masks`
    and each of `labels` have an entry for each box, and lose it when the box is dropped.
    Transforms see the labels in the columns after a box's corners, and may change them.
    """

    def __init__(
        self,
        compose: Any,
        *,
        image: Key = "image",
        mask: Key | None = None,
        masks: Key | None = None,
        boxes: Key | Sequence[Key] | None = None,
        labels: Key | Sequence[Key] = (),
    ) -> None:
        if not hasattr(compose, "set_random_state") or not hasattr(compose, "processors"):
            raise TypeError(f"compose must be an albumentations Compose, not {compose!r}")
        self._compose, self._image, self._mask, self._masks = compose, image, mask, masks
        self._boxes, self._labels = _keys(boxes), _keys(labels)
        if boxes is not None and len(self._boxes) not in (1, 4):
            raise ValueError(f"boxes must be one field or four, not {len(self._boxes)}")
        if self._boxes and "bboxes" not in compose.processors:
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
        parts = [_array(records.get(record, key)) for key in self._boxes]
        corners = (
            np.stack([p.ravel() for p in parts], 1) if len(parts) == 4 else parts[0].reshape(-1, 4)
        )
        for key in (*self._labels, *_keys(self._masks)):
            if (count := len(records.get(record, key))) != len(corners):
                raise ValueError(f"field {key!r} has {count} entries for {len(corners)} boxes")
        return corners.astype(np.float32)

    def _moved_boxes(self, record: Any, result: Any) -> dict[Key, Any]:
        boxes = np.asarray(result["bboxes"], np.float32).reshape(-1, 4)
        parts = boxes.T if len(self._boxes) == 4 else [boxes]
        return {
            k: _like(records.get(record, k), p) for k, p in zip(self._boxes, parts, strict=True)
        }

    def _restore_masks(
        self, original: Any, pictures: list[_Picture], result: Any, kept: list[int]
    ) -> Any:
        masks = [pictures[i].restore(result["masks"][i]) for i in kept]
        if isinstance(original, list | tuple):
            return masks
        if masks:
            return _like(original, np.stack(list(map(_array, masks))))
        image = result["image"]
        size = image.shape[-2:] if isinstance(image, torch.Tensor) else image.shape[:2]
        planar = original.ndim == 4 and original.shape[1] <= 4
        shape = (original.shape[1], *size) if planar else (*size, *original.shape[3:])
        return _like(original, np.zeros((0, *shape), _array(original).dtype))

    def __call__(self, record: Any, rng: np.random.Generator | None = None) -> Any:
        pictures = {"image": (self._image, _Picture(records.get(record, self._image), "rgb"))}
        if self._mask is not None:
            pictures["mask"] = self._mask, _Picture(records.get(record, self._mask), "unchanged")
        inputs = {name: picture.pixels for name, (_, picture) in pictures.items()}
        stored_masks = () if self._masks is None else records.get(record, self._masks)
        masks = [_Picture(mask, "unchanged") for mask in stored_masks]
        if masks:
            inputs["masks"] = np.stack([mask.pixels for mask in masks])
        compose = self._seeded_compose(records.generator(rng))
        if self._boxes:
            inputs["bboxes"] = corners = self._corners(record)
            fields = {key: records.get(record, key) for key in self._labels}
            labels = BoxLabels(fields, self._label_fields, len(corners), bool(masks))
            inputs.update(labels.declare_to(compose))

        result = compose(**inputs)

        changes, kept = {}, [*range(len(masks))]
        if self._boxes:
            changes = self._moved_boxes(record, result) | labels.restore(result)
            kept = labels.kept_rows(result) if masks else []
        changes.update(
            {key: picture.restore(result[name]) for name, (key, picture) in pictures.items()}
        )
        if self._masks is not None:
            changes[self._masks] = self._restore_masks(stored_masks, masks, result, kept)
        return records.updated(record, changes)
