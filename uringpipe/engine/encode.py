"""Encodes dicts as tf.Example and tf.SequenceExample messages."""

import struct
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch

from uringpipe.engine.library import ffi, lib

_TEXT = bytes | bytearray | memoryview | str


def masked_crc(data: bytes) -> bytes:
    return struct.pack("<I", lib.up_crc32c_masked(data, len(data)))


def _field(number: int, data: bytes) -> bytes:
    head, size = [number << 3 | 2], len(data)
    while size >= 0x80:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes((*head, size)) + data


def _varints(values: Any) -> bytes:
    out = ffi.new("uint8_t[]", 10 * len(values))
    size = lib.up_varints_encode(ffi.from_buffer("int64_t[]", values), len(values), out)
    return bytes(ffi.buffer(out, size))


def _encode_array(array: Any) -> bytes:
    if array.dtype.kind in "SUO":
        return _encode_items(array.ravel().tolist()) if array.size else _field(1, b"")
    if array.dtype.kind == "f":
        number, run = lib.UP_KIND_FLOAT, array.astype("<f4").tobytes()
    elif array.dtype.kind in "iub":
        if array.dtype == np.uint64 and (array > 2**63 - 1).any():
            raise ValueError("an integer doesn't fit int64")
        number, run = lib.UP_KIND_INT64, _varints(array.ravel().astype(np.int64))
    else:
        raise TypeError(f"values of type {array.dtype} can't be stored")
    return _field(number, _field(1, run) if run else b"")


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, _TEXT | Mapping | set) or not hasattr(value, "__iter__"):
        return [value]
    items = list(value)
    if set(map(type, items)) <= {int, float, bytes, str}:
        return items
    return [leaf for item in items for leaf in _leaves(item)]


def _encode_items(items: list[Any]) -> bytes:
    # NumPy would guess here: it turns large integers into floats, and cuts zeros off bytes.
    kinds = set(map(type, items))
    if not kinds:
        return b""
    if all(issubclass(kind, _TEXT) for kind in kinds):
        values = (item.encode() if isinstance(item, str) else bytes(item) for item in items)
        return _field(lib.UP_KIND_BYTES, b"".join(_field(1, value) for value in values))
    if all(issubclass(kind, int) for kind in kinds):
        if min(items) < -(2**63) or max(items) >= 2**63:
            raise ValueError("an integer doesn't fit int64")
        return _encode_array(np.array(items, np.int64))
    if all(issubclass(kind, int | float) for kind in kinds):
        return _encode_array(np.array(items, np.float64))
    names = " and ".join(sorted(kind.__name__ for kind in kinds))
    raise TypeError(f"a feature holds integers, floats, or bytes and strings, not {names}")


def _encode_feature(value: Any) -> bytes:
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        value = (value.float() if value.is_floating_point() else value).numpy()
    return _encode_array(value) if isinstance(value, np.ndarray) else _encode_items(_leaves(value))


def _kind_of(feature: bytes) -> int | None:
    return feature[0] >> 3 if feature else None


def _encode_steps(value: Any) -> bytes:
    """A FeatureList. Readers want one kind in all its steps, the empty ones too."""
    unordered = isinstance(value, Mapping | set | frozenset)
    is_single = isinstance(value, _TEXT) or getattr(value, "ndim", 1) == 0
    if unordered or is_single or not isinstance(value, Iterable):
        raise TypeError(f"it must be a sequence of steps, not a single {type(value).__name__}")
    # An iterator can be read only once, and a step of integers may be encoded again.
    steps = [s if isinstance(s, torch.Tensor | np.ndarray) else _leaves(s) for s in value]
    features = list(map(_encode_feature, steps))
    kinds = {kind for kind in map(_kind_of, features) if kind is not None}
    if len(kinds) > 1:
        if lib.UP_KIND_BYTES in kinds:
            raise TypeError("some steps hold numbers, and others bytes or strings")
        kinds = {lib.UP_KIND_FLOAT}
        features = [_encode_array(np.array(_leaves(step), np.float64)) for step in steps]
    empty = _field(kinds.pop(), b"") if kinds else b""
    return b"".join(_field(1, feature or empty) for feature in features)


def is_typed_pair(value: Any) -> bool:
    """Whether this is how the `tfrecord` package's writer is given a feature."""
    is_pair = isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], str)
    return is_pair and value[1] in ("byte", "int", "float")


def pair_advice(pair: tuple[Any, str]) -> str:
    return (
        f"this looks like a (value, {pair[1]!r}) pair of the tfrecord package, but RecordWriter "
        "tells the type from the value: pass the value alone"
    )


def _encode_map(values: Mapping[str, Any], noun: str, encode: Callable[[Any], bytes]) -> bytes:
    entries = []
    for key, value in values.items():
        if not isinstance(key, str):
            raise TypeError(f"a {noun}'s key must be a string, not {key!r}")
        try:
            encoded = encode(value)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            cause = pair_advice(value) if is_typed_pair(value) else error
            raise kind(f"{noun} {key!r}: {cause}") from None
        entries.append(_field(1, _field(1, key.encode()) + _field(2, encoded)))
    return b"".join(entries)


def encode_example(
    features: Mapping[str, Any], feature_lists: Mapping[str, Any] | None = None
) -> bytes:
    """With feature lists it is a SequenceExample, whose context is encoded as an Example is."""
    context = _field(1, _encode_map(features, "feature", _encode_feature))
    if feature_lists is None:
        return context
    return context + _field(2, _encode_map(feature_lists, "feature list", _encode_steps))
