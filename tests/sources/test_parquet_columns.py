"""Fields, partition keys and nulls in Parquet files."""

import math
import pickle

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from data_sets import plain, until_error
from torch.utils.data.datapipes.iter import IterableWrapper

import uringpipe as up

pytestmark = pytest.mark.filterwarnings("ignore:Skipped")

MEDIA = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def write(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)
    return path


def read(*arguments, **options):
    return plain(list(up.ParquetPipe(*arguments, **options)))


@pytest.mark.parametrize("kind", [MEDIA, None])  # if Arrow infers it, the path's type is null
def test_a_null_path_beside_bytes_is_empty(tmp_path, kind):
    sound = {"bytes": b"wav", "path": None}
    takes = pa.array([[sound, sound], []], kind and pa.list_(kind))
    write(tmp_path / "a", {"audio": pa.array([sound] * 2, kind), "takes": takes})
    whole = {"bytes": b"wav", "path": b""}
    assert read(tmp_path) == [
        {"audio": whole, "takes": {"bytes": [b"wav"] * 2, "path": [b""] * 2}},
        {"audio": whole, "takes": {"bytes": [], "path": []}},
    ]
    assert read(tmp_path, ["audio.path"]) == [{"audio.path": b""}] * 2
    assert read(tmp_path, ["audio"], fill={"audio.path": "?"})[0]["audio"]["path"] == b"?"


@pytest.mark.parametrize(("image", "path"), [({"path": "a.png"}, b"a.png"), (None, b"")])
def test_an_image_without_bytes_is_an_error_unless_filled(tmp_path, image, path):
    write(tmp_path / "a", {"image": pa.array([{"bytes": b"png"}, image], MEDIA)})
    for name in ("image", "image.bytes"):
        rows, error = until_error(up.ParquetPipe(tmp_path, [name]))
        assert len(rows) == 1 and isinstance(error, up.ParseError)
        assert f"row 1: column {name!r} holds a null; replace it with fill=" in str(error)
    assert read(tmp_path, fill={"image.bytes": b"-"})[1] == {"image": {"bytes": b"-", "path": path}}


def test_a_path_in_another_struct_is_not_filled(tmp_path):
    write(tmp_path / "a", {"x": [{"path": "p", "n": 1}, {"path": None, "n": 2}]})
    assert len(read(tmp_path, on_error="skip")) == 1


def test_dotted_names(tmp_path):
    write(
        tmp_path / "a",
        {
            "tags": pa.array([[("k", 1)]] * 2, pa.map_(pa.string(), pa.int8())),
            "a": [{"b": 1, "c": {"d.e": 2, "gap": None}}] * 2,
            "a.b": [3, 4],
            "boxes": [[{"x": 5, "y": None}, {"x": 6, "y": 0}], []],
        },
    )
    (batch,) = read(tmp_path, ["boxes.x", "a.c.d.e", "a.b"], batch_size=2)
    assert list(batch.items()) == [("boxes.x", [[5, 6], []]), ("a.c.d.e", [2, 2]), ("a.b", [3, 4])]
    assert read(tmp_path, ["a.c.d.e", "a"], fill={"a.c.gap": 0})[0] == {
        "a.c.d.e": 2,
        "a": {"b": 1, "c": {"d.e": 2, "gap": 0}},
    }
    with pytest.raises(up.ParseError, match=r"'a\.z' is missing; 'a' has the type struct<b"):
        read(tmp_path, ["a.z"])


def test_only_the_named_field_is_read(tmp_path):
    noise = np.random.default_rng(0).bytes(100_000)
    write(tmp_path / "a", {"image": [{"bytes": noise, "width": 3}]})
    pipe = up.ParquetPipe(tmp_path, ["image.width"])
    assert plain(list(pipe)) == [{"image.width": 3}] and pipe.stats().bytes_read < 1000


