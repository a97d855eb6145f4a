"""The saved form of a pipe's place. Its fields are described in docs/formats.md."""

from collections.abc import Mapping
from typing import Any

from uringpipe.plan.shards import Position

VERSION = 1

# How to speak of the settings whose values would tell a user nothing.
_DIGESTS = {
    "files": "other files",
    "contents": "other files",
    "queries": "other files",
    "declared": "another part of the data set",
}
# Most pipes lack these settings, and must still refuse a state that has one.
_OPTIONAL = ("records", "declared", "by")

Start = tuple[int, Any]  # an epoch, and a position in it or None


def new_state(kind: str, epoch: int, **fields: Any) -> dict[str, Any]:
    return {"version": VERSION, "kind": kind, "epoch": epoch, **fields}


def count_in(value: Any, lowest: int = 0) -> int:
    if type(value) is not int or not lowest <= value < 2**63:
        raise ValueError(f"this state is damaged: {value!r} stands where a count should")
    return value


def check_state(state: Any, kind: str, *fields: str) -> int:
    """Refuse a state that another kind of pipe made, or that lacks a field. Returns its epoch."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise ValueError("this is not a state from a uringpipe state_dict()")
    if state["version"] != VERSION:
        raise ValueError(
            f"this state has version {state['version']!r}, and this uringpipe reads {VERSION}: "
            "upgrade uringpipe"
        )
    if state.get("kind") != kind:
        raise ValueError(f"this state is for a {state.get('kind')!r} pipe, not a {kind!r} one")
    saved = state.get("settings")
    if not isinstance(saved, Mapping) or any(name not in state for name in ("epoch", *fields)):
        raise ValueError("this state is damaged: a field is missing")
    return count_in(state["epoch"])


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


def dump_position(start: Position, steps: int, worker: list[int] | None) -> dict[str, Any]:
    """The place `steps` after `start`, for a rank, or for the worker [id, count] within it."""
    *earlier, (world_size, taken) = start.history
    history = [*earlier, (world_size, taken if worker else taken + steps)]
    position = {
        "history": [list(layer) for layer in history if layer[1]],
        "worker": [*worker, world_size, start.worker_steps + steps] if worker else None,
    }
    return position if start.grain == 1 else {**position, "grain": start.grain}


def load_position(saved: Any) -> Position:
    if saved is None:
        return Position()
    try:
        history = tuple((count_in(world, 1), count_in(steps)) for world, steps in saved["history"])
        _, _, _, worker_steps = map(count_in, saved["worker"] or (0, 0, 0, 0))
        return Position(history, worker_steps, count_in(saved.get("grain", 1), 1))
    except (KeyError, IndexError, TypeError, ValueError):
        raise damaged() from None
