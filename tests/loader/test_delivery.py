"""A DataLoader over a pipe gives what it gives over a list of that pipe's records."""

import collections
import copy
import io
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from data_sets import ID, ids, numbered, until_error
from pictures import encode, picture
from torch.utils.data import DataLoader, IterableDataset, default_collate, default_convert
from torch.utils.data._utils.collate import default_collate_fn_map
from torchdata.stateful_dataloader import StatefulDataLoader

import uringpipe as up
from uringpipe.compat.utfrecord import sync_reader

pytestmark = pytest.mark.filterwarnings("ignore:Skipped")

COUNT = 600
Pair = collections.namedtuple("Pair", "x y")
FEATURES = {
    **ID,
    "flag": up.FixedLenFeature((), torch.bool),
    "half": up.FixedLenFeature((2,), torch.bfloat16, key="pair"),
    "pair": up.FixedLenFeature((1, 2), torch.float32),
    "wide": up.RawFeature((50, 6), torch.int16),
    "text": up.FixedLenFeature((), bytes),
    "even": up.VarLenFeature(torch.int32),
    "none": up.VarLenFeature(torch.int64),
    "words": up.VarLenFeature(bytes),
    "image": up.ImageFeature((4, 6), flip=True),
}


def described(value):
    """The value, with the type of everything in it."""
    if isinstance(value, torch.Tensor):
        return type(value), value.dtype, value.shape, value.tolist()
    if isinstance(value, np.ndarray):
        return np.ndarray, value.dtype, value.tolist()
    if isinstance(value, up.Ragged):
        return up.Ragged, described(value.values), described(value.offsets)
    if isinstance(value, dict):
        return type(value), [(key, described(item)) for key, item in value.items()]
    if isinstance(value, list | tuple | up.BytesColumn):
        return type(value), list(map(described, value))
    return type(value), value


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, image = tmp_path_factory.mktemp("data"), encode(picture()[:8, :8])
    with up.RecordWriter(folder / "a.tfrecord") as writer:
        for id in range(COUNT):
            record = {"id": id, "flag": id % 2, "pair": [id, 0.5], "wide": bytes([id % 256]) * 600}
            record |= {
                "text": b"t" * id,
                "even": [id] * 3,
                "none": np.zeros(0, int),
                "image": image,
            }
            writer.write(
                record
                | {
                    "words": [b"a", b"%d" % id],
                    "odd": [1] * (id % 3 + 1),
                    "most": id if id % 50 else 0.5,
                }
            )
    rows = [{"id": id, "s": {"x": id / 2, "t": "t" * id}, "l": [id, id]} for id in range(COUNT)]
    pq.write_table(pa.Table.from_pylist(rows), folder / "a.parquet", row_group_size=170)
    numbered(folder / "files", [COUNT], "files")
    return folder


def mixed_values(record, rng):
    id = int(record["id"])
    return Pair({"n": id, "f": id / 2, "s": str(id)}, (np.full(2, id), record["id"], bytes(id)))


PIPES = {
    "payloads": lambda f, **o: up.RecordPipe(f / "a.tfrecord", **o),
    "examples": lambda f, **o: up.ExamplePipe(f / "a.tfrecord", FEATURES, **o),
    "small channel": lambda f, **o: up.ExamplePipe(
        f / "a.tfrecord", FEATURES, channel_bytes=1 << 17, **o
    ),
    "skipping": lambda f, **o: up.ExamplePipe(
        f / "a.tfrecord",
        {"id": up.FixedLenFeature((), torch.int64, key="most")},
        on_error="skip",
        **o,
    ),
    "torchdata's specs": lambda f, **o: up.ExamplePipe(
        f / "a.tfrecord", {"even": ((-1, 1), torch.int64), "words": None}, **o
    ),
    "transform": lambda f, **o: up.ExamplePipe(f / "a.tfrecord", ID, transform=mixed_values, **o),
    "files": lambda f, **o: up.FilePipe(f / "files", **o),
    "parquet": lambda f, **o: up.ParquetPipe(f / "a.parquet", **o),
    "zip_cycle": lambda f, **o: up.zip_cycle(up.ExamplePipe(f / "a.tfrecord", ID, **o)),
    "utfrecord": lambda f: sync_reader.TfrecordReader(
        f / "a.tfrecord", {"id": None, "words": None}
    ),
    "utfrecord, parsed": lambda f: sync_reader.TfrecordReaderParsed(
        f / "a.tfrecord", ["wide", "id"]
    ),
}


