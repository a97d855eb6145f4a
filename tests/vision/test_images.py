"""ImageFeature and the mappers, against OpenCV and Pillow."""

import pickle
import struct

import albumentations as A
import cv2
import numpy as np
import pytest
import torch
from data_sets import until_error
from pictures import encode, picture
from PIL import Image
from torch.utils.data import DataLoader

import uringpipe as up
from uringpipe.engine import jpeg

INTERPOLATIONS = {
    "nearest": cv2.INTER_NEAREST,
    "linear": cv2.INTER_LINEAR,
    "cubic": cv2.INTER_CUBIC,
    "area": cv2.INTER_AREA,
}


def opencv_rgb(data):
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
    return cv2.cvtColor(cv2.imdecode(np.frombuffer(data, np.uint8), flags), cv2.COLOR_BGR2RGB)


def hwc(tensor):
    return tensor.permute(1, 2, 0).numpy()


def distance(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b)


@pytest.fixture
def read(tmp_path):
    def read(records, features, **options):
        with up.RecordWriter(tmp_path / "a") as writer:
            for record in records:
                writer.write(record if isinstance(record, dict) else {"image": record})
        features = features if isinstance(features, dict) else {"image": features}
        return up.ExamplePipe(tmp_path / "a", features, **options)

    return read


def rotated():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encode(picture(), exif=exif)


ODD = {
    "4:2:0": encode(picture()),
    "4:2:2": encode(picture(), subsampling=1),
    "4:4:4": encode(picture(), subsampling=0),
    "optimised": encode(
        np.random.default_rng(0).integers(0, 256, (150, 203, 3), np.uint8),
        quality=100,
        optimize=True,
    ),
    "restarts": encode(picture(), restart_marker_blocks=3),
    "progressive": encode(picture(), progressive=True),
    "gray": encode(picture(), mode="L"),
    "cmyk": encode(picture(), mode="CMYK"),
    "exif": rotated(),
    "padded": encode(picture()) + bytes(9),
    "png": encode(picture(), "PNG"),
    "alpha": encode(np.dstack([picture(), picture(seed=1)[..., 0]]), "PNG"),
    "palette": encode(picture(), "PNG", "P"),
    "16 bits": cv2.imencode(".png", picture().astype(np.uint16) * 257)[1].tobytes(),
    "16 bits gray": cv2.imencode(".png", picture()[..., 0].astype(np.uint16) * 257)[1].tobytes(),
    "webp": encode(picture(), "WEBP", lossless=True),
    "bmp": encode(picture(), "BMP"),
}


@pytest.mark.parametrize("name", ODD)
def test_odd_images(read, name):
    expected, tolerance = opencv_rgb(ODD[name]), 2 if name == "cmyk" else 0
    assert distance(hwc(up.vision.decode_image(ODD[name])), expected).max() <= tolerance
    gray = up.vision.decode_image(ODD[name], mode="gray", layout="hwc").numpy()
    assert distance(gray, cv2.cvtColor(expected, cv2.COLOR_RGB2GRAY)[..., None]).mean() < 1
    whole = hwc(up.vision.decode_image(ODD[name]))
    for record in read([ODD[name]] * 25, up.ImageFeature((33, 47), crop="random")):
        crop = hwc(record["image"])
        corners = np.argwhere((whole[:-32, :-46] == crop[0, 0]).all(2))
        assert any(np.array_equal(whole[y : y + 33, x : x + 47], crop) for y, x in corners)


def test_unchanged(read):
    indices = np.arange(24, dtype=np.uint8).reshape(4, 6, 1) % 5
    mask = Image.fromarray(indices[..., 0])
    mask.putpalette(list(range(255, 0, -1)))
    deep = np.arange(72, dtype=np.uint16).reshape(4, 6, 3) * 900
    rgba = np.arange(96, dtype=np.uint8).reshape(4, 6, 4)
    cases = [(encode(mask, "PNG"), indices), (encode(rgba, "PNG"), rgba)]
    cases += [(cv2.imencode(".png", d[..., ::-1])[1].tobytes(), d) for d in (deep, deep[..., :1])]
    feature = up.ImageFeature((8, 12), mode="unchanged", interpolation="nearest")
    for data, pixels in cases:
        decoded = hwc(up.vision.decode_image(data, mode="unchanged"))
        assert decoded.dtype == pixels.dtype and np.array_equal(decoded, pixels)
        (batch,) = read([data] * 2, feature, batch_size=2)
        assert np.array_equal(hwc(batch["image"][1]), pixels.repeat(2, 0).repeat(2, 1))
    with pytest.raises(up.ParseError, match="can't be stacked"):
        list(read([data for data, _ in cases], feature, batch_size=4))


