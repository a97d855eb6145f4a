"""Encodes dicts and batches as tf.Example and tf.SequenceExample messages, in TFRecord frames."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from uringpipe.columns import BytesColumn, Ragged
from uringpipe.engine.library import ffi, lib
from uringpipe.engine.value_lists import Buffers, ValueLists, column_buffers

_FRAME_HEAD_BYTES = 12
_FRAME_TAIL_BYTES = 4
_PIECE_BYTES = 1 << 20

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


class _Examples:
    """Records that have been checked and measured, so that nothing more can be refused."""

    __slots__ = ("_kept", "_native", "_rows", "_size")

    def __init__(self, columns: Sequence[tuple[Any, ...]], keys: Sequence[str], rows: int) -> None:
        native_columns = ffi.new("up_value_lists[]", columns)
        map_bytes = ffi.new("uint64_t[]", 2 * rows)
        self._kept = columns, native_columns, map_bytes
        self._native = ffi.new("up_examples *", (native_columns, len(columns), rows, map_bytes))
        self._rows = rows
        self._size: int = lib.up_examples_measure(self._native)
        if self._size < 0:
            raise ValueError(
                f"feature {keys[-1 - self._size]!r}: a float doesn't fit float32, which is all "
                "that an Example holds; store the array's bytes, and read them with RawFeature"
            )

    def whole(self) -> bytearray:
        frames = bytearray(self._size)
        lib.up_examples_write(self._native, 0, self._rows, ffi.from_buffer("uint8_t[]", frames))
        return frames

    def pieces(self) -> Iterator[memoryview]:
        """Each overwrites the one before, as fresh pages would cost more than the encoding."""
        memory = np.empty(self._size, np.uint8)
        out = ffi.from_buffer("uint8_t[]", memory)
        step = 1 + self._rows * _PIECE_BYTES // max(self._size, 1)
        for first in range(0, self._rows, step):
            size = lib.up_examples_write(self._native, first, min(step, self._rows - first), out)
            yield memory.data[:size]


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
    return _Examples(columns, keys, rows=1).whole()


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


def frame_columns(columns: Mapping[str, Any]) -> Iterator[memoryview]:
    """An Example for each row, in pieces that are valid until the next is asked for."""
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
    return _Examples(described, list(columns), rows).pieces()
