"""Reads a run of steps into one program, and keeps it for as long as they stay as they are."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from uringpipe.engine.program import Compiled, Program
from uringpipe.vision.recipes.draft import Draft, Move
from uringpipe.vision.recipes.readers import read
from uringpipe.vision.recipes.values import Uncovered, Values
from uringpipe.vision.recipes.watching import Watch, description
from uringpipe.vision.steps import identity, is_customised, leaves_of

K = TypeVar("K")
V = TypeVar("V")

_MOST_KEPT = 512


@dataclass(frozen=True, eq=False)
class Segment:
    """The steps up to the first that has no native form."""

    count: int
    program: Compiled
    values: Values  # that it leaves
    size: tuple[int, int] | None  # if that doesn't depend on the image
    moves: tuple[Move, ...]
    is_in_place: bool = False  # whether a step changes the tensor that it is given

    @classmethod
    def of(cls, draft: Draft, program: Program, steps: Sequence[Any] = (None,)) -> "Segment":
        leaves = (leaf for step in steps for leaf in leaves_of(step))
        is_in_place = any(getattr(leaf, "inplace", False) or _erases(leaf) for leaf in leaves)
        moves = tuple(draft.moves)
        return cls(len(steps), program.finish(), draft.values, draft.fixed_size, moves, is_in_place)


def _erases(step: Any) -> bool:
    return identity(step) == ("timm", "RandomErasing")


def remembered(cache: dict[K, V], key: K, value: V) -> V:
    """Code that makes its steps anew for each image must not fill memory."""
    if len(cache) >= _MOST_KEPT:
        cache.clear()
    cache[key] = value
    return value


def read_segment(
    steps: Sequence[Any], values: Values, is_mask: bool = False, forced: bool = False
) -> Segment:
    """A `forced` step is taken whatever its chance."""
    while True:
        program = Program()
        draft = Draft(values, program, is_mask=is_mask)
        for count, step in enumerate(steps):
            try:
                read(draft, step, forced)
            except Uncovered:  # half of the step may have been written
                steps = steps[:count]
                break
        else:
            return Segment.of(draft, program, steps)


_by_description: dict[Hashable, Segment] = {}
_by_identity: dict[Hashable, tuple[Watch, Segment, list[Any]]] = {}
_plain_containers: dict[int, tuple[Watch, bool, Any]] = {}


def segment_alike(
    steps: list[Any], values: Values, is_mask: bool = False, forced: bool = False
) -> Segment:
    """As `read_segment`, unless steps with the same attributes have been read before."""
    key = values, is_mask, forced, description(steps), torch.get_default_dtype()
    segment = _by_description.get(key)
    return segment or remembered(_by_description, key, read_segment(steps, values, is_mask, forced))


def segment_of(steps: list[Any], values: Values, is_mask: bool = False) -> Segment:
    """For an image that has these values before the first step."""
    key = (values, is_mask, *map(id, steps))
    if (kept := _by_identity.get(key)) and kept[0].is_unchanged():
        return kept[1]
    segment = segment_alike(steps, values, is_mask)
    watch = Watch(tuple(steps[: segment.count + 1]))
    # The steps are kept too, so that no others get their ids.
    remembered(_by_identity, key, (watch, segment, list(steps)))
    return segment


def is_as_made(container: Any) -> bool:
    """Whether a library's container itself, whatever its steps, has not been customised."""
    if (kept := _plain_containers.get(id(container))) is None or not kept[0].is_unchanged():
        watch = Watch(container, lambda each: each is container)
        is_plain = not is_customised(container)
        kept = remembered(_plain_containers, id(container), (watch, is_plain, container))
    return kept[1]
