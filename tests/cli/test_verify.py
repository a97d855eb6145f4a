"""`verify` on TFDS folders, images and Parquet, and what `pack` and `reshard` keep."""

import gzip
import json

import oracle
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data_sets import ID, flip, ids, numbered, write
from pictures import encode, picture
from tfds_folders import prepare, tensor

import uringpipe as up
from uringpipe.cli import main

JPEG = encode(picture())


@pytest.fixture
def folder(tmp_path):
    records = [{"id": [id]} for id in range(7)]
    splits = {"test": [records[:1]], "train": [records[1:4], records[4:]]}
    return prepare(tmp_path / "data/toy/1.2.3", {"id": tensor("int64")}, splits)


def messages(report):
    return [fault["message"] for fault in report["faults"]]


def test_a_sound_tfds_folder_by_any_of_its_names(run, folder, tmp_path):
    (folder / "text.subwords").write_text("no shard\n")
    (folder / "toy-train.array_record-00000-of-00002").write_bytes(bytes(99))
    other = write(tmp_path / "other", [b"x"])
    for name in (folder, folder.parent, tmp_path / "data"):
        assert "7 sound records and 0 faults in 3 files" in run("verify", name)
    assert "8 sound records and 0 faults in 4 files" in run("verify", other, folder)


@pytest.mark.parametrize("count", [0, 2, 4])
def test_a_shard_is_held_to_its_declared_count(run, folder, tmp_path, count):
    write(folder / "toy-train.tfrecord-00001-of-00002", [oracle.example({"id": [1]})] * count)
    for name in (folder, folder / "*-train.*"):
        (message,) = messages(run("verify", name, "--json", status=1))
        assert message.endswith(f"00002 holds {count} records, but dataset_info.json declares 3")
    assert "original counts" in run("verify", folder, "--salvage", tmp_path / "out", status=1)


def test_missing_shards_and_damage_are_each_one_fault(run, folder):
    (folder / "toy-test.tfrecord-00000-of-00001").unlink()
    flip(folder / "toy-train.tfrecord-00000-of-00002", 14)
    damage, missing = messages(run("verify", folder, "--json", status=1))
    assert "record 0" in damage and "1 of 1 shards of the split 'test' is missing" in missing
    for shard in folder.glob("toy-*"):
        shard.unlink()
    assert "0 sound records and 2 faults in 0 files" in run("verify", folder, status=1)


@pytest.mark.parametrize("name", ["dataset_info.json", "features.json"])
def test_a_cut_description_is_a_fault(run, folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:20])
    (message,) = messages(run("verify", folder, "--json", status=1))
    assert name in message
    (folder / "dataset_info.json").write_text('{"builder_name": "of another tool"}')
    run("verify", folder)


@pytest.mark.parametrize("command", ["verify", "inspect", "index"])
def test_a_file_of_another_kind_is_named_and_not_called_damaged(run, tmp_path, command):
    folder = numbered(tmp_path / "data", [3])
    (folder / "sheet.jpg").write_bytes(JPEG)
    text = run(command, folder, status=1).replace(str(tmp_path), "")
    assert "it is a JPEG image" in text and "lost" not in text and "damage" not in text


@pytest.mark.parametrize("encoding", [bytes, gzip.compress])
def test_images_are_decoded_and_the_bad_ones_are_not_salvaged(run, tmp_path, encoding):
    images = [[JPEG], [JPEG[:900]], [encode(picture(), "PNG")], [b"\x1b[2J"], None, [JPEG]]
    records = [
        {"id": [id], "frames": [JPEG, JPEG[: 900 if id == 5 else None]]}
        | ({"image": image} if image else {})
        for id, image in enumerate(images)
    ]
    path = write(tmp_path / "a", map(oracle.example, records), encoding)
    run("verify", path)
    flags = "--images=image", "--images=frames", "--salvage", tmp_path / "out", "--json"
    report = run("verify", path, *flags, status=1)
    assert [fault["record"] for fault in report["faults"]] == [1, 3, 4, 5]
    causes = "truncated", "no known image format", "'image' is missing", "'frames', image 1"
    assert all(cause in text for cause, text in zip(causes, messages(report), strict=True))
    assert report["images"] == {"image": 5, "frames": 12} and report["records"] == 2
    assert ids(up.ExamplePipe(tmp_path / "out", ID)) == [0, 2]
    assert "Decoded 2 images under 'image'" in run("verify", tmp_path / "out", "--images=image")
    for key in ("absent", "id"):
        assert "no record has bytes" in run("verify", path, "--images", key, status=1)


