"""Runs an albumentations Compose on a sample, with a record's draws."""

import copy
import random
import threading
from collections.abc import Iterator, Mapping
from itertools import chain, count, islice
from typing import Any

import numpy as np

from uringpipe.columns import nested
from uringpipe.columns.nested import Name
from uringpipe.vision.labels import Labels
from uringpipe.vision.opencv import opencv
from uringpipe.vision.sample import Changes, FieldRoles, Sample

Targets = dict[Name, list[str]]  # for each field, what the Compose calls each of its frames


def is_albumentations(transform: Any) -> bool:
    return hasattr(transform, "set_random_state") and hasattr(transform, "processors")


def _additional(compose: Any, kind: str | None = None) -> dict[str, str]:
    targets = getattr(compose, "additional_targets", {})  # a single transform has none
    return {target: its for target, its in targets.items() if kind in (None, its)}


def _label_fields(compose: Any, target: str) -> tuple[str, ...]:
    processor = compose.processors.get(target)
    return tuple(processor.params.label_fields or ()) if processor else ()


def check_targets(compose: Any, names: FieldRoles) -> None:
    """What the Compose declares must be named, and the other way round."""
    for target, argument, option, fields in (
        ("bboxes", "boxes", "bbox_params", names.boxes),
        ("keypoints", "keypoints", "keypoint_params", names.keypoints),
    ):
        if fields and target not in compose.processors:
            raise ValueError(f"{argument} needs a Compose with {option}")
        if target in compose.processors and not fields:
            raise ValueError(
                f"the Compose has {option}, but no {argument} would move with the image: name "
                f"their field, as in vision.Augment(compose, {argument}={target!r})"
            )
    for target, kind in _additional(compose).items():
        if kind not in ("image", "mask"):
            raise ValueError(
                f"the additional target {target!r} is of the kind {kind!r}, and vision.Augment "
                "moves only those of the kinds 'image' and 'mask'"
            )


def with_declared(compose: Any, names: FieldRoles, record: Any) -> FieldRoles:
    """The names, and the record's fields that the Compose asks for by name."""
    if not (compose.processors or _additional(compose)):
        return names

    def supplied(kind: str, given: tuple[Name, ...]) -> tuple[Name, ...]:
        wanted = [target for target in _additional(compose, kind) if target not in given[1:]]
        spare = [name for name in given[1:] if name not in _additional(compose, kind)]
        if kind == "mask" and given:  # one mask may be the Compose's only one
            wanted = [target for target in wanted if target != given[0]]
        present = [target for target in wanted if nested.has(record, target)]
        if len(wanted) - len(present) > len(spare):
            absent = [target for target in wanted if target not in present]
            raise ValueError(
                f"the Compose has the additional targets {absent}, and no field supplies them: "
                f"list their fields in vision.Augment(compose, {kind}=[...])"
            )
        return tuple(dict.fromkeys((*given, *present)))

    label_fields = (*_label_fields(compose, "bboxes"), *_label_fields(compose, "keypoints"))
    unnamed = label_fields if len(names.labels) < len(label_fields) else ()
    labels = (*names.labels, *(name for name in unnamed if nested.has(record, name)))
    return names._replace(
        images=supplied("image", names.images),
        dense=supplied("mask", names.dense),
        labels=tuple(dict.fromkeys(labels)),
    )


def _frame_targets(compose: Any, kind: str, counts: Mapping[Name, int]) -> Targets:
    """A target for each frame. Custom transforms find the first, and the declared ones, by name."""
    declared = _additional(compose, kind)
    unclaimed = (target for target in declared if target not in counts)
    free: Iterator[str] = chain([kind], unclaimed, (f"uringpipe_{kind}_{n}" for n in count()))
    targets: Targets = {}
    for name, frames in counts.items():
        first = str(name) if name in declared and targets else next(free)
        targets[name] = [first, *islice(free, frames - 1)]
    return targets


