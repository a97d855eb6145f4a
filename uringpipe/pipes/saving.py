"""Takes and loads the state of any kind of pipe. `plan/state.py` has its form."""

import copy
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from uringpipe.integrations import frameworks
from uringpipe.pipes.producer import Producer
from uringpipe.plan import state as states
from uringpipe.plan.state import Start


def state_of(producer: Producer) -> dict[str, Any]:
    """Its own place. The state isn't packed, and may share its parts with the pipe."""
    cursor = producer.cursor
    if not cursor.in_pass:
        producer.upcoming()
    settings = cursor.settings(producer.settings)
    epoch, position = cursor.place()
    fields = producer.state_fields(position)
    return states.new_state(producer.kind, epoch, settings=settings, **fields)


def deferred_state(producer: Producer) -> Callable[[], dict[str, Any]]:
    """Gives the state of this moment later. A mix takes one at each step, and uses few."""
    deferred = producer.cursor.deferred_place()
    if deferred is None:
        state = state_of(producer)
        return lambda: state
    epoch, position = deferred
    settings = producer.cursor.settings(producer.settings)
    return lambda: states.new_state(
        producer.kind, epoch, settings=settings, **producer.state_fields(position())
    )


def users_state(producer: Producer) -> dict[str, Any]:
    """The place after what the user has had, also through a pipe around this one."""
    outer = producer.cursor.outer()
    if outer is None:
        return states.packed(state_of(producer), is_json=not producer.parts)
    if state := outer.handed_state(producer.cursor):
        return states.packed(states.unpacked(state), is_json=False)
    raise RuntimeError(
        f"This pipe is read through {outer.kind}, so its own state isn't the place after your last "
        f"batch. Save and load the state of the pipe that {outer.kind} returned."
    )


def _whole(producer: Producer, state: Any) -> Mapping[str, Any]:
    fields = states.unpacked(state)
    states.epoch_in(fields, producer.kind)
    states.check_fields(fields, *producer.STATE_FIELDS)
    return fields


def start_in(producer: Producer, state: Any) -> Start:
    """Raise ValueError unless this pipe can load the state."""
    fields = _whole(producer, state)
    producer.accept_settings(fields["settings"])
    return Start(fields["epoch"], copy.deepcopy(producer.position_in(fields)))


def nearest_state(producer: Producer, state: Any) -> tuple[Mapping[str, Any], int]:
    """A state that this pipe can load, and about how many records it may get wrong."""
    return producer.nearest_state(_whole(producer, state))


def warn_of_inexact(records: int) -> None:
    if records:
        warnings.warn(
            "This state is for a job of another shape, so the pipe goes on near its place: up to "
            f"about {records:,} records may repeat, or be passed over.",
            stacklevel=4,
        )


def load(producer: Producer, state: Any, exact: bool) -> None:
    frameworks.check_loading()
    fields = states.unpacked(state)
    if "settings" not in fields and fields.get("position", "") is None:
        # torch.distributed.checkpoint loads only this much of a version 1 state between epochs.
        fields = {**fields, "settings": producer.settings()}
    doubtful = 0
    if not exact:
        fields, doubtful = nearest_state(producer, fields)
    start = start_in(producer, fields)
    warn_of_inexact(doubtful)
    producer.cursor.leave_pass()
    producer.cursor.leave_outer()
    producer.load(*start)
