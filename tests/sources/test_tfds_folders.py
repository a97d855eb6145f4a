"""How TfdsPipe finds a data set, and which of its records it reads."""

import json
import pickle
import re
import warnings

import pytest
from data_sets import ID, ROOT, ids, python, until_error
from tfds_folders import TEXT, label, prepare, sequence, tensor
from torch.utils.data import DataLoader

import uringpipe as up

FEATURES = {"id": tensor("int64")}
TRAIN, TEST = list(range(25)), list(range(100, 106))


def shards(*parts):
    return [[{"id": [id]} for id in part] for part in parts]


@pytest.fixture
def folder(tmp_path):
    splits = {"train": shards(TRAIN[:8], [], TRAIN[8:17], TRAIN[17:]), "test": shards(TEST)}
    return prepare(tmp_path / "toy[1]/small/1.2.3", FEATURES, splits)


def edit(folder, change):
    info = json.loads((folder / "dataset_info.json").read_text())
    change(info)
    (folder / "dataset_info.json").write_text(json.dumps(info))


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ("test", TEST),
        ("all", TRAIN + TEST),
        ("train[:90%]", TRAIN[:22]),  # 22.5 rounds to even
        ("train[30%:]", TRAIN[8:]),
        ("train[-10%:]", TRAIN[-2:]),
        ("train[4:22.5%]", TRAIN[1:6]),
        ("train[3:-2]", TRAIN[3:-2]),
        ("train[1_0:]", TRAIN[10:]),
        ("test[:2] + train[:25%]+test", TEST[:2] + TRAIN[:6] + TEST),
        ("train[:0]+test[5:2]+test[:]", TEST),
        ("train[2shard]", TRAIN[8:17]),
        ("train[-1shard]", TRAIN[17:]),
        ("train[1:-1shard]", TRAIN[8:17]),
        ("train[:8shard]", TRAIN),
        ("train[-8:1shard]+train[3:99shard]", TRAIN[:8] + TRAIN[17:]),
    ],
)
def test_slices_need_no_scan(folder, cache, backend, split, expected):
    pipe = up.TfdsPipe(folder, split)
    assert len(pipe) == len(expected) and ids(pipe) == expected
    ranks = [pipe.replace(shuffle=True, rank=rank, world_size=2) for rank in range(2)]
    assert sorted(ids(ranks[0]) + ids(ranks[1])) == sorted(expected)
    assert not list(cache.rglob("*.index"))


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ("tran", r"no split 'tran' \(did you mean 'train'\?\); the splits are \['train', 'test'\]"),
        ("train[:26]", "beyond the 25 records"),
        ("train[:101%]", "beyond the 100%"),
        ("train[4shard]", "holds no records"),
        ("train[:0]", "holds no records"),
        ("all[:5]", "can't be sliced"),
        *((text, "not a split or a slice") for text in ("", "train[5]", "train[1%:2shard]")),
        *((text, "not a split or a slice") for text in ("train+", "train[::2]", "train[1.5:]")),
    ],
)
def test_bad_splits(folder, split, message):
    with pytest.raises(ValueError, match=message):
        up.TfdsPipe(folder, split)


def test_a_slice_is_a_pipe_like_any_other(folder):
    features = {"id": None, "number": up.OriginFeature()}
    pipe = up.TfdsPipe(folder, "train[5:20]", features, batch_size=4, shuffle=True)
    whole, steps = ids(pickle.loads(pickle.dumps(pipe))), iter(pipe)
    first = next(steps)
    assert first["id"].tolist() == first["number"].tolist() == whole[:4]
    state = pipe.state_dict()
    moved = folder.rename(folder.with_name("moved"))
    resumed = up.TfdsPipe(moved, "train[5:20]", batch_size=4, shuffle=True)
    resumed.load_state_dict(state)
    assert ids(resumed) == whole[4:]
    with pytest.raises(ValueError, match="state"):
        up.TfdsPipe(moved, "train[6:21]", batch_size=4, shuffle=True).load_state_dict(state)
    single = resumed.replace(batch_size=None, shuffle=False)
    assert sorted(ids(DataLoader(single, 3, num_workers=2))) == TRAIN[5:20]
    assert sorted(id for part in single.split([0.6, 0.4]) for id in ids(part)) == TRAIN[5:20]
    assert ids(single.replace(records=[3, 0])) == [8, 5] and single.as_map()[14]["id"] == 19


def test_a_record_draws_the_same_numbers_in_every_slice(folder):
    def draws(split):
        pipe = up.TfdsPipe(folder, split, transform=lambda r, rng: (int(r["id"]), rng.random()))
        return set(pipe)

    assert draws("train[:3]") | draws("train[3:]") == draws("train")


def test_finding_the_version(folder, tmp_path, monkeypatch):
    prepare(folder.with_name("1.3.0.incompleteAB12"), FEATURES, {})
    monkeypatch.chdir(tmp_path)
    pipes = [up.TfdsPipe(place, "test") for place in (tmp_path, ".", "toy[1]/", folder.parent)]
    monkeypatch.chdir("/")
    assert list(map(ids, pipes)) == [TEST] * 4
    prepare(folder.with_name("2.0.0"), FEATURES, {})
    with pytest.raises(ValueError, match=r"holds 2 data sets or versions.*1\.2\.3, .*2\.0\.0"):
        up.TfdsPipe(tmp_path, "test")
    for place in (tmp_path / "absent", folder / "features.json"):
        with pytest.raises(FileNotFoundError, match=r"No dataset_info\.json in or below"):
            up.TfdsPipe(place, "test")


