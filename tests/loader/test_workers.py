"""DataLoader workers, ranks, and how well a shuffle mixes."""

import multiprocessing
import os
import threading
from itertools import islice

import pytest
import torch
from data_sets import ID, Threaded, Wrapper, flat, ids, numbered, on_two_ranks, script
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

import uringpipe as up
from uringpipe.loader import agreement
from uringpipe.machine import cores

ALL = list(range(90))


@pytest.fixture
def pipe(tmp_path):
    return up.ExamplePipe(numbered(tmp_path, [50, 40]), ID, batch_size=4, shuffle=True)


def loader_over(dataset, **options):
    return DataLoader(dataset, batch_size=None, num_workers=2, **options)


def epoch_by_workers(pipe, epoch):
    fresh = pipe.replace()
    fresh.set_epoch(epoch)
    return ids(loader_over(fresh))


@pytest.mark.parametrize(
    ("method", "persistent"),
    [("fork", False), ("fork", True), ("spawn", True), ("forkserver", False)],
)
def test_each_start_method_counts_epochs(pipe, method, persistent):
    loader = loader_over(pipe, multiprocessing_context=method, persistent_workers=persistent)
    orders = []
    for _ in range(2):
        torch.manual_seed(0)
        orders.append(ids(loader))
    assert pipe.epoch == 2 and orders[0] != orders[1] and sorted(orders[0]) == ALL
    assert orders == [epoch_by_workers(pipe, epoch) for epoch in range(2)]
    if method == "fork" or persistent:
        next(iter(loader))
        pipe.set_epoch(0)
        assert ids(loader) == orders[0]


def test_workers_that_loop_over_a_pipe_realign(pipe):
    loader = loader_over(Wrapper(pipe, laps=10**9), persistent_workers=True)
    for epoch, steps in ((0, 45), (100, 68), (7, 23)):
        pipe.set_epoch(epoch)
        assert ids(islice(loader, steps))[:90] == epoch_by_workers(pipe, epoch)


def put_ids(pipe, queue):
    queue.put(ids(loader_over(pipe)))


def test_processes_that_arent_workers_count_for_themselves(pipe):
    context, expected = multiprocessing.get_context("fork"), epoch_by_workers(pipe, 0)
    queue = context.Queue()
    for _ in range(2):
        rank = context.Process(target=put_ids, args=(pipe, queue))
        rank.start()
        assert queue.get(timeout=60) == expected
        rank.join()
    assert pipe.epoch == 0


@pytest.mark.parametrize("kind", ["plain", "gzip"])
def test_one_file_and_eight_workers(tmp_path, kind, backend):
    pipe = up.ExamplePipe(numbered(tmp_path, [90], kind), ID, batch_size=4)
    assert sorted(ids(DataLoader(pipe, batch_size=None, num_workers=8))) == ALL


@pytest.mark.parametrize("shuffle", [False, True, "global"])
def test_a_rank_reads_only_its_own_bytes(tmp_path, shuffle):
    size = (numbered(tmp_path, [400], padding=500) / "part-00000").stat().st_size
    pipe = up.RecordPipe(tmp_path, rank=2, world_size=4, shuffle=shuffle)
    assert len(list(pipe)) == 100 and pipe.stats().bytes_read < 0.26 * size


def test_a_resume_rereads_one_window_at_most(tmp_path):
    pipe = up.RecordPipe(
        numbered(tmp_path, [4000], padding=500), shuffle=True, shuffle_bytes=200_000
    )
    list(islice(pipe, 3950))
    pipe.load_state_dict(pipe.state_dict())
    assert len(list(pipe)) == 50 and pipe.stats().bytes_read < 200_000


@pytest.mark.parametrize("shuffle", [False, True])
def test_without_an_index(tmp_path, cache, shuffle):
    pipe = up.ExamplePipe(
        numbered(tmp_path, [10] * 9), ID, batch_size=4, index=False, shuffle=shuffle
    )
    ranks = [pipe.replace(rank=rank, world_size=2) for rank in range(2)]
    assert sorted(flat(ids(loader_over(rank)) for rank in ranks)) == ALL
    whole, head = ids(pipe.replace()), ids(islice(pipe, 7))
    pipe.load_state_dict(pipe.state_dict())
    assert head + ids(pipe) == whole and not list(cache.iterdir())
    with pytest.raises(TypeError, match="index=False"):
        len(pipe)


