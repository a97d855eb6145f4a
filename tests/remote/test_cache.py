"""`cache_bytes`."""

import errno
import gc
import json
import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import islice

import fsspec
import pytest
from data_sets import KINDS, ROOT, ids, numbered, pipe_over, wait_until
from torch.utils.data import DataLoader

import uringpipe as up
from uringpipe.cli import main
from uringpipe.storage.network import loop
from uringpipe.storage.network.parts import Coverage

SAMPLES = ROOT / "tests/samples"
ROOMY = {"cache_bytes": 1 << 30}
SMALL_READS = {"queue_depth": 2, "channel_bytes": 128 << 10}


@pytest.fixture
def folder(tmp_path):
    return numbered(tmp_path / "set", [25] * 4, padding=4000)


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def copies(cache):
    return sorted((cache / "remote.v1").glob("*/*"))


@pytest.mark.parametrize("kind", KINDS)
def test_a_second_epoch_fetches_nothing(server, tmp_path, kind):
    folder = numbered(tmp_path / "set", [12, 0, 9], kind, padding=3000)
    local = pipe_over(folder, kind, shuffle=True)
    pipe = pipe_over(
        server.put(folder), kind, shuffle=True, storage_options=server.options, **ROOMY
    )
    assert ids(pipe) == ids(local) and ids(pipe) == ids(local)
    assert pipe.stats().bytes_fetched == 0 < pipe.stats().bytes_cached


def test_whole_copies_are_read_as_local_files(http, folder, backend):
    pipe = pipe_over(http.put(folder), **ROOMY, **SMALL_READS)
    assert ids(DataLoader(pipe, None, num_workers=2)) == ids(
        DataLoader(pipe_over(folder), None, num_workers=2)
    )
    http.proxy.reset()
    assert ids(pipe) == list(range(100)) and not http.proxy.reads()
    assert pipe.stats().backend == backend and pipe.stats().bytes_cached == size_of(folder)


def test_a_thread_serves_many_reads_and_writes(http, tmp_path, monkeypatch):
    pipe = pipe_over(
        http.put(numbered(tmp_path / "set", [80], "files")), "files", **ROOMY, **SMALL_READS
    )
    started, start = [], threading.Thread.start
    monkeypatch.setattr(loop, "_IDLE_S", 1)  # a busy machine is no end of the work
    monkeypatch.setattr(threading.Thread, "start", lambda t: (started.append(t.name), start(t)))
    assert ids(pipe) == list(range(80)) and started.count("uringpipe") < 20
    assert wait_until(lambda: "uringpipe" not in [thread.name for thread in threading.enumerate()])


def test_parts_of_files_are_kept(http, folder):
    assert main(["index", str(folder), "--portable"]) == 0
    url = http.put(folder)
    assert ids(pipe_over(url, records=slice(10, 40), **ROOMY)) == list(range(10, 40))
    pipe = pipe_over(url, records=[30, 12, 39, 40], **ROOMY)
    assert ids(pipe) == [30, 12, 39, 40]
    assert pipe.stats().bytes_cached > 4000 and 4000 < pipe.stats().bytes_fetched < 9000


@pytest.mark.parametrize("kind", ["plain", "files"])
@pytest.mark.parametrize("count", [3, None], ids=["part", "whole"])
def test_older_contents_are_never_served(server, tmp_path, cache, kind, count):
    def contents(seed):
        with up.RecordWriter(tmp_path / "a") as writer:
            for payload in (
                payloads := [random.Random(seed + i).randbytes(9000) for i in range(20)]
            ):
                writer.write(payload)
        server.write(url, data := (tmp_path / "a").read_bytes())
        return payloads if kind == "plain" else [(url, data)]

    url = server.put(tmp_path) + "/a"
    old = contents(0)
    make = up.RecordPipe if kind == "plain" else up.FilePipe
    pipe = make(url, storage_options=server.options, cache_bytes=200_000, **SMALL_READS)
    assert list(islice(pipe, count)) == old[:count]
    new = contents(100)
    assert list(iter(pipe)) == new and list(iter(pipe)) == new
    assert not pipe.stats().bytes_fetched and len(copies(cache)) == 1


