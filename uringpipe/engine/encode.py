"""Encodes dicts and batches as tf.Example and tf.SequenceExample messages, in TFRecord frames."""

import struct
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from uringpipe.columns import BytesColumn, Ragged
from uringpipe.engine.library import ffi, lib
from uringpipe.engine.value_lists import Buffers, ValueLists, column_buffers

_FRAME_HEAD_BYTES = 12
_FRAME_TAIL_BYTES = 4

_BUFFER_TYPES = [
    ffi.typeof(f"{name}[]") for name in ("uint64_t", "int64_t", "double", "uint8_t", "uint64_t")
]

_COLUMNS = (torch.Tensor, np.ndarray, Ragged, BytesColumn, list, tuple, range)


def masked_crc(data: bytes) -> bytes:
    return struct.pack("<I", lib.up_crc32c_masked(data, len(data)))


def _under_key(noun: str, key: str, error: Exception) -> Exception:
    kind = TypeError if isinstance(error, TypeError) else ValueError
    return kind(f"{noun} {key!r}: {error}")


@lru_cache(maxsize=16)
def _describe_keys(keys: tuple[Any, ...]) -> tuple[Any, Any, int]:
    """Most records have the keys of the one before."""
    try:
        joined = "".join(keys)
    except TypeError:
        wrong = next(key for key in keys if not isinstance(key, str))
        raise TypeError(f"a feature's key must be a string, not {wrong!r}") from None
    sizes = list(map(len, keys if joined.isascii() else map(str.encode, keys)))
    return ffi.from_buffer("uint8_t[]", joined.encode()), ffi.new("uint64_t[]", sizes), len(keys)


def _describe(keys: tuple[str, ...], buffers: Buffers, has_steps: bool = False) -> tuple[Any, ...]:
    """The fields of an `up_value_lists`, in order: cffi takes those much quicker than a dict."""
    return (*_describe_keys(keys), has_steps, *map(ffi.from_buffer, _BUFFER_TYPES, buffers))


def _frames(columns: Sequence[tuple[Any, ...]], keys: Sequence[str], rows: int) -> bytearray:
    native_columns = ffi.new("up_value_lists[]", columns)
    map_bytes = ffi.new("uint64_t[]", 2 * rows)
    examples = ffi.new("up_examples *", (native_columns, len(columns), rows, map_bytes))
    size = lib.up_examples_measure(examples)
    if size < 0:
        raise ValueError(
            f"feature {keys[-1 - size]!r}: a float doesn't fit float32, which is all that an "
            "Example holds; store the array's bytes, and read them with RawFeature"
        )
    frames = bytearray(size)
    lib.up_examples_write(examples, ffi.from_buffer("uint8_t[]", frames))
    return frames


def frame_payload(payload: bytes | bytearray | memoryview) -> bytearray:
    frame = bytearray(_FRAME_HEAD_BYTES)
    frame += bytes(payload)
    frame += bytes(_FRAME_TAIL_BYTES)
    lib.up_frame_seal(ffi.from_buffer("uint8_t[]", frame), len(frame))
    return frame


def frame_example(
    features: Mapping[str, Any], feature_lists: Mapping[str, Any] | None = None
) -> bytearray:
    """With feature lists it is a SequenceExample, whose context is encoded as an Example is."""
    keys = tuple(features)
    context = ValueLists()
    try:
        context.add_each(features.values())
    except (TypeError, ValueError) as error:
        raise _under_key("feature", keys[len(context.heads)], error) from None
    columns = [_describe(keys, context.buffers())]
    if feature_lists is not None:
        steps = ValueLists()
        for key, value in feature_lists.items():
            try:
                steps.add_steps(value)
            except (TypeError, ValueError) as error:
                raise _under_key("feature list", key, error) from None
        columns.append(_describe(tuple(feature_lists), steps.buffers(), has_steps=True))
        keys += tuple(feature_lists)
    return _frames(columns, keys, rows=1)


def encode_example(
    features: Mapping[str, Any], feature_lists: Mapping[str, Any] | None = None
) -> bytes:
    """The payload alone."""
    return bytes(frame_example(features, feature_lists)[_FRAME_HEAD_BYTES:-_FRAME_TAIL_BYTES])


def _count_rows(columns: Mapping[str, Any]) -> int:
    if not columns:
        raise ValueError("the batch has no columns")
    first = next(iter(columns))
    for key, column in columns.items():
        if not isinstance(column, _COLUMNS) or getattr(column, "ndim", 1) == 0:
            raise TypeError(
                f"column {key!r} must be a tensor, an array, a Ragged, a BytesColumn or a list, "
                f"with a row for each record, and not a single {type(column).__name__}"
            )
        if len(column) != len(columns[first]):
            raise ValueError(
                f"column {key!r} has {len(column)} rows, but {first!r} has {len(columns[first])}"
            )
    return len(columns[first])


def frame_columns(columns: Mapping[str, Any]) -> bytearray:
    """An Example for each row."""
    rows = _count_rows(columns)
    described = []
    for key, column in columns.items():
        try:
            buffers = column_buffers(column)
        except (TypeError, ValueError) as error:
            raise _under_key("column", key, error) from None
        if memoryview(buffers.heads).nbytes != 8 * rows:
            raise ValueError(f"column {key!r} changed its length while it was written")
        described.append(_describe((key,), buffers))
    return _frames(described, list(columns), rows)
