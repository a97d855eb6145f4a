import gzip
import io
import json
import os
import signal

import numpy as np
import oracle
import pytest
import torch
from data_sets import ID, ROOT, flip, ids, numbered, plain, script, write
from PIL import Image

import uringpipe as up
from uringpipe.cli import main


@pytest.fixture
def photos(tmp_path):
    for label, name in enumerate(["cat", "dög"]):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for number in range(10):
            Image.new("RGB", (40, 30), (200 * label, number, 0)).save(
                tmp_path / "photos" / name / f"{number}.png"
            )
    (tmp_path / "photos/cat/notes.txt").write_text("no image")
    return tmp_path / "photos"


def test_the_version_is_the_manuals(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"uringpipe {up.__version__}\n"
    release = up.__version__.rpartition(".")[0]
    assert f"describes release {release}," in (ROOT / "docs/reference.md").read_text()


def suggested(report):
    scope = {"up": up, "torch": torch}
    exec(report["features"], scope)
    return scope["features"]


def png(mode, format="PNG"):
    image = Image.fromarray(np.indices((30, 40), np.uint8)[1] // 7 % 2 * 9)
    if mode == "P":
        image.putpalette(list(range(255, 0, -1)))
    data = io.BytesIO()
    image.convert(mode).save(data, format)
    return data.getvalue()


@pytest.mark.parametrize("encode", [bytes, gzip.compress])
@pytest.mark.parametrize("bad", [0, 2, 5])
@pytest.mark.parametrize("offset", [3, 20], ids=["length", "payload"])
def test_inspect_samples_past_damage(run, tmp_path, encode, bad, offset):
    payloads = [oracle.example({"id": [i], "image": [png("RGB")]}) for i in range(6)]
    data = bytearray(oracle.frames(payloads))
    data[len(oracle.frames(payloads[:bad])) + offset] ^= 1
    folder = write(tmp_path / "data/b", payloads).parent
    (folder / "a\x1b[2J").write_bytes(encode(data))
    report = run("inspect", folder, "--json", "--preview", tmp_path / "sheet.png", status=1)
    assert (report["sampled"], report["records"]) == (11, 11)
    assert [file["damaged"] for file in report["files"]] == [1, 0]
    assert list(suggested(report)) == ["id", "image"] and (tmp_path / "sheet.png").exists()
    text = run("inspect", folder, status=1)
    assert f"a\\x1b[2J: record {bad} at byte offset" in text and report["features"] in text


def test_inspect_goes_on_after_a_file_with_nothing_sound(run, tmp_path):
    (tmp_path / "a").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "Git LFS" in run("inspect", tmp_path, "--preview", tmp_path / "x.png", status=1)
    write(tmp_path / "b", [oracle.example({"id": [1]})] * 5)
    assert run("inspect", tmp_path, "--json", "--max-records=3", status=1)["sampled"] == 3


@pytest.mark.parametrize(
    ("pictures", "masks"),
    [
        ({"image/encoded": "RGB"}, {"image/segmentation/class/encoded": "L", "y": "P"}),
        ({"image": "L", "masked_image": "RGB"}, {"gt": "L", "instanceMasks": "RGB"}),
        ({"left": "L", "right": "L"}, {}),
        ({"image": "P"}, {"label": "L"}),
        ({}, {"target": "P"}),
    ],
)
def test_inspect_suggests_specs_that_keep_the_values_of_masks(run, tmp_path, pictures, masks):
    record = {key: [png(mode)] for key, mode in (pictures | masks).items()}
    record |= {"object/mask": [png("L")] * 2, "class/label": [1]}
    path = write(tmp_path / "a", [oracle.example(record)] * 2)
    report = run("inspect", path, "--json")
    assert {key for key in record if report["keys"][key]["mask"]} == {*masks, "object/mask"}
    (batch,) = up.ExamplePipe(path, suggested(report), batch_size=2)
    for key in (*masks, "object/mask"):
        assert batch[key][0].unique().tolist() == [0, 9]
    for key in pictures:
        assert batch[key].shape == (2, 3, 224, 224) and len(batch[key].unique()) > 6


def test_inspect_gives_features_that_read_the_data(run, tmp_path):
    odd = "it's\x1b[2J\n\"\\"
    records = [
        {odd: [b"\x1b[2J"], "n": [i] * i + [0], "x": [0.5] * 3} | ({"rare": [1]} if i else {})
        for i in range(4)
    ]
    path = write(
        tmp_path / "a",
        [oracle.example(record, {"q": [[1], [2]]}) for record in records],
        gzip.compress,
    )
    report, text = run("inspect", path, "--json"), run("inspect", path)
    assert (report["records"], report["compression"]) == (4, "gzip") and report["features"] in text
    assert (report["keys"]["n"]["length"], report["keys"]["rare"]["present"]) == ([1, 4], 0.75)
    scope = {"up": up, "torch": torch}
    exec(report["features"], scope)
    last = plain(list(up.ExamplePipe(path, scope["features"]))[-1])
    assert last == {odd: b"\x1b[2J", "n": [3, 3, 3, 0], "x": [0.5] * 3, "rare": 1, "q": [1, 2]}
    assert "RecordPipe" in run("inspect", write(tmp_path / "b", [b"plain text"]))


def test_verify_and_salvage(run, tmp_path):
    folder = numbered(tmp_path / "data", [4, 4])
    assert "8 sound records and 0 faults" in run("verify", folder)
    size = len(oracle.frames([next(iter(up.RecordPipe(folder)))]))
    flip(folder / "part-00000", size)
    packed = gzip.compress((folder / "part-00001").read_bytes()[:-1])
    (folder / "part-00001").write_bytes(packed)
    report = run("verify", folder, "--salvage", tmp_path / "out", "--json", status=1)
    assert [(fault["file"][-1], fault["record"]) for fault in report["faults"]] == [
        ("0", 1),
        ("1", 3),
    ]
    assert report["faults"][0]["offset"] == size and (folder / "part-00001").read_bytes() == packed
    assert ids(up.ExamplePipe(tmp_path / "out", ID)) == [0, 2, 3, 4, 5, 6]
    assert "overwrites nothing" in run("verify", folder, "--salvage", folder, status=2)


def test_index_and_export(run, tmp_path, cache):
    path = write(tmp_path / "a.tfrecord", [b"", b"abc"] * 400)
    assert run("index", path, "--export", tmp_path / "idx", "--json")["records"] == 800
    lines = (tmp_path / "idx/a.tfrecord.idx").read_text().splitlines()
    assert lines == [f"{35 * (i // 2) + 16 * (i % 2)} {16 + 3 * (i % 2)}" for i in range(800)]
    assert list(cache.glob("*.index"))
    assert "compressed" in run(
        "index", write(tmp_path / "b", [b"x"], gzip.compress), "--export", tmp_path, status=2
    )


def test_pack_and_preview(run, tmp_path, photos):
    report = run("pack", photos, tmp_path / "out", "--shards=3", "--json")
    records = plain(list(up.ExamplePipe(tmp_path / "out")))
    labels = [record["image/class/label"][0] for record in records]
    assert sorted(labels) == [0] * 10 + [1] * 10 != labels and len(report["shards"]) == 3
    names = json.loads((tmp_path / "out/classes.json").read_text())
    for record, label in zip(records, labels, strict=True):
        source = photos / record["image/filename"][0].decode()
        assert source.parent.name == names[label] and record["image/encoded"] == [
            source.read_bytes()
        ]
    run("inspect", tmp_path / "out", "--preview", tmp_path / "sheet.png")
    assert (np.asarray(Image.open(tmp_path / "sheet.png")) == (200, 9, 0)).all(2).any()
    assert "not empty" in run("pack", photos, tmp_path / "out", status=2)


def packed(out):
    shards = sorted(out.glob("data-*"))
    return [oracle.parse(p) for shard in shards for p in oracle.unframe(shard.read_bytes())]


def test_pack_without_classes(run, tmp_path, photos):
    (photos / "cat/empty").mkdir()
    assert "10 images without labels" in run("pack", photos / "cat", tmp_path / "new/out")
    expected = [
        {"image/encoded": [path.read_bytes()], "image/filename": [path.name.encode()]}
        for path in sorted(photos.glob("cat/*.png"))
    ]
    assert sorted(packed(tmp_path / "new/out"), key=lambda r: r["image/filename"]) == expected
    assert os.listdir(tmp_path / "new") == ["out"] and len(os.listdir(tmp_path / "new/out")) == 1
    assert "no images" in run("pack", photos / "cat/empty", tmp_path / "none", status=2)


def test_pack_reports_images_outside_the_classes(run, tmp_path, photos):
    stray = photos / "stray\x1b[2J.png"
    stray.write_bytes(png("L"))
    assert "1 image outside the class subfolders" in run("pack", photos, tmp_path / "a")
    (photos / "out").mkdir()
    report = run("pack", photos, photos / "out", "--json")
    assert report["images_without_class"] == [str(stray)] and str(stray) in report["left_out"]
    assert (report["records"], report["classes"]) == (20, ["cat", "dög"])


def test_pack_keeps_the_folder_that_it_is_given(run, tmp_path, photos, monkeypatch):
    (tmp_path / "out/lost+found").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "out")
    run("pack", photos, ".")
    assert sorted(os.listdir()) == ["classes.json", "data-00000-of-00001.tfrecord", "lost+found"]


# Three shards are finished by a rename each. One more publishes a new folder, and five fill one.
RENAMES = [(False, n) for n in range(4)] + [(True, n) for n in range(8)]


@pytest.mark.parametrize(("existing", "renames"), RENAMES)
@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, 130), (OSError, 2)])
def test_a_failed_pack_leaves_nothing(
    run, tmp_path, photos, monkeypatch, existing, renames, error, status
):
    out, left, replace = tmp_path / "out", iter(range(renames)), os.replace
    if existing:
        out.mkdir()
    before = sorted(tmp_path.rglob("*"))

    def failing(*paths):
        if next(left, None) is None:
            raise error
        replace(*paths)

    monkeypatch.setattr(os, "replace", failing)
    run("pack", photos, out, "--shards=3", status=status)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(("existing", "renames"), [(False, 2), (True, 2), (True, 7)])