@pytest.fixture
def partitioned(tmp_path):
    write(tmp_path / "set/city=S%C3%A3o%20Paulo%2F1/year=2020/a", {"id": [0, 1]})
    write(tmp_path / "set/city=__HIVE_DEFAULT_PARTITION__/year=2021/year=9", {"id": [2]})
    return tmp_path / "set"


def test_partition_keys(partitioned):
    city = "São Paulo/1".encode()
    assert read(partitioned, batch_size=3) == [{"id": [0, 1, 2]}]
    assert read(partitioned, ["year"], batch_size=3) == [{"year": [b"2020", b"2020", b"2021"]}]
    rows, error = until_error(up.ParquetPipe(partitioned, ["city"]))
    assert rows == [{"city": city}] * 2 and "column 'city' holds a null" in str(error)
    memory = fsspec.filesystem("memory")
    memory.put(str(partitioned), "/hive", recursive=True)
    try:
        for files in (partitioned, IterableWrapper([partitioned]), "memory://hive"):
            rows = read(files, ["id", "city"], fill={"city": "?"}, shuffle=True)
            assert {row["id"]: row["city"] for row in rows} == {0: city, 1: city, 2: b"?"}
    finally:
        memory.rm("/hive", recursive=True)
    with pytest.raises(up.ParseError, match=r"'day' is missing.*keys are \[.*'city', 'year'\]"):
        read(partitioned, ["day"])


def test_a_stored_column_wins_over_a_partition_key(tmp_path):
    write(tmp_path / "n=1" / "a", {"n": [5]})
    assert read(tmp_path, ["n"]) == [{"n": 5}]


@pytest.mark.parametrize(
    ("values", "kind", "fill", "filled"),
    [
        ([1, None], pa.int8(), np.int64(-1), [1, -1]),
        ([1, None], pa.uint64(), 2**64 - 1, [1, 2**64 - 1]),
        ([0.5, None], pa.float32(), 2, [0.5, 2.0]),
        ([np.float16(1), None], pa.float16(), -math.inf, [1.0, -math.inf]),
        ([True, None], None, False, [True, False]),
        ([3, None], pa.timestamp("ms"), 0, [3, 0]),
        (["a", None], None, "é", [b"a", "é".encode()]),
        (["a", None], pa.dictionary(pa.int32(), pa.string()), b"", [b"a", b""]),
        ([[1], None], None, [], [[1], []]),
        ([[1], None], None, torch.tensor([7, 8]), [[1], [7, 8]]),
        ([[1, None], None], None, 0, [[1, 0], []]),
        ([[["a", None], None], None], None, "", [[[b"a", b""], []], []]),
        ([[1, None], [None, 2]], pa.list_(pa.int8(), 2), 0, [[1, 0], [0, 2]]),
        ([{"a": 1, "b": None}, None], None, {"a": 0, "b": ""}, {"a": [1, 0], "b": [b"", b""]}),
        ([[{"a": None}, {"a": 1}, None], None], None, {"a": 9}, {"a": [[9, 1, 9], []]}),
        ([None, None], None, 1.5, [1.5, 1.5]),
        ([None, None], None, ["a"], [[b"a"], [b"a"]]),
        ([None, None], None, [], [[], []]),
        ([[None], []], None, True, [[True], []]),
    ],
)
def test_fill(tmp_path, values, kind, fill, filled):
    write(tmp_path / "a", {"x": pa.array(values, kind)})
    pipe = up.ParquetPipe(tmp_path, fill={"x": fill}).replace(batch_size=2)
    assert plain(list(pickle.loads(pickle.dumps(pipe)))) == [{"x": filled}]


