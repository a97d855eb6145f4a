"""The saved form of a pipe's place. Its fields are described in docs/formats.md.

A state of version 1 is nested dicts, and is what pipes work with. Users get it *packed*, as version
2: all but its kind and epoch is one value. `torch.distributed.checkpoint` needs that, as it loads
only the keys that a new pipe's state has, and takes each key from whichever rank it likes.
"""

import copy
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from uringpipe.plan.lanes import LANES, Bookmark, Lane
from uringpipe.plan.position import OWN_SIZE, Layer, Position

VERSION = 1
PACKED_VERSION = 2
_HEADER = ("version", "kind", "epoch")
_to_json = json.JSONEncoder(separators=(",", ":")).encode

# How to speak of the settings whose values would tell a user nothing.
_DIGESTS = {
    "files": "other files",
    "contents": "other files",
    "queries": "other files",
    "declared": "another part of the data set",
}
# Most pipes lack these settings, and must still refuse a state that has one.
_OPTIONAL = ("records", "declared", "by")

INEXACT = "load_state_dict(state, exact=False) goes on near the saved place."


class Start(NamedTuple):
    """Where a pass begins."""

    epoch: int
    position: Any = None  # JSON, in the form of its kind of pipe. None is the epoch's beginning


def new_state(kind: str, epoch: int, **fields: Any) -> dict[str, Any]:
    return {"version": VERSION, "kind": kind, "epoch": epoch, **fields}


def count_in(value: Any, lowest: int = 0) -> int:
    if type(value) is not int or not lowest <= value < 2**63:
        raise ValueError(f"this state is damaged: {value!r} stands where a count should")
    return value


def packed(state: Mapping[str, Any], is_json: bool) -> dict[str, Any]:
    """Unless it `is_json`, it may hold another library's state, which JSON could change."""
    fields = {name: value for name, value in state.items() if name not in _HEADER}
    header = {"version": PACKED_VERSION, "kind": state["kind"], "epoch": state["epoch"]}
    with suppress(TypeError, ValueError):
        text = _to_json(fields)
        if is_json or json.loads(text) == fields:
            return {**header, "position": text}
    return {**header, "position": (copy.deepcopy(fields),)}  # a tuple isn't taken apart either


def unpacked(state: Any) -> Mapping[str, Any]:
    """The state as version 1, whichever version it has."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise ValueError("this is not a state from a uringpipe state_dict()")
    if state["version"] == VERSION:
        return state
    if state["version"] != PACKED_VERSION:
        raise ValueError(
            f"this state has version {state['version']!r}, and this uringpipe reads up to "
            f"{PACKED_VERSION}: upgrade uringpipe"
        )
    try:
        position = state["position"]
        (fields,) = [json.loads(position)] if isinstance(position, str) else position
        return {**fields, "version": VERSION, "kind": state["kind"], "epoch": state["epoch"]}
    except (KeyError, TypeError, ValueError):
        raise damaged() from None


def epoch_in(state: Mapping[str, Any], kind: str) -> int:
    """It refuses a state that another kind of pipe made."""
    if state.get("kind") != kind:
        raise ValueError(f"this state is for a {state.get('kind')!r} pipe, not a {kind!r} one")
    return count_in(state.get("epoch"))


def check_fields(state: Mapping[str, Any], *fields: str) -> None:
    if not isinstance(state.get("settings"), Mapping) or any(name not in state for name in fields):
        raise ValueError(
            "this state is damaged: a field is missing. If an earlier uringpipe saved it through "
            "torch.distributed.checkpoint, read it whole with that package's dcp_to_torch_save()."
        )


def batch_size_in(state: Mapping[str, Any]) -> int | None:
    size = state["settings"].get("batch_size", 0)
    return None if size is None else count_in(size, 1)


def damaged() -> ValueError:
    return ValueError("this state is damaged: its position can't be read")


def check_settings(saved: Any, settings: Mapping[str, Any]) -> None:
    if not isinstance(saved, Mapping):
        raise ValueError("this state is damaged: its settings can't be read")
    for name in (*settings, *_OPTIONAL):
        value = settings.get(name)
        # Not every release, and not every kind of storage, has these two.
        if name in ("contents", "queries") and None in (value, saved.get(name)):
            continue
        if saved.get(name) != value:
            difference = _DIGESTS.get(name, f"{name}={saved.get(name)!r}, not {value!r}")
            raise ValueError(
                f"this state was saved for {difference}. To go on from the start of an epoch "
                "instead, call set_epoch()."
            )


def _dump_layer(layer: Layer) -> list[Any]:
    plain = Layer(layer.world_size, layer.steps)
    more = {name: value for name, value in layer._asdict().items() if value != getattr(plain, name)}
    return [layer.world_size, layer.steps, more] if more else [layer.world_size, layer.steps]


def _load_layer(world_size: Any, steps: Any, more: Any = None) -> Layer:
    layer = Layer(count_in(world_size, 1), count_in(steps), **({} if more is None else more))
    for count in (layer.batch_size or 0, layer.workers, layer.worker_steps):
        count_in(count)
    count_in(layer.grain, 1)
    if layer.worker is not None and count_in(layer.worker) >= layer.workers:
        raise damaged()
    return layer


def dump_bookmark(bookmark: Bookmark) -> dict[str, Any]:
    lanes = list(map(list, bookmark.lanes))
    return {**bookmark._asdict(), "consumer": list(bookmark.consumer), "lanes": lanes}


def load_bookmark(saved: Any) -> Bookmark:
    """It may raise KeyError, TypeError or ValueError."""
    lanes = tuple(Lane(*map(count_in, lane)) for lane in saved["lanes"])
    extents = [lane.extent for lane in lanes]
    counts = {name: count_in(saved[name]) for name in ("records", "window", "lane", "turn_bytes")}
    if not 0 < len(lanes) <= LANES or extents != sorted(set(extents)) or counts["lane"] >= LANES:
        raise damaged()
    return Bookmark(tuple(map(count_in, saved["consumer"])), lanes=lanes, **counts)


def dump_position(position: Position) -> dict[str, Any]:
    *history, last = position.history
    saved: dict[str, Any] = {"worker": None}
    if last.worker is not None and last.batch_size == OWN_SIZE and not last.rough:
        saved["worker"] = [last.worker, last.workers, last.world_size, last.worker_steps]
        if last.grain > 1:
            saved["grain"] = last.grain
        last = Layer(last.world_size, last.steps)
    if last != Layer(last.world_size):
        history.append(last)
    if position.bookmark:
        saved["bookmark"] = dump_bookmark(position.bookmark)
    return {"history": list(map(_dump_layer, history)), **saved}


def load_position(saved: Any) -> Position:
    if saved is None:
        return Position()
    try:
        history = [_load_layer(*layer) for layer in saved["history"]]
        if saved["worker"]:
            worker, workers, world_size, steps = saved["worker"]
            is_begun = history and history[-1] == Layer(world_size, history[-1].steps)
            own = {"worker": worker, "workers": workers, "worker_steps": steps}
            own["grain"] = saved.get("grain", 1)
            history.append(_load_layer(world_size, history.pop().steps if is_begun else 0, own))
        bookmark = load_bookmark(saved["bookmark"]) if "bookmark" in saved else None
        return Position(tuple(history), bookmark)
    except (KeyError, IndexError, TypeError, ValueError):
        raise damaged() from None
