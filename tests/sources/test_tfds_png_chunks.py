"""PNGs whose gamma or transparency changes what TensorFlow makes of them."""

import io

import numpy as np
import pytest
from PIL import Image, PngImagePlugin
from test_tfds_features import image, one_split

import uringpipe as up

COLOURS = np.uint8([[[255, 0, 0], [10, 200, 30], [0, 0, 255], [77, 77, 77]]])


def saved(mode, gamma=None, **options):
    picture, chunks, file = Image.fromarray(COLOURS), PngImagePlugin.PngInfo(), io.BytesIO()
    if mode == "P":
        picture = Image.frombytes("P", (4, 1), bytes(range(4)))
        picture.putpalette(COLOURS.tobytes())
    if gamma:
        chunks.add(b"gAMA", gamma.to_bytes(4, "big"))
    picture.convert(mode).save(file, "PNG", pnginfo=chunks, **options)
    return file.getvalue()


def with_alpha(*opacities):
    return np.dstack([COLOURS, [opacities]])[0].T.tolist()


# What tf.image.decode_image of TensorFlow 2.22 gives, by channel.
CASES = [
    (saved("RGB"), 1, [[76, 123, 29, 77]]),
    (saved("RGB", gamma=45455), 1, [[147, 157, 95, 77]]),
    (saved("P", gamma=45455), 1, [[147, 157, 95, 77]]),
    (saved("RGB", gamma=45455), 3, COLOURS[0].T.tolist()),
    (saved("RGB", transparency=(0, 0, 255)), 4, with_alpha(255, 255, 0, 255)),
    (saved("RGB", transparency=(0, 0, 255)), None, COLOURS[0].T.tolist()),
    (saved("P", transparency=b"\x00\x80"), None, with_alpha(0, 128, 255, 255)),
    (saved("L", transparency=77), 4, [[76, 124, 29, 77]] * 3 + [[255, 255, 255, 0]]),
]


@pytest.mark.parametrize("data, channels, expected", CASES, ids=range(len(CASES)))
def test_a_png_gives_what_tensorflow_gives(tmp_path, data, channels, expected):
    folder = one_split(tmp_path, {"x": image(1, 4, channels)}, [{"x": [data]}])
    (record,) = up.TfdsPipe(folder, "train")
    assert record["x"][:, 0].tolist() == expected
