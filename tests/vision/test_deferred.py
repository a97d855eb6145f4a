"""Code on a deferred image, against the same code on a plain one. It needs only Pillow."""

import copy
import io
import pickle
import random

import numpy as np
import pytest
import torch
from data_sets import script
from pictures import encode, picture
from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFilter, ImageOps, ImageStat
from recipes import assert_close, by_library, decoding, photograph
from torch.utils.data import DataLoader, default_collate

import uringpipe as up
from uringpipe.engine import jpeg

ID = up.FixedLenFeature((), torch.int64)
BYTES = up.FixedLenFeature((), bytes)
AFFINE = Image.Transform.AFFINE


def written(path, images):
    with up.RecordWriter(path) as writer:
        for number, image in enumerate(images):
            writer.write({"image": image, "id": number})
    return path


def pipe_of(path, transform, **options):
    return up.ExamplePipe(
        path, {"id": ID, "image": up.ImageFeature(transform=transform)}, **options
    )


@pytest.fixture
def path(tmp_path):
    formats = "JPEG", "JPEG", "PNG", "WEBP"
    return written(tmp_path / "a", [photograph(60 + n, 50, formats[n % 4]) for n in range(8)])


LISTED = {
    "crop": lambda image: image.crop((3.4, 5, 70.6, 44)),
    "crop beyond": lambda image: image.crop((-9, -4, 170, 60)).crop((2, 1, 160, 50)),
    "default resize": lambda image: image.resize((41, 77)),
    **{f"resize {n}": lambda image, n=n: image.resize([67, 40], resample=n) for n in range(6)},
    **{f"transpose {n}": lambda image, n=n: image.transpose(n) for n in range(6)},
    "rotate": lambda image: image.rotate(31, Image.Resampling.BILINEAR, True, fillcolor="teal"),
    "rotate by 90": lambda image: image.rotate(90, expand=True),
    "shear": lambda image: image.transform((90, 80), AFFINE, (1, 0.3, 2, 0, 1, 0), 3, fillcolor=99),
    "gray and back": lambda image: image.convert("L").convert("RGB"),
    "point": lambda image: image.point(lambda level: level * 1.3 - 20).point(lambda v: v // 3),
    "table": lambda image: image.point(list(range(256 * len(image.mode)))[::-1]),
    "blur": lambda image: image.filter(ImageFilter.GaussianBlur(1.7)),
    "no blur": lambda image: image.filter(ImageFilter.GaussianBlur(0)).copy(),
    "solarize": lambda image: ImageOps.solarize(ImageOps.mirror(image), 100),
    "expand": lambda image: ImageOps.expand(image, (3, 7), "white"),
    "upright": lambda image: ImageOps.exif_transpose(copy.copy(image)),
    "equalize": lambda image: ImageOps.equalize(ImageOps.autocontrast(image)),
    **{
        name: lambda image, name=name: getattr(ImageEnhance, name)(image).enhance(1.4)
        for name in ("Brightness", "Color", "Contrast", "Sharpness")
    },
}


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("name", LISTED)
def test_it_lists_what_pillow_does(name, mode):
    classes = []

    def noting(image):
        result = LISTED[name](image)
        classes.extend([type(image), type(result)])
        return result

    ours = decoding(noting, mode="rgb" if mode == "RGB" else "gray")(photograph())
    assert Image.Image not in classes, "it asked for pixels"
    assert_close(ours, by_library(LISTED[name], photograph(), mode), 0.4)


def reads_a_pixel(image):
    small = image.resize((40, 30))
    return small.rotate(90 if small.getpixel((5, 5))[0] > small.getpixel((20, 15))[0] else 180)


def pastes_in_place(image):
    before = image.crop((0, 0, 30, 30))
    image.paste((255, 0, 0), (0, 0, 20, 20))
    image.paste(before, (50, 50))
    return image.crop((5, 5, 90, 90))


def draws_and_writes(image):
    image, earlier = image.copy(), image
    ImageDraw.Draw(image).line((0, 0, 60, 60), "red", 3)
    image.load()[3, 4] = 1, 2, 3
    image.putpixel((9, 1), (7, 7, 7))
    return ImageChops.difference(image, earlier)


def writes_in_its_array(image):
    pixels = np.array(image)
    pixels[:20] = 0
    return Image.blend(Image.fromarray(pixels), image.transpose(0), 0.5)


def makes_a_thumbnail(image):
    image.thumbnail((30, 30))
    return image


def saves_it(image):
    file = io.BytesIO()
    image.save(file, "PNG")
    return pickle.loads(pickle.dumps(copy.deepcopy(Image.open(file).convert("RGB"))))


AWKWARD = [
    reads_a_pixel,
    pastes_in_place,
    draws_and_writes,
    writes_in_its_array,
    makes_a_thumbnail,
    saves_it,
    lambda image: pickle.loads(pickle.dumps(image.crop((1, 1, 9, 9)))),
    lambda image: Image.merge("RGB", image.split()[::-1]),
    lambda image: image.convert("HSV").convert("RGB"),
    lambda image: image.resize((20, 20), box=(3.5, 2, 60, 70)).transpose(6),
    lambda image: image.resize((9, 9), reducing_gap=2.0).filter(ImageFilter.SHARPEN),
    lambda image: image.point(lambda level: level + int(ImageStat.Stat(image).mean[0]) // 9),
    lambda image: image if image.copy() == image and image != image.rotate(5) else None,
    lambda image: ImageOps.pad(image.crop((0, 0, 50, 20)), (50, 50)),
    lambda image: ImageEnhance.Contrast(image).enhance(2000),
    lambda image: image.reduce(2),
]


@pytest.mark.parametrize("code", AWKWARD)
def test_awkward_code_gets_what_it_would_get_in_plain_python(tmp_path, code):
    images = [photograph(), photograph(format="WEBP")]
    (batch,) = pipe_of(written(tmp_path / "a", images), code, batch_size=2)
    for ours, data in zip(batch["image"], images, strict=True):
        assert_close(ours, by_library(code, data), 0.1)


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_exif_tags_are_there(orientation):
    exif = Image.Exif()
    exif.update({274: orientation, 315: "Ada"})
    data = encode(picture(20, 30), exif=exif)

    def upright(image):
        image.info["note"] = 1
        turned = ImageOps.exif_transpose(image.resize((15, 10), 0))
        np.asarray(turned)
        assert turned.getexif()[315] == "Ada" and turned.info["note"] == 1
        return turned

    assert torch.equal(decoding(upright)(data), by_library(upright, data))


def test_an_image_that_is_kept_outlives_its_pipe(path):
    kept = {}  # by width, as the calls come in any order

    def keeping(image):
        kept[image.width] = image.crop((0, 0, 20, 20))
        return image.resize((4, 4))

    list(pipe_of(path, keeping, batch_size=2, threads=1))
    stored = [record["image"] for record in up.ExamplePipe(path, {"image": BYTES})]
    for width, data in zip(sorted(kept), stored, strict=True):
        assert np.array_equal(kept[width], Image.open(io.BytesIO(data)).crop((0, 0, 20, 20)))


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        (lambda image: 1 / 0, ZeroDivisionError, "division"),
        (lambda image: image.crop((9, 0, 3, 5)), ValueError, "less than 'left'"),
        (lambda image: image.resize((3, 3), 77), ValueError, "resampling filter"),
        (lambda image: image.resize((2**31, 2**31)), ValueError, "over the limit"),
    ],
)
def test_errors_are_the_codes_own_and_name_the_record(path, code, error, message):
    with pytest.raises(error, match=message) as caught:
        list(pipe_of(path, code, batch_size=2))
    assert "record 0" in caught.value.__notes__[0]


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize("reads", [False, True])
@pytest.mark.parametrize("way", ["feature", "pillow"])
def test_a_damaged_image_is_named_or_skipped(tmp_path, way, reads):
    def small(image):
        image = image.resize((4, 4))
        return Image.fromarray(np.array(image)) if reads else image

    path = written(tmp_path / "a", [photograph(), photograph()[:-200], b"?", photograph()])
    pipe = pipe_of(path, small, batch_size=4)
    if way == "pillow":
        features = {"id": ID, "image": up.ImageFeature(layout="pillow")}
        pipe = up.ExamplePipe(
            path, features, batch_size=4, transform=lambda r: r | {"image": small(r["image"])}
        )
    with pytest.raises(up.ParseError, match=r"record 1 .*key 'image': the JPEG image is truncated"):
        list(pipe)
    (batch,) = pipe.replace(on_error="skip")
    assert batch["id"].tolist() == [0, 3] and batch["image"].shape == (2, 3, 4, 4)


