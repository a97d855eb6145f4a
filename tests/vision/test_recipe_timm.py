"""What timm's `create_transform` makes, against timm."""

import io

import pytest
import torch
from PIL import Image
from recipes import (
    assert_close,
    assert_same_distribution,
    assert_same_outcomes,
    assert_same_pixels,
    by_library,
    decoding,
    native,
    photograph,
    torchvision_module,
)

pytestmark = pytest.mark.torchvision

torchvision_module("torchvision")
data = torchvision_module("timm.data")
policies = torchvision_module("timm.data.auto_augment")
LEVEL = 1 / 255 / 0.226


@pytest.mark.parametrize(
    "options",
    [
        *({"interpolation": name} for name in ("nearest", "bicubic", "box", "hamming", "lanczos")),
        {"crop_mode": "squash", "crop_pct": 0.9},
        {"crop_mode": "border", "crop_pct": 1.0},
        {"input_size": (3, 40, 70)},
        {"crop_border_pixels": 7},
        {"is_training": True, "no_aug": True},
    ],
    ids=str,
)
def test_evaluation(options):
    transform = data.create_transform(**{"input_size": 64, **options})
    assert_same_pixels(transform, levels=0.1, unit=LEVEL)


def test_bytes_for_the_prefetcher():
    transform = data.create_transform(64, use_prefetcher=True)
    theirs = transform(Image.open(io.BytesIO(photograph())))  # an array, in older releases
    assert_close(native(transform)(photograph()), torch.as_tensor(theirs), 0.1)


@pytest.mark.parametrize("magnitude", [2, 9, 14])
@pytest.mark.parametrize("name", sorted(set(policies.NAME_TO_OP) - {"GaussianBlurRand"}))
def test_each_operation(name, magnitude):
    hparams = {"translate_const": 23, "img_mean": (124, 116, 104), "magnitude_max": 12}
    operation = policies.AugmentOp(name, 1.0, magnitude, hparams)
    assert_same_outcomes(operation, 40, levels=0.5 if name == "GaussianBlur" else 0.3)


@pytest.mark.parametrize(
    "options",
    [
        {"auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "bicubic", "re_prob": 0.25},
        {"auto_augment": "rand-m7-n3-p1-mstd101", "scale": (1, 1), "hflip": 0},
        {"auto_augment": "rand-m9-mstd4-n4-tweights", "scale": (1, 1)},
        {"auto_augment": "originalr", "scale": (1, 1)},
        {"auto_augment": "3a", "color_jitter": 0.3, "scale": (1, 1)},
        {"color_jitter_prob": 0.8, "grayscale_prob": 0.2, "gaussian_blur_prob": 0.5, "vflip": 0.3},
        *(
            {"re_prob": 0.9, "re_mode": mode, "re_count": 3, "color_jitter": None, "scale": (1, 1)}
            for mode in ("const", "rand", "pixel")
        ),
        *({"train_crop_mode": mode, "color_jitter": None} for mode in ("rkrc", "rkrr")),
    ],
    ids=str,
)
def test_draws(options):
    transform = data.create_transform(24, is_training=True, **options)
    assert_same_distribution(transform, unit=LEVEL, count=600)


def test_a_magnitude_that_grows_during_training_is_followed():
    policy = policies.RandAugment([policies.AugmentOp("Brightness", 1.0, 0)], 1)
    ours = native(policy)
    dark = ours(photograph())
    policy.ops[0].magnitude = 9
    assert_close(bright := ours(photograph()), by_library(policy, photograph()), 0.1)
    assert bright.sum() > 5 * dark.sum()


def test_augmix_runs_in_python_with_the_records_draws():
    transform = data.create_transform(32, is_training=True, auto_augment="augmix-m5-w2-d1")
    image, again, other = (decoding(transform)(photograph(), seed) for seed in (0, 0, 1))
    assert torch.equal(image, again) and not torch.equal(image, other)
    assert image.shape == (3, 32, 32) and image.dtype == torch.float32
