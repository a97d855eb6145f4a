"""Which files a name stands for."""

import io
import tempfile
from itertools import islice

import pytest
from data_sets import ID, ids, numbered

import uringpipe as up


def shards(folder, *names):
    """Each holds its own place in `names`."""
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with up.RecordWriter(folder / name) as writer:
            writer.write({"id": number})
    return folder


def test_only_a_jobs_own_leftovers_are_left_out(tmp_path):
    kept = ["_0.tfrecord", "__.tfrecord", "_tmp.tfrecord", "_x/a", "a/_1"]
    markers = ["_SUCCESS", "_started_17", "_committed_17", "_metadata", "a_$folder$", "b._COPYING_"]
    folders = ["_temporary/0/part-0", "a/_temporary/part-0", "_delta_log/0", "_logs/history"]
    shards(tmp_path, *kept, *markers, *folders, "a.tfidx", "a.spec")
    assert ids(up.ExamplePipe(tmp_path, ID)) == [0, 1, 2]
    for pattern in ("**/*", "*"):
        assert ids(up.ExamplePipe(f"{tmp_path}/{pattern}", ID)) == [0, 1, 2, 3, 4]
    assert ids(up.ExamplePipe(f"{tmp_path}/*/_temporary/*", ID)) == [12]
    assert f"{tmp_path}/_x/a" in [path for path, _ in up.FilePipe(tmp_path)]


def test_parquet_keeps_arrows_rule(tmp_path):
    for folder in ("a", "_b"):
        numbered(tmp_path / folder, [2, 3], "parquet")
    (tmp_path / "a/part-00001").rename(tmp_path / "a/_part")
    assert ids(up.ParquetPipe(tmp_path)) == ids(up.ParquetPipe(f"{tmp_path}/**/*")) == [0, 1]


def test_a_state_that_left_out_a_name_loads_for_the_same_list(tmp_path):
    listed = sorted(numbered(tmp_path, [9, 11]).iterdir())
    saved = up.ExamplePipe(tmp_path, ID, batch_size=4)
    seen = ids(islice(saved, 2))
    state = saved.state_dict()
    shards(tmp_path, "_new")
    with pytest.raises(ValueError, match="files"):
        up.ExamplePipe(tmp_path, ID, batch_size=4).load_state_dict(state)
    resumed = up.ExamplePipe(listed, ID, batch_size=4)
    resumed.load_state_dict(state)
    assert seen + ids(resumed) == list(range(20))


def test_braces(tmp_path):
    shards(tmp_path, "a08", "a09", "a10", "b9", "b10", "c{1..2}")
    patterns = {"a{08..10}": [0, 1, 2], "b{10..9}": [4, 3], "{b,a}1{0..0}": [4, 2], "c{1..2}": [5]}
    for pattern, expected in (patterns | {"{b,a}*9": [3, 1]}).items():
        assert ids(up.ExamplePipe(f"{tmp_path}/{pattern}", ID)) == expected
    with pytest.raises(FileNotFoundError, match="a11"):
        up.RecordPipe(f"{tmp_path}/a{{09..11}}")
    with pytest.raises(ValueError, match="more than"):
        up.RecordPipe(f"{tmp_path}/a{{0..9999999999}}")


@pytest.mark.parametrize("make", [up.RecordPipe, up.FilePipe, up.ParquetPipe, up.infer_features])
def test_an_open_file_is_no_list_of_paths(make):
    with tempfile.NamedTemporaryFile() as file:
        for files in (file, [file], io.BytesIO(b"a\0"), io.StringIO("a\n"), [b"a\0"]):
            with pytest.raises(TypeError, match="paths, not"):
                make(files)
