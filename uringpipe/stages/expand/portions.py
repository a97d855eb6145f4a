"""Records as an expander gets them: still in their columns, and with the place of each."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from uringpipe.arrays import Ints
from uringpipe.columns import empty_like, split
from uringpipe.plan.keys import Words, hashed
from uringpipe.stages.rows import Rows

# An [epoch, step] for each pipe, followed by one for the mix if there is a mix.
Place = list[list[int]]


class Kind(NamedTuple):
    form: Any  # the columns that some records were read in, emptied
    changed: bool  # whether the records may have changed since


@dataclass
class Arrival:
    """Records that left a pipe together. How many do depends on its speed options."""

    rows: Rows
    pipe: int  # its number in a mix
    epoch: int
    steps: Ints  # the pipe's position before each record, and after the last
    changed: bool  # whether its records may differ from the rows that were read

    def __len__(self) -> int:
        return len(self.steps) - 1

    @cached_property
    def records(self) -> Iterator[Any]:
        return split(self.rows.columns)

    @cached_property
    def keys(self) -> Words:
        """A word for each record, which differs from epoch to epoch."""
        return hashed(self.pipe, self.epoch, self.rows.keys())

    @cached_property
    def kind(self) -> Kind:
        form = self.rows.taken_from
        is_whole = form is None and not self.changed
        return Kind(empty_like(self.rows.columns) if is_whole else form, self.changed)


@dataclass(frozen=True)
class Stretch:
    """Some consecutive records of a group."""

    group: Arrival
    start: int
    stop: int


@dataclass(frozen=True)
class Places:
    """Gives the place before each record of a portion, and keeps none of its data alive."""

    first: Place
    steps: dict[int, Ints]  # by pipe: its step before each of its records, and after the last
    choices: Ints | None

    def before(self, record: int) -> Place:
        place = [list(pair) for pair in self.first]
        if self.choices is None:
            place[0][1] = int(self.steps[0][record])
            return place
        taken = np.bincount(self.choices[:record], minlength=len(place))
        for pipe, steps in self.steps.items():
            place[pipe][1] = int(steps[taken[pipe]])
        place[-1][1] += record
        return place


@dataclass(frozen=True)
class Portion:
    """Consecutive records of the feed. Nothing that is made of them may depend on their number."""

    spans: list[Stretch]  # one for each pipe that has a part in it
    choices: Ints | None  # in a mix, the pipe of each record
    places: Places

    def origins(self) -> Iterator[tuple[Arrival, int]]:
        """Each record's group, and its row there."""
        by_pipe = {s.group.pipe: zip(repeat(s.group), range(s.start, s.stop)) for s in self.spans}
        if self.choices is None:
            return by_pipe[0]
        return map(next, map(by_pipe.__getitem__, self.choices.tolist()))

    def order(self) -> Ints:
        """Where each record is when the spans are laid end to end."""
        if self.choices is None:
            return np.arange(self.spans[0].stop - self.spans[0].start)
        return np.argsort(np.argsort(self.choices, kind="stable"))
