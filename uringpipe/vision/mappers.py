"""Decodes single images, by a call or as a mapper."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from uringpipe.columns import BytesColumn, nested
from uringpipe.draws import current_draws
from uringpipe.errors import ParseError
from uringpipe.features import ImageFeature
from uringpipe.vision import recipe, records
from uringpipe.vision.deferred.holders import opened
from uringpipe.vision.deferred.installing import install_wrappers
from uringpipe.vision.deferred.pending import rendered
from uringpipe.vision.masks import needs_its_image, without_its_image
from uringpipe.vision.scope import leave_to_owner
from uringpipe.vision.stored_images import source_of, unwrapped

_AS_STORED = ImageFeature()


def _decoded(value: Any, feature: ImageFeature, key: int) -> Any:
    source = source_of(value, feature)
    if feature.layout != "pillow":
        return recipe.decode_one(source, feature, key)
    install_wrappers()
    image = opened(source, feature.mode)
    return image if leave_to_owner() else rendered(image)


def _are_alike(frames: list[Any]) -> bool:
    are_tensors = all(isinstance(frame, torch.Tensor) for frame in frames)
    return are_tensors and len({(frame.shape, frame.dtype) for frame in frames}) == 1


def decode_image(data: Any, *, mode: str = "rgb", layout: str = "chw") -> torch.Tensor:
    """The image in `data`, of any format. `mode` and `layout` are as in ImageFeature."""
    image: torch.Tensor = _decoded(data, ImageFeature(mode=mode, layout=layout), 0)
    return image


def _with_tuples(result: Any) -> Any:
    """A pipe's collation opens tuples, and leaves lists whole."""
    if not isinstance(result, nested.CONTAINERS):
        return result
    parts = list(map(_with_tuples, result.values() if isinstance(result, Mapping) else result))
    return tuple(parts) if isinstance(result, list) else nested.rebuilt(result, parts)


class Decode:
    """A mapper that decodes `field`, a name or a tuple's index, as the spec `image` says.

    A list of frames shares one crop and flip, and becomes one tensor if they are alike.
    """

    def __init__(self, image: ImageFeature = _AS_STORED, *, field: nested.Name = "image") -> None:
        if not isinstance(image, ImageFeature):
            raise TypeError(
                f"image must be an ImageFeature, not {image!r}; name a field with field="
            )
        recipe.check_transform(image)
        self.needs_its_image = needs_its_image(image)
        if self.needs_its_image and not recipe.native(image):
            raise without_its_image(field)
        image.check_needs_no_record("Decode")
        self.image = image
        self.field = field

    def _frames(self, record: Any, key: int, opens: bool) -> Any:
        value = unwrapped(nested.get(record, self.field))
        frames = value if isinstance(value, list | tuple | BytesColumn) and len(value) else [value]
        # An Example stores one image as a list of one. An episode of one step is still a clip.
        is_nested = isinstance(record, Mapping) and record.get(self.field) is not value
        results = [_decoded(each, self.image, key) for each in frames]
        if len(results) == 1 and not (is_nested and frames is value):
            return _with_tuples(results[0]) if opens else results[0]
        return torch.stack(results) if _are_alike(results) else results

    def with_key(self, record: Any, key: int, opens: bool = False) -> Any:
        """For a pipe, which has the key of the draws. `opens` is for a record of a batch."""
        try:
            return nested.updated(record, {self.field: self._frames(record, key, opens)})
        except ParseError as error:
            raise ParseError(f"field {self.field!r}: {error}") from None

    def __call__(self, record: Any, rng: np.random.Generator | None = None) -> Any:
        image = self.image
        # Only a caller who holds the seed can give a mask the draws of its image.
        if self.needs_its_image and (rng is None or current_draws()):
            raise without_its_image(self.field)
        draws = image.flip or image.crop in ("random", "random_resized")
        key = records.key_from(rng) if draws or image.transform is not None else 0
        return self.with_key(record, key)
