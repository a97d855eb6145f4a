"""A recipe in every kind of pipe, with every guarantee. Its steps are albumentations'."""

import io
import warnings

import albumentations as A
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from pictures import encode, picture
from PIL import Image
from recipes import assert_close, by_library, native, photograph
from tfds_folders import image, prepare
from torch.utils.data import DataLoader

import uringpipe as up
from uringpipe.engine import jpeg

COUNT = 24
ID = up.FixedLenFeature((), torch.int64)


def training(*more):
    moves = [A.RandomResizedCrop((32, 40), (0.3, 1)), A.HorizontalFlip(), A.Affine(rotate=(-9, 9))]
    colours = [A.HueSaturationValue(), A.GaussianBlur(), A.CoarseDropout()]
    return A.Compose([*moves, *colours, *more, A.Normalize(), A.ToTensorV2()])


def stored(number):
    pixels = picture(50 + number, 90 - number, number)
    return encode(pixels, ("JPEG", "JPEG", "PNG", "WEBP")[number % 4])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipes") / "a.tfrecord"
    with up.RecordWriter(path) as writer:
        for number in range(COUNT):
            gray = encode(Image.open(io.BytesIO(stored(number))).convert("L"), "PNG")
            record = {"image": stored(number), "gray": gray, "mask": gray, "id": number}
            writer.write({**record, "frames": [stored(number)] * (1 + number % 2)})
    return path


def pipe_of(path, transform, **options):
    features = {"id": ID, "image": up.ImageFeature(transform=transform)}
    return up.ExamplePipe(
        path, features, **{"batch_size": 4, "shuffle": True, "seed": 3, **options}
    )


def by_id(batches, name="image"):
    images = {int(n): image for b in batches for n, image in zip(b["id"], b[name], strict=True)}
    return torch.stack([images[number] for number in sorted(images)])


@pytest.fixture(params=["native", "with a step in Python"])
def transform(request):
    return training() if request.param == "native" else training(A.GaussNoise(p=1))


def test_pixels_depend_only_on_the_seed_the_epoch_and_the_record(path, transform, backend):
    pipe = pipe_of(path, transform)
    first = by_id(pipe)
    assert (first.shape, first.dtype) == ((COUNT, 3, 32, 40), torch.float32)
    assert not (by_id(pipe) == first).flatten(1).all(1).any()
    for options in ({"threads": 1}, {"threads": 3, "batch_size": 5, "channel_bytes": 1 << 16}):
        assert torch.equal(by_id(pipe_of(path, transform, **options)), first)
    singles = pipe_of(path, transform, batch_size=None)
    assert torch.equal(by_id(DataLoader(singles, 3, num_workers=2)), first)


def test_spawned_workers(path, transform):
    pipe = pipe_of(path, transform)
    loader = DataLoader(pipe, None, num_workers=1, multiprocessing_context="spawn")
    assert torch.equal(by_id(loader), by_id(pipe_of(path, transform)))


def test_resuming_and_a_changed_recipe(path, transform):
    batches = iter(pipe := pipe_of(path, transform))
    next(batches)
    state, rest = pipe.state_dict(), list(batches)
    resumed, changed = pipe_of(path, transform), pipe_of(path, A.Compose([A.Resize(5, 5)]))
    resumed.load_state_dict(state)
    changed.load_state_dict(state)
    assert torch.equal(by_id(resumed), by_id(rest))
    assert by_id(changed).shape == (COUNT - 4, 3, 5, 5)


def test_as_map(path):
    transform = A.Compose([A.Resize(20, 30), A.Normalize(), A.ToTensorV2()])
    records = pipe_of(path, transform, batch_size=None).as_map()
    assert torch.equal(by_id(DataLoader(records, 5)), by_id(pipe_of(path, transform)))
    records = pipe_of(path, training(), batch_size=None).as_map()
    assert not torch.equal(records[0]["image"], records[0]["image"])


def test_tfds(tmp_path):
    features = {"image": image(None, None, 3), "mask": image(None, None, 1)}
    record = {
        "image": [photograph(format="PNG", mode="L")],
        "mask": [photograph(format="PNG", mode="L")],
    }
    folder = prepare(tmp_path, features, {"train": [[record] * 4]})
    transform = A.Compose([A.RandomCrop(20, 30), A.D4(p=1), A.CenterCrop(20, 20)])
    specs = {name: up.ImageFeature(transform=transform, target=name) for name in features}
    (batch,) = up.TfdsPipe(folder, "train", specs, batch_size=4)
    assert batch["image"].shape == (4, 3, 20, 20)
    assert torch.equal(batch["image"][:, :1], batch["mask"])