@pytest.mark.parametrize("layout", ["chw", "hwc"])
@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
def test_at_full_scale_every_crop_is_decode_then_resize(read, interpolation, layout):
    data, how = ODD["4:2:0"], {"interpolation": interpolation, "layout": layout, "key": "image"}
    how["antialias"] = False
    whole = opencv_rgb(data)

    def resized(pixels, height, width):
        return cv2.resize(pixels, (width, height), interpolation=INTERPOLATIONS[interpolation])

    cases = {
        "stretch": (up.ImageFeature((90, 250), **how), resized(whole, 90, 250)),
        "shorter": (up.ImageFeature(resize=100, **how), resized(whole, 100, 135)),
        "center": (up.ImageFeature((50, 61), crop="center", **how), whole[50:100, 71:132]),
        "both": (
            up.ImageFeature((64, 64), resize=100, crop="center", **how),
            resized(whole, 100, 135)[18:82, 35:99],
        ),
        "small": (
            up.ImageFeature((160, 99), crop="center", **how),
            np.pad(whole[:, 52:151], [(5, 5), (0, 0), (0, 0)]),
        ),
        "fallback": (
            up.ImageFeature((80, 80), crop="random_resized", scale=(1, 1), ratio=(1, 1), **how),
            resized(whole[:, 26:176], 80, 80),
        ),
    }
    (batch,) = read([data], {name: case[0] for name, case in cases.items()}, batch_size=2)
    assert isinstance(batch["shorter"], list) and isinstance(batch["both"], torch.Tensor)
    for name, (_, expected) in cases.items():
        image = batch[name][0]
        assert image.is_contiguous()
        found = hwc(image) if layout == "chw" else image.numpy()
        is_exact = interpolation == "nearest" or name in ("center", "small")
        assert distance(found, expected).max() <= (not is_exact), name


@pytest.mark.parametrize("side", [40, 56, 112, 300])
@pytest.mark.parametrize("crop", [None, "center", "random", "random_resized"])
def test_a_reduced_jpeg_stays_near_its_full_decode(read, side, crop):
    # The PNG takes the same crop, and is never reduced.
    data = encode(picture(375, 500), quality=95)
    how = {
        "size": (side, side),
        "crop": crop,
        "flip": True,
        "resize": side + 9,
        "interpolation": "area",
        "antialias": False,
    }
    records = [{"jpeg": data, "png": encode(opencv_rgb(data), "PNG", compress_level=0)}] * 8
    (batch,) = read(records, dict.fromkeys(records[0], up.ImageFeature(**how)), batch_size=8)
    distances = distance(batch["jpeg"].numpy(), batch["png"].numpy()).mean((1, 2, 3))
    assert distances.max() < (12 if side < 100 else 5) and distances.mean() < 8


def test_random_crops_cover_their_ranges(read):
    rows, columns = np.indices((200, 250), np.uint8)
    ramp = encode(np.dstack([rows, columns, rows]), "PNG")
    feature = up.ImageFeature(
        (256, 256), crop="random_resized", scale=(0.2, 0.5), flip=True, interpolation="nearest"
    )
    (batch,) = read([ramp] * 200, feature, batch_size=200)
    y, x = batch["image"][:, 0, :, 0].float(), batch["image"][:, 1, 0].float()
    heights, widths = y[:, -1] - y[:, 0] + 1, (x[:, -1] - x[:, 0]).abs() + 1
    areas, ratios = heights * widths / 50_000, widths / heights
    assert 0.19 < areas.min() < 0.22 and 0.48 < areas.max() < 0.51
    assert 0.74 < ratios.min() < 0.78 and 1.29 < ratios.max() < 1.35
    assert y.min() < 3 and y.max() > 196 and 70 < (x[:, 0] > x[:, -1]).sum() < 130


