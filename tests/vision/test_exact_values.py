"""mode="unchanged" gives the stored values, and a mask stays on its image."""

import importlib.util
import io
import sys

import cv2
import numpy as np
import pytest
import tifffile
import torch
from pictures import encode, picture
from PIL import Image

import uringpipe as up

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

LOSSLESS = [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000]


def noise(dtype, bands, size=(9, 11), high=None):
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype.kind == "f":
        return rng.normal(0, 99, (*size, bands)).astype(dtype)
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, high or limits.max, (*size, bands), dtype, endpoint=True)


def tiff(pixels, planes=False, **options):
    file, bands = io.BytesIO(), pixels.shape[2]
    options = {"photometric": "minisblack"} | options
    if bands > 1:
        options["planarconfig"] = "separate" if planes else "contig"
    stored = pixels[..., 0] if bands == 1 else pixels.transpose(2, 0, 1) if planes else pixels
    tifffile.imwrite(file, stored, **options)
    return file.getvalue()


def decoded(data, size=None, mode="unchanged", **options):
    feature = up.ImageFeature(size, mode=mode, **options)
    return up.vision.Decode(feature)({"image": data})["image"].numpy().transpose(1, 2, 0)


def is_exact(found, expected):
    return found.dtype == expected.dtype and np.array_equal(found, expected)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "f2", "f4", "f8"])
@pytest.mark.parametrize(
    "bands, options",
    [
        (1, {}),
        (1, {"photometric": "miniswhite"}),
        (3, {}),
        (3, {"photometric": "rgb"}),
        (4, {"photometric": "rgb", "extrasamples": ["unspecified"]}),
        (4, {"photometric": "rgb", "extrasamples": ["assocalpha"]}),
        (13, {}),
    ],
)
def test_a_tiff_keeps_its_values(dtype, bands, options):
    pixels = noise(dtype, bands)
    for more in (
        {},
        {"byteorder": ">", "compression": "zlib"},
        {"byteorder": ">", "bigtiff": True},
        {"planes": True, "tile": (16, 16), "compression": "zlib"},
    ):
        assert is_exact(decoded(tiff(pixels, **options, **more)), pixels), more


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_tiffs_orientation_is_ignored(orientation):
    tags = {"extratags": [(274, "H", 1, orientation, True)], "photometric": "rgb"}
    for dtype, mode in (("u1", "rgb"), ("u1", "unchanged"), ("u2", "unchanged")):
        assert is_exact(decoded(tiff(noise(dtype, 3), **tags), mode=mode), noise(dtype, 3))


