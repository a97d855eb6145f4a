"""Gathers Python values, arrays and columns into the flat lists that the native encoder reads."""

from array import array
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from uringpipe.arrays import Ints
from uringpipe.columns import BytesColumn, Ragged
from uringpipe.engine.library import ffi, lib
from uringpipe.engine.mapped import copy_values

_TEXT = bytes | bytearray | memoryview | str
_NONE: int = lib.UP_KIND_NONE
_BYTES: int = lib.UP_KIND_BYTES
_FLOAT: int = lib.UP_KIND_FLOAT
_INT64: int = lib.UP_KIND_INT64

# A list's head is its count times this, plus its kind.
_ONE: int = 1 << lib.UP_HEAD_KIND_BITS

_PLAIN_TYPES = frozenset({int, float, bytes, str})
_TOO_LARGE = "an integer doesn't fit int64"


def _refuse_typed_pair(value: Any) -> None:
    """That is how the `tfrecord` package's writer is given a feature."""
    if not (isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], str)):
        return
    content, word = value
    if word == "byte" or (word in ("int", "float") and not isinstance(content, _TEXT)):
        raise TypeError(
            f"this looks like a (value, {word!r}) pair of the tfrecord package, but RecordWriter "
            "tells the type from the value: pass the value alone, or a list if that string is data"
        )


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Ragged):
        raise TypeError(
            "a Ragged has rows, which one record would join: write_batch() writes a record for "
            "each, and feature_lists= takes them as steps"
        )
    if isinstance(value, _TEXT | Mapping | Set) or not hasattr(value, "__iter__"):
        return [value]
    _refuse_typed_pair(value)
    items = list(value)
    if _PLAIN_TYPES.issuperset(map(type, items)):
        return items
    return [leaf for item in items for leaf in _leaves(item)]


def _kind_of_items(items: list[Any]) -> int:
    # NumPy would guess here: it turns large integers into floats, and cuts zeros off bytes.
    types = set(map(type, items))
    if not types:
        return _NONE
    for kind, accepted in ((_BYTES, _TEXT), (_INT64, int), (_FLOAT, int | float)):
        if all(issubclass(each, accepted) for each in types):
            return kind
    names = " and ".join(sorted(each.__name__ for each in types))
    raise TypeError(f"a feature holds integers, floats, or bytes and strings, not {names}")


def _refuse_rounded_integers(items: list[Any]) -> None:
    for item in items:
        if isinstance(item, int) and abs(item) > 2**24 and array("f", [item])[0] != item:
            raise ValueError(
                f"the integer {item} would be rounded among floats: give it a key of its own, or "
                "make it a float"
            )


def _as_array(value: torch.Tensor | NDArray[Any]) -> NDArray[Any]:
    if not isinstance(value, torch.Tensor):
        return value
    lacks_in_numpy = value.is_floating_point() and value.dtype.itemsize < 4
    return (value.float() if lacks_in_numpy else value).numpy(force=True)


def _kind_of_array(values: NDArray[Any]) -> int:
    for kind, letters in ((_FLOAT, "f"), (_INT64, "iub"), (_BYTES, "SUO")):
        if values.dtype.kind in letters:
            return kind
    raise TypeError(f"values of type {values.dtype} can't be stored")


def _flat(value: Any) -> tuple[int, Any]:
    """The kind of a feature, and its values: a list, or an array of numbers."""
    if isinstance(value, torch.Tensor | np.ndarray):
        values = _as_array(value).ravel()
        kind = _kind_of_array(values)
        if kind != _BYTES or not len(values):
            return kind, values
        items = values.tolist()
    else:
        items = _leaves(value)
    return _kind_of_items(items), items


def _innermost(column: Ragged) -> tuple[Any, Ints]:
    """The values inside any depth of Raggeds, and where each outer row's lie among them."""
    values: Any = column
    bounds = np.arange(len(column) + 1)
    while isinstance(values, Ragged):
        offsets = values.offsets.numpy(force=True)
        values = values.values
        if offsets[0] < 0 or offsets[-1] > len(values) or (np.diff(offsets) < 0).any():
            raise ValueError("the offsets of a Ragged must rise, and lie within its values")
        bounds = offsets[bounds]
    return values, bounds


