"""One record as `Windows` sees it: which of its leaves have steps, and how an item is cut."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from uringpipe.arrays import Ints
from uringpipe.columns import BytesColumn, Ragged, as_array, copied, nested, take


class Offsets(NamedTuple):
    steps: Ints
    least: int
    most: int
    is_run: bool  # whether they count up one by one

    @staticmethod
    def of(steps: Iterable[int]) -> "Offsets":
        array = np.array(steps, np.int64)
        return Offsets(array, int(array.min()), int(array.max()), bool((np.diff(array) == 1).all()))


_OWN_STEP = ""  # in place of the name of some offsets, for a leaf that gives its anchor's value


def _has_steps(value: Any) -> bool:
    if isinstance(value, torch.Tensor | np.ndarray):
        return value.ndim > 0
    return isinstance(value, list | tuple | Ragged | BytesColumn)


def _count_steps(cut: dict[str, Any]) -> int:
    first = next(iter(cut))
    counts = {}
    for name, value in cut.items():
        if not _has_steps(value):
            raise ValueError(f"{name!r} is a single value, which can't be cut into windows")
        counts[name] = len(value)
        if counts[name] != counts[first]:
            raise ValueError(
                f"{first!r} has {counts[first]} steps and {name!r} has {counts[name]}: give "
                "Windows a field under which all have the same number"
            )
    return counts[first]


def _offsets_by_leaf(
    leaves: Iterable[str], prefix: str, offsets: Mapping[str | None, Offsets]
) -> dict[str, str | None]:
    """The name of each leaf's offsets, which is the longest that it lies within."""
    if None in offsets:
        return dict.fromkeys(leaves)
    chosen: dict[str, str | None] = {}
    unused = set(offsets)
    for leaf in leaves:
        parts = str(leaf)[len(prefix) :].split("/")
        outer = ("/".join(parts[:count]) for count in range(len(parts), 0, -1))
        names = [name for name in outer if name and name in offsets]
        chosen[leaf] = names[0] if names else _OWN_STEP
        unused.difference_update(names)
    if unused:
        name = next(name for name in offsets if name in unused)
        known = [str(leaf).removeprefix(prefix) for leaf in chosen]
        raise ValueError(f"offsets names {name!r}, but the leaves with steps are {known}")
    return chosen


class Episode:
    def __init__(
        self, record: Any, field: str | None, offsets: Mapping[str | None, Offsets], pad: bool
    ) -> None:
        if not isinstance(record, nested.MAPPINGS):
            raise TypeError(f"Windows cuts records that are dicts, not {type(record).__name__}")
        leaves = dict(nested.leaves(record))
        cut = {
            name: value
            for name, value in leaves.items()
            if (_has_steps(value) if field is None else nested.is_within(name, field))
        }
        if not cut:
            wanted = "with an axis" if field is None else repr(field)
            raise ValueError(f"the record has no field {wanted}; its fields are {list(leaves)}")
        self._steps = _count_steps(cut)
        self._offsets = offsets
        self._pad = pad
        if pad and "valid" in record:
            raise ValueError("the record has a field 'valid' already, which pad=True would replace")
        self._cuts = _offsets_by_leaf(cut, "" if field is None else f"{field}/", offsets)
        # NumPy cuts many times faster than torch does.
        self._arrays = {n: a for n, value in leaves.items() if (a := as_array(value)) is not None}
        self._record = record
        self._is_flat = leaves.keys() == record.keys()

    @property
    def anchors(self) -> range:
        if self._pad:
            return range(self._steps)
        before = max(0, -min(each.least for each in self._offsets.values()))
        return range(before, self._steps - max(0, *(each.most for each in self._offsets.values())))

    def keep_bytes_around(self, anchors: Iterable[int]) -> None:
        """Copy the encoded frames that these anchors need, and let go of the record's own bytes."""
        places = np.array(list(anchors), np.int64)[:, None]

        def kept(name: str, value: Any) -> Any:
            if not isinstance(value, BytesColumn):
                return value
            if name not in self._cuts:
                return value.tolist()
            offsets = self._offsets.get(self._cuts[name])
            frames = [b""] * self._steps
            steps = places + (0 if offsets is None else offsets.steps)
            for step in np.unique(steps.clip(0, self._steps - 1)).tolist():
                frames[step] = value[step]
            return frames

        self._record = nested.map_leaves(kept, self._record)

    def _steps_at(self, anchor: int, offsets: Offsets) -> slice | Ints:
        if anchor + offsets.least < 0 or anchor + offsets.most >= self._steps:
            return np.minimum(np.maximum(offsets.steps + anchor, 0), self._steps - 1)
        if offsets.is_run:
            return slice(anchor + offsets.least, anchor + offsets.most + 1)
        return offsets.steps + anchor

    def _valid(self, anchor: int, finish: Any) -> Any:
        marks = {
            name: finish((offsets.steps >= -anchor) & (offsets.steps < self._steps - anchor))
            for name, offsets in self._offsets.items()
        }
        return marks.get(None, marks)

    def _cut(self, anchor: int, finish_array: Any, finish_other: Any) -> dict[Any, Any]:
        steps: dict[str | None, Any] = {_OWN_STEP: anchor}
        for key, offsets in self._offsets.items():
            steps[key] = self._steps_at(anchor, offsets)

        def cut(name: str, value: Any) -> Any:
            at = steps[self._cuts[name]] if name in self._cuts else ...
            if (array := self._arrays.get(name)) is not None:
                return finish_array(array[at] if type(at) is not int else array[at, ...])
            if at is not ...:
                value = take(value, at) if isinstance(at, np.ndarray) else value[at]
            return finish_other(value)

        if self._is_flat:
            window = {name: cut(name, value) for name, value in self._record.items()}
        else:
            window = dict(nested.map_leaves(cut, self._record))
        if self._pad:
            window["valid"] = self._valid(anchor, finish_array)
        return window

    def window(self, anchor: int, copies: bool) -> dict[Any, Any]:
        if copies:
            return self._cut(anchor, lambda array: torch.from_numpy(array.copy()), copied)
        return self._cut(anchor, torch.from_numpy, _same)

    def of_arrays(self, anchor: int) -> dict[Any, Any]:
        """An item that only the default collation will see, which takes arrays as well."""
        return self._cut(anchor, _same, _same)


def _same(value: Any) -> Any:
    return value
