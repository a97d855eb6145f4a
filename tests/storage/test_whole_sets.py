"""A folder or a pattern must stand for one whole data set. A list of files is taken as given."""

import json

import pytest
from data_sets import ID, ids, numbered
from torch.utils.data.datapipes.iter import IterableWrapper

import uringpipe as up
from uringpipe.cli import main


def shards(folder, *names):
    """Each holds its own place in `names`."""
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with up.RecordWriter(folder / name) as writer:
            writer.write({"id": number})
    return [folder / name for name in names]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([f"a-{n:05}-of-00004" for n in (0, 1, 3)], "1 of 4 shards is missing.*a-00002-of-00004"),
        (["a-1-of-3.gz", "a-3-of-3.gz"], r": a-2-of-3\.gz\. "),
        (["a-00000-of-01024"], "1,023 of 1,024 shards are.* and 1,015 more"),
        ([f"a-0-of-2-{'b' * 16}.x"], "a-1-of-2"),
        (["\x1b-0-of-2"], r"\\x1b-1-of-2"),
        (["a-0000.tar", "a-0001.tar", "a-0003.tar"], r"1 of 4 shards is missing.*a-0002\.tar"),
        (["a-0-of-1", "a-0-of-2", "a-1-of-2"], "a-0-of-1 and a-0-of-2 in .* are different"),
        ([f"a-0-of-1-{digit * 16}" for digit in "ab"], "different generations"),
        (["a-0-of-1", "a-00-of-01"], "different generations"),
        (["a_0_of_3.x", "a_2_of_3.x"], r"1 of 3 shards is missing.*a_1_of_3\.x"),
        (["a-0-of-3-12.x", "a-2-of-3-11.x"], "1 of 3 shards is missing.*a-1-of-3"),
        (["a-0-of-2_en", "a-1-of-2_en", "a-0-of-2_fr"], "a-1-of-2_fr"),
        (["a-0-of-2.x", "a-1-of-2.x.part"], r"a-1-of-2\.x"),
        (["a-0-of-1.x", "a-0-of-1.x.gz"], "different generations"),
    ],
)
def test_a_set_that_is_incomplete_or_doubled(tmp_path, names, message):
    paths = shards(tmp_path, *names)
    streamed = IterableWrapper([str(tmp_path)])
    for files in (tmp_path, f"{tmp_path}/*", [f"{tmp_path}/**"], streamed):
        with pytest.raises((FileNotFoundError, ValueError), match=f"{message}.*as a list"):
            list(up.ExamplePipe(files, ID))
    assert ids(up.ExamplePipe(paths, ID)) == list(range(len(names)))
    assert len(up.FilePipe(tmp_path)) == len(names) and "id" in up.infer_features(tmp_path)


def test_parquet_too(tmp_path):
    (numbered(tmp_path, [2], "parquet") / "part-00000").rename(tmp_path / "a-0-of-2.parquet")
    with pytest.raises(FileNotFoundError, match=r"a-1-of-2\.parquet"):
        up.ParquetPipe(tmp_path)


@pytest.mark.parametrize(
    "names",
    [
        ["a-0-of-2", "a-1-of-2", "b-1-of-2", "b-2-of-2.gz"],
        [f"c-0-of-2-{'a' * 16}", f"c-1-of-2-{'b' * 16}"],
        ["a-00-of-02-1251.tfrec", "a-01-of-02-1250.tfrec"],
        ["a-0-of-2_3f2a9c1b", "a-1-of-2_77aa0c1d"],
        ["a-0-of-1_en", "a-0-of-2_fr", "a-1-of-2_fr"],
        ["disk1/a-0-of-2", "disk2/a-1-of-2"],
        ["part-00000", "part-00001", "part-00003"],
        ["2019.tar", "2020.tar", "2022.tar", "n01440764.tar", "n01443537.tar"],
    ],
)
def test_whole_sets(tmp_path, names):
    shards(tmp_path, *names)
    assert ids(up.ExamplePipe(f"{tmp_path}/**", ID)) == list(range(len(names)))


def test_another_folders_shard_fills_no_gap(tmp_path):
    shards(tmp_path, "x/a-0-of-2", "x/a-1-of-2", "y/a-0-of-2")
    with pytest.raises(FileNotFoundError, match="/y: a-1-of-2"):
        up.RecordPipe(f"{tmp_path}/*")


def test_only_a_shard_that_the_pattern_asks_for_is_missed(tmp_path):
    shards(tmp_path, "a-0-of-9", "a-1-of-9", "a-3-of-9")
    for pattern in ("a-[01]*", "a-{0..1}-of-9", "a-{0,1}-*"):
        assert ids(up.ExamplePipe(f"{tmp_path}/{pattern}", ID)) == [0, 1]
    for pattern in ("a-[0-3]*", "a-{0..3}-of-9", "{a,b}-?-of-9"):
        with pytest.raises(FileNotFoundError):
            up.RecordPipe(f"{tmp_path}/{pattern}")


def test_an_incomplete_set_can_be_looked_at_but_not_resharded(tmp_path, capsys):
    folder = shards(tmp_path / "set", "a-0-of-2")[0].parent
    assert main(["inspect", str(folder)]) == main(["index", str(folder)]) == 0
    assert main(["verify", str(folder)]) == 1 and "a-1-of-2" in capsys.readouterr().out
    assert main(["reshard", str(folder), str(tmp_path / "out")]) == 2


def test_folders_with_other_classes_are_not_joined(tmp_path, capsys):
    paths = shards(tmp_path, "x/a", "y/a", "z/a")
    (tmp_path / "x/classes.json").write_text(json.dumps(["cat", "dog"]))
    (tmp_path / "z/classes.json").write_text(json.dumps(["cat", "dog"], indent=1))
    folders = [str(path.parent) for path in paths]
    assert ids(up.ExamplePipe(folders, ID)) == [0, 1, 2]
    assert main(["reshard", *folders, str(tmp_path / ".same")]) == 0
    assert json.loads((tmp_path / ".same/classes.json").read_text()) == ["cat", "dog"]
    (tmp_path / "z/classes.json").write_text(json.dumps(["dog"]))
    for files in (
        folders,
        f"{tmp_path}/*/a",
        [folders[0], paths[2]],
        IterableWrapper([f"{tmp_path}/*"]),
    ):
        with pytest.raises(ValueError, match=r"x/classes\.json and .*z/classes\.json differ"):
            list(up.ExamplePipe(files, ID))
    assert ids(up.ExamplePipe(paths, ID)) == [0, 1, 2]
    for names in (folders, map(str, paths)):
        assert main(["reshard", *names, str(tmp_path / "out")]) == 2
        assert "several classes" in capsys.readouterr().err and not (tmp_path / "out").exists()
    assert main(["verify", *folders, "--salvage", str(tmp_path / "out")]) == 2
    assert "several classes" in capsys.readouterr().err


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_a_salvaged_set_is_whole_though_a_shard_had_nothing_sound(tmp_path, suffix):
    paths = shards(tmp_path / "set", *(f"a-{n}-of-3{suffix}" for n in range(3)))
    paths[1].write_bytes(paths[1].read_bytes()[:11])
    assert main(["verify", str(tmp_path / "set"), "--salvage", str(tmp_path / "out")]) == 1
    assert ids(up.ExamplePipe(tmp_path / "out", ID)) == [0, 2]
