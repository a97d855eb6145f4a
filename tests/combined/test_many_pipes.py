"""Pipes under one mix or zip_cycle share threads, descriptors and read-ahead."""

import gc
import io
import json
import os
import warnings
import weakref
from itertools import cycle, islice

import pytest
import torch
from data_sets import (
    ID,
    KINDS,
    batches,
    flip,
    ids_in,
    numbered,
    pipe_over,
    script,
    until_error,
    wait_until,
)
from PIL import Image
from torch.utils.data import DataLoader

import uringpipe as up
from uringpipe.pipes.combined import window_sum

MANY = 12
TINY = {"channel_bytes": 1 << 16}  # so that a pipe can't read to its end before it rests


def held():
    return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))


def most_held(iterable):
    """The most threads and descriptors that are added while it is read."""
    before, seen = held(), [held() for _ in iterable]
    assert wait_until(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))
    return [
        max(counts) - base for counts, base in zip(zip(*seen, strict=True), before, strict=True)
    ]


def copies(pipe, count=MANY):
    return [pipe.replace(seed=seed) for seed in range(count)]


def evenly(pipes, num_batches):
    return up.mix(pipes, [1] * len(pipes), num_batches=num_batches)


def with_draw(record, rng):
    return {"id": record["id"] * 1000 + int(rng.integers(1000))}


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {"shuffle": True, "shuffle_bytes": 1 << 15}) for kind in KINDS),
        ("plain", {}),
        ("plain", {"shuffle": "global"}),
        ("plain", {"direct": True, "batch_size": 100}),  # a batch is larger than its pipe's part
        ("gzip", {"batch_size": None}),
        ("plain", {"transform": with_draw, "threads": 3}),
        ("parquet", {"transform": with_draw, "batch_size": None}),
    ],
)
def test_each_pipe_gives_what_it_would_alone(tmp_path, backend, kind, options):
    folder = numbered(tmp_path / "data", [130, 0, 170], kind, padding=700)
    pipe = pipe_over(folder, kind, **{"batch_size": 20} | TINY | options)
    alone = [batches(each) for each in copies(pipe)]
    together = [list(map(ids_in, step)) for step in up.zip_cycle(*copies(pipe))]
    assert together == list(map(list, zip(*alone, strict=True)))


def test_a_state_resumes_among_many(tmp_path):
    pipe = pipe_over(numbered(tmp_path, [50], padding=2000), batch_size=5, shuffle="global", **TINY)
    whole, broken, resumed = (evenly(copies(pipe), 200) for _ in range(3))
    start = batches(islice(iterator := iter(broken), 130))
    resumed.load_state_dict(json.loads(json.dumps(broken.state_dict())))
    assert start + batches(resumed) == batches(whole) == start + batches(iterator)


def test_damage_is_reported_in_its_place(tmp_path, backend):
    sound, bad = (numbered(tmp_path / name, [200], padding=1000) for name in "ab")
    flip(bad / "part-00000", 150_000)
    pipes = [pipe_over(folder, batch_size=4, **TINY) for folder in [sound] * MANY + [bad]]
    before, error = until_error(pipes[-1].replace())
    steps, among_many = until_error(up.zip_cycle(*pipes))
    assert len(steps) == len(before) > 30 and repr(among_many) == repr(error)