def test_frames_share_a_crop_and_views_dont(read):
    crop = {"size": (16, 16), "crop": "random", "flip": True, "key": "frames"}
    features = {name: up.VarLenFeature(up.ImageFeature(**crop)) for name in "ab"}
    pipe = read([{"frames": [ODD["png"]] * n} for n in (3, 0, 2)], features)
    records, (batch,) = list(pipe.replace()), pipe.replace(batch_size=3)
    assert [record["a"].shape for record in records] == [(n, 3, 16, 16) for n in (3, 0, 2)]
    assert all(
        torch.equal(record["a"], row) for record, row in zip(records, batch["a"], strict=True)
    )
    first = records[0]
    assert torch.equal(first["a"][0], first["a"][2]) and not torch.equal(first["a"], first["b"])


def test_the_same_pixels_for_any_threads_workers_or_resume(read):
    features = {
        "id": up.FixedLenFeature((), torch.int64),
        "image": up.ImageFeature((32, 32), crop="random_resized", flip=True),
    }
    augment = up.vision.Augment(A.Compose([A.ColorJitter(p=1), A.GaussNoise(p=1)]))
    pipe = read(
        [{"id": i, "image": ODD["4:2:0"]} for i in range(12)],
        features,
        transform=augment,
        batch_size=3,
    )

    def pixels(batches):
        return {
            int(i): x.numpy().tobytes()
            for b in batches
            for i, x in zip(b["id"], b["image"], strict=True)
        }

    expected = pixels(pipe.replace(threads=1))
    assert (
        len(set(expected.values())) == 12
        and pixels(pipe.replace(threads=6, shuffle=True)) == expected
    )
    assert pixels(DataLoader(pipe.replace(), batch_size=None, num_workers=2)) == expected
    head = pixels([next(iter(pipe))])
    pipe.load_state_dict(pipe.state_dict())
    assert head | pixels(pipe) == expected != pixels(pipe)
    assert cv2.getNumThreads() == 1


def huge_jpeg():
    at = ODD["4:2:0"].index(b"\xff\xc0") + 5
    return ODD["4:2:0"][:at] + struct.pack(">HH", 60_000, 60_000) + ODD["4:2:0"][at + 4 :]


BAD = {
    "truncated": (ODD["4:2:0"][:-300], "truncated"),
    "cut header": (ODD["4:2:0"][:200], "decoded|known"),
    "cut png": (ODD["png"][:-3000], "truncated"),
    "text": (b"not an image", "no known image format"),
    "empty": (b"", "no known image format"),
    "huge jpeg": (huge_jpeg(), "limit"),
    "huge png": (encode(Image.new("1", (12_000, 12_000)), "PNG", compress_level=1), "limit"),
}


@pytest.mark.filterwarnings("ignore:Skipped", "ignore:Image size")
@pytest.mark.parametrize("name", BAD)
def test_bad_images_are_named_or_skipped_in_silence(read, capfd, name):
    data, cause = BAD[name]
    records = [{"id": i, "image": data if i == 3 else ODD["4:2:0"]} for i in range(5)]
    id, crop = up.FixedLenFeature((), torch.int64), up.ImageFeature((8, 8), crop="center")
    fused = read(records, {"id": id, "image": crop}, batch_size=2)
    mapped = read(
        records,
        {"id": id, "image": up.FixedLenFeature((), bytes)},
        batch_size=2,
        transform=up.vision.Decode(crop),
    )
    for pipe in (fused, mapped):
        batches, error = until_error(pipe)
        assert len(batches) == 1
        with pytest.raises(
            up.ParseError, match=f"/a: record 3 at byte offset .*'image'.*({cause})"
        ):
            raise error
        kept = list(pipe.replace(on_error="skip"))
        assert [batch["id"].tolist() for batch in kept] == [[0, 1], [2], [4]] and len(
            kept[1]["image"]
        ) == 1
    assert capfd.readouterr().err == ""


def test_a_jpeg_with_its_middle_missing(capfd):
    if not jpeg.AVAILABLE:
        pytest.skip("this build has no libjpeg")
    with pytest.raises(up.ParseError, match="premature end"):
        up.vision.decode_image(ODD["4:2:0"][:1500] + b"\xff\xd9")
    assert capfd.readouterr().err == ""


