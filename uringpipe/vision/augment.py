"""Runs an albumentations Compose or a torchvision transform on a record's fields."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from uringpipe import arguments
from uringpipe.columns import nested
from uringpipe.columns.nested import Name
from uringpipe.draws import own_draws
from uringpipe.engine.sniff import image_format
from uringpipe.vision import albumentations, records, steps, torchvision_sample
from uringpipe.vision.deferred.holders import is_pillow
from uringpipe.vision.deferred.installing import install_wrappers
from uringpipe.vision.deferred.pending import rendered
from uringpipe.vision.masks import MOVING_FIELDS
from uringpipe.vision.pictures import holds_pixels
from uringpipe.vision.sample import FieldRoles, Sample
from uringpipe.vision.scope import Scope, leave_to_owner

Fields = Name | Sequence[Name]


def _is_encoded(value: Any) -> bool:
    return isinstance(value, bytes) and image_format(value[:16]) is not None


def _keys(names: Fields | None) -> tuple[Name, ...]:
    return () if names is None else (names,) if isinstance(names, str | int) else tuple(names)


class Augment:
    """A mapper that runs an augmentation on some fields of a dict or a tuple.

    `compose` is an albumentations Compose, a torchvision transform, or a wrapper of either. It is
    seeded for each record.
    `image` and `mask` each name one field or several, which hold a picture or the frames of a clip.
    `layout` is "chw" or "hwc", and is needed for images of more than four channels.
    `boxes` is one [N, 4] field or four fields: in the order of the Compose's box format, or for
    torchvision (xmin, ymin, xmax, ymax) in pixels. `keypoints` is one field of rows, or a field for
    each column. `masks` and each of `labels` have an entry for each box, and lose it when the box
    is dropped. Without boxes, `labels` go with the keypoints.
    albumentations' transforms see the labels after a box's corners, and may change them.
    """

    def __init__(
        self,
        compose: Any,
        *,
        image: Fields = "image",
        mask: Fields | None = None,
        masks: Name | None = None,
        boxes: Fields | None = None,
        labels: Fields = (),
        keypoints: Fields | None = None,
        layout: str | None = None,
    ) -> None:
        if not callable(compose):
            raise TypeError(
                "compose must be an albumentations Compose, a torchvision transform or a wrapper "
                f"of one, not {compose!r}"
            )
        self.compose = compose
        self.names = FieldRoles(*map(_keys, (image, mask, masks, boxes, keypoints, labels)))
        self._layout = arguments.choice("layout", layout, None, "chw", "hwc")
        given = {"mask": mask, "boxes": boxes, "keypoints": keypoints}
        self._unsaid = [argument for argument, fields in given.items() if fields is None]
        self._has_looked = False
        # One of torchvision's is called as such, even if a step of it wraps albumentations.
        inner = [] if steps.is_torchvision(compose) else steps.albumentations_in(compose)
        self._inner = inner[0] if inner else None
        self._run: albumentations.Runner | torchvision_sample.Runner
        if self._inner is None:
            self._run = torchvision_sample.Runner(compose)
        else:
            self._run = albumentations.Runner(compose, inner)
        self._check(self.names)

    def _check(self, names: FieldRoles) -> None:
        if not names.images:
            raise ValueError("image must name at least one field")
        if len(names.boxes) not in (0, 1, 4):
            raise ValueError(f"boxes must be one field or four, not {len(names.boxes)}")
        if names.labels and not (names.boxes or names.keypoints):
            raise ValueError("labels go with boxes or keypoints, and there are none")
        if isinstance(self._run, albumentations.Runner):
            albumentations.check_targets(self._inner, names)
        elif names.dense or names.masks or names.boxes or names.keypoints:
            self._run.check_moves_targets()

    def _check_none_stays(self, record: Any, names: FieldRoles) -> None:
        if steps.is_still(self.compose):
            return
        taken = [name for fields in names for name in fields]
        left = {
            str(name): value
            for name, value in nested.leaves(record)
            if not any(nested.is_within(name, outer) for outer in taken)
        }
        for argument in self._unsaid:
            staying = list(filter(MOVING_FIELDS[argument].fullmatch, left))
            if argument == "mask":  # and not one of tokens
                staying = [n for n in staying if holds_pixels(left[n]) or _is_encoded(left[n])]
            if staying:
                raise ValueError(
                    f"the image moves, and the fields {staying} wouldn't. To move them, name them "
                    f"in vision.Augment({argument}=...). If they should stay, pass {argument}=()"
                )

    def _apply(self, record: Any, names: FieldRoles, rng: np.random.Generator) -> Any:
        install_wrappers()
        if self._inner is not None:
            names = albumentations.with_declared(self._inner, names, record)
        if not self._has_looked:
            self._check_none_stays(record, names)
            self._has_looked = True
        is_left_deferred = leave_to_owner()
        with Scope(defers=True):
            changes = self._run(Sample(record, names, self._layout), rng)
        if not is_left_deferred:
            changes = nested.map_leaves(lambda _, each: rendered(each), changes, nested.CONTAINERS)
        return nested.updated(record, changes)

    def __call__(self, record: Any, rng: np.random.Generator | None = None) -> Any:
        return self._apply(record, self.names, records.generator(rng))


class FindingAugment(Augment):
    """For a library's transform that is a pipe's own, and so comes with no names of fields."""

    def __init__(self, compose: Any) -> None:
        super().__init__(compose)
        leaves = steps.leaves_of(compose)
        # A recipe that starts with a step of the user's may have been written for whole records.
        self._takes_records = self._inner is None and (
            steps.is_wrapper(leaves[0])
            or type(leaves[0]).__name__ == "Lambda"
            or any(type(leaf).__name__ in ("MixUp", "CutMix") for leaf in leaves)
        )

    def _images_in(self, record: Any) -> list[Name]:
        """The fields that seem to hold images, with the one to transform first."""
        if not isinstance(record, Mapping | tuple):
            return []
        fields = list(nested.leaves(record) if isinstance(record, Mapping) else enumerate(record))
        found = [
            n for n, v in fields if is_pillow(v) or (isinstance(v, torch.Tensor) and v.ndim > 2)
        ]
        found = found or [name for name, value in fields if _is_encoded(value)]
        if nested.has(record, "image"):
            found = ["image", *(name for name in found if not nested.is_within(name, "image"))]
        moved = ("mask", *getattr(self.compose, "additional_targets", ()))
        return [name for name in dict.fromkeys(found) if name not in moved]

    def _as_a_whole(self, record: Any, images: list[Name], key: int) -> Any:
        """torchvision takes a dict's first tensor for the image, even if that is the label."""
        is_plain = type(record) is dict and images and images[0] in record
        with own_draws(key):
            result = self.compose({images[0]: None, **record} if is_plain else record)
        is_alike = is_plain and type(result) is dict and result.keys() == record.keys()
        return {name: result[name] for name in record} if is_alike else result

    def __call__(self, record: Any, rng: np.random.Generator | None = None) -> Any:
        images = self._images_in(record)
        if not images and self._inner is not None:
            raise TypeError(
                "no field of the record holds an image for albumentations: name it with "
                "vision.Augment(compose, image=...)"
            )
        # torchvision's own tensor classes say themselves what they are.
        kinds = {type(leaf).__module__ for _, leaf in nested.leaves(record, nested.CONTAINERS)}
        if not images or self._takes_records or any(k.startswith("torchvision.") for k in kinds):
            return self._as_a_whole(record, images, records.key_from(rng))
        is_still = steps.is_still(self.compose)
        if len(images) > 1 and not is_still:
            raise ValueError(
                f"the transform would move only {images[0]!r} of the fields {images}: say which "
                "are to move with vision.Augment(transform, image=..., mask=...)"
            )
        has_mask = isinstance(record, Mapping) and "mask" in record and not is_still
        has_mask = has_mask and (holds_pixels(record["mask"]) or _is_encoded(record["mask"]))
        names = self.names._replace(images=(images[0],), dense=("mask",) if has_mask else ())
        return self._apply(record, names, records.generator(rng))
