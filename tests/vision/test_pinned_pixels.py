"""Crops, flips and pixels are those of release 0.1, which made tests/samples/images/."""

import numpy as np
import pytest
from data_sets import ROOT

import uringpipe as up

SAMPLES = ROOT / "tests/samples/images"

RESIZED = {"size": (14, 18), "crop": "random_resized", "flip": True}
SETTINGS = {
    **{name: RESIZED | {"interpolation": name} for name in ("nearest", "linear", "cubic", "area")},
    **{
        f"enlarged {name}": RESIZED | {"scale": (0.002, 0.01), "interpolation": name}
        for name in ("linear", "cubic", "area")
    },
    "no try fits": RESIZED | {"scale": (0.9, 1), "ratio": (3, 4)},
    "gray": RESIZED | {"mode": "gray"},
    "hwc": RESIZED | {"layout": "hwc"},
    "stretch": {"size": (21, 13)},
    "shorter": {"resize": 15},
    "center": {"size": (15, 15), "crop": "center"},
    "resize and center": {"size": (15, 15), "resize": 70, "crop": "center"},
    "random": {"size": (13, 17), "crop": "random", "flip": True},
    "padded": {"size": (16, 21), "resize": 13, "crop": "random", "flip": True},
}


def pixels(name, way):
    feature = up.ImageFeature(**SETTINGS[name])
    spec, transform = (
        (feature, None)
        if way == "feature"
        else (up.FixedLenFeature((), bytes), up.vision.Decode(feature))
    )
    pipe = up.ExamplePipe(SAMPLES / "part-00000", {"image": spec}, transform=transform, seed=5)
    pipe.set_epoch(2)
    return np.concatenate([record["image"].numpy().ravel() for record in pipe])


@pytest.mark.parametrize("way", ["feature", "transform"])
def test_every_setting_keeps_its_pixels_within_one_level(way):
    with np.load(SAMPLES / "pixels-0.1.npz") as pinned:
        for name in SETTINGS:
            assert np.abs(pixels(name, way).astype(int) - pinned[f"{name}, {way}"]).max() <= 1, name