class ValueLists:
    """An `up_value_lists` in the making. Each value that is added makes one list of it."""

    __slots__ = ("_floats", "_integers", "_text", "_text_sizes", "heads")

    def __init__(self) -> None:
        self.heads = array("q")
        self._integers = array("q")
        self._floats = array("d")
        self._text = bytearray()
        self._text_sizes = array("q")

    def native(self) -> dict[str, Any]:
        return {
            "heads": ffi.from_buffer("uint64_t[]", self.heads),
            "integers": ffi.from_buffer("int64_t[]", self._integers),
            "floats": ffi.from_buffer("double[]", self._floats),
            "text": ffi.from_buffer("uint8_t[]", self._text),
            "text_sizes": ffi.from_buffer("uint64_t[]", self._text_sizes),
        }

    def add_each(self, values: Iterable[Any]) -> None:
        """After an error, `heads` has one for each value before the one at fault."""
        add_head = self.heads.append
        one_float = _ONE + _FLOAT
        one_integer = _ONE + _INT64
        one_text = _ONE + _BYTES
        try:
            # This loop is all the Python that a table's record costs, so it makes few calls.
            for value in values:
                given = type(value)
                if given is float:
                    self._floats.append(value)
                    add_head(one_float)
                elif given is int:
                    self._integers.append(value)
                    add_head(one_integer)
                elif given is bytes or given is str:
                    text = value if given is bytes else value.encode()
                    self._text += text
                    self._text_sizes.append(len(text))
                    add_head(one_text)
                elif given is list and value and (kind := self._add_plain_list(value)):
                    add_head(len(value) * _ONE + kind)
                else:
                    self._add(*_flat(value))
        except OverflowError:
            raise ValueError(_TOO_LARGE) from None

    def _add_plain_list(self, items: list[Any]) -> int:
        """The kind of a list whose items are all of one plain type. Any other is left alone."""
        first = type(items[0])
        for item in items:
            if type(item) is not first:
                return _NONE
        if first is int:
            self._integers.fromlist(items)
            return _INT64
        if first is float:
            self._floats.fromlist(items)
            return _FLOAT
        if first is bytes or first is str:
            self._add_texts(items)
            return _BYTES
        return _NONE

    def _add_texts(self, items: list[Any]) -> None:
        for item in items:
            text = item.encode() if isinstance(item, str) else bytes(item)
            self._text += text
            self._text_sizes.append(len(text))

    def _add_bytes_column(self, values: BytesColumn) -> None:
        sizes = values.lengths.numpy()
        start = len(self._text)
        self._text += bytes(int(sizes.sum()))
        copy_values([values], self._text, start)
        self._text_sizes.frombytes(sizes.tobytes())

    def _add_array(self, kind: int, values: NDArray[Any]) -> None:
        if kind == _FLOAT:
            self._floats.frombytes(values.astype(np.float64).tobytes())
        elif kind == _INT64:
            if values.dtype.kind == "u" and values.max(initial=0) >= np.uint64(2**63):
                raise ValueError(_TOO_LARGE)
            self._integers.frombytes(values.astype(np.int64, copy=False).tobytes())

    def _add(self, kind: int, values: Any) -> None:
        if isinstance(values, np.ndarray):
            self._add_array(kind, values)
        elif kind == _FLOAT:
            _refuse_rounded_integers(values)
            self._floats.fromlist(values)
        elif kind == _INT64:
            self._integers.fromlist(values)
        else:
            self._add_texts(values)
        self.heads.append(len(values) * _ONE + kind)

    def add_steps(self, value: Any) -> None:
        """A feature list. Readers want one kind in all its steps, the empty ones too."""
        is_single = isinstance(value, _TEXT) or getattr(value, "ndim", 1) == 0
        if is_single or isinstance(value, Mapping | Set) or not isinstance(value, Iterable):
            raise TypeError(f"it must be a sequence of steps, not a single {type(value).__name__}")
        _refuse_typed_pair(value)
        steps = list(map(_flat, value))
        kinds = {kind for kind, _ in steps} - {_NONE}
        if len(kinds) > 1 and _BYTES in kinds:
            raise TypeError("some steps hold numbers, and others bytes or strings")
        shared = _FLOAT if _FLOAT in kinds else max(kinds, default=_NONE)
        self.heads.append(len(steps))
        try:
            for kind, values in steps:
                self._add(shared, values if kind == shared else _leaves(values))
        except OverflowError:
            raise ValueError(_TOO_LARGE) from None

    def add_column(self, column: Any) -> None:
        """The same as `add_each`, with no Python for a row if the values are in one array."""
        _refuse_typed_pair(column)
        if isinstance(column, Ragged):
            values, bounds = _innermost(column)
        else:
            values, bounds = column, np.arange(len(column) + 1)
        values = values[bounds[0] : bounds[-1]]
        if isinstance(values, torch.Tensor):
            values = _as_array(values)
        counts = np.diff(bounds)
        if isinstance(values, BytesColumn):
            kind = _BYTES
            self._add_bytes_column(values)
        elif isinstance(values, np.ndarray) and (kind := _kind_of_array(values)) != _BYTES:
            counts = counts * np.prod(values.shape[1:], dtype=np.int64)
            self._add_array(kind, values)
        else:
            self.add_each(column)
            return
        heads = counts * _ONE + kind
        # Such a row is a list, and an empty list has no kind.
        if isinstance(column, Ragged) and not isinstance(column.values, torch.Tensor):
            heads[counts == 0] = _NONE
        self.heads.frombytes(heads.tobytes())
