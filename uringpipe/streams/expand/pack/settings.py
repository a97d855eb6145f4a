"""Checks the arguments of `Pack`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from uringpipe import arguments

ADDED = ("segment_ids", "positions")


def _number(value: Any) -> Any:
    plain = value.item() if isinstance(value, np.generic) else value
    if not isinstance(plain, int | float) or not -(2**63) <= plain < 2**64:
        raise TypeError(f"eos must be a number, or a dict with one for each field, not {value!r}")
    return plain


def added_names(field: str) -> list[str]:
    return [f"{field}_{name}" for name in ADDED]


def _checked_fields(fields: Any, side_by_side: bool) -> tuple[str, ...]:
    names = [fields] if isinstance(fields, str) else fields
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"fields must be a name or a list of names, not {fields!r}")
    added = [each for name in names for each in added_names(name)] if side_by_side else ADDED
    if not names or len({*names, *added}) != len(names) + len(added):
        raise ValueError(
            f"fields must be one or more different names, other than {tuple(added)}, not {fields!r}"
        )
    return tuple(names)


class PackSettings:
    _lengths: dict[str, int] | None = None

    def __init__(
        self,
        length: int | Mapping[str, int],
        fields: str | Sequence[str] | None = None,
        *,
        eos: float | Mapping[str, float] | None = None,
        split: bool | None = None,
        truncate: bool = False,
    ) -> None:
        if isinstance(length, Mapping):
            if fields is not None or split:
                raise ValueError(
                    "a dict of lengths names the fields itself, and they can't be split"
                )
            self._lengths = {n: arguments.integer("length", v, 1, 2**31) for n, v in length.items()}
            fields = list(length)
            length = max(self._lengths.values(), default=1)
        self.length = arguments.integer("length", length, 1, 2**31)
        self.fields = names = _checked_fields(fields, self.is_side_by_side)
        if isinstance(eos, Mapping) and eos.keys() != set(names):
            raise ValueError(f"eos must have a number for each of {list(names)}, not {eos!r}")
        given = eos if isinstance(eos, Mapping) else dict.fromkeys(names, eos)
        self.eos = None if eos is None else {name: _number(given[name]) for name in names}
        self.split = not self.is_side_by_side if split is None else arguments.flag("split", split)
        self.truncate = arguments.flag("truncate", truncate)

    @property
    def is_side_by_side(self) -> bool:
        return self._lengths is not None

    @property
    def lengths(self) -> dict[str, int]:
        """That of each field's rows."""
        return self._lengths or dict.fromkeys(self.fields, self.length)

    def __repr__(self) -> str:
        what = self._lengths or f"{self.length}, {list(self.fields)}"
        truncate = ", truncate=True" if self.truncate else ""
        return f"Pack({what}, eos={self.eos}, split={self.split}{truncate})"

    def settings(self) -> list[Any]:
        settings = ["Pack", self._lengths or self.length, list(self.fields), self.eos, self.split]
        return [*settings, "truncate"] if self.truncate else settings