def test_a_full_cache_keeps_what_the_job_uses(http, folder, cache):
    limit = int(0.6 * size_of(folder))
    first = pipe_over(http.put(folder), cache_bytes=limit)
    for epoch in range(3):
        assert ids(first) == list(range(100))
        assert round(4 * first.stats().bytes_cached / size_of(folder)) == (2 if epoch else 0)
    kept, url = copies(cache), http.put(folder)
    assert ids(pipe_over(url, cache_bytes=limit)) == list(range(100)) and copies(cache) == kept
    del first
    gc.collect()
    second = pipe_over(url, cache_bytes=limit)
    assert ids(second) == ids(second) and second.stats().bytes_cached
    assert len(copies(cache)) == 2 and not set(copies(cache)) & set(kept)
    assert size_of(cache / "remote.v1") <= limit


def test_two_jobs_at_once(http, folder, cache):
    url = http.put(folder)
    pipes = [
        pipe_over(url, seed=n, shuffle=True, index=False, **ROOMY, **SMALL_READS) for n in range(4)
    ]
    with ThreadPoolExecutor(4) as pool:
        assert all(sorted(seen) == list(range(100)) for seen in pool.map(ids, pipes))
    assert sorted(p.read_bytes() for p in copies(cache)) == sorted(
        map(type(folder).read_bytes, folder.iterdir())
    )


@pytest.mark.parametrize("fault", ["killed", "full"])
def test_an_interrupted_write(http, folder, cache, fault):
    """Each process meets the fault one step later than the last, halfway through a write."""
    url, expected = http.put(folder), list(range(100))

    def run(left):
        def spoil(name):
            def call(*arguments, **options):
                if next(left, None) is not None:
                    return real(*arguments, **options)
                if name == "pwrite":
                    descriptor, data, offset = arguments
                    real(descriptor, data[: len(data) // 2], offset)
                if fault == "killed":
                    os.kill(os.getpid(), signal.SIGKILL)
                raise OSError(errno.ENOSPC, "No space left on device")

            real = getattr(os, name)
            setattr(os, name, call)

        for name in ("pwrite", "ftruncate", "fdatasync", "rename"):
            spoil(name)
        return ids(pipe_over(url, **ROOMY, queue_depth=1, channel_bytes=256 << 10)) == expected

    for steps in range(11):
        if not (child := os.fork()):
            try:
                os._exit(0 if run(iter(range(steps))) else 1)
            finally:
                os._exit(2)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) in (0, -9 * (fault == "killed"))
    pipe = pipe_over(url, cache_bytes=size_of(folder), **SMALL_READS)
    assert ids(pipe) == expected and pipe.stats().bytes_cached
    assert ids(pipe) == expected and not pipe.stats().bytes_fetched


def test_a_cache_that_cannot_be_written(http, folder, monkeypatch):
    monkeypatch.setenv("URINGPIPE_CACHE", str(folder / "part-00000"))
    pipe = pipe_over(http.put(folder), shuffle=True, **ROOMY)
    assert ids(pipe) == ids(pipe_over(folder, shuffle=True)) and not pipe.stats().bytes_cached


def test_the_stored_sample(cache):
    sample = json.loads((SAMPLES / "remote-cache-v1.json").read_text())
    data, memory = (SAMPLES / "plain/part-00000").read_bytes(), fsspec.filesystem("memory")
    memory.pipe(sample["url"], data)
    stored = memory.store[memory._strip_protocol(sample["url"])]
    stored.created = stored.modified = datetime.fromisoformat(sample["created"])
    (copy := cache / sample["copy"]).parent.mkdir(parents=True)
    copy.write_bytes(data)
    os.utime(copy, ns=(0, sample["mtime_ns"]))
    pipe = pipe_over(sample["url"], **ROOMY)
    assert ids(pipe) == list(range(40)) and pipe.stats().bytes_cached == len(data)
    memory.rm(sample["url"])


def test_coverage_against_a_set():
    rng = random.Random(0)
    for _ in range(200):
        coverage, known = Coverage(), set()
        for _ in range(8):
            start, stop = sorted(rng.sample(range(30), 2))
            assert coverage.has(start, stop) == (known >= set(range(start, stop)))
            coverage.add(start, stop), known.update(range(start, stop))
