"""Encodes dicts as tf.Example messages."""

import struct
from collections.abc import Mapping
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


def encode_example(features: Mapping[str, Any]) -> bytes:
    entries = []
    for key, value in features.items():
        if not isinstance(key, str):
            raise TypeError(f"a feature's key must be a string, not {key!r}")
        try:
            feature = _encode_feature(value)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"feature {key!r}: {error}") from None
        entries.append(_field(1, _field(1, key.encode()) + _field(2, feature)))
    return _field(1, b"".join(entries))
