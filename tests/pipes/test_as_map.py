"""Random access through `as_map`."""

import copy
import gc
import operator
import os
import pickle
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from data_sets import (
    ID,
    ROOT,
    flat,
    flip,
    ids,
    numbered,
    on_two_ranks,
    pipe_over,
    plain,
    wait_until,
    write,
)
from pictures import encode, picture
from torch.utils.data import (
    DataLoader,
    Subset,
    WeightedRandomSampler,
    default_collate,
    random_split,
)

import uringpipe as up
from uringpipe.engine.reader import Engine

COUNTS = (30, 0, 1, 29)
ALL = list(range(60))


@pytest.fixture(params=["plain", "files"])
def make(request, tmp_path):
    folder = numbered(tmp_path, COUNTS, request.param)
    return lambda **options: pipe_over(folder, request.param, **options)


def test_records_are_those_of_the_pipe(make, backend):
    records = plain(list(make()))
    dataset = make(shuffle=True, batch_size=7, drop_last=True, rank=1, world_size=2).as_map()
    assert len(dataset) == 60
    assert plain(list(dataset)) == records
    for index in (-1, -60, np.uint8(30), torch.tensor(31)):
        assert plain(dataset[index]) == records[index]
    assert plain(dataset.__getitems__([59, 0, 30, 0, -2])) == [
        records[i] for i in (59, 0, 30, 0, 58)
    ]
    assert dataset.__getitems__([]) == []
    for index in (60, -61, 2**63):
        with pytest.raises(IndexError, match="60 records"):
            dataset[index]
    for index in (1.0, slice(2), "id", [1, 2], True):
        with pytest.raises(TypeError, match="integers"):
            dataset[index]


def test_it_holds_the_pipes_subset(make):
    assert ids(make(records=[44, 2, 44]).as_map()) == [44, 2, 44]
    assert ids(make(records=slice(-3, None)).as_map()) == [57, 58, 59]
    assert list(make(records=[]).as_map()) == []
    for part in make().split([0.8, 0.2]):
        assert ids(DataLoader(part.as_map(), 16)) == ids(part)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_loader_gives_what_torch_would_collate(tmp_path, workers):
    with up.RecordWriter(tmp_path / "data") as writer:
        for id in range(40):  # a batch is several groups
            writer.write({"id": id, "pair": [id, -id], "data": bytes([id]) * 200_000})
    features = {**ID, "pair": up.VarLenFeature(torch.int32), "data": up.FixedLenFeature((), bytes)}
    order = [*range(39, -1, -1), 7]
    for pipe in (up.ExamplePipe(tmp_path, features), up.RecordPipe(tmp_path)):
        records = list(pipe)
        expected = [
            default_collate([records[i] for i in part]) for part in (order[:32], order[32:])
        ]
        got = list(DataLoader(Subset(pipe.as_map(), order), 32, num_workers=workers))
        assert plain(got) == plain(expected)
        assert type(got[0]) is type(expected[0])


class Doubled(Subset):
    def __getitem__(self, index):
        return self.__getitems__([index])[0]

    def __getitems__(self, indices):
        return [{"id": 2 * record["id"]} for record in super().__getitems__(indices)]


def test_other_code_gets_ordinary_records(tmp_path):
    dataset = pipe_over(numbered(tmp_path, [5])).as_map()
    assert ids(DataLoader(Doubled(dataset, [4, 1]), 2)) == [8, 2]
    assert {type(r) for r in flat(DataLoader(dataset, 2, collate_fn=list))} == {dict}
    assert ids(DataLoader(dataset + dataset, 4)) == [*range(5), *range(5)]
    parts = random_split(dataset, [3, 2])
    assert sorted(flat(ids(DataLoader(part, 2)) for part in parts)) == list(range(5))


def test_a_weighted_sampler_chooses_the_records(make):
    def sampler():
        weights = [0] * 50 + [1] * 9 + [9]
        return WeightedRandomSampler(weights, 400, generator=torch.Generator().manual_seed(0))

    got = ids(DataLoader(make().as_map(), 64, sampler=sampler(), num_workers=2))
    assert got == list(sampler())
    assert Counter(got).most_common(1)[0][0] == 59