def test_decode_takes_each_form():
    data, expected = ODD["png"], torch.from_numpy(picture()).permute(2, 0, 1)
    tensor = torch.frombuffer(bytearray(data), dtype=torch.uint8)
    for value in (data, memoryview(data), tensor, tensor.numpy(), [tensor], [data]):
        record = {"image": value, "other": 1}
        assert (
            torch.equal(up.vision.Decode()(record)["image"], expected) and record["image"] is value
        )
    path, image = pickle.loads(pickle.dumps(up.vision.Decode(field=1)))(("path", data))
    assert path == "path" and torch.equal(image, expected)
    with pytest.raises(TypeError, match=r"encoded image.*leave Decode out; vision.Augment"):
        up.vision.Decode()({"image": expected})
    with pytest.raises(up.ParseError, match="raw pixels, give their shape"):
        up.vision.Decode()({"image": picture().tobytes()})


def test_mappers_in_spawned_workers_dont_repeat(read):
    pipe = read([ODD["png"]] * 8, up.FixedLenFeature((), bytes))
    mapped = pipe.map(up.vision.Decode()).map(
        up.vision.Augment(A.Compose([A.GaussNoise(p=1)], seed=1))
    )
    loader = DataLoader(
        mapped, num_workers=2, multiprocessing_context="spawn", persistent_workers=True
    )
    assert len({batch["image"].numpy().tobytes() for _ in range(2) for batch in loader}) == 16


@pytest.mark.parametrize("four_fields", [False, True])
def test_a_dropped_box_takes_its_mask_and_labels_along(four_fields):
    params = A.BboxParams("pascal_voc", label_fields=["classes"] if four_fields else None)
    compose = A.Compose([A.Crop(0, 0, 20, 30), A.HorizontalFlip(p=1)], bbox_params=params)
    boxes = torch.tensor([[25.0, 0, 35, 9], [2, 4, 8, 10], [10, 10, 30, 20]])
    masks = torch.arange(1, 4, dtype=torch.uint8).view(3, 1, 1).expand(3, 30, 40)
    image = torch.from_numpy(picture(30, 40)).permute(2, 0, 1)
    fields = dict(zip("wxyz", boxes.T, strict=True)) if four_fields else {"boxes": boxes}
    record = {
        "image": image,
        "mask": image[:1],
        "masks": masks,
        "n": torch.tensor([7, 8, 9]),
        "s": [b"a", b"b", b"c"],
    }
    augment = up.vision.Augment(
        compose, mask="mask", masks="masks", boxes=list(fields), labels=["n", "s"]
    )
    result = augment(record | fields)
    assert torch.equal(result["image"], image[..., :20].flip(2)) and torch.equal(
        result["mask"], result["image"][:1]
    )
    moved = torch.stack([result[name] for name in fields], 1).view(-1, 4)
    torch.testing.assert_close(moved, torch.tensor([[12.0, 4, 18, 10], [0, 10, 10, 20]]))
    assert (result["n"].tolist(), result["s"]) == ([8, 9], [b"b", b"c"])
    assert torch.equal(result["masks"], masks[1:, :, :20])
    for count in (0, 1):
        few = augment(
            {k: v if k in ("image", "mask") else v[:count] for k, v in (record | fields).items()}
        )
        assert (
            few["masks"].shape == (0, 30, 20)
            and few["s"] == []
            and len(few[next(iter(fields))]) == 0
        )


def test_augment_keeps_a_layout():
    augment, pixels = up.vision.Augment(A.Compose([A.VerticalFlip(p=1)]), image=0), picture()
    assert np.array_equal(augment((pixels,))[0], pixels[::-1])
    assert torch.equal(augment((torch.from_numpy(pixels),))[0], torch.from_numpy(pixels).flip(0))


def test_normalize():
    images = torch.from_numpy(picture()).permute(2, 0, 1)[None]
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    torch.testing.assert_close(up.vision.normalize(images), (images / 255 - mean) / std)
    half = up.vision.normalize(images[0, :1], 0.5, 0.5, dtype=torch.float16)
    torch.testing.assert_close(half, (images[0, :1] / 127.5 - 1).half())
    with pytest.raises(ValueError, match="hwc"):
        up.vision.normalize(images.permute(0, 2, 3, 1))


def test_an_animated_image_gives_its_first_frame():
    first, second = (Image.fromarray(picture(seed=seed)) for seed in (0, 1))
    data = encode(first, "WEBP", lossless=True, save_all=True, append_images=[second])
    assert np.array_equal(hwc(up.vision.decode_image(data)), picture())
