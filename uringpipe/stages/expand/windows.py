"""Cuts episodes into windows of consecutive steps."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import torch

from uringpipe import arguments
from uringpipe.columns import BytesColumn, Ragged, copied, nested, take


def _has_steps(value: Any) -> bool:
    if isinstance(value, torch.Tensor | np.ndarray):
        return value.ndim > 0
    return isinstance(value, list | tuple | Ragged | BytesColumn)


def _steps_of(value: Any, start: int, length: int) -> Any:
    """Past the end, the last step is repeated."""
    if start + length <= len(value):
        return value[start : start + length]
    return take(value, np.minimum(np.arange(start, start + length), len(value) - 1))


@dataclass(frozen=True)
class Windows:
    """An `expand` for `rebatch` that cuts a record into windows of `length` consecutive steps.

    Every leaf under `field` is cut along its first axis, and the record's other fields are repeated
    in each window. Nested names are joined by "/". Without `field`, every leaf that has an axis is
    cut. A window starts every `stride` steps. One that would reach past the end is left out, unless
    `pad` is set: then the last step fills it, and the window's "valid" marks its real steps.
    """

    length: int
    _: KW_ONLY
    field: str | None = None
    stride: int = 1
    pad: bool = False

    def __post_init__(self) -> None:
        if self.field is not None and not isinstance(self.field, str):
            raise TypeError(f"field must be a name such as 'steps', or None, not {self.field!r}")
        vars(self).update(
            length=arguments.integer("length", self.length, 1),
            stride=arguments.integer("stride", self.stride, 1),
            pad=arguments.flag("pad", self.pad),
        )

    def __call__(self, record: Any, rng: np.random.Generator | None = None) -> list[dict[Any, Any]]:
        """The record's windows, which share its memory unless they are padded."""
        return [self._cut(record, start, copies=False) for start in self._starts(record)]

    def _settings(self) -> list[Any]:
        return ["Windows", self.length, self.field, self.stride, self.pad]

    def _cuts(self, name: str, value: Any) -> bool:
        if self.field is None:
            return _has_steps(value)
        return name == self.field or name.startswith(f"{self.field}/")

    def _count_steps(self, record: Any) -> int:
        if not isinstance(record, Mapping):
            raise TypeError(f"Windows cuts records that are dicts, not {type(record).__name__}")
        leaves = dict(nested.leaves(record))
        cut = {name: value for name, value in leaves.items() if self._cuts(name, value)}
        if not cut:
            wanted = "with an axis" if self.field is None else repr(self.field)
            raise ValueError(f"the record has no field {wanted}; its fields are {list(leaves)}")
        (first, steps), *_ = cut.items()
        for name, value in cut.items():
            if not _has_steps(value):
                raise ValueError(f"{name!r} is a single value, which can't be cut into windows")
            if len(value) != len(steps):
                raise ValueError(
                    f"{first!r} has {len(steps)} steps and {name!r} has {len(value)}: give Windows "
                    "a field under which all have the same number"
                )
        return len(steps)

    def _starts(self, record: Any) -> range:
        steps = self._count_steps(record)
        if self.pad and "valid" in record:
            raise ValueError("the record has a field 'valid' already, which pad=True would replace")
        return range(0, steps if self.pad else steps - self.length + 1, self.stride)

    def _cut(self, record: Any, start: int, copies: bool) -> dict[Any, Any]:
        lengths: list[int] = []
        window = self._cut_within(record, "", start, copies, lengths)
        if self.pad:
            window["valid"] = torch.from_numpy(np.arange(self.length) < lengths[0] - start)
        return window

    def _cut_within(
        self, fields: Any, prefix: str, start: int, copies: bool, lengths: list[int]
    ) -> dict[Any, Any]:
        window = {}
        for key, value in fields.items():
            if isinstance(value, Mapping):
                window[key] = self._cut_within(value, f"{prefix}{key}/", start, copies, lengths)
                continue
            if self._cuts(f"{prefix}{key}", value):
                lengths.append(len(value))
                value = _steps_of(value, start, self.length)
            window[key] = copied(value) if copies else value
        return window