def test_a_batchs_reads_are_submitted_together(make, monkeypatch):
    started, start = [], Engine.__init__
    monkeypatch.setattr(Engine, "__init__", lambda *a, **k: started.append(a[0]) or start(*a, **k))
    dataset = make().as_map()
    started.clear()
    assert ids(dataset.__getitems__(ALL[::-1])) == ALL[::-1]
    (engine,) = started
    assert engine.stats()["max_reads_in_flight"] > 1


def test_it_pickles_forks_and_serves_threads(make):
    dataset = make(records=slice(None, None, -1)).as_map()
    assert ids([dataset[0]]) == [59]
    for other in (pickle.loads(pickle.dumps(dataset)), copy.deepcopy(dataset)):
        assert ids(DataLoader(other, 60)) == ALL[::-1]
    loader = DataLoader(dataset, 8, shuffle=True, num_workers=2, persistent_workers=True)
    first, second = ids(loader), ids(loader)
    assert sorted(first) == sorted(second) == ALL and first != second
    with ThreadPoolExecutor(4) as pool:
        assert ids(pool.map(dataset.__getitem__, ALL)) == ALL[::-1]


def test_nothing_stays_open_between_calls(tmp_path, backend):
    def held():
        return [len(os.listdir(f"/proc/self/{what}")) for what in ("fd", "task")]

    pipe = pipe_over(numbered(tmp_path, [2] * 100), transform=lambda record, rng: record)
    gc.collect()
    before, dataset = held(), pipe.as_map()
    assert ids(dataset.__getitems__(range(200))) == list(range(200))
    assert wait_until(lambda: all(map(operator.le, held(), before)))


def test_draws_come_from_torchs_generator(tmp_path):
    with up.RecordWriter(tmp_path / "data") as writer:
        writer.write({"image": encode(picture())})
    features = {"image": up.ImageFeature((8, 8), crop="random_resized")}
    crops = up.ExamplePipe(tmp_path, features).as_map()
    draws = up.RecordPipe(tmp_path, transform=lambda _, rng: rng.random()).as_map()
    for dataset in (crops, draws):

        def epoch(dataset=dataset):
            return [str(plain(record)) for record in dataset.__getitems__([0] * 4)]

        torch.manual_seed(1)
        first, second = epoch(), epoch()
        assert len({*first, *second}) == 8
        torch.manual_seed(1)
        assert [str(plain(dataset[0])) for _ in range(4)] == first
    loader = DataLoader(draws, 2, sampler=[0] * 8, num_workers=2)
    assert len(set(torch.cat([*loader, *loader]).tolist())) == 16


def test_a_bad_record_raises_and_the_rest_stay_readable(tmp_path, backend):
    path = write(tmp_path / "data", [bytes([n]) * 100 for n in range(10)])
    flip(path, 4 * 116 + 50)
    dataset = up.RecordPipe(path, on_error="skip").as_map()
    with pytest.raises(up.CorruptRecordError, match="record 4 at byte offset 464"):
        dataset.__getitems__([9, 4, 1])
    assert [record[0] for record in dataset.__getitems__([9, 5, 3])] == [9, 5, 3]


def test_changed_files_are_never_read_by_old_numbers(tmp_path):
    dataset = up.RecordPipe(path := write(tmp_path / "data", [b"a", b"b"])).as_map()
    saved = pickle.dumps(dataset)
    write(path, [b"c", b"a", b"b"])
    with pytest.raises(up.CorruptRecordError, match="changed"):
        dataset[0]
    with pytest.raises(ValueError, match="changed"):
        pickle.loads(saved)[0]


def test_compressed_files_are_refused(tmp_path):
    with pytest.raises(ValueError, match="compressed"):
        pipe_over(numbered(tmp_path, [3], "gzip")).as_map()


def test_sidecars_come_with_their_files(tmp_path):
    for name in ("a.jpg", "a.txt", "b.jpg", "b.txt"):
        (tmp_path / name).write_text(name)
    dataset = up.FilePipe(tmp_path, sidecars=[".txt"]).as_map()
    assert [record[1:] for record in dataset.__getitems__([1, 0])] == [
        (b"b.jpg", b"b.txt"),
        (b"a.jpg", b"a.txt"),
    ]


def test_the_hugging_face_trainer_on_two_ranks(tmp_path):
    job, data = ROOT / "tests/jobs/trainer_map_job.py", numbered(tmp_path / "data", [33, 7])
    assert on_two_ranks(job, data, tmp_path).count("checked") == 2
