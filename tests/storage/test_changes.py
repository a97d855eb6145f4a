"""States and passes while files, caches and indexes change or fail."""

import copy
import os
import signal
import threading
import warnings
from itertools import islice

import oracle
import pytest
from data_sets import ID, KINDS, flip, ids, numbered, opened, pipe_over, script, until_error, write
from torch.utils.data import DataLoader

import uringpipe as up
from uringpipe.sources.tfrecord.index.scan import Scanner

WRAPS = {
    "plain": lambda pipe: pipe,
    "mix": lambda pipe: up.mix([pipe], [1], num_batches=10),
    "to_device": lambda pipe: up.to_device(pipe, "cpu"),
}


@pytest.fixture(params=WRAPS.values(), ids=WRAPS)
def wrap(request):
    return request.param


@pytest.mark.parametrize("kind", KINDS)
def test_a_state_after_a_file_went_missing(tmp_path, kind, wrap):
    folder = numbered(tmp_path / "data", [40, 40], kind)
    first, second, third = (
        wrap(pipe_over(folder, kind, batch_size=8, shuffle=True)) for _ in "abc"
    )
    seen = ids(islice(first, 2))
    second.load_state_dict(first.state_dict())
    folder.rename(tmp_path / "away")
    with pytest.raises(OSError):
        next(iter(second))
    state = second.state_dict()
    (tmp_path / "away").rename(folder)
    third.load_state_dict(state)
    assert sorted(seen + ids(third)) == list(range(80))


def test_a_state_before_any_pass_while_a_file_is_missing(tmp_path):
    pipe = up.RecordPipe(numbered(tmp_path / "data", [5]))
    expected = up.RecordPipe(tmp_path / "data").state_dict()
    (tmp_path / "data").rename(tmp_path / "away")
    assert until_error(pipe)[1] and pipe.state_dict() == pipe.replace().state_dict() == expected


def test_loose_files_that_change_between_epochs(tmp_path):
    pipe = up.FilePipe(numbered(tmp_path, [5], "files"))
    pipe.state_dict()
    (tmp_path / "000000.bin").write_text("77")
    next(iter(pipe))
    resumed = up.FilePipe(tmp_path)
    resumed.load_state_dict(pipe.state_dict())
    assert ids(resumed) == [1, 2, 3, 4]


def test_a_pass_that_couldnt_start_is_tried_again(tmp_path):
    pipe = up.ExamplePipe(numbered(tmp_path / "data", [20]), ID, shuffle=True)
    seen = ids(islice(pipe, 5))
    pipe.load_state_dict(pipe.state_dict())
    (tmp_path / "data").rename(tmp_path / "away")
    assert isinstance(until_error(pipe)[1], OSError) and pipe.epoch == 0
    (tmp_path / "away").rename(tmp_path / "data")
    assert sorted(seen + ids(pipe)) == list(range(20))


def test_a_signal_handler_saves_while_the_index_is_awaited(tmp_path, monkeypatch):
    first, second = (up.ExamplePipe(numbered(tmp_path / n, [20]), ID, shuffle=True) for n in "ab")
    next(iter(first))
    second.load_state_dict(first.state_dict())
    states, scan = [], Scanner.scan
    previous = signal.signal(signal.SIGUSR1, lambda *_: states.append(second.state_dict()))
    monkeypatch.setattr(Scanner, "scan", lambda *a: signal.raise_signal(signal.SIGUSR1) or scan(*a))
    try:
        next(iter(second))
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert states == [first.state_dict()]


def test_to_device_saves_no_state_that_its_thread_is_changing():
    class Counter:
        def __init__(self):
            self.state, self.askers = {"at": 0}, set()

        def __iter__(self):
            for self.state["at"] in range(1, 9):
                yield self.state["at"]

        def state_dict(self):
            self.askers.add((threading.current_thread().name, self.state["at"] > 0))
            return self.state

    pipe = up.to_device(counter := Counter(), "cpu", prefetch=8)
    assert [opened(pipe.state_dict())["inner"]["at"] for _ in pipe] == list(range(1, 9))
    assert (threading.current_thread().name, True) not in counter.askers


@pytest.mark.parametrize("kind", ["files", "parquet"])
def test_a_state_for_other_contents_of_the_same_size_is_refused(tmp_path, kind, wrap):
    folder = numbered(tmp_path, [9], kind)
    state = wrap(pipe_over(folder, kind)).state_dict()
    path = sorted(folder.iterdir())[-1]
    flip(path, 0 if kind == "files" else 30)
    with pytest.raises(ValueError, match="other files"):
        wrap(pipe_over(folder, kind)).load_state_dict(state)


@pytest.mark.parametrize("kind", ["plain", "gzip", "parquet"])
def test_files_that_change_between_epochs(tmp_path, kind):
    pipe = pipe_over(numbered(tmp_path, [5, 50], kind), kind)
    assert len(ids(pipe)) == 55 and pipe.state_dict()
    numbered(tmp_path, [5, 500], kind)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        between, _, within = pipe.state_dict(), next(iter(pipe)), pipe.state_dict()
    for state, rest in ((between, 505), (within, 504)):
        resumed = pipe_over(tmp_path, kind)
        resumed.load_state_dict(state)
        assert len(ids(resumed)) == rest
    resumed.load_state_dict(within)
    numbered(tmp_path, [5, 600], kind)
    with pytest.raises(ValueError, match="have changed since"):
        next(iter(resumed))