def test_info(tmp_path):
    features = {"a/b": label(2), "objects": sequence({"label": label(2)}), "bare": label(3)}
    folder = prepare(tmp_path, features | {"t": TEXT}, {"train": shards([1, 2]), "none": []})
    (folder / "a.b.labels.txt").write_text("cat\ndog\n")
    (folder / "objects-label.labels.txt").write_bytes("thé\r\n\ncafé".encode())
    assert vars(up.TfdsPipe(folder, "all").info) == {
        "name": "toy",
        "version": "1.2.3",
        "splits": {"train": 2, "none": 0},
        "class_names": {
            "a/b": ["cat", "dog"],
            "objects/label": ["thé", "café"],
            "bare": ["0", "1", "2"],
        },
    }


def test_absent_shards_matter_only_where_they_are_needed(folder):
    (folder / "toy-test.tfrecord-00000-of-00001").unlink()
    (folder / "toy-train.tfrecord-00003-of-00004").unlink()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert ids(up.TfdsPipe(folder, "train[:17]")) == TRAIN[:17]
    for split, name in (("test", "test.tfrecord-00000"), ("train[:18]", "train.tfrecord-00003")):
        with pytest.raises(FileNotFoundError, match=f"needs a shard that is absent.*{name}"):
            up.TfdsPipe(folder, split)


@pytest.mark.parametrize("count", ["5", "7"])
def test_a_file_that_disagrees_with_its_count(folder, count):
    edit(folder, lambda info: info["splits"][1].update(shardLengths=[count]))
    _, error = until_error(up.TfdsPipe(folder, "test"))
    assert isinstance(error, up.CorruptRecordError) and "dataset_info.json" in str(error)


def test_templates_and_uncounted_shards(folder):
    (folder / "test").mkdir()
    (folder / "toy-test.tfrecord-00000-of-00001").rename(folder / "test/00000_00001.tfrecord")
    template = "{SPLIT}/{SHARD_INDEX}_{NUM_SHARDS}.{FILEFORMAT}"
    edit(folder, lambda info: info["splits"][1].update(filepathTemplate=template))
    edit(folder, lambda info: info["splits"][0].update(shardLengths=[], numShards="4"))
    pipe = up.TfdsPipe(folder, "test+train[-50%:]")
    assert ids(pipe) == TEST + TRAIN[-12:] and pipe.info.splits == {"train": 25, "test": 6}


def test_other_file_formats(folder):
    for kind, name in (("array_record", "ArrayRecord"), ("parquet", "Parquet")):
        edit(folder, lambda info, kind=kind: info.update(fileFormat=kind))
        with pytest.raises(ValueError, match=f"in {name} form"):
            up.TfdsPipe(folder, "test")
    edit(folder, lambda info: info.update(alternativeFileFormats=["tfrecord"]))
    assert ids(up.TfdsPipe(folder, "test")) == TEST


def _with_split(**fields):
    return json.dumps({"name": "toy", "splits": [{"name": "test", "shardLengths": [6], **fields}]})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(("dataset_info.json", text) for text in ("", "[]", "{}", "[" * 10**5)),
        ("dataset_info.json", _with_split(shardLengths=["-1"])),
        ("dataset_info.json", _with_split(shardLengths=[1e999])),
        ("dataset_info.json", _with_split(filepathTemplate="{SPLIT.__class__}")),
        ("dataset_info.json", _with_split(filepathTemplate="../{SHARD_INDEX}")),
        *(("features.json", text) for text in ("{", "7", "{}", '{"type": "Text", "content": {}}')),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_description_is_named(folder, name, text):
    (folder / name).write_text(text)
    with pytest.raises(up.ParseError, match=f"{name}: this is not as TensorFlow Datasets writes"):
        up.TfdsPipe(folder, "test")


@pytest.mark.parametrize("make", [up.ExamplePipe, up.RecordPipe])
def test_other_pipes_join_splits_only_if_each_is_named(folder, make):
    for files in (folder, folder / "*.tfrecord*"):
        with pytest.raises(ValueError, match=r"join the splits 'train', 'test' .*TfdsPipe"):
            make(files)
    assert ids(up.ExamplePipe([folder / "*-train.*", folder / "*-test.*"], ID)) == TRAIN + TEST
    assert len(make(sorted(folder.glob("*.tfrecord*")))) == 31
    (folder / "dataset_info.json").write_text("{}")
    assert len(make(folder)) == 31


@pytest.mark.parametrize("text", ["a\rb\rc\r", "\ufeffa\r\nb\r\nc", "a\n\nb\nc\n"])
def test_labels_as_people_save_them(tmp_path, text):
    folder = prepare(tmp_path, {"id": label(3)}, {"train": shards([1, 2])})
    (folder / "id.labels.txt").write_bytes(text.encode())
    assert up.TfdsPipe(folder, "train").info.class_names == {"id": ["a", "b", "c"]}
    for wrong in ("", "a\nc\n", "a,b,c", "name\na\nb\nc"):
        (folder / "id.labels.txt").write_text(wrong)
        with pytest.raises(up.ParseError, match=r"id\.labels\.txt.* says that there are 3"):
            up.TfdsPipe(folder, "train")


def test_the_example_learns():
    done = python(ROOT / "examples/train_tfds.py", env={"OMP_NUM_THREADS": "1"})
    first, *_, last = done.stdout.splitlines()
    assert first == "'shapes': 4 classes, 180 records held out"
    assert float(re.search(r"accuracy ([\d.]+)", last)[1]) > 0.8
