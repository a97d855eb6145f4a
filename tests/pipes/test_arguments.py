"""Every form of `files`, and the options."""

import os
import pickle
import typing
from pathlib import Path

import pytest
import torch
from data_sets import until_error, write
from torch.utils.data.datapipes.iter import IterableWrapper

import uringpipe as up
from uringpipe.options import NAMES


def named(folder, *names):
    return [write(folder / name, [os.fsencode(name)]) for name in names]


def test_forms_of_files(tmp_path, monkeypatch):
    names = [b"a-00000-of-00002", b"a-00001-of-00002"]
    first, second = named(tmp_path / "d", *map(os.fsdecode, names))
    monkeypatch.chdir(tmp_path)
    for files in (
        "d",
        Path("d"),
        b"d",
        "d/a-*",
        "**/a-*",
        "*",
        "d/a@2",
        {first, second},
        iter([first, second]),
    ):
        assert list(up.RecordPipe(files)) == names
    assert list(up.RecordPipe([second, "d"])) == [names[1], *names]
    pipe = up.RecordPipe("d")
    monkeypatch.chdir("/")
    assert list(pickle.loads(pickle.dumps(pipe))) == names


def test_a_spark_folder_and_other_clutter(tmp_path):
    named(tmp_path, "part-1", "part-0")
    clutter = ["_SUCCESS", ".part-0.crc", "README.rst", "LICENSE", "a.crc", "a.idx", "a.index"]
    for name in [*clutter, "a.tfindex", "a.json", "a.txt", "a.md", "a.csv", "a.pbtxt"]:
        (tmp_path / name).write_text("no records")
    assert (
        list(up.RecordPipe(tmp_path))
        == list(up.RecordPipe(tmp_path / "*"))
        == [b"part-0", b"part-1"]
    )


@pytest.mark.parametrize(
    "name", ["a b", "déjà vu", "a[1]", "-rf", "a@2", "*", os.fsdecode(b"\xff")]
)
def test_odd_names(tmp_path, monkeypatch, name, backend):
    monkeypatch.chdir(tmp_path)
    named(tmp_path, name, "a1")
    assert list(up.RecordPipe(name, shuffle=True)) == [os.fsencode(name)]


def test_a_glob_under_a_folder_with_a_bracket(tmp_path):
    named(tmp_path / "run[1]", "a")
    assert list(up.RecordPipe(f"{tmp_path}/run[1]/*")) == [b"a"]


@pytest.mark.parametrize("name", ["absent", "absent-*", "", "absent@3"])
def test_missing_files(tmp_path, name):
    with pytest.raises(FileNotFoundError, match=str(tmp_path)):
        up.RecordPipe(tmp_path / name)


def test_what_is_no_file(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    for files, match in [
        ("no-such-protocol://a", "URL"),
        ([], "empty"),
        (tmp_path / "fifo", "regular"),
    ]:
        with pytest.raises(ValueError, match=match):
            up.RecordPipe(files)
    for files in (None, [1]):
        with pytest.raises(TypeError, match="files"):
            up.RecordPipe(files)


def test_a_bad_streamed_path_comes_after_the_whole_batches(tmp_path, backend):
    paths = IterableWrapper([*named(tmp_path, "a", "b", "c"), tmp_path / "absent"])
    read, error = until_error(paths.read_records(batch_size=2))
    assert [batch.tolist() for batch in read] == [[b"a", b"b"]]
    assert isinstance(error, FileNotFoundError)


def test_a_file_that_cant_be_opened_later(tmp_path, backend):
    _, second = named(tmp_path, "a", "b")
    pipe = up.RecordPipe([tmp_path / "a"] * 2000 + [second], channel_bytes=1, on_error="skip")
    iterator = iter(pipe)
    next(iterator)
    second.unlink()
    read, error = until_error(iterator)
    assert (
        len(read) == 1999 and isinstance(error, FileNotFoundError) and error.filename == str(second)
    )


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        *(
            ({name: 0}, ValueError)
            for name in ("batch_size", "queue_depth", "channel_bytes", "threads")
        ),
        *(({name: "x"}, ValueError) for name in ("shuffle", "on_error", "backend", "compression")),
        *(
            ({name: "1"}, TypeError)
            for name in ("batch_size", "seed", "drop_last", "transform", "shard")
        ),
        ({"batch_size": True}, TypeError),
        ({"batchsize": 2}, TypeError),
        ({"index": 3}, TypeError),
        ({"rank": 1}, ValueError),
        ({"rank": 2, "world_size": 2}, ValueError),
        ({"collate": list}, ValueError),
        ({"shuffle": "global", "index": False}, ValueError),
    ],
    ids=str,
)
def test_bad_options_are_refused_by_name(tmp_path, options, kind):
    named(tmp_path, "a")
    with pytest.raises(kind, match=next(iter(options))):
        up.RecordPipe(tmp_path, **options)
    with pytest.raises(kind):
        up.RecordPipe(tmp_path).replace(**options)


@pytest.mark.parametrize(("pipe", "option"), [(up.FilePipe, "index"), (up.ParquetPipe, "direct")])
def test_an_option_that_doesnt_apply(tmp_path, pipe, option):
    with pytest.raises(TypeError, match="doesn't apply"):
        pipe(named(tmp_path, "a"), **{option: False})


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda: up.FixedLenFeature((-1,), torch.int64), ValueError),
        (lambda: up.FixedLenFeature((), int), TypeError),
        (lambda: up.FixedLenFeature((3,), torch.int64, [1, 2]), ValueError),
        (lambda: up.FixedLenFeature((), torch.uint8, 256), ValueError),
        (lambda: up.FixedLenFeature((), torch.int64, 0.5), ValueError),
        (lambda: up.FixedLenFeature((), bytes, 1), TypeError),
        (lambda: up.RawFeature((1,), bytes), TypeError),
        (lambda: up.VarLenFeature(up.VarLenFeature(bytes)), TypeError),
        (lambda: up.VarLenFeature(up.FixedLenFeature((0,), torch.int64)), ValueError),
        (lambda: up.ImageFeature(224), TypeError),
        (lambda: up.ImageFeature(crop="center"), ValueError),
        (lambda: up.ImageFeature((1, 1), scale=(1, 0.5)), ValueError),
        (lambda: up.ExamplePipe(__file__, {"a": torch.int64}), TypeError),
        (lambda: up.ExamplePipe(__file__, {"a": ((-1, -1), torch.int64)}), ValueError),
    ],
)
def test_bad_specs(make, kind):
    with pytest.raises(kind):
        make()


@pytest.mark.parametrize(
    "kind", [up.RecordPipe, up.ExamplePipe, up.FilePipe, up.ParquetPipe, up.TfdsPipe]
)
def test_editors_and_help_know_each_option(kind):
    (keywords,) = typing.get_args(typing.get_type_hints(kind.__init__)["options"])
    taken = (
        set(NAMES) - set(kind._UNUSED_OPTIONS) - ({"records"} if kind is up.ParquetPipe else set())
    )
    assert keywords.__optional_keys__ == taken
    assert all(f" {name}=" in kind.__doc__ for name in taken)
