"""Gathers Python values, arrays and columns into the flat lists that the native encoder reads."""

import math
import struct
from array import array
from collections.abc import Iterable, Mapping, Set
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from uringpipe.arrays import Ints
from uringpipe.columns import BytesColumn, Ragged
from uringpipe.engine.library import lib
from uringpipe.engine.mapped import copy_values

_TEXT = bytes | bytearray | memoryview | str
_NONE: int = lib.UP_KIND_NONE
_BYTES: int = lib.UP_KIND_BYTES
_FLOAT: int = lib.UP_KIND_FLOAT
_INT64: int = lib.UP_KIND_INT64

# A list's head is its count times this, plus its kind.
_ONE: int = 1 << lib.UP_HEAD_KIND_BITS
_ONE_FLOAT = _ONE + _FLOAT
_ONE_INTEGER = _ONE + _INT64
_ONE_TEXT = _ONE + _BYTES

_PLAIN_TYPES = frozenset({int, float, bytes, str})
_NUMPY_SCALARS = frozenset({np.int32, np.int64, np.float32, np.float64})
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
        if kind != _BYTES:
            return kind, values
        if not len(values):
            return kind, []
        items = values.tolist()
    else:
        items = _leaves(value)
    return _kind_of_items(items), items


def _innermost(column: Ragged) -> tuple[Any, Ints]:
    """The values inside any depth of Raggeds, and where each outer row's lie among them."""
    values: Any = column
    bounds = None
    while isinstance(values, Ragged):
        offsets = values.offsets.numpy(force=True).astype(np.int64)
        values = values.values
        if offsets[0] < 0 or offsets[-1] > len(values) or (offsets[1:] < offsets[:-1]).any():
            raise ValueError("the offsets of a Ragged must rise, and lie within its values")
        bounds = offsets if bounds is None else offsets[bounds]
    assert bounds is not None
    return values, bounds


class Buffers(NamedTuple):
    """The arrays of an `up_value_lists`."""

    heads: Any
    integers: Any = b""
    floats: Any = b""
    text: Any = b""
    text_sizes: Any = b""


def _as_stored(kind: int, values: NDArray[Any]) -> NDArray[Any]:
    """A flat copy, which no other thread can change between the encoder's two looks at it."""
    if values.dtype.kind == "u" and values.max(initial=0) >= np.uint64(2**63):
        raise ValueError(_TOO_LARGE)
    return values.astype(np.float64 if kind == _FLOAT else np.int64, order="C").ravel()


class ValueLists:
    """Each value that is added makes one list."""

    __slots__ = ("_floats", "_integers", "_texts", "heads")

    def __init__(self) -> None:
        self.heads: list[int] = []
        self._integers = array("q")
        self._floats = array("d")
        self._texts: list[bytes] = []

    def buffers(self) -> Buffers:
        heads = struct.pack(f"{len(self.heads)}q", *self.heads)
        sizes = struct.pack(f"{len(self._texts)}q", *map(len, self._texts))
        return Buffers(heads, self._integers, self._floats, b"".join(self._texts), sizes)

    def add_each(self, values: Iterable[Any]) -> None:
        """After an error, `heads` has one for each value before the one at fault."""
        heads = self.heads
        texts = self._texts
        try:
            # This loop is most of what a table's record costs, so it makes few calls.
            for value in values:
                given = type(value)
                if given is float:
                    self._floats.append(value)
                    heads.append(_ONE_FLOAT)
                elif given is int:
                    self._integers.append(value)
                    heads.append(_ONE_INTEGER)
                elif given is str:
                    texts.append(value.encode())
                    heads.append(_ONE_TEXT)
                elif given is bytes:
                    texts.append(value)
                    heads.append(_ONE_TEXT)
                elif given is list and value and (kind := self._add_plain_list(value)):
                    heads.append(len(value) * _ONE + kind)
                elif given in _NUMPY_SCALARS:
                    self.add_each([value.item()])
                else:
                    self._add(*_flat(value))
        except OverflowError:
            raise ValueError(_TOO_LARGE) from None

    def _add_plain_list(self, items: list[Any]) -> int:
        """The kind of a list whose items are all of one plain type. Any other is left alone."""
        first = type(items[0])
        if first is int:
            try:
                self._integers.fromlist(items)  # which adds all or nothing
            except TypeError:
                return _NONE
            return _INT64
        for item in items:
            if type(item) is not first:
                return _NONE
        if first is float:
            self._floats.fromlist(items)
            return _FLOAT
        if first is bytes or first is str:
            self._add_texts(items)
            return _BYTES
        return _NONE

    def _add_texts(self, items: list[Any]) -> None:
        for item in items:
            self._texts.append(item.encode() if isinstance(item, str) else bytes(item))

    def _add(self, kind: int, values: Any) -> None:
        if isinstance(values, np.ndarray):
            numbers = self._floats if kind == _FLOAT else self._integers
            numbers.frombytes(_as_stored(kind, values).tobytes())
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


def column_buffers(column: Any) -> Buffers:
    """A list for each row, with no Python for a row if the values are in one array."""
    _refuse_typed_pair(column)
    if isinstance(column, Ragged):
        values, bounds = _innermost(column)
        counts = bounds[1:] - bounds[:-1]
        used = slice(int(bounds[0]), int(bounds[-1]))
    else:
        values = column
        counts = np.ones(len(column), np.int64)
        used = slice(None)
    if isinstance(values, torch.Tensor):
        values = _as_array(values)

    if isinstance(values, BytesColumn):
        texts = values[used]
        sizes = texts.lengths.numpy()
        text = np.empty(sizes.sum(), np.uint8)
        copy_values([texts], text, 0)
        buffers = Buffers(counts * _ONE + _BYTES, text=text, text_sizes=sizes)
    elif isinstance(values, np.ndarray) and (kind := _kind_of_array(values)) != _BYTES:
        heads = counts * (math.prod(values.shape[1:]) * _ONE) + kind
        numbers = _as_stored(kind, values[used])
        buffers = Buffers(heads, floats=numbers) if kind == _FLOAT else Buffers(heads, numbers)
    else:
        lists = ValueLists()
        lists.add_each(column)
        return lists.buffers()
    # Such a row is a list, and an empty list has no kind.
    if isinstance(column, Ragged) and not isinstance(column.values, torch.Tensor):
        buffers.heads[counts == 0] = _NONE
    return buffers
