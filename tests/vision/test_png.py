"""PNGs are decoded natively wherever images are, to the pixels that Pillow gives."""

import io

import cv2
import numpy as np
import pytest
import torch
from data_sets import until_error
from pictures import encode, picture
from PIL import Image

import uringpipe as up
from uringpipe.vision import pillow


def mask(classes, height=37, width=53):
    """Even areas with ragged edges, and a band of noise."""
    rng = np.random.default_rng(classes)
    values = rng.integers(0, classes, (height // 9 + 1, width // 11 + 1), np.uint8)
    values = values.repeat(9, 0).repeat(11, 1)[:height, :width].copy()
    values[20:23] = rng.integers(0, classes, (3, width))
    return values


def with_palette(classes):
    image = Image.fromarray(mask(classes))
    image.putpalette(list(range(3 * classes)))
    return encode(image, "PNG")


def filtered(pixels, name):
    flags = [cv2.IMWRITE_PNG_FILTER, getattr(cv2, f"IMWRITE_PNG_FILTER_{name}")]
    return cv2.imencode(".png", pixels, flags)[1].tobytes()


MASKS = [with_palette(classes) for classes in (2, 4, 16, 80)]
MASKS += [filtered(mask(200), name) for name in ("NONE", "SUB", "UP", "AVG", "PAETH")]


def read(folder, images, feature, **options):
    with up.RecordWriter(folder / "a") as writer:
        for image in images:
            writer.write({"image": image})
    return up.ExamplePipe(folder / "a", {"image": feature}, **options)


@pytest.mark.parametrize("size", [None, (37, 53), (74, 106)])
def test_masks_keep_their_numbers_without_pillow(tmp_path, monkeypatch, size):
    expected = torch.from_numpy(np.stack([Image.open(io.BytesIO(data)) for data in MASKS]))
    expected = (
        expected.repeat_interleave(2, 1).repeat_interleave(2, 2) if size == (74, 106) else expected
    )
    monkeypatch.delattr(pillow, "decode")
    feature = up.ImageFeature(size, mode="unchanged", interpolation="nearest")
    (batch,) = read(tmp_path, MASKS, feature, batch_size=len(MASKS))
    assert torch.equal(torch.cat(list(batch["image"])), expected)
    decode = up.vision.Decode(feature)
    assert torch.equal(torch.cat([decode({"image": data})["image"] for data in MASKS]), expected)


@pytest.mark.parametrize("layout", ["chw", "hwc"])
@pytest.mark.parametrize("size", [None, (37, 53)])
def test_formats_may_be_mixed_in_a_batch(tmp_path, size, layout):
    photo = picture()[:37, :53]
    images = [encode(photo, "PNG"), encode(photo), MASKS[3], encode(photo[::-1], "PNG"), MASKS[4]]
    (batch,) = read(tmp_path, images, up.ImageFeature(size, layout=layout), batch_size=5)
    for data, image in zip(images, batch["image"], strict=True):
        pixels = image.permute(1, 2, 0) if layout == "chw" else image
        assert np.array_equal(pixels, Image.open(io.BytesIO(data)).convert("RGB"))


def test_a_damaged_png_is_named_and_costs_no_other(tmp_path):
    images = [*MASKS[:3], MASKS[8][:-40], *MASKS[4:]]
    pipe = read(tmp_path, images, up.ImageFeature(mode="unchanged"))
    before, error = until_error(pipe)
    assert len(before) == 3 and isinstance(error, up.ParseError) and "record 3" in str(error)
    with pytest.warns(UserWarning, match="Skipped"):
        (batch,) = pipe.replace(on_error="skip", batch_size=9)
    assert np.array_equal(batch["image"][3][0], mask(200)) and len(batch["image"]) == 8
