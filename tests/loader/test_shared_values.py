"""The values that a process shares with its workers."""

import multiprocessing

import pytest

from uringpipe.loader.shared_values import SharedValues


def append(values, number, started):
    started.set()
    with values.edit(number) as value:
        value.append("child")


def test_an_edit_within_another_keeps_its_write_and_the_lock():
    values, context = SharedValues(), multiprocessing.get_context("fork")
    number, go, started = values.add([]), context.Event(), context.Event()
    child = context.Process(target=lambda: go.wait() and append(values, number, started))
    child.start()
    with values.edit(number) as outer:
        outer.append("before")
        with values.edit(number) as inner:
            inner.append("inner")
        go.set()
        started.wait()
        child.join(0.2)
        outer.append("after")
    child.join()
    with values.edit(number) as value:
        assert value == ["before", "inner", "after", "child"]


def test_a_value_cant_outgrow_its_room():
    values = SharedValues()
    first, second = values.add(["small"]), values.add(["next"])
    with pytest.raises(ValueError, match="can share only"), values.edit(first) as value:
        value.append("x" * (17 << 20))
    with values.edit(first) as one, values.edit(second) as other:
        assert (one, other) == (["small"], ["next"])