def test_fill_leaves_other_nulls_as_errors(tmp_path):
    write(tmp_path / "a", {"s": [{"a": None, "b": 1}, {"a": 2, "b": None}, None]})
    assert read(tmp_path, fill={"s.a": 0}, on_error="skip") == [{"s": {"a": 0, "b": 1}}]
    assert read(tmp_path, ["s.a"], fill={"s": {"a": 0}}, batch_size=3) == [{"s.a": [0, 2, 0]}]


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_a_column_of_nulls_has_the_type_that_other_files_give_it(tmp_path, names):
    stored = {"n": pa.array([1], pa.int16()), "ids": pa.array([[1]], pa.list_(pa.int8()))}
    write(tmp_path / names[0], stored | {"image": pa.array([{"bytes": b"png"}], MEDIA)})
    write(tmp_path / names[1], {"n": [None], "ids": [[]], "image": [None]})
    fill = {"n": 0, "image.bytes": b""}
    for columns in (None, ["n", "ids", "image.bytes"]):
        (batch,) = up.ParquetPipe(tmp_path, columns, fill=fill, batch_size=2)
        assert (batch["n"].dtype, batch["ids"].values.dtype) == (torch.int16, torch.int8)
        images = batch["image.bytes"] if columns else batch["image"]["bytes"]
        assert sorted(batch["n"].tolist()) == [0, 1] and sorted(images) == [b"", b"png"]


def test_a_column_of_nulls_asks_for_a_fill(tmp_path):
    with pytest.raises(up.ParseError, match=r"'x' has the type null.*fill"):
        read(write(tmp_path / "a", {"x": [None]}))


@pytest.mark.parametrize(
    ("kind", "fill"),
    [
        *((pa.uint8(), value) for value in (-1, 256, 1.5, True, "1", [1], {"a": 1})),
        (pa.float32(), 1e300),
        (pa.bool_(), 2),
        (pa.string(), 0),
        (pa.list_(pa.int8()), b"ab"),
        (pa.list_(pa.int8()), [0.5]),
        (pa.list_(pa.int8(), 2), [1]),
        (MEDIA, {"byte": b""}),
        (pa.null(), [1, "a"]),
    ],
)
def test_a_fill_value_must_fit(tmp_path, kind, fill):
    values = [[1, 2]] if pa.types.is_fixed_size_list(kind) else [None]
    write(tmp_path / "a", {"x": pa.array(values, kind)})
    with pytest.raises(up.ParseError, match=r"/a: the fill value .* doesn't fit column 'x'"):
        read(tmp_path, fill={"x": fill}, on_error="skip")


def test_fill_is_checked(tmp_path):
    write(tmp_path / "a", {"x": [{"a": 1}], "y": [1]})
    for fill in (0, {1: 1}, {"y": None}, {"y": [object()]}):
        with pytest.raises(TypeError, match="fill"):
            up.ParquetPipe(tmp_path, fill=fill)
    with pytest.raises(ValueError, match="fill names 'y', which isn't in columns"):
        up.ParquetPipe(tmp_path, ["x"], fill={"y": 0})
    for name in ("z", "x.z"):
        with pytest.raises(up.ParseError, match=f"column '{name}' of fill is missing"):
            read(tmp_path, fill={name: 0})


@pytest.mark.parametrize("permutation", [None, [2, 0, 1]])
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_tensor_keeps_its_shape_at_any_depth(tmp_path, permutation, shuffle):
    stored = np.arange(6 * 24, dtype=np.float32).reshape(6, 2, 3, 4)
    kind = pa.fixed_shape_tensor(pa.float32(), [2, 3, 4], permutation=permutation)
    flat = pa.array(stored.reshape(6, -1).tolist(), kind.storage_type)
    tensors = pa.ExtensionArray.from_storage(kind, flat)
    columns = {"id": range(6), "x": tensors, "in": pa.StructArray.from_arrays([tensors], ["x"])}
    columns["list"] = pa.ListArray.from_arrays(range(7), tensors)
    pq.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=4)
    expected = stored.transpose(0, 3, 1, 2) if permutation else stored
    pipe = up.ParquetPipe(tmp_path / "a.parquet", batch_size=3, shuffle=shuffle)
    for batch in pipe:
        for column in (batch["x"], batch["in"]["x"], batch["list"].values):
            assert column.tolist() == expected[batch["id"]].tolist()
    first = next(iter(up.ParquetPipe(tmp_path / "a.parquet", ["in.x"])))
    assert first["in.x"].tolist() == expected[0].tolist()
