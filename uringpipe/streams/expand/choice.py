"""Chooses the expander for what `rebatch` was given as `expand`. A new kind is named here."""

from collections.abc import Callable
from typing import Any

from uringpipe.streams.expand.buckets import Buckets, ByBuckets
from uringpipe.streams.expand.each_record import AsTheyAre, ByFunction
from uringpipe.streams.expand.expander import Expander, ReadyMade, Setup
from uringpipe.streams.expand.group import ByGroups, Group
from uringpipe.streams.expand.pack.pack import Pack
from uringpipe.streams.expand.pack.pairs import packing_expander
from uringpipe.streams.expand.windows import ByWindows, Windows

_EXPANDERS: dict[type, Callable[[Any, Setup], Expander]] = {
    Buckets: ByBuckets,
    Group: ByGroups,
    Pack: packing_expander,
    Windows: ByWindows,
}

Expand = Callable[..., Any] | ReadyMade


def check_expand(expand: Any) -> None:
    if not (expand is None or callable(expand) or isinstance(expand, ReadyMade)):
        raise TypeError(f"expand must be callable, not {expand!r}")


def settings_of(expand: Expand | None) -> Any:
    """What a state says of it."""
    if isinstance(expand, ReadyMade):
        return expand._settings()
    return None if expand is None else "a function"


def expander_for(expand: Expand | None, setup: Setup) -> Expander:
    if expand is None:
        return AsTheyAre(setup)
    if callable(expand) and type(expand) not in _EXPANDERS:  # a subclass's `__call__` is its own
        return ByFunction(expand, setup)
    return next(make for kind, make in _EXPANDERS.items() if isinstance(expand, kind))(
        expand, setup
    )
