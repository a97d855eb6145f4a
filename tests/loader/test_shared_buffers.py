"""Batches from workers stay valid while they are held, and their memory goes when they aren't."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from data_sets import ID, needs_cuda, wait_until
from torch.utils.data import DataLoader

import uringpipe as up
from uringpipe.loader import shared_buffers

FEATURES = {
    **ID,
    "pixels": up.RawFeature((20_000,), torch.uint8),
    "data": up.FixedLenFeature((), bytes, key="pixels"),
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "a"
    with up.RecordWriter(path) as writer:
        for id in range(200):
            writer.write({"id": id, "pixels": bytes([id]) * 20_000})
    return path


def loader_over(path, repeats=1, wrap=lambda pipe: pipe, workers=2, **options):
    pipe = up.ExamplePipe([path] * repeats, FEATURES, batch_size=2)
    return DataLoader(wrap(pipe), None, num_workers=workers, **options)


def is_right(batch):
    values = [bytes([id]) * 20_000 for id in batch["id"].tolist()]
    return [row.numpy().tobytes() for row in batch["pixels"]] == values == list(batch["data"])


def shared_maps(pid="self", name="uringpipe-batch"):
    return Path(f"/proc/{pid}/maps").read_text().count(name)


def descriptors(pid="self"):
    return len(os.listdir(f"/proc/{pid}/fd"))


@pytest.fixture(autouse=True)
def nothing_is_left():
    yield
    gc.collect()
    assert shared_maps() == 0


@pytest.mark.parametrize("wrap", [lambda pipe: pipe, lambda pipe: pipe.map(dict)])
def test_held_batches_outlive_their_workers(path, wrap):
    running = iter(loader_over(path, 8, wrap))
    batches = list(islice(running, 790))
    assert all(descriptors(worker.pid) < descriptors() + 90 for worker in running._workers)
    batches += running
    del running
    assert not multiprocessing.active_children() and all(map(is_right, batches))
    assert len(batches) == 800 and shared_maps() == 1600 and not shared_maps(name="/dev/shm/torch")


def test_beyond_the_limit_of_maps_batches_are_copied(path, monkeypatch):
    monkeypatch.setattr(shared_buffers, "_MOST_MAPS", 20)
    batches = list(loader_over(path))
    assert all(map(is_right, batches)) and shared_maps() <= 40


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_other_start_methods(path, method):
    loader = loader_over(path, workers=1, multiprocessing_context=method, persistent_workers=True)
    next(iter(loader))
    batches = list(loader)
    assert len(batches) == 100 and all(map(is_right, batches)) and shared_maps()


def test_dropped_batches_keep_memory_and_descriptors_flat(path):
    running, counts = iter(loader_over(path, 101)), []
    pids = ["self", *(worker.pid for worker in running._workers)]
    for _ in range(2):
        assert all(map(is_right, islice(running, 5000)))
        counts.append(np.array([(shared_maps(pid), descriptors(pid)) for pid in pids]))
    assert counts[1][:, 0].max() <= 24 and (counts[1] - counts[0]).max() <= 8


def test_labels_dont_keep_their_batch(path):
    labels = [batch["id"] for batch in loader_over(path)]
    assert sorted(torch.cat(labels).tolist()) == list(range(200)) and shared_maps() == 0


def check_later(source, go, verdict):
    batch = source if isinstance(source, dict) else source.get()
    go.wait(60)
    verdict.value = is_right(batch)


@pytest.mark.parametrize("way", ["fork", "queue"])
def test_a_batch_that_a_third_process_holds(path, way):
    context, running = multiprocessing.get_context("fork"), iter(loader_over(path))
    go, verdict, queue = context.Event(), context.Value("b", 0), context.SimpleQueue()
    arguments = (next(running) if way == "fork" else queue, go, verdict)
    third = context.Process(target=check_later, args=arguments)
    third.start()
    if way == "queue":
        queue.put(next(running))
    del arguments
    assert all(map(is_right, running))
    go.set()
    third.join()
    assert verdict.value


def test_without_anonymous_files_torchs_way_is_taken(path, monkeypatch):
    monkeypatch.delattr(os, "memfd_create")
    batches = list(loader_over(path))
    assert all(map(is_right, batches)) and shared_maps() == 0


def test_a_killed_worker_leaves_held_batches_whole(path):
    running = iter(loader_over(path, 50))
    batches = list(islice(running, 20))
    with pytest.raises(RuntimeError, match="worker"):
        os.kill(running._workers[0].pid, signal.SIGKILL)
        list(running)
    assert all(map(is_right, batches))


def test_a_killed_parent_leaves_no_shared_memory(path):
    code = """if True:
        import os, sys, torch, uringpipe as up
        pipe = up.RecordPipe([sys.argv[1]] * 99, batch_size=50)
        running = iter(torch.utils.data.DataLoader(pipe, None, num_workers=1))
        next(running)
        print(running._workers[0].pid, flush=True)
        input()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, path], **pipes) as parent:
        worker = int(parent.stdout.readline())
        assert shared_maps(worker) and not shared_maps(worker, "/dev/shm/torch")
        parent.kill()
    assert wait_until(lambda: not os.path.exists(f"/proc/{worker}") or not shared_maps(worker), 30)


def test_a_batch_too_large_for_the_caches(tmp_path):
    rng = np.random.default_rng(0)
    payloads = [rng.bytes(size) for size in (0, 1, 63, 64, 65, 5_000_001, 129, 4_000_003)]
    with up.RecordWriter(tmp_path / "a") as writer:
        for payload in payloads:
            writer.write(payload)
    (batch,) = DataLoader(up.RecordPipe(tmp_path, batch_size=9), None, num_workers=1)
    assert batch == payloads


@needs_cuda
def test_pin_memory(path):
    batches = list(loader_over(path, pin_memory=True))
    assert all(batch["pixels"].is_pinned() and is_right(batch) for batch in batches)
