"""Each native step of albumentations' against albumentations."""

import io

import albumentations as A
import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from recipes import (
    assert_close,
    assert_same_at_the_edges,
    assert_same_distribution,
    assert_same_outcomes,
    assert_same_pixels,
    by_library,
    decoding,
    is_native,
    native,
    photograph,
    with_its_mask,
)

import uringpipe as up

pytestmark = pytest.mark.filterwarnings("ignore:ShiftScaleRotate is a special case")

BORDERS = range(5)


def step(name, *arguments, **options):
    shown = ",".join([*map(str, arguments), *(f"{k}={v}" for k, v in options.items())])
    return pytest.param(
        lambda: A.Compose([getattr(A, name)(*arguments, **{"p": 1, **options})]),
        id=f"{name}({shown})",
    )


def only(value):
    return value, value


MOVES = [
    *(step("Resize", *size, interpolation=n) for size in ((50, 61), (200, 99)) for n in range(6)),
    step("Resize", 40, 200, area_for_downscale="image"),
    step("SmallestMaxSize", 64),
    step("SmallestMaxSize", max_size_hw=(40, 90)),
    step("LongestMaxSize", 200),
    step("LongestMaxSize", max_size_hw=(None, 90)),
    *(
        step("PadIfNeeded", 180, 391, border_mode=mode, fill=(1, 2, 3), fill_mask=7)
        for mode in BORDERS
    ),
    *(step("PadIfNeeded", 131, 120, position=at) for at in ("top_right", "bottom_left")),
    step("PadIfNeeded", None, None, 32, 7, fill=99.6),
    step("CenterCrop", 40, 51),
    step("CenterCrop", 130, 101, pad_if_needed=True, pad_position="bottom_right", border_mode=4),
    step("RandomResizedCrop", (40, 50), (1, 1), (1.7, 1.7)),
    *(step(name) for name in ("HorizontalFlip", "VerticalFlip", "Transpose", "NoOp")),
    *(step("Rotate", only(37), border_mode=mode, fill=200, fill_mask=9) for mode in BORDERS),
    *(step("Rotate", only(-100), interpolation=n) for n in range(4)),
    step("Affine", only(0.563), interpolation=0),  # at ties OpenCV differs within a row
    step(
        "Affine",
        {"x": only(0.71), "y": only(1.23)},
        rotate=only(20),
        shear={"x": only(9), "y": only(-14)},
    ),
    step("Affine", only(0.6), {"x": only(-0.13), "y": only(0.2)}, rotate=only(8), border_mode=2),
    step("Affine", translate_px={"x": only(5), "y": only(-7)}),
    step("ShiftScaleRotate", only(0.1), only(0.21), only(15)),
]
COLOURS = [
    *(
        step("RandomBrightnessContrast", only(b), only(c))
        for b, c in ((0.2, -0.3), (-0.11, 0.4), (0, 0))
    ),
    *(step("RandomGamma", only(gamma)) for gamma in (60, 100, 170)),
    *(
        step("HueSaturationValue", *map(only, each))
        for each in ((13.6, 0, 0), (-7.2, 25.7, -18.5), (0, -40.9, 30), (0, 0, 0))
    ),
    *(
        step("ColorJitter", *map(only, each))
        for each in ((1.3, 1, 1, 0), (1, 0.6, 1, 0), (1, 1, 1.7, 0), (1, 1, 0, 0), (1, 1, 1, -0.21))
    ),
    step("ToGray"),
    step("ToGray", 1),
    *(
        step("GaussianBlur", only(size), only(sigma))
        for size, sigma in ((0, 2.3), (5, 3), (0, 0.2))
    ),
]


@pytest.mark.parametrize("make", MOVES + COLOURS)
def test_pixels(make):
    # OpenCV rounds the last few pixels of a row in another way than the rest.
    assert_same_pixels(transform := make(), levels=0.5, sizes=((192, 113), (96, 160)))
    if not isinstance(getattr(transform[0], "fill", 0), tuple):
        assert_same_at_the_edges(transform)


@pytest.mark.parametrize("make", MOVES)
def test_masks(make):
    transform, data = make(), photograph(format="PNG", mode="L")
    mask = np.array(Image.open(io.BytesIO(data)))
    theirs = transform(image=np.dstack([mask] * 3), mask=mask)["mask"]
    ours = native(transform, target="mask")(data)[0].numpy()
    assert ours.shape == theirs.shape and (ours == theirs).mean() > 0.995


@pytest.mark.parametrize(
    "steps",
    [
        [A.Normalize(), A.HorizontalFlip(p=1), A.ToTensorV2()],
        [A.Normalize(0.5, 0.2, 200.0), A.CenterCrop(9, 9)],
        [A.ToFloat(), A.Transpose(p=1), A.ToTensorV2()],
        [A.Compose([A.ToTensorV2()])],
        [],
    ],
)
def test_conversions_are_exact(steps):
    assert_same_pixels(A.Compose(steps), levels=0)


def test_an_array_takes_the_features_layout():
    transform = A.Compose([A.Normalize()])
    ours = native(transform, layout="hwc")(photograph())
    assert ours.is_contiguous()
    assert_close(ours.permute(2, 0, 1), by_library(transform, photograph()), 0)
    with pytest.raises(ValueError, match="layout='hwc' can't apply"):
        native(A.Compose([A.ToTensorV2()]), layout="hwc")


