"""Cropped JPEG decodes against whole ones, for unusual sampling factors too."""

import cv2
import jpegs
import numpy as np
import oracle
import pytest
from data_sets import write

import uringpipe as up
from uringpipe.engine import jpeg

pytestmark = pytest.mark.skipif(not jpeg.AVAILABLE, reason="this build has no libjpeg")


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("mode", ["rgb", "gray"])
@pytest.mark.parametrize("luma", [h_v for (h_v,) in jpegs.samplings(1)], ids=str)
def test_a_reduced_crop_is_part_of_opencvs_reduced_image(tmp_path, luma, mode, progressive):
    data = jpegs.noise(192, 448, [luma, (1, 1), (1, 1)], progressive)
    path = write(tmp_path / "a", [oracle.example({"image": [data]})] * 6)
    for shrink in (2, 4, 8):
        kind = "COLOR" if mode == "rgb" else "GRAYSCALE"
        flag = getattr(cv2, f"IMREAD_REDUCED_{kind}_{shrink}")
        whole = np.atleast_3d(cv2.imdecode(np.frombuffer(data, np.uint8), flag))[..., ::-1]
        height, width = 150 // shrink, 250 // shrink
        feature = up.ImageFeature(
            (height, width), resize=192 // shrink, crop="random", mode=mode, layout="hwc"
        )
        for record in up.ExamplePipe(path, {"image": feature}):
            crop = record["image"].numpy()
            corners = np.argwhere((whole == crop[0, 0]).all(2))
            assert any(
                np.array_equal(whole[y : y + height, x : x + width], crop) for y, x in corners
            ), shrink


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize(("components", "step"), [(1, 1), (3, 1), (4, 97)])
def test_every_pixel_of_a_region_is_written(components, step, progressive):
    rng = np.random.default_rng(0)
    for factors in jpegs.samplings(components)[::step]:
        height, width = rng.integers(40, 100, 2).tolist()
        data = memoryview(jpegs.noise(height, width, factors, progressive))
        for shrink, channels in [(s, c) for s in (1, 2, 4, 8) for c in (1, 3)]:
            rows, columns = -(-height // shrink), -(-width // shrink)
            whole = np.zeros((rows, columns, channels), np.uint8)
            jpeg.decode_region(data, shrink, (0, 0, rows, columns), whole)
            inner = sorted(rng.choice(columns + 1, 2, replace=False).tolist())
            for left, right in (inner, (0, columns // 2), (columns // 2, columns)):
                top, bottom = sorted(rng.choice(rows + 1, 2, replace=False).tolist())
                canvas, region = ~whole, np.s_[top:bottom, left:right]
                jpeg.decode_region(data, shrink, (top, left, bottom, right), canvas)
                assert np.array_equal(canvas[region], whole[region]), (factors, shrink, region)