@pytest.mark.parametrize("kind", ["plain", "gzip", "parquet"])
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_file_that_has_shrunk_is_an_error_until_it_is_restored(tmp_path, kind, on_error):
    pipe = pipe_over(numbered(tmp_path, [5, 50], kind), kind, on_error=on_error)
    assert len(ids(pipe)) == 55
    state = pipe.state_dict()
    numbered(tmp_path, [5, 2], kind)
    for use in (ids, ids, len, lambda pipe: ids(pipe.replace(cache_bytes=1))):
        with pytest.raises(up.CorruptRecordError, match=r"part-00001 has shrunk.*new pipe"):
            use(pipe)
    assert pipe.state_dict() == state
    assert len(ids(pipe_over(tmp_path, kind))) == 7
    numbered(tmp_path, [5, 50], kind)
    assert len(ids(pipe)) == 55


def test_workers_notice_a_file_that_shrank(tmp_path):
    loader = DataLoader(up.ExamplePipe(numbered(tmp_path, [9]), ID), num_workers=1)
    list(loader)
    numbered(tmp_path, [8])
    with pytest.raises(up.CorruptRecordError, match="shrunk"):
        next(iter(loader))


@pytest.mark.parametrize("shuffle", [False, "global"])
@pytest.mark.parametrize("direct", [False, True])
def test_a_file_overwritten_in_place_is_never_blended(tmp_path, backend, shuffle, direct):
    path = write(tmp_path / "a", [b"old" * 300] * 3000)
    os.utime(path, (1, 1))
    options = {"shuffle": shuffle, "direct": direct, "on_error": "skip"}
    running = iter(up.RecordPipe(path, channel_bytes=1 << 16, **options))
    next(running)
    with open(path, "r+b") as file:
        file.write(oracle.frames([b"new" * 300] * 3000))
    read, error = until_error(running)
    assert set(read) <= {b"old" * 300} and "while it was being read" in str(error)


def test_a_parquet_file_overwritten_in_place(tmp_path):
    path = numbered(tmp_path, [3000], "parquet") / "part-00000"
    os.utime(path, (1, 1))
    running = iter(up.ParquetPipe(path, on_error="skip"))
    next(running)
    path.write_bytes(path.read_bytes())
    with pytest.raises(up.CorruptRecordError, match="while it was being read"):
        list(running)


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("moved", [-3, 20])
def test_a_wrong_offset_in_an_idx_loses_no_record(tmp_path, on_error, moved):
    edges = [56 * number + moved * (number == 52) for number in range(101)]
    lines = (f"{edges[i]} {edges[i + 1] - edges[i]}\n" for i in range(100))
    (tmp_path / "a.idx").write_text("".join(lines))
    path = write(tmp_path / "a", [bytes([number]) * 40 for number in range(100)])
    with pytest.raises(up.CorruptRecordError, match=r"a\.idx, which is stale"):
        list(up.RecordPipe(path, index=tmp_path, shuffle="global", on_error=on_error))


@pytest.mark.filterwarnings("ignore:Skipped")
def test_a_right_idx_lets_damage_be_skipped(tmp_path):
    (tmp_path / "a.idx").write_text("".join(f"{17 * number} 17\n" for number in range(100)))
    path = write(tmp_path / "a", [bytes([number]) for number in range(100)])
    data = path.read_bytes()
    path.write_bytes(data[: 17 * 50] + b"\xff" * 51 + data[17 * 53 :])
    pipe = up.RecordPipe(path, index=tmp_path, shuffle="global", on_error="skip")
    assert sorted(pipe) == [bytes([number]) for number in range(100) if not 50 <= number < 53]


def test_a_cache_entry_truncated_under_a_live_pipe(tmp_path, cache):
    code = """
        import glob, os, sys, uringpipe as up
        pipe = up.RecordPipe(sys.argv[1], shuffle="global", batch_size=999)
        for size in (0, 5000):
            expected = sorted(record for batch in pipe for record in batch)
            os.truncate(glob.glob(sys.argv[2] + "/*.index")[0], size)
            print(len(expected), sorted(record for batch in pipe for record in batch) == expected)
    """
    assert script(code, numbered(tmp_path, [3000, 3000]), cache).stdout == "6000 True\n" * 2


def damaged_copies(value):
    """The value with each of its parts in turn removed, or of another type."""
    for key in value if isinstance(value, dict) else range(len(value)):
        part, without = value[key], copy.deepcopy(value)
        del without[key]
        yield without
        inner = damaged_copies(part) if isinstance(part, dict | list) else ()
        for other in ("x", -1, 1.5, [[]], {"x": 1}, None, *inner):
            changed = copy.deepcopy(value)
            changed[key] = other
            yield changed


@pytest.mark.parametrize("build", [*WRAPS.values(), up.zip_cycle], ids=[*WRAPS, "zip_cycle"])
def test_a_damaged_state_is_a_value_error_at_loading(tmp_path, build):
    folder = numbered(tmp_path / "data", [20])
    pipe = build(up.ExamplePipe(folder, ID, batch_size=2))
    next(iter(pipe))
    refused = 0
    saved = pipe.state_dict()
    for state in (*damaged_copies(saved), *damaged_copies(opened(saved))):
        try:
            pipe.load_state_dict(state)
        except ValueError:
            refused += 1
        else:
            assert len(list(pipe)) in (9, 10)
    assert refused > 80
