"""Records as an expander gets them: still in their columns, and with the place of each."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from uringpipe.arrays import Ints
from uringpipe.columns import empty_like, lengths_of, nested, split
from uringpipe.plan.keys import Words, hashed
from uringpipe.stages.rows import Rows

# An [epoch, step] for each pipe, followed by one for the mix if there is a mix. In a mix by
# items, each pipe's also has the items that it has given.
Place = list[list[int]]


class Kind(NamedTuple):
    form: Any  # the columns that some records were read in, emptied
    changed: bool  # whether the records may have changed since


@dataclass
class Arrival:
    """Records that left a pipe together. How many do depends on its speed options."""

    rows: Rows
    pipe: int  # its number in a mix
    salt: tuple[int, int]  # tells its pipe and its epoch from others
    steps: Ints  # the pipe's position before each record, and after the last
    changed: bool  # whether its records may differ from the rows that were read

    def __len__(self) -> int:
        return len(self.steps) - 1

    @cached_property
    def records(self) -> Iterator[Any]:
        return split(self.rows.columns)

    @cached_property
    def uncopied_records(self) -> Iterator[Any]:
        """In place of `records`. Their lists of bytes keep all these records alive."""
        return split(self.rows.columns, copies_bytes=False)

    def lengths(self, name: nested.Name) -> Ints:
        """That of this field in each record."""
        if name not in self._lengths:
            columns = self.rows.columns
            try:
                is_listed = isinstance(columns, list)
                field = (
                    [nested.get(r, name) for r in columns]
                    if is_listed
                    else nested.get(columns, name)
                )
                self._lengths[name] = lengths_of(field)[: len(self)]
            except (LookupError, TypeError) as error:
                cause = f"the length of {name!r} is needed, but {error.args[0]}"
                raise ValueError(f"{self.rows.describe(0)} or soon after: {cause}") from None
        return self._lengths[name]

    @cached_property
    def _lengths(self) -> dict[nested.Name, Ints]:
        return {}

    @cached_property
    def keys(self) -> Words:
        """A word for each record, which differs from epoch to epoch."""
        return hashed(*self.salt, self.rows.keys())

    @cached_property
    def kind(self) -> Kind:
        form = self.rows.taken_from
        is_whole = form is None and not self.changed
        return Kind(empty_like(self.rows.columns) if is_whole else form, self.changed)


@dataclass(frozen=True)
class Stretch:
    """Some consecutive records of an arrival."""

    arrival: Arrival
    start: int
    stop: int

    @property
    def steps(self) -> Ints:
        return self.arrival.steps[self.start :]


@dataclass(frozen=True)
class Places:
    """Gives the place before each record of a portion, and keeps none of its data alive."""

    first: Place
    steps: dict[int, Ints]  # by pipe: its step before each of its records, and after the last
    choices: Ints | None
    credits: dict[int, Ints | None] = field(
        default_factory=dict
    )  # likewise, the items since `first`

    def before(self, record: int) -> Place:
        place = [list(pair) for pair in self.first]
        if self.choices is None:
            place[0][1] = int(self.steps[0][record])
            return place
        taken = np.bincount(self.choices[:record], minlength=len(place))
        for pipe, steps in self.steps.items():
            place[pipe][1] = int(steps[taken[pipe]])
            if (credits := self.credits.get(pipe)) is not None:
                place[pipe][2] += int(credits[taken[pipe]])
        place[-1][1] += record
        return place


@dataclass(frozen=True)
class Portion:
    """Consecutive records of the feed. Nothing that is made of them may depend on their number."""

    spans: list[Stretch]  # one for each pipe that has a part in it
    choices: Ints | None  # in a mix, the pipe of each record
    places: Places

    def __len__(self) -> int:
        return sum(span.stop - span.start for span in self.spans)

    def rows_of(self, start: int, stop: int) -> list[tuple[int, int]]:
        """For each span, the rows of its arrival that are among these of the portion's records."""
        if self.choices is None:
            return [(self.spans[0].start + start, self.spans[0].start + stop)]
        pipes = self.spans[-1].arrival.pipe + 1
        low, high = (
            np.bincount(self.choices[:end], minlength=pipes).tolist() for end in (start, stop)
        )
        return [(s.start + low[s.arrival.pipe], s.start + high[s.arrival.pipe]) for s in self.spans]

    def origins(self) -> Iterator[tuple[Arrival, int]]:
        """Each record's arrival, and its row there."""
        by_pipe = {
            s.arrival.pipe: zip(repeat(s.arrival), range(s.start, s.stop)) for s in self.spans
        }
        if self.choices is None:
            return by_pipe[0]
        return map(next, map(by_pipe.__getitem__, self.choices.tolist()))

    def order(self) -> Ints:
        """Where each record is when the spans are laid end to end."""
        if self.choices is None:
            return np.arange(self.spans[0].stop - self.spans[0].start)
        return np.argsort(np.argsort(self.choices, kind="stable"))
