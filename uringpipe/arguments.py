"""Checks for the arguments that users pass, each raising TypeError or ValueError by name."""

import operator
from typing import Any

import numpy as np


def integer(name: str, value: Any, lowest: int, highest: int = 2**63 - 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    number = operator.index(value)
    if number < lowest:
        raise ValueError(f"{name} must be at least {lowest}, not {number}")
    if number > highest:
        raise ValueError(f"{name} must be at most {highest}, not {number}")
    return number


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def choice(name: str, value: Any, *allowed: Any) -> Any:
    if value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}")
    return value


def compression(value: Any, *extra: str) -> str | None:
    """The name of a compression in lower case. TensorFlow spells none as an empty string."""
    name = value.lower() if isinstance(value, str) else value
    chosen: str | None = choice(
        "compression", None if name in ("", "none") else name, *extra, None, "gzip", "zlib"
    )
    return chosen


def seed(value: Any) -> int:
    return integer("seed", value, -(2**63), 2**64 - 1)


def function(name: str, value: Any) -> Any:
    if value is not None and not callable(value):
        raise TypeError(f"{name} must be callable, not {value!r}")
    return value


def field_names(name: str, value: Any) -> tuple[str | int, ...]:
    """One name or index of a field, or any number of them."""
    names = () if value is None else (value,) if isinstance(value, str | int) else value
    names = tuple(names) if hasattr(names, "__iter__") else (names,)
    if not all(isinstance(each, str | int) and not isinstance(each, bool) for each in names):
        raise TypeError(f"{name} must be a field's name or a list of names, not {value!r}")
    return names
