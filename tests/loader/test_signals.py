"""A signal that comes inside `next` finds a state that counts only what was handed over."""

import json
import random
import signal
import sys
import time

import pytest
from data_sets import ID, KINDS, numbered, pipe_over

import uringpipe as up


def same(item):
    return item


def records(folder, **options):
    return up.ExamplePipe(folder, ID, shuffle=True, **options)


PIPES = {
    "records": records,
    "batches": lambda f: records(f, batch_size=3),
    "transformed records": lambda f: records(f, transform=same),
    "transformed batches": lambda f: records(f, batch_size=3, transform=same),
    "mix": lambda f: up.mix([records(f), records(f, seed=1, batch_size=3)], [1, 1], num_batches=9),
    "zip_cycle": lambda f: up.zip_cycle(records(f, batch_size=2), records(f, batch_size=5)),
    "to_device": lambda f: up.to_device(records(f, batch_size=2), "cpu"),
    "rebatch": lambda f: up.rebatch(records(f), 2, shuffle=4),
    "rebatch on threads": lambda f: up.rebatch(records(f), 2, transform=same, num_batches=7),
}


def rest_after(pipe, state):
    """What is left of epoch 0."""
    pipe.load_state_dict(state)
    return [] if pipe.epoch else list(map(repr, pipe))


def check_every_moment(make):
    """Python runs a handler where a function starts, and where a built-in one returns."""
    expected, pipe, got, found = list(map(repr, make())), make(), [], set()
    pipe.state_dict()  # lists the files

    def handler(frame, event, argument):
        if event in ("call", "c_return"):
            found.add((len(got), json.dumps(pipe.state_dict())))

    items = iter(pipe)
    sys.setprofile(handler)
    try:
        for item in items:
            got += [item]
    finally:
        sys.setprofile(None)
    assert {count for count, _ in found} == set(range(len(expected) + 1))
    for count, state in found:
        assert rest_after(make(), json.loads(state)) == expected[count:]


@pytest.mark.parametrize("name", PIPES)
def test_a_handler_may_save_the_state_at_any_moment(tmp_path, name):
    numbered(tmp_path, [6, 5])
    check_every_moment(lambda: PIPES[name](tmp_path))


@pytest.mark.parametrize("batch_size", [None, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_with_every_kind_of_file(tmp_path, kind, batch_size):
    folder = numbered(tmp_path, [4, 3], kind)
    check_every_moment(lambda: pipe_over(folder, kind, batch_size=batch_size))


@pytest.mark.parametrize("name", ["records", "batches", "zip_cycle", "rebatch"])
def test_ctrl_c(tmp_path, name):
    numbered(tmp_path, [600])
    start, count = time.perf_counter(), len(list(PIPES[name](tmp_path)))
    seconds, draws, interrupted = time.perf_counter() - start, random.Random(0), 0
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    left_s, _ = signal.setitimer(signal.ITIMER_REAL, 0)  # the tests' own time limit
    try:
        while interrupted < 12:
            pipe, got = PIPES[name](tmp_path), []
            try:
                signal.setitimer(signal.ITIMER_REAL, draws.uniform(0.1, 1) * seconds)
                got.extend(pipe)
                signal.setitimer(signal.ITIMER_REAL, 0)
                seconds *= 0.8
            except KeyboardInterrupt:
                interrupted += 1
                again = PIPES[name](tmp_path)
                again.load_state_dict(pipe.state_dict())
                assert len(got) + (0 if again.epoch else len(list(again))) == count
    finally:
        signal.signal(signal.SIGALRM, before)
        signal.setitimer(signal.ITIMER_REAL, left_s)