def test_decode_draws_for_each_record_by_columns_and_by_records(path, transform):
    decode = up.vision.Decode(up.ImageFeature(transform=transform))
    features = {"id": ID, "image": up.FixedLenFeature((), bytes)}
    by_column = up.ExamplePipe(path, features, batch_size=4, transform=decode)
    by_record = up.ExamplePipe(
        path, features, batch_size=4, transform=lambda r, rng: decode(r, rng)
    )
    for pipe in (by_column, by_record):
        first = by_id(pipe.replace(threads=1))
        assert first.shape == (COUNT, 3, 32, 40)
        assert torch.equal(by_id(pipe), first) and not torch.equal(by_id(pipe), first)
    mapped = [record["image"] for record in up.ExamplePipe(path, features).map(decode)]
    assert torch.stack(mapped).shape == (COUNT, 3, 32, 40)


def test_parquet_and_loose_files(tmp_path):
    transform, images = A.Compose([A.Resize(20, 30), A.ToFloat()]), list(map(stored, range(4)))
    pq.write_table(pa.table({"image": images}), tmp_path / "a.parquet")
    for number, data in enumerate(images):
        (tmp_path / f"{number}.image").write_bytes(data)
    feature = up.ImageFeature(transform=transform)
    rows = up.ParquetPipe(tmp_path / "a.parquet", batch_size=4, transform=up.vision.Decode(feature))
    files = up.FilePipe(
        f"{tmp_path}/*.image", batch_size=4, transform=up.vision.Decode(feature, field=1)
    )
    theirs = torch.stack([by_library(transform, data) for data in images])
    assert_close(next(iter(rows))["image"], theirs, 0.3, unit=1 / 255)
    assert_close(next(iter(files))[1], theirs, 0.3, unit=1 / 255)


@pytest.mark.parametrize(
    ("format", "mode"),
    [
        *(("JPEG", mode) for mode in ("L", "CMYK")),
        *(("PNG", mode) for mode in ("L", "LA", "RGB", "RGBA", "P", "1")),
        *((format, "RGB") for format in ("WEBP", "BMP", "TIFF", "GIF")),
    ],
)
def test_formats(format, mode):
    transform = A.Compose([A.CenterCrop(60, 71), A.VerticalFlip(p=1)])
    data = photograph(format=format, mode=mode)
    assert_close(
        native(transform)(data), by_library(transform, data), levels=mode == "CMYK", shift=1
    )


@pytest.mark.parametrize(
    ("format", "dtype", "channels"),
    [
        ("PNG", "uint8", 1),
        ("PNG", "uint8", 2),
        ("PNG", "uint8", 3),
        ("PNG", "uint8", 4),
        ("PNG", "uint16", 1),
        ("TIFF", "int32", 1),
        ("TIFF", "float32", 1),
        ("BMP", "uint8", 3),
    ],
)
@pytest.mark.parametrize("layout", ["chw", "hwc"])
def test_a_mask_keeps_its_stored_values(format, dtype, channels, layout):
    values = (np.random.default_rng(0).random((9, 11, channels)) * 60_000).astype(int).astype(dtype)
    steps = [A.Resize(18, 33), A.PadIfNeeded(20, 33, fill_mask=255), A.Normalize()]
    data = encode(values.squeeze(), format)
    ours = native(A.Compose(steps), target="mask", layout=layout)(data).numpy()
    expected = np.pad(
        values.repeat(2, 0).repeat(3, 1), ((1, 1), (0, 0), (0, 0)), constant_values=255
    )
    assert ours.dtype == dtype
    assert np.array_equal(ours, expected if layout == "hwc" else expected.transpose(2, 0, 1))


def test_views_are_decoded_once_and_masks_follow_their_own(path):
    wide, small = (
        A.Compose([A.RandomCrop(side, side), A.D4(), A.ToFloat(1.0)]) for side in (30, 9)
    )
    features = {
        "id": ID,
        "small mask": up.ImageFeature(transform=small, key="mask", target="mask"),
        **{name: up.ImageFeature(transform=wide, key="gray") for name in ("a", "b")},
        "small": up.ImageFeature(transform=small, key="gray"),
        **{f"{n} mask": up.ImageFeature(transform=wide, key="mask", target="mask") for n in "ab"},
    }
    (batch,) = up.ExamplePipe(path, features, batch_size=COUNT)
    assert not torch.equal(batch["a"], batch["b"])
    for name in ("a", "b", "small"):
        assert torch.equal(batch[name][:, :1].byte(), batch[f"{name} mask"])

    views = {name: up.ImageFeature(transform=training(), key="image") for name in "abc"}
    before = sum(jpeg.counts().values())
    (batch,) = up.ExamplePipe(path, views, batch_size=COUNT)
    assert sum(jpeg.counts().values()) - before == COUNT // 2
    (alone,) = up.ExamplePipe(path, {"a": views["a"]}, batch_size=COUNT)
    assert torch.equal(batch["a"], alone["a"])


