"""What transforms see of labels, against albumentations called directly."""

import pickle
import random

import albumentations as A
import numpy as np
import pytest
import torch

import uringpipe as up

IMAGE = np.full((60, 80, 3), 200, np.uint8)
BOXES = np.array([[62, 2, 78, 20], [2, 2, 22, 22], [26, 4, 46, 24], [4, 30, 34, 58]], np.float32)
NAMES = ["cat", "dog", "cat", "emu"]


def compose_of(*transforms, fields=None, **options):
    return A.Compose(list(transforms), A.BboxParams("pascal_voc", label_fields=fields), **options)


def directly(compose, seed=0, **inputs):
    rng = np.random.default_rng(seed)
    compose.set_random_state(rng, random.Random(int(rng.integers(2**63))))
    return compose(image=IMAGE, **{"bboxes": BOXES} | inputs)


def augmented(compose, seed=0, **labels):
    augment = up.vision.Augment(compose, boxes="boxes", labels=list(labels))
    return augment({"image": IMAGE, "boxes": BOXES, **labels}, np.random.default_rng(seed))


def dropout(*labels):
    return A.ConstrainedCoarseDropout((1, 2), (0.2, 0.4), (0.2, 0.4), bbox_labels=list(labels), p=1)


class Edit(A.DualTransform):
    def __init__(self, edit):
        super().__init__(p=1)
        self.edit = edit

    def apply(self, image, **_):
        return image

    def apply_to_bboxes(self, bboxes, **_):
        return self.edit(bboxes.copy(), self.get_processor("bboxes").label_manager)


@pytest.mark.parametrize("fields", [None, ["classes"], ["kind"], ["classes", "unused"]])
@pytest.mark.parametrize(
    ("given", "plain", "wanted"),
    [
        (torch.tensor([3, 0, 3, 1]), [3, 0, 3, 1], 3),
        (np.array([[3], [0], [3], [1]], np.uint8), [3, 0, 3, 1], 0),
        ([3, 0, 3, 1], [3, 0, 3, 1], 1),
        (NAMES, NAMES, "cat"),
        (np.array(NAMES), NAMES, "emu"),
        ([name.encode() for name in NAMES], NAMES, "dog"),
    ],
)
def test_holes_are_cut_in_the_boxes_of_a_label(fields, given, plain, wanted):
    for seed in range(3):
        steps = dropout(wanted), A.HorizontalFlip()
        result = augmented(compose_of(*steps, fields=fields, strict=True), seed, kind=given)
        expected = directly(compose_of(*steps, fields=["kind"]), seed, kind=plain)
        assert np.array_equal(result["image"], expected["image"]) and not result["image"].all()
        np.testing.assert_allclose(result["boxes"], expected["bboxes"], atol=1e-4)
        assert repr(result["kind"]) == repr(given)


def test_a_text_label_means_the_same_whatever_came_before():
    augment = up.vision.Augment(compose_of(dropout("dog")), boxes="boxes", labels="kind")
    augment = pickle.loads(pickle.dumps(augment))
    for kinds in ([b"cat"] * 4, [b"\xff", b"dog", b"a", b"a"], [b"emu"] * 4):
        result = augment({"image": IMAGE, "boxes": BOXES, "kind": kinds})
        assert result["image"][2:22, 2:22].all() == (b"dog" not in kinds)
        assert result["image"][:, 24:].all() and result["kind"] == kinds


@pytest.mark.parametrize("fields", [None, ["x", "y"], ["a", "b"], ["b", "a"], ["b"]])
def test_transforms_change_labels_and_add_boxes(fields):
    def edit(boxes, _):
        boxes[:, 4] += 10
        boxes[:, -1] *= 2
        return np.vstack([boxes, [[0, 0, 0.5, 0.5, 7, 8]]]).astype(np.float32)

    labels = {"a": np.array([5, 6, 7, 8]), "b": np.array([0.5, 1, 2, 3], np.float32)}
    steps = A.Crop(0, 0, 50, 60), Edit(edit)
    order = ["b", "a"] if fields and fields[0] == "b" else ["a", "b"]
    expected = directly(compose_of(*steps, fields=order), **labels)
    result = augmented(compose_of(*steps, fields=fields), **labels)
    assert np.array_equal(result["boxes"], expected["bboxes"].astype(np.float32))
    assert all(repr(result[name]) == repr(expected[name]) for name in labels)


def test_a_transform_renames_a_text_label():
    def rename(boxes, manager):
        cat, tiger = manager.get_encoder("bboxes", "kind").transform(["cat", "tiger"])
        boxes[boxes[:, 4] == cat, 4] = tiger
        return boxes

    compose = compose_of(Edit(rename), fields=["kind"])
    result = augmented(compose, kind=[name.encode() for name in NAMES])
    assert result["kind"] == [b"tiger", b"dog", b"tiger", b"emu"]
    assert augmented(compose, kind=np.array(NAMES))["kind"].tolist()[:2] == ["tiger", "dog"]
    with pytest.raises(ValueError, match=r"'kind' to 9, which stands for no text"):
        augmented(compose_of(Edit(lambda boxes, _: boxes + np.eye(5)[4] * 9)), kind=NAMES)


@pytest.mark.parametrize("p", [0, 1])
def test_labels_that_no_float32_holds_stay_exact(p):
    labels = {
        "kind": torch.tensor([1, 2, 3, 4]),
        "id": torch.arange(4) + 2**60,
        "score": [0.1, 0.2, 0.3, 0.4],
        "points": torch.arange(24).view(4, 3, 2),
        "notes": [None, {}, "a", 1],
        "crowd": torch.tensor([True, False, True, False]),
    }
    shift = Edit(lambda boxes, _: boxes + np.eye(boxes.shape[1], dtype=np.float32)[4])
    result = augmented(compose_of(A.Crop(0, 0, 50, 60), shift, p=p), **labels)
    assert result.pop("kind").tolist() == ([3, 4, 5] if p else [1, 2, 3, 4])
    for name in list(labels)[1:]:
        assert repr(result[name]) == repr(labels[name][p:])


@pytest.mark.parametrize("fields", [None, ["classes"]])
def test_row_numbers_never_stand_in_for_absent_labels(fields):
    compose = compose_of(dropout(0, 1, 2, 3), fields=fields)
    record = {"image": IMAGE, "boxes": BOXES, "masks": np.ones((4, 60, 80), np.uint8)}
    result = up.vision.Augment(compose, boxes="boxes", masks="masks")(record)
    assert result["image"].all() and len(result["masks"]) == 4
    assert compose.processors["bboxes"].params.label_fields == fields
