"""Without `antialias`, pixels are those of release 0.1, which made tests/samples/images/."""

import numpy as np
import pytest
from data_sets import ROOT

import uringpipe as up

SAMPLES = ROOT / "tests/samples/images"

SETTINGS = {
    "stretch": {"size": (21, 13)},
    "shorter": {"resize": 15},
    "center": {"size": (15, 15), "crop": "center"},
    "resize and center": {"size": (15, 15), "resize": 70, "crop": "center"},
}


def pixels(name, way):
    feature = up.ImageFeature(**SETTINGS[name], antialias=False)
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
