"""`stats()`: CPU time by stage, pipes of pipes, and passes that workers make."""

import pickle
import threading
import time
from itertools import islice

import pytest
from data_sets import KINDS, flip, numbered, pipe_over
from torch.utils.data import DataLoader

import uringpipe as up
from uringpipe.work import STAGES, Clock, weights

pytestmark = pytest.mark.filterwarnings("error:DataLoader workers make this pass")


def burn(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


HOUR = 3600
calls = []  # the thread of each


def burning(value, *_):
    calls.append(threading.get_ident())
    return value


@pytest.fixture
def planted_time(monkeypatch):
    """By Python's CPU clocks, a call of `burning` takes an hour, and all else takes no time."""
    calls.clear()
    monkeypatch.setattr(time, "thread_time", lambda: HOUR * calls.count(threading.get_ident()))
    monkeypatch.setattr(time, "process_time", lambda: HOUR * len(calls))


@pytest.fixture
def data(tmp_path):
    return numbered(tmp_path / "data", [30, 30])


@pytest.mark.parametrize("kind", ["plain", "gzip"])
def test_the_engine_counts_its_stages(tmp_path, backend, kind):
    pipe = pipe_over(numbered(tmp_path, [3000], kind, padding=2000), batch_size=100)
    before = time.process_time()
    list(pipe)
    spent, cpu_s = time.process_time() - before, pipe.stats().cpu_s
    assert tuple(cpu_s) == STAGES and sum(cpu_s.values()) < spent
    counted = {stage for stage, seconds in cpu_s.items() if seconds}
    assert counted == {"read", "parse"} | ({"inflate"} if kind == "gzip" else set())


@pytest.mark.parametrize(
    ("stage", "make"),
    [
        ("transform", lambda data: pipe_over(data, transform=burning)),
        ("transform", lambda data: pipe_over(data, batch_size=1, batch_transform=burning)),
        ("collate", lambda data: pipe_over(data, batch_size=1, collate=burning)),
        ("expand", lambda data: up.rebatch(pipe_over(data), 4, lambda r, _: [burning(r)])),
        ("transform", lambda data: up.rebatch(pipe_over(data), 4, transform=burning)),
        ("transform", lambda data: up.rebatch(pipe_over(data, transform=burning), 4)),
        ("collate", lambda data: up.rebatch(pipe_over(data), 1, collate=burning)),
    ],
)
def test_a_function_is_charged_to_its_stage_alone(data, planted_time, stage, make):
    pipe = make(data)
    for _ in range(2):  # each pass counts afresh
        list(pipe)
        stats = pipe.stats()
        hours = {name: round(seconds / HOUR) for name, seconds in stats.cpu_s.items()}
        assert stats.records == 60 and hours == dict.fromkeys(STAGES, 0) | {stage: 60}


def test_waiting_is_no_cpu_time(data):
    pipe = pipe_over(data, transform=lambda record: time.sleep(0.002) or record)
    list(pipe)
    assert pipe.stats().wait_s["transform"] > 0.1 > pipe.stats().cpu_s["transform"]


def test_quick_steps_that_go_untimed_are_made_up_for():
    drawn = list(islice(weights(), 100_000))
    assert drawn[:8] == [1] * 8 and drawn.count(0) > 90_000
    assert sum(drawn) == pytest.approx(len(drawn), rel=1 / 8)
    clock = Clock()
    clock.call("parse", burn, 0.001, weight=50)
    assert clock.cpu_s["parse"] >= 0.05


def test_pipes_of_pipes_add_up_every_lap(tmp_path, data):
    short = numbered(tmp_path / "short", [10])

    def pipes():
        return [pipe_over(each, batch_size=5, shuffle=True) for each in (data, short)]

    for pipe, records in [
        (up.mix(pipes(), [0, 1], num_batches=9), 45),
        (up.mix(pipes(), [1, 1], num_batches=9), 45),
        (up.zip_cycle(*pipes()), 120),
        (up.to_device(up.zip_cycle(*pipes()), "cpu"), 120),
        (up.to_device(pipes()[0].map(str), "cpu").as_dataset(), 60),
        (up.to_device(DataLoader(pipes()[0], None, num_workers=2), "cpu"), 60),
        (up.rebatch(pipe_over(data), 7, lambda record, _: [record] * 3), 180),
    ]:
        assert pipe.stats().records == 0
        for _ in range(2):
            list(pipe)
            stats = pipe.stats()
            assert stats.records == records and stats.bytes_read and stats.cpu_s["read"]


def test_a_later_pass_of_a_part_is_not_the_wholes(data):
    part = pipe_over(data, batch_size=5, shuffle=True)
    mixed = up.mix([part], [1], num_batches=3)
    list(mixed)
    list(part)
    assert (mixed.stats().records, part.stats().records) == (15, 60)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("persistent", [False, True])
def test_workers_counts_reach_their_parent(tmp_path, kind, persistent):
    pipe = pipe_over(numbered(tmp_path / "data", [30, 30], kind), kind, batch_size=4)
    loader = DataLoader(pipe, None, num_workers=2, persistent_workers=persistent)
    for _ in range(2):
        list(loader)
        stats = pipe.stats()
        assert stats.records == 60 and stats.backend and stats.cpu_s["parse"]
    assert pipe.replace().stats().records == pickle.loads(pickle.dumps(pipe)).stats().records == 0
    next(iter(pipe))
    assert pipe.stats().records == 4


def test_workers_report_what_they_skipped(data):
    flip(data / "part-00001", 14)
    pipe = pipe_over(data, on_error="skip")
    assert sum(len(batch["id"]) for batch in DataLoader(pipe, 8, num_workers=2)) == 59
    assert (pipe.stats().records, pipe.stats().skipped) == (59, 1)


def test_workers_count_for_pipes_of_pipes_and_their_parts(data):
    part = pipe_over(data, batch_size=5, shuffle=True)
    mixed = up.mix([part], [1], num_batches=7)
    source = pipe_over(data)
    doubled = up.rebatch(source, 4, lambda record, _: [record] * 2)
    for pipe in (mixed, doubled):
        list(DataLoader(pipe, None, num_workers=2))
    assert [pipe.stats().records for pipe in (mixed, part, doubled, source)] == [35, 35, 120, 60]


def test_counts_that_are_still_with_the_workers_are_said_to_be_missing(data):
    pipe = pipe_over(data, batch_size=1)
    batches = iter(DataLoader(pipe, None, num_workers=2))
    next(batches), next(batches)
    with pytest.warns(UserWarning, match="some are missing") as caught:
        pipe.stats()
    assert caught[0].filename == __file__
    list(batches)
    assert pipe.stats().records == 60
