"""Tries to wear the engine out, on both back ends. Too slow for CI: run it with `make soak`."""

import errno
import gc
import importlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from itertools import islice
from pathlib import Path

from data_sets import ID, ids, numbered, until_error
from pictures import encode, picture
from torch.utils.data import DataLoader

import uringpipe as up

sys.path.append(str(Path(__file__).with_name("remote")))
servers = importlib.import_module("servers")

CYCLES, RECORDS = 10_000, 2000
ALL = list(range(RECORDS))


def footprint():
    gc.collect()
    time.sleep(0.1)
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
    return resident >> 20, len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))


def identity(record, rng):
    return record


def any_pipe(folder, rng):
    kind = rng.choice(["plain", "plain", "gzip"])
    return up.ExamplePipe(
        folder / kind,
        ID,
        batch_size=rng.choice([None, 7, 256]),
        shuffle=rng.choice([False, True, "global" if kind == "plain" else True]),
        shuffle_bytes=1 << 20,
        transform=rng.choice([None, None, identity]),
        channel_bytes=rng.choice([1, 1 << 20, 4 << 20]),
        queue_depth=rng.choice([1, 4, 32]),
        direct=rng.random() < 0.2,
    )


def start_and_abandon(folder, rng):
    marks = []
    for cycle in range(1, CYCLES + 1):
        next(iter(any_pipe(folder, rng)))
        if cycle in (CYCLES // 5, CYCLES):
            marks.append(footprint())
    assert marks[1][0] < marks[0][0] + 32 and marks[1][1:] == marks[0][1:], marks
    return f"(MiB, descriptors, threads) went from {marks[0]} to {marks[1]}"


def ctrl_c(folder, rng):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    delays = []
    for _ in range(200):
        pipe, delay = any_pipe(folder, rng), rng.uniform(0.001, 0.05)
        timer, start = (
            threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)),
            time.monotonic(),
        )
        try:
            timer.start()
            while time.monotonic() < start + 1:
                list(pipe)
        except KeyboardInterrupt:
            delays.append(time.monotonic() - start - delay)
        timer.join()
    # Python itself drops an interrupt that lands in a finalizer, such as that of a thread.
    assert len(delays) > 190 and max(delays) < 1
    return f"{len(delays)} of 200 were raised, the slowest after {max(delays) * 1000:.0f} ms"


def forks(folder, rng):
    for _ in range(40):
        iterator = iter(any_pipe(folder, rng))
        seen = []
        for _ in range(4):
            seen += ids(islice(iterator, 1))
            if (child := os.fork()) == 0:
                del iterator
                os._exit(sorted(ids(any_pipe(folder, rng))) != ALL)
            assert os.waitpid(child, 0)[1] == 0
        assert sorted(seen + ids(iterator)) == ALL
    return "160 forks, and each child read an epoch"


def killed_worker(folder, rng):
    pipe = up.ExamplePipe(folder / "plain", ID, batch_size=4, shuffle=True)
    loader = DataLoader(pipe, batch_size=None, num_workers=2)

    def read_and_kill():
        iterator = iter(loader)
        yield next(iterator)
        iterator._workers[0].kill()
        yield from iterator

    assert isinstance(until_error(read_and_kill())[1], RuntimeError | OSError | EOFError)
    assert sorted(ids(loader)) == ALL
    return "an error, and then a whole epoch"


def changing_files(folder, rng):
    errors = 0
    for _ in range(60):
        changing = numbered(folder / "changing", [100, 100], rng.choice(["plain", "gzip"]), 5000)
        iterator = iter(
            up.RecordPipe(
                changing, channel_bytes=1 << 14, shuffle=rng.random() < 0.5, shuffle_bytes=1 << 16
            )
        )
        head, path = (
            list(islice(iterator, rng.randrange(1, 100))),
            rng.choice(sorted(changing.iterdir())),
        )
        if rng.random() < 0.5:
            os.truncate(path, rng.randrange(path.stat().st_size))
        else:
            numbered(folder / "other", [3]).joinpath("part-00000").replace(path)
        rest, error = until_error(iterator)
        assert isinstance(error, up.CorruptRecordError) or len(set(head + rest)) == 200, error
        errors += error is not None
    return f"{errors} errors, and {60 - errors} passes that had the old records whole"


def many_threads(folder, rng):
    for _ in range(100):
        pipe = any_pipe(folder, rng)
        assert ids(pipe.replace(threads=64, queue_depth=256)) == ids(pipe)
    return "100 passes on 64 threads"


