"""Runs an albumentations Compose or a torchvision transform on a record's fields."""

import re
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from uringpipe import arguments
from uringpipe.columns import nested
from uringpipe.columns.nested import Name
from uringpipe.vision import albumentations, records, torchvision
from uringpipe.vision.global_draws import DrawWatch
from uringpipe.vision.sample import FieldRoles, Sample
from uringpipe.vision.torchvision_sample import transform_sample

Fields = Name | Sequence[Name]

# The steps that move pixels, by their names in both libraries.
_MOVING_STEP = re.compile(
    "Flip|Crop|Resize|MaxSize|Scale|Pad|Rotat|Affine|Perspective|Transpose|D4|Symmetry|Elastic|"
    "Distortion|Spline|GridShuffle|Zoom|ShortestSize|RandAugment|AutoAugment|TrivialAugment|AugMix"
)
# The fields that should move with an image, by the argument that takes them.
_MOVING_FIELDS = {
    "mask": re.compile(r"(.*[/_])?(masks?|segmentation)", re.DOTALL),
    "boxes": re.compile(r"(.*[/_])?b?box(es)?(/[xy]m(in|ax))?", re.DOTALL),
    "keypoints": re.compile(r"(.*[/_])?(keypoints?|landmarks)(/[xy])?", re.DOTALL),
}


def _keys(names: Fields | None) -> tuple[Name, ...]:
    return () if names is None else (names,) if isinstance(names, str | int) else tuple(names)


class Augment:
    """A mapper that runs an augmentation on some fields of a dict or a tuple.

    `compose` is an albumentations Compose or a torchvision transform. It is seeded for each record.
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
        self._compose, self._image, self._mask, self._masks = compose, image, mask, masks
        self._boxes, self._labels, self._keypoints = _keys(boxes), _keys(labels), _keys(keypoints)
        self._layout = arguments.choice("layout", layout, None, "chw", "hwc")
        given = {"mask": mask, "boxes": boxes, "keypoints": keypoints}
        self._unsaid = tuple(argument for argument, fields in given.items() if fields is None)
        self._prepare()
        self._check(self._names)

    def _check(self, names: FieldRoles) -> None:
        if not names.images:
            raise ValueError("image must name at least one field")
        if len(names.boxes) not in (0, 1, 4):
            raise ValueError(f"boxes must be one field or four, not {len(names.boxes)}")
        if names.labels and not (names.boxes or names.keypoints):
            raise ValueError("labels go with boxes or keypoints, and there are none")
        if self._by_torchvision:
            torchvision.check_seedable(self._compose)
            if names.dense or names.masks or names.boxes or names.keypoints:
                torchvision.check_moves_targets(self._compose)
        elif albumentations.is_albumentations(self._compose):
            albumentations.check_targets(self._compose, names)
        else:
            raise TypeError(
                "compose must be an albumentations Compose or a torchvision transform, "
                f"not {self._compose!r}"
            )

    def _prepare(self) -> None:
        """Makes what isn't pickled."""
        compose, pictures = self._compose, map(_keys, (self._image, self._mask, self._masks))
        self._names = FieldRoles(*pictures, self._boxes, self._keypoints, self._labels)  # type: ignore[call-arg]
        self._by_torchvision = torchvision.is_torchvision(compose)
        self._run = (
            partial(transform_sample, compose)
            if self._by_torchvision
            else albumentations.Runner(compose)
        )
        self._watch, self._has_looked = DrawWatch(compose), False

    def __getstate__(self) -> dict[str, Any]:
        made = ("_names", "_by_torchvision", "_run", "_watch", "_has_looked")
        return {name: value for name, value in vars(self).items() if name not in made}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._prepare()

    def _warn_of_fields_that_stay(self, record: Any, names: FieldRoles) -> None:
        steps = torchvision.steps_of(self._compose)
        if not any(_MOVING_STEP.search(type(step).__name__) for step in steps):
            return
        taken = [name for fields in names for name in fields]
        fields = [
            str(name)
            for name, _ in nested.leaves(record)
            if not any(nested.is_within(name, outer) for outer in taken)
        ]
        for argument in self._unsaid:
            if staying := list(filter(_MOVING_FIELDS[argument].fullmatch, fields)):
                warnings.warn(
                    f"The image moves, and the fields {staying} don't. To move them, name them in "
                    f"vision.Augment({argument}=...). If they should stay, pass {argument}=().",
                    stacklevel=2,
                )

    def _augment(self, record: Any, rng: np.random.Generator) -> Any:
        names = self._names
        if not self._by_torchvision:
            names = albumentations.with_declared(self._compose, names, record)
        sample = Sample(record, names, self._layout)
        if not self._has_looked:
            self._has_looked = True
            self._warn_of_fields_that_stay(record, names)
        return nested.updated(record, self._run(sample, rng))

    def __call__(self, record: Any, rng: np.random.Generator | None = None) -> Any:
        return self._watch.call(self._augment, record, records.generator(rng))