def test_parquet_is_verified_and_inspected(run, tmp_path):
    (tmp_path / "lang=fr").mkdir()
    pairs = pa.array([[("a", 1)]] * 400, pa.map_(pa.string(), pa.int8()))
    table, path = pa.table({"id": range(400), "m\x1b": pairs}), tmp_path / "lang=fr/000000_0"
    pq.write_table(table, path, row_group_size=200, write_page_checksum=True, compression="none")
    assert "400 sound Parquet rows and 0 faults" in run("verify", tmp_path)
    text, names = run("inspect", tmp_path), {"up": up}
    exec(text[text.index("# import") :], names)
    assert "400 rows in 2 row groups" in text and ids(names["pipe"]) == list(range(400))
    flip(path, 500)
    assert "row group 0" in run("verify", path, status=1)
    path.write_bytes(path.read_bytes()[:-9])
    assert all("truncated" in run(command, path, status=1) for command in ("verify", "inspect"))
    assert "for TFRecord files" in run("verify", path, "--images=x", status=2)


def test_pack_names_and_leaves_out_what_cant_be_decoded(run, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    png = encode(picture(), "PNG")
    for name, data in {"cut\x1b.jpg": JPEG[:-500], "cut.png": png[:-500]}.items():
        (photos / name).write_bytes(data)
    assert "no image can be decoded" in run("pack", photos, tmp_path / "none", status=1)
    assert not (tmp_path / "none").exists()
    sound = {"a.jpg": JPEG, "b.jp2": encode(picture(), "JPEG2000"), "c": encode(picture(), "PPM")}
    for name, data in sound.items():
        (photos / name).write_bytes(data)
    text = run("pack", photos, tmp_path / "out", status=1)
    assert "Packed 3 images" in text and "cut\\x1b.jpg: the JPEG image is truncated" in text
    assert "Decoded 3 images" in run("verify", tmp_path / "out", "--images=image/encoded")


def test_reshard_takes_the_class_names_along(run, tmp_path, folder):
    first, second = (numbered(tmp_path / name, [3]) for name in "ab")
    for source, names in ((first, ["cat"]), (second, ["dog"])):
        (source / "classes.json").write_text(json.dumps(names))
    (first / "README.md").write_text("about")

    def copied(*sources):
        out = tmp_path / f"out{len(list(tmp_path.iterdir()))}"
        report = run("reshard", *sources, out, "--json")
        assert all((out / path).exists() for path in report["copied"])
        return {path.rpartition("/")[2] for path in report["copied"]}

    assert copied(first) == {"classes.json", "README.md"}
    assert copied(first / "part-00000") == {"classes.json"}
    (second / "classes.json").write_text(json.dumps(["cat"]))
    assert copied(first, second) == {"classes.json", "README.md"}
    for shard in folder.glob("*-test.*"):
        shard.unlink()
    assert copied(folder) == {"features.json"}


def test_reshard_and_index_take_a_tfds_folder_by_its_shards(run, tmp_path, folder, capsys):
    (folder / "text.subwords").write_text("no shard\n")
    assert "Indexed 7 records in 3 files" in run("index", folder.parent)
    for names in ([folder.parent], folder.glob("*.tfrecord*")):
        assert main(["reshard", *map(str, names), str(tmp_path / "out")]) == 2
        assert "join the splits 'test', 'train'" in capsys.readouterr().err
    run("reshard", folder / "*-test.*", folder / "*-train.*", tmp_path / "out")
    assert ids(up.ExamplePipe(tmp_path / "out", ID)) == list(range(7))


def test_images_are_checked_beside_files_that_have_none(run, tmp_path):
    write(tmp_path / "a", [oracle.example({"image": [JPEG]})])
    write(tmp_path / "b", [oracle.example({"image": [1]}), b"no Example"])
    (tmp_path / "c").write_bytes(bytes(99))
    damage, other = messages(run("verify", tmp_path, "--images=image", "--json", status=1))
    assert "/c: " in damage and other.endswith("/b: key 'image' isn't bytes in 2 records")
