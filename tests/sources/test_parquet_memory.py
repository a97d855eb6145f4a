"""Parquet columns that decode to far more than they take in the file."""

import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data_sets import flat, flip, ids, ids_in, script
from torch.utils.data.datapipes.iter import IterableWrapper

import uringpipe as up

pytestmark = pytest.mark.filterwarnings("ignore:Skipped")

LONG = np.random.RandomState(0).bytes(100_000)
DELTAS = {"use_dictionary": False, "column_encoding": {"x": "DELTA_BYTE_ARRAY"}}


def write(path, values, **options):
    table = pa.table({"id": np.arange(len(values)), "x": values})
    pq.write_table(table, path, store_schema=False, **options)
    return path


def repeated(values, indices):
    return pa.DictionaryArray.from_arrays(pa.array(indices, pa.int32()), pa.array(values))


def zeros(rows):
    lists = pa.array([np.zeros(12_500, np.int64)] * 100)
    return pa.chunked_array([lists] * (rows // 100))


@pytest.mark.parametrize(
    "values",
    [lambda: repeated([b"", LONG], [0] * 5000 + [1] * 5000), lambda: zeros(5000)],
    ids=["strings after empty ones", "lists"],
)
@pytest.mark.parametrize(
    ("files", "options"),
    [
        ("path", "batch_size=32"),
        ("path", "shuffle=True"),
        ("IterableWrapper([path])", "shuffle=True, batch_size=32"),
    ],
)
def test_memory_is_bounded(tmp_path, values, files, options):
    """The rows decode to 500 MB."""
    path = write(tmp_path / "a", values())
    code = f"""
        import sys, pyarrow.compute, pyarrow.parquet, uringpipe as up
        from torch.utils.data.datapipes.iter import IterableWrapper
        def peak_kib():
            return int(next(l for l in open("/proc/self/status") if "VmHWM" in l).split()[1])
        path, before = sys.argv[1], peak_kib()
        pipe = up.ParquetPipe({files}, channel_bytes=16 << 20, shuffle_bytes=16 << 20, {options})
        print(sum(batch["id"].numel() for batch in pipe), (peak_kib() - before) >> 10)
    """
    rows, growth_mib = map(int, script(code, path).stdout.split())
    assert rows == pq.read_metadata(path).num_rows and growth_mib < 250


def value_of(kind, row):
    if kind == "deltas":  # which neither a dictionary nor compression makes smaller
        return LONG + b"%d" % row
    return None if row % 97 == 5 else [{"text": LONG[row % 3 :], "n": row}] * (row % 3)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    for kind, options in (("deltas", DELTAS), ("nested", {})):
        values = pa.array([value_of(kind, row) for row in range(1200)])
        write(folder / kind, values, row_group_size=700, **options)
    return folder


def checked_ids(kind, batch):
    rows = ids_in(batch)
    expected = [value_of(kind, row) for row in rows]
    if kind == "deltas":
        assert batch["x"] == expected
    else:
        assert list(batch["x"]["text"]) == [[item["text"] for item in row] for row in expected]
        assert batch["x"]["n"].values.tolist() == [item["n"] for item in flat(expected)]
    return rows


# The sums are of the orders that state version 1 was released with.
@pytest.mark.parametrize(
    ("kind", "streamed", "order_sum"),
    [
        ("deltas", False, 1254713051),
        ("deltas", True, 3479547942),
        ("nested", False, 2435298399),
        ("nested", True, 732384840),
    ],
)
@pytest.mark.parametrize("channel_bytes", [1, 1 << 30])
def test_an_oversized_window_keeps_its_order(large, kind, streamed, order_sum, channel_bytes):
    pipe = up.ParquetPipe(
        IterableWrapper([large / kind]) if streamed else large / kind,
        shuffle=True,
        shuffle_bytes=16 << 20,
        batch_size=9,
        channel_bytes=channel_bytes,
        on_error="skip",
    )
    order = flat(checked_ids(kind, batch) for batch in pipe)
    assert zlib.crc32(str(order).encode()) == order_sum


def test_resuming_inside_an_oversized_window(large):
    options = {"shuffle": True, "shuffle_bytes": 16 << 20, "batch_size": 50}
    pipe, resumed = (up.ParquetPipe(large / "deltas", **options) for _ in range(2))
    batches = iter(pipe)
    for _ in range(7):
        next(batches)
    resumed.load_state_dict(pipe.state_dict())
    rest = ids(batches)
    assert len(rest) == 850 and ids(resumed) == rest


def test_the_rows_that_damage_costs_do_not_depend_on_the_channel(tmp_path):
    values = [b"%100d" % row for row in range(2000)]
    options = {"use_dictionary": False, "data_page_size": 1000, "write_batch_size": 10}
    path = write(tmp_path / "a", values, write_page_checksum=True, **options)
    chunk = pq.read_metadata(path).row_group(0).column(1)
    flip(path, chunk.data_page_offset + chunk.total_compressed_size - 1)
    pipe = up.ParquetPipe(path, on_error="skip")
    assert ids(pipe) == ids(pipe.replace(channel_bytes=4096)) and pipe.stats().skipped > 0
