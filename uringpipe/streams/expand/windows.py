"""`Windows`, which cuts episodes into items of a few steps each."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from itertools import islice, repeat
from typing import Any

import numpy as np

from uringpipe import arguments
from uringpipe.streams.expand.each_record import EachRecord
from uringpipe.streams.expand.episode import Episode, Offsets
from uringpipe.streams.expand.expander import Expander, ReadyMade, Setup
from uringpipe.streams.items import Block
from uringpipe.vision import records

_MOST_OFFSETS = 2**20  # in one list
_MOST_STEPS = 2**24  # for `length` and `sample`


def _checked_steps(steps: Any) -> tuple[int, ...]:
    if isinstance(steps, str | bytes | Mapping) or not isinstance(steps, Iterable):
        raise TypeError(
            f"offsets must be a list of integers, or a dict of such lists, not {steps!r}"
        )
    listed = list(islice(steps, _MOST_OFFSETS + 1))
    if not 0 < len(listed) <= _MOST_OFFSETS:
        raise ValueError(f"a list of offsets must not be empty, or longer than {_MOST_OFFSETS:,}")
    return tuple(arguments.integer("each offset", step, -(2**40), 2**40) for step in listed)


def _checked_count(name: str, count: Any) -> int | None:
    return None if count is None else arguments.integer(name, count, 1, _MOST_STEPS)


def _checked_offsets(offsets: Any) -> Any:
    if not isinstance(offsets, Mapping):
        return _checked_steps(offsets)
    if not offsets or not all(isinstance(name, str) for name in offsets):
        raise ValueError(f"a dict of offsets needs one or more names for its keys, not {offsets!r}")
    return {name: _checked_steps(steps) for name, steps in offsets.items()}


@dataclass(frozen=True)
class Windows(ReadyMade):
    """An `expand` for `rebatch` that makes an item around each *anchor* step of a record.

    Every leaf under `field` is cut along its first axis, and the record's other fields are repeated
    in each item. Nested names are joined by "/". Without `field`, every leaf with an axis is cut.

    An item has `length` steps from its anchor on, or the steps at `offsets` from it: one list, or a
    dict of lists by name within `field`, where a leaf that isn't named gives the anchor's value.
    Every `stride`-th step is an anchor, if its offsets fit in the record. With `pad` they needn't
    fit: the nearest step stands in, and the item's "valid" marks the real ones. `sample` draws that
    many of the anchors from each record in each epoch.
    """

    length: int | None = None
    _: KW_ONLY
    field: str | None = None
    stride: int = 1
    pad: bool = False
    offsets: Iterable[int] | Mapping[str, Iterable[int]] | None = dataclasses.field(
        default=None, hash=False
    )
    sample: int | None = None

    def __post_init__(self) -> None:
        if self.field is not None and not isinstance(self.field, str):
            raise TypeError(f"field must be a name such as 'steps', or None, not {self.field!r}")
        if (self.length is None) == (self.offsets is None):
            raise TypeError("Windows takes either a length or offsets")
        vars(self).update(
            length=_checked_count("length", self.length),
            stride=arguments.integer("stride", self.stride, 1),
            pad=arguments.flag("pad", self.pad),
            offsets=None if self.offsets is None else _checked_offsets(self.offsets),
            sample=_checked_count("sample", self.sample),
        )

    def __call__(self, record: Any, rng: np.random.Generator | None = None) -> list[dict[Any, Any]]:
        """The record's items. Where their steps are consecutive, they share its memory."""
        episode, anchors = self.cut(record, records.generator(rng) if self.sample else None)
        return [episode.window(anchor, copies=False) for anchor in anchors]

    def settings(self) -> list[Any]:
        settings = ["Windows", self.length, self.field, self.stride, self.pad]
        if self.offsets is None and self.sample is None:
            return settings
        if self.offsets is None:
            return [*settings, None, self.sample]
        lists = {str(name): each.steps.tolist() for name, each in self._offsets.items()}
        return [*settings, lists, self.sample]

    def expander(self, setup: Setup) -> Expander:
        return _ByWindows(self, setup)

    @cached_property
    def _offsets(self) -> dict[str | None, Offsets]:
        """By name, where None stands for every leaf."""
        if isinstance(self.offsets, Mapping):
            return {name: Offsets.of(steps) for name, steps in self.offsets.items()}
        return {None: Offsets.of(self.offsets or np.arange(self.length or 0))}

    def cut(self, record: Any, rng: np.random.Generator | None) -> tuple[Episode, Iterable[int]]:
        """The record as an episode, and its anchors. `rng` is for `sample`."""
        episode = Episode(record, self.field, self._offsets, self.pad)
        anchors = episode.anchors[:: self.stride]
        if rng is None or self.sample is None or not anchors:
            return episode, anchors
        # A record with too few gives each of its anchors before it repeats one.
        drawn = rng.choice(len(anchors), min(self.sample, len(anchors)), replace=False)
        return episode, [anchors[number] for number in np.resize(drawn, self.sample).tolist()]


class _Anchors(Block):
    """An item waits as its episode and its anchor, so no frame is held twice."""

    def value(self, row: int) -> Any:
        episode, anchor = self.columns[row]
        # Windows overlap, so a change in place to one would reach its neighbours.
        return episode.window(anchor, copies=True)

    def value_to_collate(self, row: int) -> Any:
        episode, anchor = self.columns[row]
        return episode.of_arrays(anchor)


class _ByWindows(EachRecord):
    block = _Anchors

    def __init__(self, windows: Windows, setup: Setup) -> None:
        super().__init__(setup)
        self._windows = windows
        self.copies_bytes = windows.sample is None

    def items(self, record: Any, key: int) -> Iterable[Any]:
        if self._windows.sample is None:
            episode, anchors = self._windows.cut(record, None)
        else:
            episode, anchors = self._windows.cut(record, np.random.default_rng(key))
            episode.keep_bytes_around(anchors)
        return zip(repeat(episode), anchors)