def test_a_killed_pack_is_unreadable_and_can_be_rerun(run, tmp_path, photos, existing, renames):
    code = """
        import os, signal, sys
        from uringpipe.cli import main
        left, replace = iter(range(int(sys.argv[1]))), os.replace
        def dying(*paths):
            if next(left, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)
            replace(*paths)
        os.replace = dying
        main(sys.argv[2:])
    """
    out = tmp_path / "out"
    if existing:
        out.mkdir()
    done = script(code, renames, "pack", photos, out, "--shards=3", check=False)
    assert done.returncode == -signal.SIGKILL and out.exists() == existing
    for files in (out, out / "*.tfrecord"):
        with pytest.raises((FileNotFoundError, up.CorruptRecordError)):
            next(iter(up.RecordPipe(files)))
    if existing:
        (out / "mine").touch()
        assert "not empty" in run("pack", photos, out, status=2)
        (out / "mine").unlink()
    run("pack", photos, out, "--shards=2")
    assert len(packed(out)) == 20 and len(os.listdir(out)) == 3
    assert sorted(os.listdir(tmp_path)) == ["out", "photos"]


def test_two_packs_dont_share_a_folder(run, tmp_path, photos, monkeypatch):
    refusals, fsync = [], os.fsync

    def meanwhile(file):
        monkeypatch.setattr(os, "fsync", fsync)
        refusals.append(run("pack", photos, tmp_path / "out", status=2))

    monkeypatch.setattr(os, "fsync", meanwhile)
    run("pack", photos, tmp_path / "out")
    assert "another" in refusals[0] and len(packed(tmp_path / "out")) == 20


