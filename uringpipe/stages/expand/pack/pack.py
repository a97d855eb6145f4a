"""The settings of `Pack`. The work is done in `packing.py`."""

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


class Pack:
    """An `expand` for `rebatch` that joins 1-D features into rows of `length` values.

    `fields` is a name, or a list of names whose values are equally long in each record. `eos` is
    put after each record: a number, or a dict with one for each field. A row has those fields,
    "segment_ids", which number its records from 1 and are 0 in padding, and "positions", which
    count from 0 in each. With `split`, a record goes on in the next row. Without it, records stay
    whole, and one that is longer than a row is an error.
    """

    def __init__(
        self,
        length: int,
        fields: str | Sequence[str],
        *,
        eos: float | Mapping[str, float] | None = None,
        split: bool = True,
    ) -> None:
        self.length = arguments.integer("length", length, 1, 2**31)
        names = [fields] if isinstance(fields, str) else fields
        if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
            raise TypeError(f"fields must be a name or a list of names, not {fields!r}")
        self.fields = tuple(names)
        if not names or len({*names, *ADDED}) != len(names) + len(ADDED):
            raise ValueError(
                f"fields must be one or more different names, other than {ADDED}, not {fields!r}"
            )
        if isinstance(eos, Mapping) and eos.keys() != set(names):
            raise ValueError(f"eos must have a number for each of {list(names)}, not {eos!r}")
        given = eos if isinstance(eos, Mapping) else dict.fromkeys(names, eos)
        self.eos = None if eos is None else {name: _number(given[name]) for name in names}
        self.split = arguments.flag("split", split)

    def __repr__(self) -> str:
        return f"Pack({self.length}, {list(self.fields)}, eos={self.eos}, split={self.split})"

    def _settings(self) -> list[Any]:
        return ["Pack", self.length, list(self.fields), self.eos, self.split]
