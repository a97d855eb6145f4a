"""What a network can do to a pass."""

import asyncio
import gc
import json
import os
import random
import re
import signal
import sys
import threading
import traceback
from itertools import islice

import fsspec
import pytest
from data_sets import ID, batches, ids, numbered, pipe_over, until_error, wait_until
from fault_proxy import FAULTS
from servers import KEY, SECRET

import uringpipe as up
from uringpipe.errors import printable
from uringpipe.storage.network import answers, attempts

SMALL_READS = {"queue_depth": 4, "channel_bytes": 256 << 10}


def give_up_soon(monkeypatch):
    monkeypatch.setenv("URINGPIPE_RETRY_SECONDS", "0.2")
    monkeypatch.setattr(attempts, "_LEAST_SILENCE_S", 60)  # a busy machine is no stall


@pytest.fixture
def folder(tmp_path):
    return numbered(tmp_path / "set", [60, 60, 60], padding=4000)


@pytest.mark.parametrize("kind", ["plain", "files", "parquet"])
def test_one_request_in_ten_fails(server, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(attempts, "Pulse", lambda _, real=attempts.Pulse: real(0.5))
    folder = numbered(tmp_path / "set", [25] if kind == "files" else [40, 50], kind, padding=2000)
    options = {"batch_size": 7, "shuffle": True}
    url, faults = server.put(folder), iter(FAULTS)
    # The faults that take time come once each.
    server.proxy.choose = lambda r: next(faults, FAULTS[r.number % 4]) if r.number % 10 == 1 else ""
    pipe = pipe_over(url, kind, storage_options=server.options, **options)
    assert batches(pipe) == batches(pipe_over(folder, kind, **options))
    assert 0 < pipe.stats().retries < pipe.stats().requests


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_retried_and_counted(server, folder, monkeypatch, fault):
    monkeypatch.setenv("URINGPIPE_RETRY_SECONDS", "2" if "stall" in fault else "60")
    pipe = up.ExamplePipe(server.put(folder), ID, storage_options=server.options)
    faults = [fault] * 2  # aiohttp itself repeats a request once, if an old connection breaks
    is_data = lambda r: r.is_read and "00001" in r.path  # noqa: E731
    server.proxy.choose = lambda r: faults.pop() if faults and is_data(r) else None
    assert ids(pipe) == list(range(180))
    stats = pipe.stats()
    # Azure's client itself asks again for a body that broke off.
    assert stats.retries or (server.root.startswith("az:") and fault in ("short", "stall in body"))
    assert not faults and stats.requests == 3 + stats.retries and stats.backend == "fsspec"
    assert stats.bytes_fetched == sum(path.stat().st_size for path in folder.iterdir())


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_server_goes_away(server, folder, monkeypatch, shuffle):
    give_up_soon(monkeypatch)
    options = {"batch_size": 5, "shuffle": shuffle, "shuffle_bytes": 60_000, **SMALL_READS}
    options |= {"on_error": "skip"}
    url = server.put(folder)
    pipe = up.ExamplePipe(url, ID, storage_options=server.options, **options)
    steps = iter(pipe)
    first = batches(islice(steps, 3))
    server.proxy.go_away()
    more, error = until_error(steps)
    assert isinstance(error, OSError) and "Gave up" in str(error) and url in error.filename
    state = pipe.state_dict()
    server.proxy.reset()
    resumed = up.ExamplePipe(url, ID, storage_options=server.options, **options)
    resumed.load_state_dict(state)
    assert first + batches(more) + batches(resumed) == batches(pipe_over(folder, **options))


@pytest.mark.parametrize("kind", ["plain", "gzip"])
def test_resuming_leaves_finished_files_alone(http, tmp_path, kind):
    folder = tmp_path / "set"
    folder.mkdir()
    for shard in range(4):
        with up.RecordWriter(folder / f"part-{shard}", "gzip" if kind == "gzip" else None) as out:
            for id in range(20 * shard, 20 * shard + 20):
                out.write({"id": id, "padding": random.Random(id).randbytes(500)})
    pipe = up.ExamplePipe(http.put(folder), ID, batch_size=10)
    assert len(pipe) == 8 and len(list(islice(pipe, 5))) == 5
    pipe.load_state_dict(pipe.state_dict())
    http.proxy.reset()
    assert ids(pipe) == list(range(50, 80))
    assert {request.path[-6:] for request in http.proxy.reads()} == {"part-2", "part-3"}


@pytest.mark.parametrize("kind", ["plain", "parquet"])
def test_an_object_that_changes(blobs, tmp_path, kind):
    """A pass over the Hub goes on with the commit that it began with."""
    folder = numbered(tmp_path / "set", [70, 70, 70], kind, padding=4000)
    other = numbered(tmp_path / "other", [0, 70], kind, padding=4000) / "part-00001"
    url, changes = blobs.put(folder), [other.read_bytes()]
    pipe = pipe_over(url, kind, storage_options=blobs.options, on_error="skip", batch_size=7)
    len(pipe), pipe.state_dict()

    def change_under_the_reader(request):
        if changes and "00001" in request.path and request.is_read:
            blobs.write(f"{url}/part-00001", changes.pop())

    blobs.proxy.choose = change_under_the_reader
    seen, error = until_error(pipe)
    assert isinstance(error, up.CorruptRecordError), error
    assert "part-00001" in str(error) and "changed" in str(error)
    assert ids(seen) == list(range(len(ids(seen)))) and len(ids(seen)) <= 70
    again = pipe_over(url, kind, storage_options=blobs.options)
    assert ids(again) == [*range(70), *range(70), *range(140, 210)]


def test_a_server_that_ignores_ranges(http, folder, monkeypatch):
    url, expected = http.put(folder), ids(pipe_over(folder, shuffle=True, records=slice(50, 70)))
    for fault in ("range as 200", "ignore range"):
        http.proxy.choose = lambda _, fault=fault: fault
        assert ids(pipe_over(url, shuffle=True, records=slice(50, 70))) == expected
    monkeypatch.setattr(answers, "MOST_PASSED_BYTES", 1000)
    give_up_soon(monkeypatch)
    with pytest.raises(OSError, match="ignores the Range header"):
        list(pipe_over(url, **SMALL_READS))


@pytest.mark.parametrize("kind", ["plain", "parquet"])
@pytest.mark.parametrize("stalls", ["a look", "a read"])
def test_ctrl_c_ends_a_stalled_request(http, tmp_path, kind, stalls):
    pipe = pipe_over(http.put(numbered(tmp_path / "set", [20], kind)), kind)
    assert len(ids(pipe)) == 20 and wait_until(lambda: not own_threads())
    pipe.state_dict()
    stalled = []

    def stall(request):
        if stalls == "a look" or request.range != "bytes=0-0":
            if not stalled:
                threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            stalled.append(request)
            return "stall"

    http.proxy.choose = stall
    with pytest.raises(KeyboardInterrupt):
        list(iter(pipe))
    assert wait_until(lambda: not own_threads() and not tasks()) and not pipe.stats().retries
    http.proxy.reset()
    assert len(ids(pipe)) == 20


def own_threads():
    return [thread for thread in threading.enumerate() if thread.name == "uringpipe"]


def tasks():
    return asyncio.all_tasks(fsspec.asyn.get_loop())


def test_an_abandoned_pass_leaves_nothing(http, folder):
    def events():
        links = (os.path.realpath(entry.path) for entry in os.scandir("/proc/self/fd"))
        return sum("eventfd" in link for link in links)

    pipe, before = pipe_over(http.put(folder), **SMALL_READS), events()
    steps = iter(pipe)
    next(steps)
    http.proxy.choose = lambda _: "stall"
    assert events() == before + 1
    del steps, pipe
    gc.collect()
    assert wait_until(lambda: events() == before and not tasks())


def everything_in(error):
    chain = [error, error.__cause__, error.__context__]
    return "".join(traceback.format_exception(error)[-1:]) + repr(chain) + repr(vars(error))


def test_no_credential_is_shown_or_stored(server, folder, cache, monkeypatch):
    url, options = server.put(folder), server.options
    if not options:
        url = url.replace("://", f"://{KEY}:{SECRET}@") + f"/part-*?X-Amz-Signature={SECRET}"
        options = {"headers": {"X-Token": f"Bearer {SECRET}"}}
    pipe = up.ExamplePipe(url, ID, storage_options=options, cache_bytes=300_000, shuffle=True)
    assert pipe.state_dict() == pipe_over(folder, shuffle=True).state_dict()
    assert len(ids(pipe)) == 180
    texts = [repr(pipe), repr(pipe.options), json.dumps(pipe.state_dict()), repr(pipe.stats())]
    texts += [f"{p} {p.read_bytes()}" for p in cache.rglob("*") if p.is_file()]
    give_up_soon(monkeypatch)
    for fault in ("403", "404", "500", "reset"):
        server.proxy.choose = lambda r, f=fault: f if r.is_read else None
        error = until_error(pipe.replace(cache_bytes=0, shuffle=False))[1]
        assert isinstance(error, OSError | up.CorruptRecordError) and "part-0000" in str(error)
        texts.append(everything_in(error))
    server.proxy.reset()
    server.write(f"{server.root}/wrong/part-0", b"no records are in this file")
    wrong = re.sub(r"/set\d+", "/wrong", url)
    texts.append(everything_in(until_error(up.RecordPipe(wrong, storage_options=options))[1]))
    assert "wrong/part-0" in texts[-1]
    assert not [text[:300] for text in texts if KEY in text or SECRET in text]


def test_what_is_hidden_in_a_url():
    for text, shown in {
        "https://me:p%40ss@host/a?sig=1&b=2: record 3": "https://***@host/a?***: record 3",
        "'http://token@host/a?x=1' and ftp://me:pass@h/a": "'http://***@host/a?***' and ftp://***@h/a",
        "hf://datasets/a/b@main/c s3://b/train@8 s3://b/a?c abfs://box@account/a": None,
    }.items():
        assert printable(text) == (shown or text)


def test_wrong_keys_fail_at_once(s3, folder):
    url = s3.put(folder)
    with pytest.raises(PermissionError, match=url) as caught:
        up.RecordPipe(url, storage_options=s3.options | {"secret": "another-secret"})
    assert len(s3.proxy.log) <= 2 and "another-secret" not in everything_in(caught.value)


def test_a_missing_driver_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, "gs", raising=False)
    for use in (up.RecordPipe, up.RecordWriter):
        with pytest.raises(ModuleNotFoundError, match="install gcsfs"):
            use("gs://bucket/a")