def views_and_more(image):
    views = [image.resize((8, 6)), image.crop((0, 0, 5, 5))]
    return {"views": views, "size": image.size, "half": image.width / 2, "name": image.mode}


def as_tensors(value):
    if isinstance(value, Image.Image):
        return torch.from_numpy(np.array(value)).permute(2, 0, 1)
    if isinstance(value, dict):
        return {key: as_tensors(each) for key, each in value.items()}
    return type(value)(map(as_tensors, value)) if isinstance(value, list | tuple) else value


@pytest.mark.parametrize("way", ["feature", "Decode", "rebatch", "workers"])
def test_a_batch_is_what_default_collate_makes(path, way):
    stored = up.ExamplePipe(path, {"id": ID, "image": BYTES})
    images = [Image.open(io.BytesIO(record["image"])).convert("RGB") for record in stored]
    expected = default_collate([as_tensors(views_and_more(image)) for image in images])
    feature = up.ImageFeature(transform=views_and_more)
    batches = {
        "feature": pipe_of(path, views_and_more, batch_size=8),
        "Decode": stored.replace(batch_size=8, transform=up.vision.Decode(feature)),
        "rebatch": up.rebatch(stored, 8, decode={"image": feature}),
        "workers": DataLoader(pipe_of(path, views_and_more, batch_size=8), None, num_workers=1),
    }
    (batch,) = batches[way]
    assert batch["image"].pop("name") == expected.pop("name")
    assert type(batch["image"]["views"]) is list
    torch.testing.assert_close(batch["image"], expected, atol=1, rtol=0)


