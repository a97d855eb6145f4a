"""Chooses the expander for what `rebatch` was given as `expand`. A new kind is named here."""

from collections.abc import Callable
from typing import Any

from uringpipe.stages.expand.buckets import Buckets, ByBuckets
from uringpipe.stages.expand.each_record import AsTheyAre, ByFunction
from uringpipe.stages.expand.expander import Expander, Setup
from uringpipe.stages.expand.group import ByGroups, Group
from uringpipe.stages.expand.pack.pack import Pack
from uringpipe.stages.expand.pack.packing import ByPacking
from uringpipe.stages.expand.pack.pairs import ByPairs
from uringpipe.stages.expand.windows import ByWindows, Windows

Expand = Callable[..., Any] | Pack | Group | Buckets


def check_expand(expand: Any) -> None:
    if not (expand is None or callable(expand) or isinstance(expand, Pack | Group | Buckets)):
        raise TypeError(f"expand must be callable, not {expand!r}")


def settings_of(expand: Expand | None) -> Any:
    """What a state says of it."""
    if isinstance(expand, Pack | Windows | Group | Buckets):
        return expand._settings()
    return None if expand is None else "a function"


def expander_for(expand: Expand | None, setup: Setup) -> Expander:
    if expand is None:
        return AsTheyAre(setup)
    if isinstance(expand, Pack):
        return (ByPairs if expand.is_side_by_side else ByPacking)(expand, setup)
    if isinstance(expand, Group):
        return ByGroups(expand, setup)
    if isinstance(expand, Buckets):
        return ByBuckets(expand, setup)
    # A subclass of Windows may have a `__call__` of its own.
    return ByWindows(expand, setup) if type(expand) is Windows else ByFunction(expand, setup)
