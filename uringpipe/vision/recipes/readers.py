"""Finds the function that reads a library's step, and hands it the step's parameters.

A reader takes the draft, and then by name the step's public attributes. So it is known which of a
step's parameters no reader has seen, as when a later release of the library adds one.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar

from uringpipe.vision.recipes.draft import Draft, Option, Uncovered, cover

F = TypeVar("F", bound=Callable[..., None])

_METHODS = {"forward", "transform", "make_params", "get_params", "apply", "apply_with_params"}


@dataclass(frozen=True)
class _Reader:
    function: Callable[..., None]
    chance: str | None
    ignored: Sequence[str]


_READERS: dict[tuple[str, str], _Reader] = {}


def reader(
    library: str, *names: str, chance: str | None = None, ignoring: Sequence[str] = ()
) -> Callable[[F], F]:
    """`chance` is the attribute that says how often the step is taken."""

    def register(function: F) -> F:
        _READERS.update({(library, name): _Reader(function, chance, ignoring) for name in names})
        return function

    return register


def identity(step: Any) -> tuple[str, str]:
    """The library and the class. A user's subclass is of no library."""
    return type(step).__module__.partition(".")[0], type(step).__qualname__


def name_of(step: Any) -> str:
    return str(getattr(step, "__name__", type(step).__name__))


def contents_of(transform: Any) -> list[Any]:
    """Every object that reading it may look at."""
    found = [transform]
    for each in found:  # which grows meanwhile
        if isinstance(each, list | tuple):
            found += each
        elif isinstance(each, dict):
            found += each.values()
        elif callable(each) and identity(each) in _READERS:
            found += vars(each).values()
    return found


@cache
def _defaults(function: Callable[..., Any]) -> dict[str, Any]:
    """Of the parameters after the first."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return {each.name: each.default for each in parameters}


def _arguments(known: _Reader, step: Any) -> dict[str, Any]:
    wanted, given = _defaults(known.function), {**vars(step), "step": step}
    for name, default in _defaults(type(step).__init__).items():
        if name in given and name not in (*wanted, known.chance, *known.ignored):
            cover(repr(given[name]) == repr(default), f"with {name}={given[name]!r}")
    for name, default in wanted.items():
        cover(name in given or default is not inspect.Parameter.empty, "in this release")
    return {name: given[name] for name in wanted if name in given}


def read(draft: Draft, step: Any, forced: bool = False) -> None:
    """A `forced` step is taken whatever its chance."""
    known = _READERS.get(identity(step))
    if not known or _METHODS & vars(step).keys():
        raise Uncovered
    option = partial(known.function, draft, **_arguments(known, step))
    draft.maybe(getattr(step, known.chance) if known.chance and not forced else 1, option)


def read_all(draft: Draft, transforms: Any) -> None:
    for step in transforms:
        read(draft, step)


def options(draft: Draft, steps: Any, forced: bool = False) -> list[Option]:
    return [partial(read, draft, step, forced) for step in steps]
