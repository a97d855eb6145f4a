from itertools import islice

import numpy as np
import pytest
import torch
from data_sets import flat, flip, ids, numbered, plain, wait_until
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import FileLister, ShardingFilter

import uringpipe as up
from uringpipe.compat import dareblopy as db
from uringpipe.compat.utfrecord import async_reader, sync_reader

PARSED = [sync_reader.TfrecordReaderParsed, async_reader.IoUringTfrecordReaderParsed]


@pytest.fixture
def files(tmp_path):
    return FileLister(str(numbered(tmp_path, [5, 4, 3], padding=2)))


def test_tfrecord_reader(files):
    reader = sync_reader.TfrecordReader(
        files, {"padding": ((), None), "id": ((), torch.int64)}, length=7
    )
    second = list(reader)[1]
    assert second["padding"] == bytes(3) and second["id"].shape == () and len(reader) == 7
    assert plain(next(iter(sync_reader.TfrecordReader(files)))) == {
        "id": [0],
        "padding": [bytes(2)],
    }


@pytest.mark.parametrize("reader", PARSED)
def test_parsed_readers(files, reader):
    records = list(reader(files, ["padding", "id"], channel_size=2))
    (data,), id = records[1].values()
    assert (data.dtype, data.shape, id.shape) == (torch.uint8, (3,), (1,)) and ids(records) == list(
        range(12)
    )
    assert ids(islice(reader(files, ["id"], use_cycle=True), 30)) == [
        *range(12),
        *range(12),
        *range(6),
    ]
    with pytest.raises(up.ParseError, match="'label' is missing"):
        list(reader(files, ["label"]))


@pytest.mark.parametrize("reader", PARSED)
def test_damage_is_refused_by_default(files, tmp_path, reader):
    flip(tmp_path / "part-00000", 12 + len(next(iter(up.RecordPipe(tmp_path)))))
    assert len(list(reader(files, ["id"], check_integrity=False))) == 12
    for checked in (reader(files, ["id"]), sync_reader.TfrecordReader(files)):
        with pytest.raises(up.CorruptRecordError):
            list(checked)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_behind_a_sharding_filter(files, method):
    reader = PARSED[1](ShardingFilter(files), ["id"], channel_size=102400)
    assert sorted(ids(DataLoader(reader, num_workers=2, multiprocessing_context=method))) == list(
        range(12)
    )


def test_dareblopy_parsed(tmp_path):
    with up.RecordWriter(tmp_path / "a", "gzip") as writer:
        for id in range(5):
            writer.write({"id": id, "data": bytes([id] * 6), "name": b"a\0", "x": [id, 0.5]})
    features = {
        "data": db.FixedLenFeature([2, 3], db.uint8),
        "name": db.FixedLenFeature([], db.string),
        "x": db.FixedLenFeature([2], db.float32),
        "n": db.FixedLenFeature([1], db.int64, [7]),
        "mask": db.FixedLenFeature([2], db.uint8, 9),
    }
    iterator = db.ParsedTFRecordsDatasetIterator(
        [str(tmp_path / "a")], features, 3, 1, compression=db.GZIP
    )
    assert iter(iterator) is iterator
    _, last = iterator
    assert plain(last) == [
        [[[3] * 3] * 2, [[4] * 3] * 2],
        [b"a\0"] * 2,
        [[3, 0.5], [4, 0.5]],
        [[7]] * 2,
        [[9, 9]] * 2,
    ]
    assert [array.dtype for array in last] == [np.uint8, object, np.float32, np.int64, np.uint8]
    assert all(array.flags.writeable for array in last) and list(iterator) == []


def test_dareblopy_shuffles_by_seed_and_epoch(tmp_path):
    paths = sorted(map(str, numbered(tmp_path, [40, 40]).iterdir()))

    def order(**options):
        return flat(db.TFRecordsDatasetIterator(paths, 7, **options))

    seed, stored = np.uint64(2**64 - 1), flat(map(db.RecordReader, paths))
    assert order(seed=seed) == order(seed=seed) != order(seed=seed, epoch=1) and order() != order()
    assert sorted(order(buffer_size=10)) == sorted(stored) and len(stored) == 80
    assert order(buffer_size=1) in (stored, stored[40:] + stored[:40])


def test_dareblopy_data_loader():
    made = []
    loader = db.data_loader(
        iter(range(50)), lambda n: made.append(n) or -n, 9, worker_count=3, queue_size=4
    )
    assert next(loader) == 0 and wait_until(lambda: len(made) == 5) and len(loader) == 9
    assert list(loader) == [-n for n in range(1, 50)]
    with pytest.raises(ZeroDivisionError):
        list(db.data_loader([1, 0], lambda n: 1 / n))