@pytest.mark.parametrize("kind", ["plain", "gzip"])
def test_class_sorted_shards_mix_in_the_first_batch(tmp_path, kind):
    # The default window against 800 MB, both scaled down 100 times.
    folder = numbered(tmp_path, [1000] * 20, kind, padding=350)
    pipe = up.ExamplePipe(
        folder, ID, batch_size=256, shuffle=True, shuffle_bytes=(256 << 20) // 100
    )
    for _ in range(5):
        assert len((next(iter(pipe))["id"] // 1000).unique()) >= 18


def test_dataloader_shuffle_argument(pipe):
    assert ids(DataLoader(pipe.replace(shuffle=False), batch_size=None, shuffle=True)) == ids(
        pipe.replace()
    )
    kept = pipe.replace(shuffle="global")
    DataLoader(kept, shuffle=True)
    assert kept.options.shuffle == "global" and sorted(ids(pipe.shuffle(buffer_size=3))) == ALL
    with pytest.raises(ValueError, match=r"replace\(shuffle=False\)"):
        DataLoader(pipe, batch_size=None, shuffle=False)
    assert ids(DataLoader(pipe.replace(shuffle=False), batch_size=None, shuffle=False)) == ALL


def test_2000_shards_under_a_low_descriptor_limit(tmp_path, backend):
    code = """
        import resource, sys, uringpipe as up
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        for shuffle in (False, True, "global"):
            print(sum(map(len, up.RecordPipe(sys.argv[1], shuffle=shuffle, batch_size=50))))
    """
    data = (numbered(tmp_path / "one", [3]) / "part-00000").read_bytes()
    for shard in range(2000):
        (tmp_path / str(shard)).write_bytes(data)
    assert script(code, tmp_path).stdout.split() == ["6000"] * 3


RANKS = """
import sys, torch, torch.distributed as dist, uringpipe as up
from torch.utils.data import DataLoader

if __name__ == "__main__":
    features = {"id": up.FixedLenFeature((), torch.int64)}
    pipe = up.ExamplePipe(sys.argv[1], features, batch_size=4, shuffle=True)
    dist.init_process_group("gloo")
    spawned = DataLoader(pipe.as_dataset(), None, num_workers=1, multiprocessing_context="spawn")
    for loader in (pipe, DataLoader(pipe, batch_size=None, num_workers=2), spawned):
        counts = torch.zeros(89, dtype=torch.int64)
        for batch in loader:
            seen = torch.bincount(batch["id"], minlength=89)
            dist.all_reduce(seen)
            counts += seen
        assert (counts == 1).all() and len(loader) == 12
    if dist.get_rank() == 0:
        print(len(list(pipe.replace(rank=0, world_size=1))))
    dist.destroy_process_group()
"""


def test_ranks_from_torch_distributed(tmp_path):
    (tmp_path / "ranks.py").write_text(RANKS)
    assert on_two_ranks(tmp_path / "ranks.py", numbered(tmp_path / "data", [80, 9])) == "23\n"


class MadeInWorker(IterableDataset):
    """Each worker makes a pipe for each of its entries in `files`."""

    def __init__(self, files, **options):
        self.files, self.options = files, options

    def __iter__(self):
        for files in self.files[get_worker_info().id]:
            yield from up.ExamplePipe(files, ID, **self.options)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_pipes_made_in_workers_are_right_or_raise(tmp_path, method):
    def loader(*files, **options):
        dataset = MadeInWorker(files, **options)
        return loader_over(dataset, multiprocessing_context=method, persistent_workers=True)

    a, b = sorted(numbered(tmp_path, [50, 40]).iterdir())
    same = loader([a, b], [a, b])
    assert sorted(ids(same)) == sorted(ids(same)) == ALL
    with pytest.raises(ValueError, match="shard=False"):
        next(iter(loader([a], [b])))
    if method == "fork":
        assert sorted(ids(loader([a], [b], shard=False))) == ALL
        assert sorted(ids(loader([a, b], [b, a], shard=True))) == ALL
        with pytest.raises(ValueError, match="shard=False"):
            list(loader([a, b], [a, [a, b]]))


def test_a_worker_without_a_pipe_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(agreement, "_PATIENCE_S", 0.2)
    with pytest.raises(ValueError, match="has made no pipe"):
        list(loader_over(MadeInWorker([[numbered(tmp_path, [9])], []])))


@pytest.mark.parametrize("eager", [False, True])
def test_set_epoch_reaches_a_pipe_on_a_workers_thread(pipe, eager):
    loader = loader_over(Threaded(pipe, eager), persistent_workers=True)
    for epoch in (4, 4, 0, 9):
        pipe.set_epoch(epoch)
        assert ids(loader) == epoch_by_workers(pipe, epoch)
    assert ids(loader) == epoch_by_workers(pipe, 10)


@pytest.mark.parametrize(
    ("bound", "ranks", "threads"),
    [(range(64), 8, 8), (range(8), 8, 8), (range(32), 8, 8), ([3], 2, 1)],
)
def test_a_rank_gets_its_part_of_the_cores(pipe, monkeypatch, bound, ranks, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(bound))
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(cores, "_quotas", list)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    before = set(threading.enumerate())
    running = iter(pipe.replace(collate=list))
    next(running)
    assert len(set(threading.enumerate()) - before) == threads