def test_a_mask_that_would_not_follow_its_image_is_refused(path):
    def pipe(mask):
        return up.ExamplePipe(path, {"image": up.ImageFeature(transform=training()), "mask": mask})

    pipe(up.ImageFeature(transform=training(), target="mask"))
    pipe(up.ImageFeature(transform=A.Compose(training()[:3]), target="mask"))
    with pytest.raises(ValueError, match="the mask 'mask' wouldn't move with"):
        pipe(up.ImageFeature(transform=A.Compose(training()[1:]), target="mask"))
    with pytest.raises(ValueError, match="the image's transform and target='mask'"):
        pipe(up.ImageFeature((32, 40), crop="random_resized", mode="unchanged"))


def test_a_mask_without_a_recipe_takes_the_nearest_stored_value():
    plain = up.ImageFeature((9, 9), mode="unchanged", interpolation="nearest")
    ours, theirs = (up.vision.Decode(f) for f in (up.ImageFeature((9, 9), target="mask"), plain))
    record = {"image": photograph(format="PNG", mode="P")}
    assert torch.equal(ours(record)["image"], theirs(record)["image"])


def test_frames_share_their_draws(path, transform):
    features = {"frames": up.VarLenFeature(up.ImageFeature(transform=transform))}
    (batch,) = up.ExamplePipe(path, features, batch_size=COUNT)
    frames = batch["frames"]
    assert frames.values.shape == (COUNT * 3 // 2, 3, 32, 40)
    assert all(torch.equal(frames[row][0], frames[row][1]) for row in range(1, COUNT, 2))


def test_rebatch_decodes_by_a_recipe_and_gives_zeros_for_an_empty_value(path, transform):
    pipe = up.ExamplePipe(path, {"id": ID, "image": up.FixedLenFeature((), bytes)})

    def twice(item):
        return {"id": item["id"], "image": [item["image"], b"", item["image"]]}

    decode = {"image": up.ImageFeature(transform=transform)}
    clips = by_id(up.rebatch(pipe, 4, transform=twice, decode=decode))
    assert clips.shape == (COUNT, 3, 3, 32, 40)
    assert torch.equal(clips[:, 0], clips[:, 2]) and clips[:, 0].any() and not clips[:, 1].any()


def test_sizes_that_vary_give_a_list(path):
    (batch,) = pipe_of(path, A.Compose([A.LongestMaxSize(20)]), batch_size=COUNT, shuffle=False)
    assert [image.shape for image in batch["image"][::23]] == [(3, 11, 20), (3, 20, 18)]


def test_bad_records_are_named_or_skipped(tmp_path, transform):
    tiny = encode(picture(3, 3))
    with up.RecordWriter(tmp_path / "a") as writer:
        for number, data in enumerate(
            [stored(0), stored(0)[:900], stored(2)[:-30], tiny, stored(1)]
        ):
            writer.write({"image": data, "id": number})
    transform = A.Compose([A.RandomCrop(9, 9), transform])
    with pytest.raises(up.ParseError, match=r"record 1.*key 'image': the JPEG image is truncated"):
        list(pipe_of(tmp_path / "a", transform, shuffle=False))
    with warnings.catch_warnings(record=True):
        batches = list(pipe_of(tmp_path / "a", transform, shuffle=False, on_error="skip"))
    assert torch.cat([batch["id"] for batch in batches]).tolist() == [0, 4]
    assert by_id(batches).shape == (2, 3, 32, 40)


def test_a_recipe_that_is_changed_between_epochs_is_read_again(path):
    transform = A.Compose([A.Resize(8, 8)])
    pipe = pipe_of(path, transform)
    assert by_id(pipe).shape[2:] == (8, 8)
    transform[0].height = 12
    assert by_id(pipe).shape[2:] == (12, 8)


def test_a_function_gets_a_pillow_image(path):
    (batch,) = pipe_of(path, lambda image: image.resize((6, 4)), batch_size=COUNT)
    assert batch["image"].shape == (COUNT, 3, 4, 6)
    (batch,) = pipe_of(path, lambda image: [image.mode, image.resize((6, 4))], batch_size=COUNT)
    assert batch["image"][0] == ["RGB"] * COUNT and batch["image"][1].shape == (COUNT, 3, 4, 6)


def test_decoding_and_augmenting_are_timed_apart(path):
    heavy = A.Compose([A.Resize(300, 300), *(A.GaussianBlur(0, (3, 3), p=1) for _ in range(9))])
    list(pipe := pipe_of(path, heavy))
    list(plain := up.ExamplePipe(path, {"image": up.ImageFeature()}, batch_size=4))
    assert pipe.stats().cpu_s["augment"] > 0 == plain.stats().cpu_s["augment"]
    assert plain.stats().cpu_s["decode"] > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": (4, 4)}, "transform replaces size"),
        ({"flip": True}, "transform replaces flip"),
        ({"interpolation": "cubic"}, "transform replaces interpolation"),
        ({"layout": "pillow"}, "is for the pipe's transform"),
        ({"mode": "gray", "target": "mask"}, "mode='gray' can't apply"),
        ({"target": "boxes"}, "target"),
        ({"transform": [A.HorizontalFlip()]}, "must be a recipe such as a Compose"),
    ],
)
def test_arguments(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        up.ImageFeature(**{"transform": training(), **options})