def test_a_record_holds_what_the_code_returned(path):
    for records in (pipe_of(path, views_and_more), pipe_of(path, views_and_more).as_map()):
        result = next(iter(records))["image"]
        assert result["size"] == (60, 50) and type(result["views"]) is list
        assert [type(view) for view in result["views"]] == [torch.Tensor] * 2


def test_results_of_several_sizes_are_a_list(path):
    (batch,) = pipe_of(path, lambda image: (image, image.resize((2, 2))), batch_size=8)
    assert [image.shape[2] for image in batch["image"][0]] == list(range(60, 68))
    assert batch["image"][1].shape == (8, 3, 2, 2)


@pytest.mark.parametrize(("reads", "decodes"), [(False, 1), (True, 2)])
@pytest.mark.skipif(not jpeg.AVAILABLE, reason="this build has no libjpeg")
def test_many_views_share_their_decoding(tmp_path, reads, decodes):
    def ten(image):
        views = [image.crop((n, n, n + 9, n + 9)) for n in range(10)]
        return list(map(np.array, views)) if reads else views

    before = sum(jpeg.counts().values())
    (batch,) = pipe_of(written(tmp_path / "a", [photograph()] * 3), ten, batch_size=3)
    assert sum(jpeg.counts().values()) - before == 3 * decodes
    assert torch.equal(batch["image"][9][2], by_library(lambda x: x, photograph())[:, 9:18, 9:18])


def drawing(image):
    left, top = random.randrange(20), np.random.randint(20)
    return image.crop((left, top, left + 8, top + 8)).rotate(float(torch.rand(()) * 90))


def test_draws_depend_only_on_the_seed_the_epoch_and_the_record(path, backend):
    def pixels(batches):
        return {
            int(n): x.tolist() for b in batches for n, x in zip(b["id"], b["image"], strict=True)
        }

    pipe = pipe_of(path, drawing, batch_size=2)
    first = pixels(pipe.replace(threads=1))
    assert first == pixels(pipe.replace(threads=4, shuffle=True, batch_size=3))
    head = pixels([next(iter(pipe))])
    pipe.load_state_dict(pipe.state_dict())
    assert head | pixels(pipe) == first != pixels(pipe)


def prepare(record):
    image = record["image"]
    return {"image": image.crop((1, 2, 11, 22)), "width": image.width}


@pytest.mark.parametrize("way", ["pipe", "list", "rebatch", "Decode"])
def test_the_pipes_transform_gets_pillow_images(path, way):
    feature = up.ImageFeature(layout="pillow")
    pipe, decode = up.ExamplePipe(path, {"image": feature}), up.vision.Decode(feature)
    batches = {
        "pipe": pipe.replace(transform=prepare, batch_size=8),
        "list": map(default_collate, pipe.replace(transform=prepare, batch_size=8, collate=list)),
        "rebatch": up.rebatch(pipe, 8, transform=prepare),
        "Decode": up.ExamplePipe(
            path, {"image": BYTES}, batch_size=8, transform=lambda r: prepare(decode(r))
        ),
    }
    (batch,) = batches[way]
    whole = [record["image"] for record in up.ExamplePipe(path, {"image": up.ImageFeature()})]
    assert torch.equal(batch["image"], torch.stack([image[:, 2:22, 1:11] for image in whole]))
    assert batch["width"].tolist() == list(range(60, 68))


