"""What one call of `Augment` takes from a record, and puts back."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import torch

from uringpipe.columns import nested
from uringpipe.columns.nested import Name
from uringpipe.vision.coordinates import Boxes, Keypoints
from uringpipe.vision.pictures import ARRAYS, Picture, as_array, holds_pixels, like

Changes = dict[Name, Any]


class FieldRoles(NamedTuple):
    """The fields of each kind. A `dense` mask labels every pixel; `masks` go with boxes."""

    images: tuple[Name, ...]
    dense: tuple[Name, ...]
    masks: tuple[Name, ...]
    boxes: tuple[Name, ...]
    keypoints: tuple[Name, ...]
    labels: tuple[Name, ...]


def kept_rows(values: Any, kept: list[int]) -> Any:
    return values[kept] if isinstance(values, ARRAYS) else [values[i] for i in kept]


class Sample:
    def __init__(self, record: Any, names: FieldRoles, layout: str | None) -> None:
        self.record, self.names = record, names
        first = Picture.of(record, names.images[0], "rgb", layout)
        others = {n: Picture.of(record, n, "rgb", layout, first) for n in names.images[1:]}
        self.size, self.images = first.size, {names.images[0]: first, **others}
        self.dense = {n: Picture.of(record, n, "unchanged", layout, first) for n in names.dense}
        self.masks = [
            Picture(mask, name, layout, first)
            if holds_pixels(mask)
            else Picture.of({name: mask}, name, "unchanged", layout)
            for name in names.masks
            for mask in nested.get(record, name)
        ]
        self.boxes = Boxes(record, names.boxes) if names.boxes else None
        self.keypoints = Keypoints(record, names.keypoints) if names.keypoints else None
        for name, mask in (*self.dense.items(), *zip(repeat("masks"), self.masks)):
            if mask.size != self.size:
                raise ValueError(
                    f"the mask {name!r} has the size {mask.size} and its image {self.size}, so it "
                    "can't be moved with it: store both at one size"
                )
        if self.boxes:
            grouped = names.keypoints[:1] if self.keypoints_go_with_boxes else ()
            self.entries((*names.masks, *grouped), len(self.boxes.rows), "boxes")

    @property
    def keypoints_go_with_boxes(self) -> bool:
        return bool(self.boxes and self.keypoints and self.keypoints.are_grouped)

    def check_in_pixels(self, rows: Any, things: str) -> None:
        """Coordinates that are shares of the image would be moved as a speck in its corner."""
        if rows.size and rows.max() <= 1 and (rows % 1).any() and min(self.size) > 2:
            raise ValueError(
                f"the transform takes {things} in pixels, and these lie between 0 and 1: multiply "
                "them by the image's width and height first, or use an albumentations Compose "
                "whose format takes shares"
            )

    def entries(self, names: Iterable[Name], count: int, things: str) -> dict[Name, Any]:
        """These fields, each of which must have an entry for each of the things."""
        fields = {name: nested.get(self.record, name) for name in names}
        for name, values in fields.items():
            if len(values) != count:
                raise ValueError(f"field {name!r} has {len(values)} entries for {count} {things}")
        return fields

    def restore_masks(self, masks: Sequence[Any], image: Any) -> Changes:
        """`masks` are those that are left. Without any, the new `image` gives their size."""
        return {
            name: _gathered(nested.get(self.record, name), list(masks), image)
            for name in self.names.masks
        }


def _gathered(original: Any, masks: list[Any], image: Any) -> Any:
    if isinstance(original, list | tuple):
        return masks
    if masks:
        return like(original, np.stack(list(map(as_array, masks))))
    size = image.shape[-2:] if isinstance(image, torch.Tensor) else np.shape(image)[:2]
    planar = original.ndim == 4 and original.shape[1] <= 4
    shape = (original.shape[1], *size) if planar else (*size, *original.shape[3:])
    return like(original, np.zeros((0, *shape), as_array(original).dtype))
