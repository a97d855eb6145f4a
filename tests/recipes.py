"""Compares a recipe, as uringpipe runs it, with the same recipe in its own library."""

import functools
import importlib
import importlib.util
import io
import random
import re
import warnings

import numpy as np
import pytest
import torch
from matplotlib.cbook import get_sample_data
from pictures import encode
from PIL import Image

import uringpipe as up
from uringpipe.vision import recipe
from uringpipe.vision.steps import is_albumentations

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# What the libraries say of an image that is too small for a step.
_REFUSALS = "CropSizeError|Padding size should be less|boolean index did not match"


@functools.cache
def torchvision_module(name):
    if not importlib.util.find_spec(name.partition(".")[0]):
        pytest.skip(f"{name} is not installed", allow_module_level=True)
    importlib.import_module("torchvision_import")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return importlib.import_module(name)


@functools.cache
def photograph(width=150, height=113, format="JPEG", mode="RGB"):
    """A portrait of Grace Hopper, from the U.S. Navy, that comes with Matplotlib."""
    with Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)) as image:
        small = image.resize((width, height), Image.Resampling.LANCZOS, (0, 60, 512, 450))
    return encode(small, format, mode, **({"quality": 92} if format == "JPEG" else {}))


def by_library(transform, data, mode="RGB"):
    """As an ImageFolder would give it, but as a [C, H, W] tensor."""
    image = Image.open(io.BytesIO(data)).convert(mode)
    if is_albumentations(transform):
        result = transform(image=np.array(image))["image"]
    else:
        try:
            result = transform(image)
        except (OverflowError, ValueError) as error:
            if re.search("out of bounds for uint8|bits must be between", str(error)):
                pytest.skip("this older release fails here, beside today's NumPy or Pillow")
            raise
    if isinstance(result, torch.Tensor):
        return result.as_subclass(torch.Tensor)
    return torch.from_numpy(np.atleast_3d(np.array(result))).permute(2, 0, 1)


def decoding(transform, **how):
    """A function of an image and a seed."""
    decode = up.vision.Decode(up.ImageFeature(transform=transform, **how))
    return lambda data, seed=0: decode({"image": data}, np.random.default_rng(seed))["image"]


def is_native(transform, **how):
    return recipe.native(up.ImageFeature(transform=transform, **how)) is not None


def native(transform, **how):
    """As `decoding`, for a transform that has a program for all its steps."""
    run = decoding(transform, **how)
    assert is_native(transform, **how)
    return run


def with_its_mask(path, transform, image, mask, count):
    """Records of an image and its mask, each with draws of its own."""
    with up.RecordWriter(path) as writer:
        for _ in range(count):
            writer.write({"image": image, "mask": mask})
    names = "image", "mask"
    return up.ExamplePipe(path, {n: up.ImageFeature(transform=transform, target=n) for n in names})


def seed_library(transform):
    random.seed(1), np.random.seed(1), torch.manual_seed(1)
    if is_albumentations(transform):
        transform.set_random_seed(1)


def assert_close(ours, theirs, levels=1.0, shift=0.25, unit=1):
    """`unit` is what one level of 255 comes to in these values."""
    assert (type(ours), ours.dtype, ours.shape) == (torch.Tensor, theirs.dtype, theirs.shape)
    difference = (ours.double() - theirs.double()) / unit
    assert difference.abs().mean() <= levels
    assert abs(difference.mean()) <= shift


def assert_same_pixels(transform, levels=0.3, unit=1, shift=0.25, sizes=((150, 113), (97, 160))):
    """For a recipe whose draws can have only one result."""
    ours = native(transform)
    for size in sizes:
        data = photograph(*size)
        assert_close(ours(data), by_library(transform, data), levels, shift, unit)


def assert_same_at_the_edges(transform, unit=1):
    """On tiny images, and on a gray one. If the library refuses one, we needn't."""
    ours, gray = native(transform), native(transform, mode="gray")
    cases = [(ours, photograph(*size, "PNG"), "RGB") for size in ((1, 1), (2, 5), (9, 3))]
    for run, data, mode in [*cases, (gray, photograph(), "L"), (ours, photograph(mode="L"), "RGB")]:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                theirs = by_library(transform, data, mode)
        except Exception as error:
            if re.search(_REFUSALS, f"{type(error).__name__}: {error}"):
                continue
            raise
        if theirs.shape != (1, 1, 3):  # albumentations' ToGray loses a single pixel's axes
            assert_close(run(data), theirs, 1.0, 1.0, unit)


def _traits(images):
    """Numbers that between them follow an image's size, colours, sharpness and places."""
    rows = []
    for image in images:
        pixels = image.double().numpy()
        _, height, width = pixels.shape
        halves = (
            pixels[:, : height // 2],
            pixels[..., : width // 2],
            pixels[:, : height // 3, width // 3 :],
        )
        edges = [np.abs(np.diff(pixels, axis=axis)).mean() for axis in (1, 2)]
        means = [part.mean() for part in (*pixels, *halves)]
        spread = pixels.std(), np.abs(pixels[0] - pixels[-1]).mean(), 255 * (pixels == 0).mean()
        rows.append([height, width, *means, means[-2] - pixels.mean(), *spread, *edges])
    return np.sort(rows, axis=0).T


def assert_same_distribution(transform, unit=1, count=1000, size=(40, 30), run=native):
    """A two-sample Kolmogorov-Smirnov test of each trait, which forgives a third of a level."""
    data, ours = photograph(*size, "PNG"), run(transform)
    seed_library(transform)
    theirs = _traits(by_library(transform, data) / unit for _ in range(count))
    for a, b in zip(_traits(ours(data, seed) / unit for seed in range(count)), theirs, strict=True):
        ranks = np.arange(1, count + 1)
        gap = max(
            (ranks - np.searchsorted(y, x + 1 / 3, "right")).max() for x, y in ((a, b), (b, a))
        )
        assert gap / count < 2.2 * np.sqrt(2 / count)  # one in ten thousand, by chance


def assert_same_outcomes(transform, count, levels=0.5, size=(64, 48)):
    """For a recipe with few results: each of ours is one of the library's, and none is missing."""
    data, ours = photograph(*size), native(transform)
    seed_library(transform)
    sets = (
        {each.numpy().tobytes(): each for each in results}.values()
        for results in (
            (ours(data, seed) for seed in range(count)),
            (by_library(transform, data) for _ in range(count)),
        )
    )
    a, b = (torch.stack([image.flatten().float() for image in each]) for each in sets)
    distances = torch.cdist(a, b, p=1) / a.shape[1]
    assert distances.amin(0).max() <= levels
    assert distances.amin(1).max() <= levels
