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


def decoded(data, seed, **how):
    decode = up.vision.Decode(up.ImageFeature(antialias=False, **how))
    return decode({"image": data}, np.random.default_rng(seed))["image"].numpy()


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
            (height, width),
            resize=192 // shrink,
            crop="random",
            mode=mode,
            layout="hwc",
            antialias=False,
        )
        for record in up.ExamplePipe(path, {"image": feature}):
            crop = record["image"].numpy()
            corners = np.argwhere((whole == crop[0, 0]).all(2))
            assert any(
                np.array_equal(whole[y : y + height, x : x + width], crop) for y, x in corners
            ), shrink


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize(("components", "step"), [(1, 1), (3, 1), (4, 97)])
def test_a_crop_is_part_of_the_whole_at_every_sampling(components, step, progressive):
    rng = np.random.default_rng(0)
    for factors in jpegs.samplings(components)[::step]:
        shape = 8 * rng.integers(5, 13, 2)
        data = memoryview(jpegs.noise(*shape.tolist(), factors, progressive))
        for shrink, mode in [(s, m) for s in (1, 2, 4, 8) for m in ("gray", "rgb")]:
            how = {"resize": int(min(shape)) // shrink, "mode": mode, "layout": "hwc"}
            whole = decoded(data, 0, **how)
            height, width = rng.integers(1, shape // shrink + 1).tolist()
            for seed in rng.integers(1000, size=3).tolist():
                # The same draws over a ramp of that size tell where the crop lies.
                ramp = np.indices(whole.shape[:2], np.uint8)[[0, 1, 1]]
                crop = {"size": (height, width), "crop": "random"}
                place = (
                    crop | how | {"resize": min(ramp.shape[1:]), "mode": "rgb", "raw": ramp.shape}
                )
                top, left, _ = decoded(ramp.tobytes(), seed, **place)[0, 0]
                expected = whole[top:, left:][:height, :width]
                assert np.array_equal(decoded(data, seed, **crop, **how), expected), (
                    factors,
                    shrink,
                )