@pytest.mark.parametrize("name", ["D4", "RandomRotate90"])
def test_turns(name):
    assert_same_outcomes(A.Compose([getattr(A, name)(p=1)]), 100, levels=0)


@pytest.mark.parametrize(
    "make",
    [
        step("RandomResizedCrop", (16, 20), (0.2, 0.9), (0.5, 3), p=0.8),
        step("RandomCrop", 20, 24),
        step("RandomCrop", 45, 24, pad_if_needed=True, pad_position="random"),
        step("PadIfNeeded", 50, 50, position="random"),
        step("SmallestMaxSize", [10, 20, 44]),
        step("D4"),
        step("Rotate", (-20, 70), p=0.6),
        step("Affine", (0.5, 1.1), rotate=(0, 30), shear=(-20, 5), balanced_scale=True),
        step("Affine", (0.6, 1.4), (-0.3, 0.1), keep_ratio=True),
        step("Affine", translate_px=(-2, 9)),
        step("ShiftScaleRotate"),
        step("RandomBrightnessContrast"),
        step("RandomGamma"),
        step("HueSaturationValue"),
        step("ColorJitter", (0.3, 2), (0.3, 2), (0, 2), (-0.1, 0.3)),
        step("GaussianBlur"),
        step("GaussianBlur", (3, 8), (1, 4)),
        step("CoarseDropout", (1, 5), (0.1, 0.4), (0.2, 0.3)),
        step("CoarseDropout", (2, 3), (4, 50), (1, 9), fill=(255, 0, 90)),
        *(
            step("CoarseDropout", (1, 2), (0.3, 0.6), (0.3, 0.6), fill=f)
            for f in ("random", "random_uniform")
        ),
    ],
)
def test_draws(make):
    assert_same_distribution(make(), count=700, size=(64, 30))


def test_draws_of_containers():
    choices = [
        A.CenterCrop(9, 9, p=0.1),
        A.Sequential([A.ToGray(p=0.5)], p=0.6),
        A.Transpose(p=0.3),
    ]
    steps = [A.OneOf(choices, p=0.8), A.Compose([A.VerticalFlip(p=0.7)], p=0.5)]
    assert_same_distribution(A.Compose(steps, p=0.9))


def test_dropout_after_normalising():
    steps = [A.Normalize(), A.CoarseDropout((1, 4), fill=2.5, p=0.7), A.ToTensorV2()]
    assert_same_distribution(A.Compose(steps), unit=1 / 58, count=700)


@pytest.mark.parametrize(
    "uncovered",
    [
        A.InvertImg(p=1),
        A.Rotate(only(20), crop_border=True, p=1),
        A.Rotate(only(20), cv2.INTER_LANCZOS4, p=1),
        A.Resize(30, 30, cv2.INTER_NEAREST_EXACT),
        A.ToGray(method="max", p=1),
        A.Normalize(normalization="image"),
        A.RandomBrightnessContrast(only(0.2), only(0), False, p=1),
        A.Sequential([A.Normalize(), A.GaussianBlur(only(5), only(1.5), p=1)], p=1),
    ],
)
def test_a_step_without_a_native_form_is_left_to_the_library(uncovered):
    transform = A.Compose([A.HorizontalFlip(p=1), uncovered, A.ToTensorV2()])
    assert not is_native(transform)
    assert_close(decoding(transform)(photograph()), by_library(transform, photograph()), 0)


def test_another_release_is_left_to_the_library(monkeypatch):
    monkeypatch.setattr(A, "__version__", "1.4.0")
    transform = A.Compose([A.Resize(31, 47)], seed=1440)
    assert not is_native(transform)
    assert torch.equal(decoding(transform)(photograph()), by_library(transform, photograph()))


def test_a_mask_follows_a_step_in_python(tmp_path):
    steps = [A.RandomCrop(60, 60), A.ElasticTransform(50, 5, 0, p=1), A.D4(), A.ToTensorV2()]
    data = photograph(format="PNG", mode="L")
    for record in with_its_mask(tmp_path / "a", A.Compose(steps), data, data, 5):
        assert torch.equal(record["image"][:1], record["mask"])


def test_holes_reach_a_mask_only_with_a_fill_for_it():
    white = photograph(format="PNG", mode="L")
    kept, marked = (A.Compose([A.CoarseDropout(fill=3, fill_mask=f, p=1)]) for f in (None, 3))
    assert torch.equal(native(kept, target="mask")(white), native(A.Compose([]))(white)[:1])
    assert torch.equal(native(marked, target="mask")(white), native(marked)(white)[:1])


def test_what_is_refused():
    with pytest.raises(ValueError, match=r"vision\.Augment"):
        native(A.Compose([A.HorizontalFlip()], bbox_params=A.BboxParams("coco")))
    with pytest.raises(ValueError, match="without its image"):
        native(A.Compose([A.Resize(9, 9)], mask_interpolation=cv2.INTER_LINEAR), target="mask")
    with pytest.raises(up.ParseError, match="CenterCrop of 200x9 is larger than the image"):
        native(A.Compose([A.CenterCrop(9, 200)]))(photograph())
