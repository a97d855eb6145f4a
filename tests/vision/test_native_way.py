"""Which decoder serves which JPEG, entry points, and `Decode` on whole columns."""

import json
import os
import shutil
import threading
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from data_sets import ROOT, plain, wait_until
from pictures import encode, picture

import uringpipe as up
from uringpipe.cli import main
from uringpipe.engine import jpeg

CROP = up.ImageFeature((24, 24), crop="random_resized", scale=(0.02, 0.3), flip=True)
CENTRE = up.ImageFeature((24, 24), resize=30, crop="center")
BYTES = up.FixedLenFeature((), bytes)


def photograph(seed=0, **options):
    noise = np.random.default_rng(seed).integers(0, 60, (150, 203, 3))
    return encode((picture(seed=seed) * 0.75 + noise).astype(np.uint8), **{"quality": 92} | options)


BASELINE = [
    *(photograph(n, subsampling=n) for n in range(3)),
    photograph(3, mode="L"),
    photograph(4, optimize=True),
    photograph(5, restart_marker_blocks=1),
    photograph(6, restart_marker_rows=2),
]


def write(path, images):
    with up.RecordWriter(path) as writer:
        for number, image in enumerate(images):
            writer.write({"image": image, "id": number})
    return path


def decoded(path, **options):
    """The pixels of each image, and how many were decoded in each way."""
    before = Counter(jpeg.counts())
    batches = up.ExamplePipe(path, {"image": CROP}, batch_size=5, **options)
    return torch.cat([batch["image"] for batch in batches]), Counter(jpeg.counts()) - before