@pytest.mark.parametrize(("workers", "size"), [(0, 7), (0, 300), (1, 1), (1, 64), (1, 300)])
@pytest.mark.parametrize("name", PIPES)
def test_collation_is_torchs_own(folder, name, workers, size):
    records = list(PIPES[name](folder))
    expected = [default_collate(records[at : at + size]) for at in range(0, len(records), size)]
    loader = DataLoader(PIPES[name](folder), size, num_workers=workers)
    assert described(list(loader)) == described(expected)


def unchanged(item):
    return item


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize(
    ("name", "options"),
    [(name, {"batch_size": 250}) for name in PIPES if "utfrecord" not in name] + [("examples", {})],
    ids=str,
)
def test_workers_send_what_the_pipe_gives(folder, name, options, mapped):
    expected = list(map(default_convert, PIPES[name](folder, **options)))
    pipe = PIPES[name](folder, **options)
    loader = DataLoader(pipe.map(unchanged) if mapped else pipe, None, num_workers=1)
    assert described(list(loader)) == described(expected)


@pytest.mark.parametrize("width", [1001, 40_003])
def test_wide_columns_of_odd_sizes_cross_unchanged(tmp_path, width):
    rows = np.random.default_rng(0).integers(0, 256, (53, width), np.uint8)
    with up.RecordWriter(tmp_path / "a.tfrecord") as writer:
        for id, row in enumerate(rows):
            writer.write({"row": row.tobytes(), "tail": row[id:].tobytes()})
    features = {"row": up.RawFeature((width,), torch.uint8), "tail": up.FixedLenFeature((), bytes)}
    batches = list(DataLoader(up.ExamplePipe(tmp_path, features), 31, num_workers=1))
    assert np.array_equal(torch.cat([batch["row"] for batch in batches]), rows)
    tails = [tail for batch in batches for tail in batch["tail"]]
    assert tails == [row[id:].tobytes() for id, row in enumerate(rows)]


def test_values_that_torch_cant_stack_are_refused_as_usual(folder):
    pipe = up.ExamplePipe(folder / "a.tfrecord", {"odd": up.VarLenFeature(torch.int64)})
    for workers in (0, 1):
        error = until_error(DataLoader(pipe, 4, num_workers=workers))[1]
        assert isinstance(error, RuntimeError) and "equal size" in str(error)


class Doubling(up.ExamplePipe):
    def __iter__(self):
        return map(double, super().__iter__())


def double(record):
    assert type(record) is dict and type(record["id"]) is torch.Tensor
    record["id"] *= 2
    record["new"] = record.pop("text")
    return record


def test_other_code_sees_ordinary_records_and_its_changes_count(folder):
    features = {name: FEATURES[name] for name in ("id", "text")}
    pipe = up.ExamplePipe(folder / "a.tfrecord", features)
    expected = described(default_collate([double(record) for record in pipe]))

    def collate(records):
        return default_collate(list(map(double, records)))

    for workers in (0, 1):
        options = {"batch_size": COUNT, "num_workers": workers}
        for loader in (
            DataLoader(pipe.map(double), **options),
            DataLoader(Doubling(folder / "a.tfrecord", features), **options),
            DataLoader(pipe, collate_fn=collate, **options),
        ):
            assert described(next(iter(loader))) == expected
    assert ids(DataLoader(pipe.filter(lambda record: int(record["id"]) % 2 == 1), 8)) == [
        *range(1, COUNT, 2)
    ]


class InnerLoader(IterableDataset):
    def __init__(self, pipe, batch_size):
        self.loader = DataLoader(pipe.as_dataset(), batch_size)

    def __iter__(self):
        return (batch["id"].sum().item() for batch in self.loader)