class Runner:
    def __init__(self, compose: Any) -> None:
        self._compose, self._copies = compose, threading.local()

    def seeded_copy(self, rng: np.random.Generator) -> Any:
        """A Compose holds its own random state, so each thread has a copy."""
        if not hasattr(self._copies, "compose"):
            opencv()
            self._copies.compose, self._copies.counts = copy.deepcopy(self._compose), None
        self._copies.compose.set_random_state(rng, random.Random(int(rng.integers(2**63))))
        return self._copies.compose

    def _targets(self, sample: Sample, counts: Mapping[Name, int]) -> Targets:
        """Declares them to this thread's copy, unless the last record had as many frames."""
        own = self._copies
        if counts != own.counts:
            own.counts, own.targets = counts, {}
            for kind, names in (("image", sample.images), ("mask", sample.dense)):
                targets = _frame_targets(self._compose, kind, {n: counts[n] for n in names})
                own.compose.add_targets({t: kind for t in chain(*targets.values()) if t != kind})
                own.targets |= targets
        declared: Targets = own.targets
        return declared

    def _labels(self, sample: Sample) -> dict[str, Labels]:
        """Labels are of the boxes, unless there are none, or the keypoints' fields name them."""
        names, points, found = sample.names.labels, sample.keypoints, {}
        fields = _label_fields(self._compose, "keypoints")
        of_points = [name for name in names if name in fields or not sample.boxes]
        if sample.boxes:
            boxes = len(sample.boxes.rows)
            values = sample.entries((n for n in names if n not in of_points), boxes, "boxes")
            has_rows = bool(sample.masks) or sample.keypoints_go_with_boxes
            box_fields = _label_fields(self._compose, "bboxes")
            found["bboxes"] = Labels("bboxes", values, box_fields, boxes, has_rows)
        if points:
            number = points.rows[..., 0].size
            # Grouped points are never dropped, so their labels stay as they are.
            values = sample.entries(() if points.are_grouped else of_points, number, "keypoints")
            found["keypoints"] = Labels("keypoints", values, fields, number, points.are_grouped)
        return found

    def _check_keypoints(self, sample: Sample) -> None:
        assert sample.keypoints
        params, shape = self._compose.processors["keypoints"].params, sample.keypoints.rows.shape
        if shape[-1] < len(params.format) and shape[0]:
            raise ValueError(
                f"keypoints of the shape {shape} aren't in the format {params.format!r}"
            )
        if sample.keypoints.are_grouped and params.remove_invisible:
            raise ValueError(
                f"keypoints of the shape {shape} can't lose single points: use "
                "KeypointParams(..., remove_invisible=False)"
            )

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Changes:
        compose, pictures = self.seeded_copy(rng), sample.images | sample.dense
        targets = self._targets(sample, {name: picture.count for name, picture in pictures.items()})
        inputs: dict[str, Any] = {}
        for name, picture in pictures.items():
            inputs.update(zip(targets[name], picture.frames(), strict=True))
        if sample.masks:
            inputs["masks"] = np.stack([mask.frames()[0] for mask in sample.masks])
        if sample.boxes:
            inputs["bboxes"] = sample.boxes.rows
        if sample.keypoints:
            self._check_keypoints(sample)
            inputs["keypoints"] = sample.keypoints.rows.reshape(-1, sample.keypoints.rows.shape[-1])
        labels = self._labels(sample) if sample.boxes or sample.keypoints else {}
        for each in labels.values():
            inputs.update(each.declare_to(compose))

        result = compose(**inputs)

        changes = {n: p.restore([result[t] for t in targets[n]]) for n, p in pictures.items()}
        has_others = labels or sample.names.masks
        return changes | _moved_targets(sample, result, labels) if has_others else changes


def _moved_targets(sample: Sample, result: Any, labels: Mapping[str, Labels]) -> Changes:
    changes: Changes = {}
    for each in labels.values():
        changes |= each.restore(result)
    kept = labels["bboxes"].kept_rows(result) if sample.boxes else None
    if sample.boxes:
        changes |= sample.boxes.restore(result["bboxes"])
    if points := sample.keypoints:
        moved = np.asarray(result["keypoints"], np.float32)
        if points.are_grouped:
            if labels["keypoints"].kept_rows(result) != list(range(points.rows[..., 0].size)):
                raise ValueError(
                    f"a transform dropped or mirrored some of the {points.rows.shape} keypoints, "
                    "which must stay in their groups: pad with a constant, and drop out no points"
                )
            moved = moved.reshape(points.rows.shape)[slice(None) if kept is None else kept]
        changes |= points.restore(moved)
    rows = range(len(sample.masks)) if kept is None else kept if sample.masks else ()
    masks = [sample.masks[row].restore([result["masks"][row]]) for row in rows]
    return changes | sample.restore_masks(masks, result["image"])
