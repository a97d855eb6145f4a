import datetime
import decimal

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from data_sets import batches, flip, ids, numbered, plain, until_error
from fsspec.implementations.memory import MemoryFileSystem

import uringpipe as up

pytestmark = pytest.mark.filterwarnings("ignore:Skipped")

ROWS = [
    {
        "i": i,
        "f": i / 2,
        "ok": i % 2 == 0,
        "raw": b"\0" * i,
        "ids": list(range(i % 4)),
        "words": [b"w"] * (i % 3),
    }
    | {"deep": [[i]] * (i % 2), "pair": [i, i], "image": {"bytes": b"%d" % i, "size": i}}
    for i in range(25)
]


def test_types(tmp_path):
    table = pa.Table.from_pylist(ROWS)
    table = table.set_column(7, "pair", table["pair"].cast(pa.list_(pa.int16(), 2)))
    pq.write_table(table, tmp_path / "a", row_group_size=7)
    assert plain(list(up.ParquetPipe(tmp_path))) == ROWS
    batch = list(up.ParquetPipe(tmp_path, batch_size=10))[1]
    images = {"bytes": [b"%d" % i for i in range(10, 20)], "size": list(range(10, 20))}
    assert plain(batch) == {key: [row[key] for row in ROWS[10:20]] for key in ROWS[0]} | {
        "image": images
    }
    assert isinstance(batch["ids"], up.Ragged) and isinstance(batch["raw"], up.BytesColumn)
    assert (batch["pair"].shape, batch["pair"].dtype, batch["f"].dtype) == (
        (10, 2),
        torch.int16,
        torch.float64,
    )


def test_columns(tmp_path):
    columns = {
        "s": ["é"],
        "d": pa.array(["x"]).dictionary_encode(),
        "day": [datetime.date(1970, 1, 3)],
    }
    pq.write_table(pa.table(columns | {"money": [decimal.Decimal(1)]}), tmp_path / "a")
    (record,) = up.ParquetPipe(tmp_path, ["day", "s", "d"])
    assert list(plain(record).items()) == [("day", 2), ("s", "é".encode()), ("d", b"x")]
    for chosen, cause in ((None, "'money' has the type"), (["z"], "'z' is missing.*'day'")):
        with pytest.raises(up.ParseError, match=f"/a: column {cause}"):
            list(up.ParquetPipe(tmp_path, chosen))


def test_files_must_agree(tmp_path):
    pq.write_table(pa.table({"id": [0.5]}), numbered(tmp_path, [2], "parquet") / "z")
    with pytest.raises(up.ParseError, match="/z: its columns"):
        list(up.ParquetPipe(tmp_path))


@pytest.mark.parametrize(
    "values", [[1, None], [b"", None], [[1], None], [[1], [1, None]], [{"a": 1}, {"a": None}]]
)
def test_a_null_is_an_error_or_a_skipped_row(tmp_path, values):
    pq.write_table(
        pa.table({"id": range(9), "x": [values[i == 5] for i in range(9)]}), tmp_path / "a"
    )
    for batch_size, count in ((None, 5), (2, 4)):
        read, error = until_error(up.ParquetPipe(tmp_path, batch_size=batch_size))
        assert ids(read) == list(range(count)) and "/a: row 5: column 'x' holds a null" in str(
            error
        )
    pipe = up.ParquetPipe(tmp_path, batch_size=4, on_error="skip")
    assert batches(pipe) == [[0, 1, 2, 3], [4, 6, 7], [8]] and pipe.stats().skipped == 1
    assert sorted(ids(pipe.replace(shuffle=True, batch_size=None))) == [0, 1, 2, 3, 4, 6, 7, 8]
    assert len(ids(up.ParquetPipe(tmp_path, ["id"]))) == 9


def test_damage(tmp_path):
    pq.write_table(
        pa.table({"id": range(21)}), tmp_path / "a", row_group_size=7, write_page_checksum=True
    )
    flip(
        tmp_path / "a", pq.read_metadata(tmp_path / "a").row_group(1).column(0).data_page_offset - 1
    )
    (tmp_path / "b").write_text("no Parquet")
    read, error = until_error(up.ParquetPipe(tmp_path))
    assert (
        ids(read) == list(range(7))
        and isinstance(error, up.CorruptRecordError)
        and "row group 1" in str(error)
    )
    assert ids(up.ParquetPipe(tmp_path, on_error="skip")) == [*range(7), *range(14, 21)]
    with pytest.raises(up.CorruptRecordError, match="/b: this is not a Parquet file"):
        list(up.ParquetPipe(tmp_path / "b"))


@pytest.fixture
def url(tmp_path):
    memory = fsspec.filesystem("memory")
    memory.put(str(numbered(tmp_path / "set", [9, 4], "parquet")), "/set", recursive=True)
    memory.pipe({"/set/_SUCCESS": b"", "/set/_temporary/0": b""})
    yield "memory://set"
    memory.rm("/set", recursive=True)


def test_urls(tmp_path, url):
    for files in (
        url,
        f"{url}/part-*",
        [f"{url}/part-00000", f"{url}/part-00001"],
        (tmp_path / "set").as_uri(),
    ):
        assert ids(up.ParquetPipe(files, batch_size=5)) == list(range(13))
    with pytest.raises(FileNotFoundError):
        up.ParquetPipe(f"{url}/absent")


def test_a_failing_store_is_not_damage(url, monkeypatch):
    def read(self, path, **options):
        raise OSError("connection reset")

    monkeypatch.setattr(MemoryFileSystem, "cat_file", read)
    with pytest.raises(OSError, match="connection reset"):
        list(up.ParquetPipe(url, on_error="skip"))