@pytest.mark.parametrize("command", ["probe", "inspect", "verify", "index"])
def test_exit_statuses(run, tmp_path, command):
    (tmp_path / "a\x1b[2J").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "a\\x1b[2J" in run(command, tmp_path, status=1)
    assert "No such file" in run(command, tmp_path / "absent", status=2)
    run(command, write(tmp_path / "empty", []))
    with pytest.raises(SystemExit, match="2"):
        main([command, "--nonsense"])


def test_verify_counts_a_missing_shard_and_the_bytes_lost(run, tmp_path):
    def damaged(data):
        return data[:17] + b"\xff" * 51 + data[68:]

    first = write(tmp_path / "data/a-0-of-3", [b"x"] * 9)
    write(tmp_path / "data/a-2-of-3", [b"x"] * 9, damaged)
    for name in ("classes.json", "README.md", "a-0-of-3.idx"):
        (tmp_path / "data" / name).write_text("[]")
    text = run("verify", tmp_path / "data", "--salvage", tmp_path / "out", status=1)
    for part in ("a-1-of-3", "15 sound records and 2 faults", "At least 1 record and 51 bytes"):
        assert part in text
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        *("a-0-of-3", "a-2-of-3", "classes.json", "README.md")
    }
    assert "0 faults" in run("verify", first, "--salvage", tmp_path / "one")
    assert (tmp_path / "one/classes.json").read_text() == "[]"