def level(step, count):
    """Runs the step many times, after some to warm up. Nothing may grow."""
    marks = []
    for times in (count // 4, count):
        for _ in range(times):
            step()
        marks.append(footprint())
    assert marks[1][0] < marks[0][0] + 32 and marks[1][1:] <= marks[0][1:], marks
    return f"(MiB, descriptors, threads) went from {marks[0]} to {marks[1]}"


def shared_memory(folder, rng):
    batches = list(up.RecordPipe(folder / "plain", batch_size=50))
    turns = zip(batches[:20], batches[20:], strict=True)  # each worker has one half
    expected = [value for turn in turns for batch in turn for value in batch]

    def step():
        loader = DataLoader(up.RecordPipe(folder / "plain", batch_size=50), None, num_workers=2)
        kept = list(islice(loader, rng.randrange(1, 45)))
        assert [value for batch in kept for value in batch] == expected[: 50 * len(kept)]

    outcome = level(step, 60)
    assert "memfd:uringpipe" not in Path("/proc/self/maps").read_text()
    return outcome


def images(folder, rng):
    with up.RecordWriter(folder / "images") as writer:
        for number in range(200):
            writer.write({"image": encode(picture(), progressive=number % 9 == 0)})
    features = {"image": up.ImageFeature((64, 64), crop="random_resized")}

    def step():
        options = {"batch_size": rng.choice([None, 3, 64]), "threads": rng.choice([1, 2, 8])}
        next(iter(up.ExamplePipe(folder / "images", features, **options)))

    return level(step, 600)


def rebatched(folder, rng):
    def stream():
        source = up.ExamplePipe(folder / "plain", ID, shuffle=True, channel_bytes=1 << 20)
        return up.rebatch(source, 16, shuffle=50, transform=identity, num_batches=200)

    expected = ids(stream())

    def step():
        first, second = stream(), stream()
        head = ids(islice(first, rng.randrange(1, 199)))
        second.load_state_dict(first.state_dict())
        assert head + ids(second) == expected

    return level(step, 80)


def faulty_server(folder, rng):
    if not servers.program("nginx"):
        return "skipped, as there is no nginx: run scripts/test-servers.sh"
    os.environ.update(servers.ENVIRONMENT)
    with servers.nginx() as server:
        url = server.put(folder / "plain")
        server.proxy.choose = lambda _: rng.choice(["reset", "short", "503", *[None] * 27])
        pipe = up.ExamplePipe(url, ID, batch_size=64, shuffle=True, storage_options=server.options)
        local = up.ExamplePipe(folder / "plain", ID, batch_size=64, shuffle=True)
        for _ in range(60):
            count = rng.randrange(1, 40)
            assert ids(islice(pipe, count)) == ids(islice(local, count))
    return "60 passes, whole or abandoned, were those of a local copy"


def fill_a_disk(folder):
    small = folder / "small"
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16k", "tmpfs", small], check=True)
    try:
        numbered(small, [100], padding=5000)
    except OSError as error:
        assert error.errno == errno.ENOSPC and not list(small.iterdir())
    else:
        raise AssertionError("the disk didn't fill")
    os.environ["URINGPIPE_CACHE"] = str(small)
    for _ in range(2):
        assert sorted(ids(up.ExamplePipe(folder / "plain", ID, shuffle="global"))) == ALL
    assert not list(small.glob("*.tmp"))


def full_disk(folder, rng):
    private = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*private, "true"], capture_output=True).returncode:
        return "skipped, as a private mount isn't allowed here"
    (folder / "small").mkdir(exist_ok=True)
    subprocess.run([*private, sys.executable, __file__, folder], check=True)
    return "the writer left nothing, and the index went to memory"


def main():
    warnings.simplefilter("ignore", DeprecationWarning)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["URINGPIPE_CACHE"] = str(folder / "cache")
        for kind in ("plain", "gzip"):
            numbered(folder / kind, [RECORDS // 4] * 4, kind, padding=2000)
        idle = footprint()[1:]
        for os.environ["URINGPIPE_BACKEND"] in ("io_uring", "pread"):
            for trial in (
                start_and_abandon,
                ctrl_c,
                forks,
                killed_worker,
                changing_files,
                many_threads,
                full_disk,
                shared_memory,
                images,
                rebatched,
            ):
                outcome = trial(folder, random.Random(0))
                # torch and multiprocessing keep a few of their own.
                assert all(
                    now <= then + 3 for now, then in zip(footprint()[1:], idle, strict=True)
                ), footprint()
                print(f"{os.environ['URINGPIPE_BACKEND']}, {trial.__name__}: {outcome}", flush=True)
        # Last, as fsspec's thread and connections stay for the life of the process.
        print(f"faulty_server: {faulty_server(folder, random.Random(0))}")


if __name__ == "__main__":
    fill_a_disk(Path(sys.argv[1])) if sys.argv[1:] else main()