@pytest.mark.parametrize("suffix", [".tiff", ".ppm", ".jp2", ".png"])
def test_16_bit_colour_needs_no_tifffile(suffix, monkeypatch):
    monkeypatch.setitem(sys.modules, "tifffile", None)
    pixels = noise("u2", 3, (64, 64))
    data = cv2.imencode(suffix, pixels[..., ::-1], LOSSLESS * (suffix == ".jp2"))[1].tobytes()
    assert is_exact(decoded(data), pixels)
    for cut in (len(data) // 2, 30):
        with pytest.raises(up.ParseError):
            decoded(data[:cut])


def test_a_missing_library_is_named(monkeypatch):
    data = tiff(noise("u2", 13))
    as_lzw = data.replace(b"\x03\x01\x03\0\x01\0\0\0\x01", b"\x03\x01\x03\0\x01\0\0\0\x05")
    if not importlib.util.find_spec("imagecodecs"):
        with pytest.raises(ModuleNotFoundError, match=r"imagecodecs.*uringpipe\[tiff\]"):
            decoded(as_lzw)
    monkeypatch.setitem(sys.modules, "tifffile", None)
    with pytest.raises(ModuleNotFoundError, match=r"tifffile.*uringpipe\[tiff\]"):
        decoded(data)


@pytest.mark.parametrize("bits, signed", [(15, False), (12, False), (12, True), (4, False)])
def test_a_jpeg_2000_keeps_its_scale(bits, signed):
    # The stream holds each value less half the range, and one byte of its header gives the range.
    dtype = np.dtype("u2" if bits > 8 else "u1")
    values = noise(dtype, 1, (32, 32), 2**bits - 1)
    stored = values[..., 0] + (2 ** (8 * dtype.itemsize - 1) - 2 ** (bits - 1))
    data = bytearray(encode(stored, "JPEG2000", no_jp2=True))
    data[42] = bits - 1 + 128 * signed
    expected = values.astype("i2") - 2 ** (bits - 1) if signed else values
    assert is_exact(decoded(bytes(data)), expected)


@pytest.mark.parametrize("greatest, dtype", [(100, "u1"), (4095, "u2")])
def test_a_ppm_keeps_its_scale(greatest, dtype):
    for kinds, pixels in (
        (b"52", noise(dtype, 1, high=greatest)),
        (b"63", noise(dtype, 3, high=99)),
    ):
        bodies = pixels.astype(f">{dtype}").tobytes(), " ".join(map(str, pixels.flat)).encode()
        for kind, body in zip(kinds, bodies, strict=True):
            assert is_exact(
                decoded(b"P%c\n# a scan\n11 9\n%d\n%b" % (kind, greatest, body)), pixels
            )


@pytest.mark.parametrize("dtype, bands", [("u2", 13), ("f4", 3), ("i1", 1), ("u1", 5)])
def test_what_is_no_picture_asks_for_unchanged(dtype, bands):
    with pytest.raises(up.ParseError, match=rf"TIFF image has {bands} band.*mode='unchanged'"):
        decoded(tiff(noise(dtype, bands)), mode="rgb")


def test_a_stack_of_pages_is_not_cut_to_its_first():
    tifffile.imwrite(file := io.BytesIO(), noise("u2", 13))
    with pytest.raises(up.ParseError, match="stack of several pages"):
        decoded(file.getvalue())


def test_a_12_bit_scan_is_not_blackened_in_silence():
    with pytest.raises(up.ParseError, match="mode='unchanged'"):
        decoded(encode(noise("u2", 1, high=4095)[..., 0], "PNG"), mode="gray")
    decoded(encode(noise("u2", 1)[..., 0], "PNG"), mode="gray")
    with pytest.raises(up.ParseError, match="mode='unchanged'"):
        decoded(tiff(noise("u2", 3, high=10000), photometric="rgb"), mode="rgb")
    decoded(tiff(noise("u1", 3, high=9), photometric="rgb"), mode="rgb")


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("interpolation", ["nearest", "linear"])
@pytest.mark.parametrize("dtype, bands", [("u1", 4), ("u2", 200), ("i2", 2), ("f8", 5)])
def test_each_band_is_cropped_and_resized_as_it_would_be_alone(
    dtype, bands, interpolation, antialias
):
    pixels = noise(dtype, bands, (30, 40))
    how = {"interpolation": interpolation, "antialias": antialias}
    feature = up.ImageFeature((12, 14), mode="unchanged", crop="random_resized", flip=True, **how)
    for seed in range(4):
        every, first, last = (
            up.vision.Decode(feature)({"image": tiff(part)}, np.random.default_rng(seed))["image"]
            for part in (pixels, pixels[..., :1], pixels[..., -1:])
        )
        assert every.shape == (bands, 12, 14) and every.numpy().dtype == pixels.dtype
        difference = every.double()[[0, -1]] - torch.cat([first.double(), last.double()])
        assert difference.abs().max() <= 1  # OpenCV rounds differently for several channels


@pytest.mark.parametrize("antialias", [False, True])
def test_the_nearest_pixel_is_the_same_for_every_dtype(antialias):
    pixels, how = (
        noise("u1", 1, (30, 40), 100),
        {"interpolation": "nearest", "antialias": antialias},
    )
    expected = decoded(tiff(pixels), (12, 50), **how)
    for dtype in ("i1", "u4", "i8", "f2"):
        assert is_exact(
            decoded(tiff(pixels.astype(dtype)), (12, 50), **how), expected.astype(dtype)
        )
    with pytest.raises(up.ParseError, match="interpolation='nearest'"):
        decoded(tiff(pixels.astype("i8")), (12, 50), antialias=antialias)


def read_pairs(tmp_path, image, mask):
    with up.RecordWriter(tmp_path / "a") as writer:
        for width in range(100, 112):
            data = encode(Image.fromarray(picture(67, width)).convert("L"), "PNG")
            writer.write({"image": data, "mask": data})
    return list(up.ExamplePipe(tmp_path / "a", {"mask": mask, "image": image}))


@pytest.mark.parametrize(
    "geometry",
    [{}, {"crop": "center"}, {"crop": "random", "resize": 50}, {"crop": "random_resized"}],
)
def test_a_mask_follows_its_antialiased_image(tmp_path, geometry):
    how = {"size": (40, 40), "interpolation": "nearest", **geometry}
    image = up.ImageFeature(**how, mode="gray", antialias=True)
    records = read_pairs(tmp_path, image, up.ImageFeature(**how, mode="unchanged"))
    assert all(torch.equal(record["image"], record["mask"]) for record in records)


@pytest.mark.parametrize("antialias", [False, True])
def test_a_mask_takes_its_images_rounding(tmp_path, antialias):
    how = {"size": (40, 40), "crop": "center", "resize": 50, "interpolation": "nearest"}
    image = up.ImageFeature(**how, mode="gray", antialias=antialias)
    records = read_pairs(tmp_path, image, up.ImageFeature(**how, target="mask"))
    assert all(torch.equal(record["image"], record["mask"]) for record in records)


@pytest.mark.parametrize("format", ["PNG", "GIF", "BMP", "TIFF"])
@pytest.mark.parametrize("antialias", [False, True])
def test_a_palettes_indices_are_never_blended(format, antialias):
    image = Image.fromarray(np.kron(np.eye(4), np.ones((5, 5))).astype("u1") * 9)
    image.putpalette([n * 7 % 256 for n in range(768)])
    found = decoded(encode(image, format, optimize=False), size=(33, 13), antialias=antialias)
    assert np.unique(found).tolist() == [0, 9]
