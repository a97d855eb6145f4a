"""Windows that hold more than their share of large records."""

import random
from itertools import islice

import oracle
import pytest
import torch
from data_sets import flip, script, until_error

import uringpipe as up
from uringpipe.sources.tfrecord.index import large_windows


def write_sizes(path, sizes):
    with up.RecordWriter(path) as writer:
        for number, size in enumerate(sizes):
            writer.write(f"{path.name} {number}".encode().ljust(size))
    return path


def reading(pipe, monkeypatch, factor):
    """Windows of over `factor` times their bound are read in their shuffled order."""
    monkeypatch.setattr(large_windows, "_TOLERATED_FACTOR", factor)
    monkeypatch.setattr(large_windows, "_TOLERATED_BYTES", -(2**60))
    pipe, resumed = pipe.replace(), pipe.replace()
    whole = list(pipe)
    assert len(list(islice(pipe, len(whole) // 3))) == len(whole) // 3
    resumed.load_state_dict(pipe.state_dict())
    return whole, list(resumed)


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize("seed", range(8))
def test_the_order_is_the_same_however_a_window_is_read(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    for name in range(rng.choice([1, 3])):
        path = write_sizes(tmp_path / str(name), [10] * rng.randrange(3000) + [3000] * 40)
    for _ in range(seed % 2 * 3):
        flip(path, rng.randrange(path.stat().st_size))
    pipe = up.RecordPipe(
        tmp_path,
        shuffle=True,
        shuffle_bytes=rng.choice([1000, 30_000, 200_000, 2_000_000]),
        on_error="skip",
        backend="pread" if seed % 3 else "auto",
        channel_bytes=rng.choice([1, 1 << 20]),
        **rng.choice([{}, {"batch_size": 7, "collate": list}, {"records": slice(3, None, 2)}]),
        **rng.choice([{}, {"rank": 1, "world_size": 2}]),
    )
    held = reading(pipe, monkeypatch, 1e9)
    assert held == reading(pipe, monkeypatch, 1) == reading(pipe, monkeypatch, 0) and held[1]


def test_a_file_that_shrinks_under_such_a_window(tmp_path, monkeypatch):
    monkeypatch.setattr(large_windows, "_TOLERATED_FACTOR", 0)
    monkeypatch.setattr(large_windows, "_TOLERATED_BYTES", -(2**60))
    path = write_sizes(tmp_path / "a", [1000] * 3000)
    records = iter(up.RecordPipe(path, shuffle=True, channel_bytes=1))
    next(records)
    path.write_bytes(b"")
    assert isinstance(until_error(records)[1], up.CorruptRecordError)


GROWTH = """
    import sys, torch, uringpipe as up
    status = lambda key: int(next(l for l in open("/proc/self/status") if key in l).split()[1])
    def growth_mib(pipe):
        length = pipe.options.index and len(pipe)
        open("/proc/self/clear_refs", "w").write("5")
        before = status("VmRSS")
        steps = sum(1 for _ in pipe)
        assert steps and length in (steps, False)
        print((status("VmHWM") - before) // 1024)
"""
PEAKS = """
    uneven, empty, numbers = sys.argv[1:]
    small = {"channel_bytes": 4 << 20, "threads": 2}
    growth_mib(up.RecordPipe(uneven, shuffle=True, shuffle_bytes=8 << 20, **small))
    for spec in (
        up.FixedLenFeature((250_000,), torch.float32, torch.zeros(250_000)),
        up.FixedLenFeature((), bytes, bytes(10**6)),
    ):
        growth_mib(up.ExamplePipe(empty, {"wide": spec}, **small))
    pipe = up.ExamplePipe(numbers, {"ids": up.VarLenFeature(torch.int64)}, **small)
    print(sum(1 for _ in pipe) and pipe.stats().max_channel_bytes >> 20)
"""


def test_memory_follows_the_window_and_the_channel(tmp_path):
    uneven = tmp_path / "uneven"
    small, large = (write_sizes(uneven, [size]).read_bytes() for size in (30, 10**6))
    uneven.write_bytes(small * 300_000 + large * 80)
    for name, record, count in (
        ("empty", {"id": 1}, 300),
        ("numbers", {"ids": torch.ones(20_000, dtype=torch.int64)}, 300),
    ):
        with up.RecordWriter(tmp_path / name) as writer:
            for _ in range(count):
                writer.write(record)
    printed = script(GROWTH + PEAKS, uneven, tmp_path / "empty", tmp_path / "numbers").stdout
    window, *defaults, channel = map(int, printed.split())
    # The pool's idle buffers count too. Holding one block of the large records would take 60 MiB.
    assert window < 52 and max(defaults) < 32 and channel < 7, printed


@pytest.mark.parametrize("index", ["auto", False])
def test_a_window_of_tiny_records_keeps_its_bound(tmp_path, index):
    path = tmp_path / "a"
    path.write_bytes(oracle.frames([b"tiny"]) * 2_000_000)
    code = f"""
    options = dict(shuffle_bytes=64 << 20, channel_bytes=4 << 20, threads=2, index={index!r})
    growth_mib(up.RecordPipe(sys.argv[1], batch_size=4096, shuffle=True, **options))
    """
    assert (
        int(script(GROWTH + code, path).stdout) < 64 + 4 + 16
    )  # the pool maps a few huge pages ahead