def test_pillow_images_become_tensors_only_in_a_batch(path):
    pipe = up.ExamplePipe(path, {"image": up.ImageFeature(layout="pillow")})
    whole = [record["image"] for record in up.ExamplePipe(path, {"image": up.ImageFeature()})]
    for batches in (pipe.replace(batch_size=8), up.rebatch(pipe, 8)):
        assert all(map(torch.equal, next(iter(batches))["image"], whole))
    for record, image in zip(DataLoader(pipe, None, num_workers=1), whole, strict=True):
        assert np.array_equal(np.asarray(record["image"].convert("RGB")), image.permute(1, 2, 0))


@pytest.mark.parametrize("mode", ["P", "RGBA", "L", "I;16"])
def test_unchanged_gives_code_the_files_own_mode(mode):
    image = Image.fromarray(picture(9, 12)).convert("L" if mode == "I;16" else mode).convert(mode)
    code = lambda image: (image.mode, image.transpose(1))  # noqa: E731
    found, pixels = decoding(code, mode="unchanged")(encode(image, "PNG"))
    assert found == mode
    assert np.array_equal(pixels.numpy().transpose(1, 2, 0), np.atleast_3d(image)[::-1])


@pytest.mark.parametrize("size", [(4, 4), None])
def test_a_batch_in_which_every_camera_is_missing(tmp_path, size):
    source = up.ExamplePipe(written(tmp_path / "a", [b""] * 2), {"image": BYTES})
    feature = up.ImageFeature(transform=lambda image: np.array(image.resize(size or image.size)))
    batches = up.rebatch(source, 2, decode={"image": feature})
    if size:
        assert torch.equal(next(iter(batches))["image"], torch.zeros(2, 3, 4, 4).byte())
    else:
        with pytest.raises(up.ParseError, match="zeros only if"):
            list(batches)


@pytest.mark.parametrize(
    ("raw", "axes"),
    [
        ((6, 8, 3), (0, 1, 2)),
        ((3, 6, 8), (2, 0, 1)),
        ((-1, 8, 3), (0, 1, 2)),
        (("height", "width", 3), (0, 1, 2)),
        (("height", 8, 3), (0, 1, 2)),
        ("shape", (2, 0, 1)),
    ],
)
@pytest.mark.parametrize("how", [{}, {"transform": ImageOps.flip}, {"mode": "gray"}])
def test_raw_pixels(tmp_path, raw, axes, how):
    images = [picture(6, 8, seed) for seed in range(3)]
    with up.RecordWriter(tmp_path / "a") as writer:
        for image in images:
            stored = image.transpose(axes)
            writer.write(
                {"image": stored.tobytes(), "height": 6, "width": 8, "shape": stored.shape}
            )
    (batch,) = up.ExamplePipe(
        tmp_path / "a", {"image": up.ImageFeature(raw=raw, **how)}, batch_size=3
    )
    code, mode = how.get("transform", lambda x: x), "L" if "mode" in how else "RGB"
    for ours, image in zip(batch["image"], images, strict=True):
        assert torch.equal(ours, by_library(code, encode(image, "PNG"), mode))


def test_raw_pixels_of_other_kinds(tmp_path):
    def read(pixels, **how):
        feature = up.ImageFeature(layout="hwc", **{"raw": pixels.shape, **how})
        path = written(tmp_path / "a", [pixels.tobytes()] * 2)
        return list(up.ExamplePipe(path, {"image": feature}))[1]["image"].numpy()

    bands = np.random.default_rng(0).integers(0, 256, (9, 7, 5), np.uint8)
    assert np.array_equal(read(bands[..., 0]), bands[..., [0, 0, 0]])
    assert np.array_equal(read(bands[..., :4]), bands[..., :3])
    assert np.array_equal(
        read(bands, mode="unchanged", size=(3, 3), crop="center"), bands[3:6, 2:5]
    )
    with pytest.raises(up.ParseError, match="5 bands, so it needs mode='unchanged'"):
        read(bands)
    with pytest.raises(up.ParseError, match=r"record 0 .*315 bytes aren't pixels of shape"):
        read(bands, raw=(9, 7, 3))
    with pytest.raises(ValueError, match="Decode can't read"):
        up.vision.Decode(up.ImageFeature(raw="shape"))


def test_a_jpeg_needs_no_opencv(path):
    code = """
        import sys
        sys.modules["cv2"] = None
        import uringpipe as up
        crop = up.ImageFeature((8, 8), crop="random_resized", flip=True)
        own = up.ImageFeature(transform=lambda image: image.resize((8, 8)), key="image")
        (batch,) = up.ExamplePipe(sys.argv[1], {"image": crop, "own": own}, batch_size=8)
        assert batch["image"].shape == batch["own"].shape == (8, 3, 8, 8)
    """
    script(code, path)
