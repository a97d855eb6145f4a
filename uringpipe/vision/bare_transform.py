"""A torchvision or albumentations transform that is a pipe's `transform`, with no field named."""

import warnings
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from uringpipe.columns import nested
from uringpipe.columns.nested import Name
from uringpipe.engine.sniff import image_format
from uringpipe.vision import albumentations, torchvision
from uringpipe.vision.augment import Augment
from uringpipe.vision.global_draws import DrawWatch
from uringpipe.vision.pictures import plain_layout
from uringpipe.vision.torch_uint16 import WholeUint16

_LIBRARIES = ("torchvision", "timm")


def _is_decoded(value: Any) -> bool:
    return type(value) is torch.Tensor and value.ndim >= 3


def _images_in(record: Any) -> list[Name]:
    """The fields that seem to hold images, with the one to transform first."""
    if not isinstance(record, Mapping | tuple):
        return []
    fields = nested.leaves(record) if isinstance(record, Mapping) else enumerate(record)
    decoded, encoded = [], []
    for name, value in fields:
        if _is_decoded(value):
            decoded.append(name)
        elif isinstance(value, bytes) and image_format(value[:16]):
            encoded.append(name)
    named = ["image"] * nested.has(record, "image")
    return list(dict.fromkeys([*named, *(decoded or encoded)]))


class BareTransform:
    def __init__(self, transform: Any) -> None:
        self._transform, self._watch = transform, DrawWatch(transform)
        self._augments: dict[tuple[Name, Name | None], Augment] = {}
        self._by_albumentations = albumentations.is_albumentations(transform)
        Augment(transform)  # refuses what can't be seeded, and boxes that no field is named for
        # A recipe that starts with a step of the user's may have been written for whole records.
        first = torchvision.steps_of(transform)[0]
        self._takes_images = torchvision.library_of(first) in _LIBRARIES
        self._takes_only_images = self._takes_images and not torchvision.is_second_api(first)

    def _needs_augment(self, record: Any, image: Name) -> bool:
        if self._by_albumentations or self._takes_only_images:
            return True
        value = None  # unless torchvision finds this image by itself
        if type(record) is dict:
            value = record.get(image)
        elif isinstance(record, tuple) and image == 0:
            value = record[0]
        is_plain = _is_decoded(value) and plain_layout(value) == "chw"
        # torchvision's own tensor classes say themselves what they are.
        kinds = {type(leaf).__module__ for _, leaf in nested.leaves(record, nested.CONTAINERS)}
        is_typed = any(kind.startswith("torchvision.") for kind in kinds)
        return self._takes_images and not is_plain and not is_typed

    def _on_record(self, record: Any, rng: np.random.Generator) -> Any:
        """torchvision takes a dict's first tensor for the image, even if that is the label."""
        images = _images_in(record) if type(record) is dict else []
        first = next((name for name in images if _is_decoded(record.get(name))), None)
        if first is None:
            return torchvision.call_seeded(self._transform, record, rng)
        with WholeUint16() if record[first].dtype == torch.uint16 else nullcontext():
            result = torchvision.call_seeded(self._transform, {first: record[first], **record}, rng)
        is_alike = type(result) is dict and result.keys() == record.keys()
        return {key: result[key] for key in record} if is_alike else result

    def __call__(self, record: Any, rng: np.random.Generator) -> Any:
        images, compose = _images_in(record), self._transform
        mask = "mask" if self._by_albumentations and nested.has(record, "mask") else None
        moved = (mask, *getattr(compose, "additional_targets", ()))
        if len(images := [name for name in images if name not in moved]) > 1:
            warnings.warn(
                f"The transform changes only {images[0]!r} of the fields {images}. To move others "
                "with it, use vision.Augment(transform, image=..., mask=...).",
                stacklevel=2,
            )
        if not images and self._by_albumentations:
            raise TypeError(
                "no field of the record holds an image for albumentations: name it with "
                "vision.Augment(compose, image=...)"
            )
        if not (images and self._needs_augment(record, images[0])):
            return self._watch.call(self._on_record, record, rng)
        if (fields := (images[0], mask)) not in self._augments:
            self._augments.setdefault(fields, Augment(compose, image=images[0], mask=mask))
        return self._augments[fields](record, rng)
