"""Runs an albumentations Compose on a sample, with a record's draws."""

import inspect
from collections.abc import Iterator, Mapping
from itertools import chain, count, islice
from typing import Any

import numpy as np

from uringpipe.columns import nested
from uringpipe.columns.nested import Name
from uringpipe.draws import own_draws
from uringpipe.vision import records, steps
from uringpipe.vision.deferred.for_albumentations import MADE_UP, Copy, own_copy
from uringpipe.vision.labels import Labels
from uringpipe.vision.sample import Changes, FieldRoles, Sample

Targets = dict[Name, list[str]]  # for each field, what the Compose calls each of its frames


def _processors(compose: Any) -> dict[str, Any]:
    return getattr(compose, "processors", {})  # in some releases a single transform has none


def _format(compose: Any, target: str) -> str:
    params = compose.processors[target].params
    return str(getattr(params, "format", None) or params.coord_format)  # AlbumentationsX's name


def _additional(compose: Any, kind: str | None = None) -> dict[str, str]:
    targets = getattr(compose, "additional_targets", {})  # a single transform has none
    return {target: its for target, its in targets.items() if kind in (None, its)}


def _label_fields(compose: Any, target: str) -> tuple[str, ...]:
    processor = _processors(compose).get(target)
    return tuple(processor.params.label_fields or ()) if processor else ()


def check_targets(compose: Any, names: FieldRoles) -> None:
    """What the Compose declares must be named, and the other way round."""
    for target, argument, option, fields in (
        ("bboxes", "boxes", "bbox_params", names.boxes),
        ("keypoints", "keypoints", "keypoint_params", names.keypoints),
    ):
        if fields and target not in _processors(compose):
            raise ValueError(f"{argument} needs a Compose with {option}")
        if target in _processors(compose) and not fields:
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
    if not (_processors(compose) or _additional(compose)):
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
    free: Iterator[str] = chain([kind], unclaimed, (f"{MADE_UP}{kind}_{n}" for n in count()))
    targets: Targets = {}
    for name, frames in counts.items():
        first = str(name) if name in declared and targets else next(free)
        targets[name] = [first, *islice(free, frames - 1)]
    return targets


class Runner:
    def __init__(self, transform: Any, composes: list[Any]) -> None:
        """`transform` is the one Compose, or a wrapper that passes its keywords on to them."""
        self._transform = transform
        self._compose, *self._others = composes

    def _targets(self, own: Copy, sample: Sample, counts: Mapping[Name, int]) -> Targets:
        """Declares them to this thread's copy, unless the last record had as many frames."""
        if counts != own.notes.get("counts"):
            own.notes.update(counts=counts, targets={})
            for kind, names in (("image", sample.images), ("mask", sample.dense)):
                targets = _frame_targets(self._compose, kind, {n: counts[n] for n in names})
                own.transform.add_targets({t: kind for t in chain(*targets.values()) if t != kind})
                own.notes["targets"] |= targets
        declared: Targets = own.notes["targets"]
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
        form = _format(self._compose, "keypoints")
        if shape[-1] < len(form) and shape[0]:
            raise ValueError(f"keypoints of the shape {shape} aren't in the format {form!r}")
        if sample.keypoints.are_grouped and params.remove_invisible:
            raise ValueError(
                f"keypoints of the shape {shape} can't lose single points: use "
                "KeypointParams(..., remove_invisible=False)"
            )

    def _run(self, inputs: dict[str, Any]) -> Any:
        """A wrapper may also take and return a plain image, or an image and its mask."""
        if self._transform is self._compose:
            return self._transform(**inputs)
        parameters = inspect.signature(self._transform).parameters
        takes_keywords = inputs.keys() <= parameters.keys() or len(inputs) > 2
        takes_keywords |= any(each.kind == each.VAR_KEYWORD for each in parameters.values())
        result = self._transform(**inputs) if takes_keywords else self._transform(*inputs.values())
        if isinstance(result, Mapping):
            return result
        return dict(zip(inputs, result, strict=True)) if len(inputs) > 1 else {"image": result}

    def _declare_to_others(self, inputs: Mapping[str, Any], labels: Mapping[str, Labels]) -> None:
        """A wrapper's other Composes must know the names that were made up for the first."""
        for other in self._others:
            transform = own_copy(other).transform
            for kind in ("image", "mask"):
                made_up = (name for name in inputs if name.startswith(f"{MADE_UP}{kind}_"))
                transform.add_targets(dict.fromkeys(made_up, kind))
            for target in labels.keys() & _processors(other).keys():
                labels[target].declare_to(transform)

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Changes:
        own, pictures = own_copy(self._compose), sample.images | sample.dense
        counts = {name: picture.count for name, picture in pictures.items()}
        targets = self._targets(own, sample, counts)
        # A wrapper, or a class of the user's own, would see a deferred array before we do.
        defers = steps.identity(self._transform)[0] == "albumentations" and len(sample.images) == 1
        inputs: dict[str, Any] = {}
        for name, picture in pictures.items():
            if (
                defers
                and name in sample.images
                and picture.has_levels
                and 1 not in picture.frame_shape
            ):
                inputs["image"] = picture.as_deferred_array()
            else:
                inputs.update(zip(targets[name], picture.frames(), strict=True))
        if sample.masks:
            inputs["masks"] = np.stack([mask.frames()[0] for mask in sample.masks])
        if sample.boxes:
            if _format(self._compose, "bboxes") in ("pascal_voc", "coco"):
                sample.check_in_pixels(sample.boxes.rows, "boxes")
            inputs["bboxes"] = sample.boxes.rows
        if sample.keypoints:
            self._check_keypoints(sample)
            inputs["keypoints"] = sample.keypoints.rows.reshape(-1, sample.keypoints.rows.shape[-1])
        labels = self._labels(sample) if sample.boxes or sample.keypoints else {}
        for each in labels.values():
            inputs.update(each.declare_to(own.transform))
        self._declare_to_others(inputs, labels)

        key = records.key_from(rng)
        with own_draws(key):
            own.draw_next_from(rng, key)
            own.is_prepared = True
            result = self._run(inputs)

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
