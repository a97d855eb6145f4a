"""Finds the function that reads a library's step, and hands it the step's parameters.

A reader takes the draft, and then by name the step's public attributes. So it is known which of a
step's parameters no reader has seen, as when a later release of the library adds one.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar

from uringpipe.vision.recipes.draft import Draft, Option
from uringpipe.vision.recipes.values import Uncovered, cover
from uringpipe.vision.steps import identity, is_customised

F = TypeVar("F", bound=Callable[..., None])


@dataclass(frozen=True)
class _Reader:
    function: Callable[..., None]
    chance: str | None
    ignored: Sequence[str]
    check: Callable[[Draft], None] | None


_READERS: dict[tuple[str, str], _Reader] = {}


def reader(
    library: str,
    *names: str,
    chance: str | None = None,
    ignoring: Sequence[str] = (),
    check: Callable[[Draft], None] | None = None,
) -> Callable[[F], F]:
    """`chance` is the attribute that says how often the step is taken.

    `check` refuses a draft that none of the library's steps can take.
    """

    def register(function: F) -> F:
        _READERS.update(
            {(library, name): _Reader(function, chance, ignoring, check) for name in names}
        )
        return function

    return register


def has_reader(kind: type) -> bool:
    return (kind.__module__.partition(".")[0], kind.__qualname__) in _READERS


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
    if not known:
        raise Uncovered
    cover(not is_customised(step), "with a hook, or a method that was replaced")
    if known.check:
        known.check(draft)
    option = partial(known.function, draft, **_arguments(known, step))
    draft.maybe(getattr(step, known.chance) if known.chance and not forced else 1, option)


def read_all(draft: Draft, transforms: Any) -> None:
    for step in transforms:
        read(draft, step)


def options(draft: Draft, steps: Any, forced: bool = False) -> list[Option]:
    return [partial(read, draft, step, forced) for step in steps]