@pytest.mark.parametrize(("in_pipe", "in_loader"), [(None, COUNT), (COUNT, None)])
def test_a_loader_inside_a_worker_gives_ordinary_batches(folder, in_pipe, in_loader):
    dataset = InnerLoader(PIPES["examples"](folder, batch_size=in_pipe), in_loader)
    assert list(DataLoader(dataset, None, num_workers=1)) == [sum(range(COUNT))]


def test_a_users_own_collate_function_for_tensors_is_used(folder, monkeypatch):
    monkeypatch.setitem(default_collate_fn_map, torch.Tensor, lambda batch, **_: len(batch))
    assert next(iter(DataLoader(up.ExamplePipe(folder / "a.tfrecord", ID), 9))) == {"id": 9}


def used_as_any_tensor(batch):
    wide, saved = batch["wide"], io.BytesIO()
    wide += 1
    torch.save(wide, saved)
    loaded = torch.load(io.BytesIO(saved.getvalue()))
    copies = copy.deepcopy(wide), pickle.loads(pickle.dumps(wide)), loaded, wide.clone()
    assert type(wide) is torch.Tensor and all(torch.equal(each, wide) for each in copies)
    return wide[3:, ::2].transpose(0, 2), batch["id"].share_memory_(), copies[0]


def test_a_map_may_edit_a_batch_and_keep_parts_of_it(folder):
    pipe = PIPES["examples"](folder, batch_size=200)
    expected = [list(used_as_any_tensor(batch)) for batch in pipe.replace()]
    batches = list(DataLoader(pipe.map(used_as_any_tensor), None, num_workers=1))
    assert described(batches) == described(expected)
    assert batches[0][0].stride() == expected[0][0].stride()


def test_a_new_iterator_ends_the_old_one(folder):
    pipe = PIPES["payloads"](folder)
    unstarted, started = iter(pipe), iter(pipe)
    next(started)
    assert len(list(pipe)) == COUNT
    for old in (unstarted, started):
        with pytest.raises(RuntimeError, match="invalidated"):
            next(old)


class Kept(IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return self.items


class Keeping(IterableDataset):
    def __init__(self, pipe):
        self.pipe = pipe

    def __iter__(self):
        self.items = iter(self.pipe)
        return self.items


@pytest.mark.parametrize("name", PIPES)
def test_a_kept_iterator_gives_ordinary_records_between_a_loaders_batches(folder, name):
    records, dataset = list(PIPES[name](folder)), Keeping(PIPES[name](folder))
    batches = iter(DataLoader(dataset, 4))
    for at in (0, 7):
        assert described(next(batches)) == described(default_collate(records[at : at + 4]))
        assert described(next(dataset.items)) == described(records[at + 4])
        other = DataLoader(Kept(dataset.items), 2, collate_fn=unchanged)
        assert described(next(iter(other))) == described(records[at + 5 : at + 7])


class Peeking(Keeping):
    asked, load_state_dict = 0, unchanged

    def state_dict(self):
        """A StatefulDataLoader's worker calls this as it starts, and after each batch."""
        self.asked += 1
        return {"next": self.asked > 1 and type(next(self.items, {})).__name__}


def test_a_kept_iterator_gives_no_message_in_a_worker(folder):
    pipe = PIPES["examples"](folder, batch_size=100)
    loader = StatefulDataLoader(Peeking(pipe), None, num_workers=1)
    items = iter(loader)
    assert type(next(items)) is type(next(items)) is dict
    worker = loader.state_dict()["_snapshot"]["_worker_snapshots"]["worker_0"]
    assert worker["dataset_state"] == {"next": "dict"}


def test_a_new_iterator_ends_a_loaders_too(folder):
    pipe = PIPES["payloads"](folder)
    batches = iter(DataLoader(pipe.as_dataset(), 4))
    next(batches)
    iter(pipe)
    with pytest.raises(RuntimeError, match="invalidated"):
        next(batches)