def index(path, capsys):
    assert main(["index", str(path), "--images", "image", "--json"]) == 0
    return json.loads(capsys.readouterr().out)["images"][0]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("URINGPIPE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_our_decoder_serves_baseline_files_and_libjpeg_the_rest(tmp_path):
    others = [photograph(progressive=True), photograph(mode="CMYK"), encode(picture(), "PNG")]
    _, ways = decoded(write(tmp_path / "a", BASELINE + others))
    assert ways == {"own decoder": len(BASELINE), "libjpeg": 2}


def test_entry_points_change_no_pixel_and_take_three_percent(tmp_path, cache, capsys):
    path = write(tmp_path / "a", [*BASELINE, photograph(progressive=True), encode(picture(8, 8))])
    expected, _ = decoded([path] * 8, shuffle=True)
    report = index(path, capsys)
    assert (report["images"], report["with_entry_points"]) == (9, 7)
    (points,) = cache.rglob("*.points")
    assert 0.025 < points.stat().st_size / sum(map(len, BASELINE)) <= 0.03
    found, ways = decoded([path] * 8, shuffle=True)
    assert torch.equal(found, expected) and ways["entry points"] > 50
    features = {"photo": up.FixedLenFeature((), bytes, key="image")}
    before = jpeg.counts()["entry points"]
    list(up.ExamplePipe(path, features, transform=up.vision.Decode(CROP, field="photo")))
    assert jpeg.counts()["entry points"] > before


def test_stale_or_damaged_entry_points_are_ignored(tmp_path, cache, capsys):
    path = write(tmp_path / "a", BASELINE)
    expected, _ = decoded(path)
    index(path, capsys)
    (points,) = cache.rglob("*.points")
    sound, rng, unused = points.read_bytes(), np.random.default_rng(0), 0
    for _ in range(100):
        damaged = np.frombuffer(sound, np.uint8).copy()
        damaged[rng.integers(rng.choice([24, len(sound)]), size=3)] = rng.integers(256, size=3)
        points.write_bytes(damaged[: rng.choice([len(sound), rng.integers(len(sound))])].tobytes())
        found, ways = decoded(path)
        assert torch.equal(found, expected)
        unused += ways["own decoder"]
    assert unused > 100

    # The same sizes, offsets and time, and other bits.
    points.write_bytes(sound)
    changed = [
        image[:-900] + image[-900:-2].replace(b"\x12", b"\x13") + image[-2:] for image in BASELINE
    ]
    status = path.stat()
    os.utime(write(path, changed), ns=(status.st_atime_ns, status.st_mtime_ns))
    assert not decoded(path, on_error="skip")[1]["entry points"]


def test_the_sample_of_entry_points_is_used(tmp_path, cache, capsys):
    path = shutil.copy(ROOT / "tests/samples/images/part-00000", tmp_path / "a")
    expected, _ = decoded([path] * 4)
    count = index(path, capsys)["with_entry_points"]
    (points,) = cache.rglob("*.points")
    shutil.copy(ROOT / "tests/samples/images/part-00000.v1.points", points)
    found, ways = decoded([path] * 4)
    assert torch.equal(found, expected) and ways["entry points"] >= 3 * count > 0


@pytest.mark.parametrize("workers", [0, 1])
def test_probe_says_which_way_and_suggests_entry_points(tmp_path, cache, capsys, workers):
    command = ["probe", str(write(tmp_path / "a", BASELINE)), "--workers", str(workers)]
    main(command)
    said = capsys.readouterr().out
    assert "100% by uringpipe's decoder." in said and f"index {tmp_path}/a --images image" in said
    index(tmp_path / "a", capsys)
    main(command)
    said = capsys.readouterr().out
    assert "decoder with entry points" in said and "--images" not in said


def test_a_key_without_images_is_an_error(tmp_path, capsys):
    assert main(["index", str(write(tmp_path / "a", BASELINE)), "--images", "imag"])
    assert "no record has bytes under 'imag'" in capsys.readouterr().err


def pipes_of(folder, images):
    (folder / "files").mkdir()
    for number, image in enumerate(images):
        (folder / f"files/{number:02d}.jpg").write_bytes(image)
    table = pa.table({"image": images, "id": range(len(images))})
    pq.write_table(table, folder / "a.parquet")
    features = {"image": BYTES, "id": up.FixedLenFeature((), torch.int64)}
    return [
        ("image", up.ExamplePipe(write(folder / "a", images), features)),
        ("image", up.ExamplePipe(folder / "a", features | {"id": up.VarLenFeature(torch.int64)})),
        (1, up.FilePipe(folder / "files")),
        (-1, up.FilePipe(folder / "files")),
        ("image", up.ParquetPipe(folder / "a.parquet")),
    ]


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize("options", [{}, {"batch_size": 4}, {"batch_size": 4, "collate": list}])
def test_decode_as_a_transform_gives_what_it_gives_for_each_record(tmp_path, options):
    images = [*BASELINE, encode(picture(), "PNG"), b"no image", BASELINE[0][:-99], BASELINE[1]]
    for field, pipe in pipes_of(tmp_path, images):
        for feature in (CENTRE, up.ImageFeature(resize=20, mode="unchanged"))[
            : 1 + (len(options) != 1)
        ]:
            decode = up.vision.Decode(feature, field=field)
            pipe = pipe.replace(on_error="skip", seed=2**63 + 5, **options)
            each = pipe.replace(transform=lambda record, rng, decode=decode: decode(record, rng))
            found, expected = list(pipe.replace(transform=decode)), list(each)
            assert plain(found) == plain(expected) and repr(found) == repr(expected)


def test_no_python_runs_for_each_jpeg(tmp_path):
    def calls(count, transform):
        made = []
        features = {"image": BYTES if transform else CROP}
        path = write(tmp_path / "a", BASELINE[:1] * count)
        pipe = up.ExamplePipe(path, features, batch_size=count, transform=transform)
        threading.setprofile(lambda *_: made.append(1))
        try:
            list(pipe)
        finally:
            threading.setprofile(None)
        return len(made)

    for transform in (None, up.vision.Decode(CROP)):
        assert calls(400, transform) < calls(10, transform) + 400


def test_a_pass_that_is_left_ends_its_threads(tmp_path):
    def threads():
        return len(os.listdir("/proc/self/task"))

    pipe = up.ExamplePipe([write(tmp_path / "a", BASELINE)] * 200, {"image": CROP}, batch_size=64)
    next(iter(pipe))
    before = threads()
    for _ in range(5):
        next(iter(pipe.replace(threads=4)))
    assert wait_until(lambda: threads() <= before)