def test_a_transform_fails_in_its_place(tmp_path):
    pipe = pipe_over(numbered(tmp_path, [40]), transform=lambda r, _: 1 // (int(r["id"]) - 25))
    steps, error = until_error(up.zip_cycle(*copies(pipe)))
    assert len(steps) == 25 and isinstance(error, ZeroDivisionError)


BUILDS = {
    "mix": lambda pipes: evenly(pipes, 200),
    "zip_cycle": lambda pipes: islice(up.zip_cycle(*pipes), 3),
    "nested": lambda pipes: evenly([up.zip_cycle(*pipes[n::15]) for n in range(15)], 40),
    "wrapped": lambda pipes: evenly([pipe.map(dict) for pipe in pipes], 200),
    "to_device": lambda pipes: evenly(
        [up.to_device(evenly(pipes[n::2], 99), "cpu") for n in (0, 1)], 150
    ),
    "rebatch": lambda pipes: up.rebatch(evenly(pipes, None), 16, num_batches=30),
}


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("transform", [None, with_draw])
def test_threads_and_descriptors_are_bounded(tmp_path, backend, build, transform):
    folder = numbered(tmp_path, [10] * 20, padding=1000)
    pipe = pipe_over(folder, shuffle="global", transform=transform, threads=16, **TINY)
    threads, descriptors = most_held(BUILDS[build](copies(pipe, 45)))
    assert threads < 32 and descriptors < 140


def test_images_share_their_threads(tmp_path):
    with up.RecordWriter(tmp_path / "images") as writer:
        for number in range(32):
            Image.effect_noise((48, 40), number + 1).save(encoded := io.BytesIO(), "JPEG")
            writer.write({"image": encoded.getvalue()})
    features = {"image": up.ImageFeature(size=(16, 16), crop="random_resized")}
    pipe = up.ExamplePipe(tmp_path / "images", features, batch_size=16, threads=16)
    assert most_held(up.zip_cycle(*copies(pipe, 40)))[0] < 32
    together = zip(*up.zip_cycle(*copies(pipe)), strict=True)
    for alone, among_many in zip(copies(pipe), together, strict=True):
        for one, other in zip(alone, among_many, strict=True):
            assert torch.equal(one["image"], other["image"])


@pytest.mark.parametrize("count", [2, MANY])
def test_read_ahead_goes_by_weight(tmp_path, count):
    pipe = up.RecordPipe(
        numbered(tmp_path, [8000], padding=1000), batch_size=4, channel_bytes=4 << 20
    )
    pipes, weights = copies(pipe, count), [3 * (count - 1)] + [1] * (count - 1)
    for _ in islice(iterator := iter(up.mix(pipes, weights, num_batches=None)), 300):
        pass
    assert wait_until(lambda: pipes[0].stats().max_channel_bytes > 2 << 20)
    assert sum(each.stats().max_channel_bytes for each in pipes) < 5 << 20
    iterator.close()


def test_iterators_outlive_the_pass_that_started_them(tmp_path):
    pipe = pipe_over(numbered(tmp_path, [60], padding=2000), transform=with_draw, **TINY)
    alone = batches(pipe.replace(seed=0))
    iterators = list(map(iter, copies(pipe)))
    for iterator in iterators:
        next(iter(up.zip_cycle(*[cycle([0])] * MANY, (item for item in islice(iterator, 1)))))
    assert batches(iterators[0]) == alone[1:]


def test_many_in_a_worker(tmp_path):
    pipe = pipe_over(numbered(tmp_path, [90], padding=2000), batch_size=9, shuffle="global", **TINY)
    loader = DataLoader(evenly(copies(pipe), 60), batch_size=None, num_workers=1)
    assert batches(loader) == batches(evenly(copies(pipe), 60))


def test_memory_is_bounded_whatever_the_size_of_a_batch(tmp_path):
    code = """
        import sys, uringpipe as up
        status = lambda key: next(int(l.split()[1]) for l in open("/proc/self/status") if key in l)
        pipe, before = up.RecordPipe(sys.argv[1], shuffle="global"), status("VmRSS")
        for size in (8, 100):
            pipes = [pipe.replace(batch_size=size) for _ in range(200)]
            for _ in up.mix(pipes, [1] * 200, num_batches=400):
                pass
        print(status("VmHWM") - before)
    """
    grown_kb = int(script(code, numbered(tmp_path, [500], padding=30_000)).stdout)
    assert grown_kb < 300_000


def test_large_windows_are_warned_of(tmp_path, monkeypatch):
    assert (
        0 < window_sum.usable_memory() <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    )
    monkeypatch.setattr(window_sum, "usable_memory", lambda: 4 << 30)
    pipe = up.ExamplePipe(numbered(tmp_path, [3]), ID, shuffle=True)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        four = up.mix(copies(pipe, 5), [1, 1, 1, 1, 0], num_batches=1)
        up.zip_cycle(four, pipe.replace(shuffle="global"))
    for build in (lambda: evenly(copies(pipe, 5), 1), lambda: up.zip_cycle(four, pipe.map(dict))):
        with pytest.warns(
            UserWarning, match='5 pipes .* shuffle_bytes, or shuffle="global"'
        ) as seen:
            build()
        assert seen[0].filename == __file__


def test_the_callers_autocast_reaches_no_transform(tmp_path):
    pipe = pipe_over(numbered(tmp_path, [16]), transform=lambda _: torch.is_autocast_enabled("cpu"))
    with torch.autocast("cpu"):
        assert list(up.zip_cycle(*copies(pipe))) == [(False,) * MANY] * 16


def test_a_thread_goes_on_after_the_main_one(tmp_path):
    code = """
        import sys, threading, uringpipe as up
        pipes = [up.RecordPipe(sys.argv[1], transform=len, batch_size=4) for _ in range(12)]
        def train():
            threading.main_thread().join()
            print(len(list(up.zip_cycle(*pipes))))
        threading.Thread(target=train).start()
    """
    assert script(code, numbered(tmp_path, [16])).stdout.split() == ["4"]


def test_pipes_are_freed_without_the_collector(tmp_path):
    pipe = pipe_over(numbered(tmp_path, [4]))
    reference = weakref.ref(pipe)
    gc.disable()
    try:
        assert len(list(up.zip_cycle(pipe, [0]))) == 4
        del pipe
        assert reference() is None
    finally:
        gc.enable()
