"""However a pass ends, it leaves nothing behind."""

import gc
import os
import signal
import threading
import time

import pytest
from data_sets import ID, ids, numbered, pipe_over, script, wait_until

import uringpipe as up


def resources():
    gc.collect()
    return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))


def identity(record, rng):
    return record


@pytest.fixture(params=["plain", "gzip", "files", "parquet", "transform", "combined"])
def make(request, tmp_path, backend):
    kind = request.param if request.param in ("gzip", "files", "parquet") else "plain"
    folder = numbered(tmp_path, [200, 200], kind, padding=3000)
    options = {"transform": identity} if request.param == "transform" else {}

    def make():
        pipe = pipe_over(folder, kind, batch_size=4, channel_bytes=1 << 14, **options)
        return (
            up.to_device(up.mix([pipe], [1], num_batches=100), "cpu")
            if request.param == "combined"
            else pipe
        )

    assert ids(make()) == list(range(400))
    return make


def test_every_way_to_stop(make):
    time.sleep(0.05)
    before, pipe = resources(), make()

    def is_clean():
        return wait_until(
            lambda: all(now <= then for now, then in zip(resources(), before, strict=True))
        )

    unstarted = iter(pipe)
    assert is_clean()
    for _ in pipe:
        assert resources()[0] > before[0]
        break
    assert is_clean()

    cycle = [iter(pipe)]
    cycle.append(cycle)
    next(cycle[0])
    del cycle
    assert is_clean()

    first = iter(pipe)
    next(first)
    assert len(ids(pipe)) == 400 and is_clean()
    for stale in (first, unstarted):
        with pytest.raises(RuntimeError):
            next(stale)


def test_a_fork_with_a_live_iterator(make):
    iterator = iter(make())
    seen = ids([next(iterator)])
    if (child := os.fork()) == 0:
        status = 1
        try:
            links = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")]
            assert not any("io_uring" in link for link in links)
            with pytest.raises(RuntimeError, match="process"):
                list(iterator)
            del iterator
            status = int(ids(make()) != list(range(400)))
        finally:
            os._exit(status)
    assert seen + ids(iterator) == list(range(400))
    assert os.waitpid(child, 0)[1] == 0


def test_forks_during_direct_reads(tmp_path, backend):
    pipe = up.ExamplePipe(
        numbered(tmp_path, [300], padding=50_000),
        ID,
        direct=True,
        channel_bytes=1 << 20,
        batch_size=10,
    )
    seen = []
    for batch in pipe:
        seen += ids([batch])
        if (child := os.fork()) == 0:
            os._exit(0)
        os.waitpid(child, 0)
    assert seen == list(range(300))


def test_ctrl_c_while_waiting(tmp_path):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    release = threading.Event()
    pipe = up.RecordPipe(numbered(tmp_path, [5]), transform=lambda record, rng: release.wait(60))
    iterator = iter(pipe)
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        next(iterator)
    release.set()
    with pytest.raises(RuntimeError, match="interrupted"):
        next(iterator)
    assert wait_until(lambda: not any(t.name == "uringpipe" for t in threading.enumerate()))


def test_exit_with_live_iterators(tmp_path, backend):
    code = """
        import sys, torch, uringpipe as up
        pipe = up.RecordPipe([sys.argv[1]] * 99, channel_bytes=1 << 16)
        busy = pipe.replace(transform=lambda record, rng: torch.ones(200, 200).sum(), batch_size=9)
        iterators = [iter(pipe), iter(busy), iter(up.to_device(busy.replace(), "cpu"))]
        kept = [next(iterator) for iterator in iterators]
    """
    assert script(code, numbered(tmp_path, [200], padding=3000)).stderr == ""


def test_exit_waits_for_code_that_outlasts_its_pass(tmp_path):
    code = """
        import sys, threading, time, torch, uringpipe as up
        began = threading.Event()

        def slow(record):
            if record["id"] == 1:
                began.set()
                time.sleep(2)
                print("returned", flush=True)
            return record

        features = {"id": up.FixedLenFeature((), torch.int64)}
        for _ in up.ExamplePipe(sys.argv[1], features, transform=slow, batch_size=1, threads=2):
            began.wait()
            break
    """
    assert script(code, numbered(tmp_path, [2])).stdout == "returned\n"


def test_a_pipe_in_a_garbage_cycle(tmp_path, backend):
    code = """
        import gc, sys, torch, uringpipe as up
        features = {"id": up.FixedLenFeature((), torch.int64)}
        for turn in range(200):
            pipe = up.ExamplePipe(sys.argv[1], features, batch_size=4, shuffle=True)
            for _ in range(3):
                batches = iter(pipe)
                held = [next(batches) for _ in range(4)]
            pipe.cycle = pipe, batches, held
            if turn % 20 == 0:
                gc.collect()
        print("collected")
    """
    poisoned = {"MALLOC_PERTURB_": "165", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    assert script(code, numbered(tmp_path, [8, 8]), env=poisoned).stdout == "collected\n"
