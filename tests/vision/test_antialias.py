"""`antialias=True` against Pillow's own resizing, with torchvision's arithmetic around it."""

import io

import numpy as np
import pytest
from pictures import encode, picture
from PIL import Image

import uringpipe as up

FILTERS = {
    "nearest": Image.Resampling.NEAREST,
    "linear": Image.Resampling.BILINEAR,
    "cubic": Image.Resampling.BICUBIC,
    "area": Image.Resampling.BOX,
}


def decoded(data, **how):
    feature = up.ImageFeature(antialias=True, layout="hwc", **how)
    return np.squeeze(up.vision.Decode(feature)({"image": data})["image"].numpy()).astype(int)


def validation(image, shorter, side, resampling):
    size = [int(shorter * length / min(image.size)) for length in image.size]
    left, top = (round((length - side) / 2) for length in size)
    return image.resize(size, resampling).crop((left, top, left + side, top + side))


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("interpolation", FILTERS)
def test_it_is_pillows_resizing_over_many_sizes(interpolation, format):
    rng = np.random.default_rng(0)
    for _ in range(40):
        height, width = rng.integers(3, 400, 2).tolist()
        pixels = rng.integers(0, 2, (height, width, 3), np.uint8) * 255
        data = encode(pixels, format, quality=95, compress_level=0)
        mode = str(rng.choice(["rgb", "rgb", "gray"]))
        image = Image.open(io.BytesIO(data)).convert("RGB" if mode == "rgb" else "L")
        shorter, side, other = sorted(rng.integers(4, 120, 3).tolist(), reverse=True)
        how, resampling = {"interpolation": interpolation, "mode": mode}, FILTERS[interpolation]
        for found, expected in (
            (decoded(data, size=(side, other), **how), image.resize((other, side), resampling)),
            (
                decoded(data, size=(side, side), resize=shorter, crop="center", **how),
                validation(image, shorter, side, resampling),
            ),
        ):
            difference = np.abs(found - np.asarray(expected))
            assert difference.mean() < 0.2 and difference.max() <= 2, (height, width, shorter, side)


@pytest.mark.parametrize(("width", "left"), [(383, 80), (381, 78), (382, 79)])
def test_a_centre_crop_rounds_its_offset_to_even(width, left):
    data = encode(picture(256, width))
    whole = np.asarray(Image.open(io.BytesIO(data)))
    found = decoded(data, size=(224, 224), resize=256, crop="center")
    assert np.array_equal(found, whole[16:240, left : left + 224])


def test_deep_pixels_keep_their_type():
    deep = np.arange(48 * 64, dtype=np.uint16).reshape(48, 64) * 20
    expected = Image.fromarray(deep.astype(np.float32)).resize((9, 7), FILTERS["linear"])
    found = decoded(encode(deep, "PNG"), size=(7, 9), mode="unchanged")
    assert np.abs(found - np.asarray(expected)).max() <= 1
