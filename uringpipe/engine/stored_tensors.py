"""Wraps the tensors that the engine unpacked from a column's bytes values."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from uringpipe.arrays import offsets_of
from uringpipe.columns import Ragged, nest
from uringpipe.engine.batch import take
from uringpipe.engine.fields import Packed
from uringpipe.engine.library import ffi, lib
from uringpipe.engine.pool import tensor_over
from uringpipe.features import DType

# By the numbers of TensorFlow's DataType.
DTYPES: dict[int, DType] = {
    1: torch.float32,
    2: torch.float64,
    3: torch.int32,
    4: torch.uint8,
    5: torch.int16,
    6: torch.int8,
    7: bytes,
    8: torch.complex64,
    9: torch.int64,
    10: torch.bool,
    14: torch.bfloat16,
    17: torch.uint16,
    18: torch.complex128,
    19: torch.float16,
    22: torch.uint32,
    23: torch.uint64,
}
NUMBER_OF: dict[DType | None, int] = {dtype: number for number, dtype in DTYPES.items()}

# The numbers before a tensor's sizes in `shapes`: its start, its dtype and its rank.
_HEAD = 3


class TensorHeader(NamedTuple):
    dtype: DType | None  # None for one that isn't read
    shape: tuple[int, ...]
    content_bytes: int  # 0 if the elements are listed one by one


def read_header(value: bytes) -> TensorHeader | None:
    """What a serialized tensor says of itself, or None if this is none."""
    header = ffi.new("up_tensor_proto_header *")
    if not lib.up_tensor_proto_read_header(ffi.from_buffer("uint8_t[]", value), len(value), header):
        return None
    return TensorHeader(
        DTYPES.get(header.dtype), tuple(header.sizes)[: header.rank], header.content.size
    )


def _strings(data: memoryview, count: int) -> Iterator[bytes]:
    end = 0
    for _ in range(count):
        start = end + 8
        end = start + int.from_bytes(data[end:start], "little")
        yield bytes(data[start:end])


def _one(data: memoryview, dtype: DType, shape: Sequence[int], copies: bool) -> Any:
    if not isinstance(dtype, torch.dtype):
        return nest(list(_strings(data, math.prod(shape))), shape)
    own = data[: math.prod(shape) * dtype.itemsize]
    return tensor_over(np.array(own) if copies else own, dtype, shape)


def _listed(data: Any, shapes: list[int], dtype: DType | None, copies: bool) -> list[Any]:
    view = memoryview(data)
    items = []
    at = 0
    while at < len(shapes):
        start, number, rank = shapes[at : at + _HEAD]
        at += _HEAD + rank
        items.append(_one(view[start:], dtype or DTYPES[number], shapes[at - rank : at], copies))
    return items


def _stacked(data: Any, table: Any, dtype: torch.dtype, shape: Sequence[Any]) -> torch.Tensor:
    size = math.prod(shape) * dtype.itemsize
    if len(data) != size * len(table):  # each was aligned for whatever dtype it might have had
        step = int(table[1, 0]) if len(table) > 1 else size
        data = np.ndarray((len(table), size), np.uint8, data, strides=(step, 1)).flatten()
    return tensor_over(data, dtype, (len(table), *shape))


def take_tensors(output: Any, packed: Packed, count: int, copies: bool) -> Any:
    """One tensor if the shape is whole, a Ragged if a raw one's first axis varies, or a list."""
    data = take(output.bytes)
    shapes = np.frombuffer(take(output.shapes), np.int64)
    dtype = packed.dtype
    shape = packed.shape
    if packed.is_whole:
        table = shapes.reshape(count, _HEAD + len(shape))
        if dtype is None and len(numbers := set(table[:, 1].tolist())) == 1:
            dtype = DTYPES[numbers.pop()]
        if isinstance(dtype, torch.dtype):
            return _stacked(data, table, dtype, shape)
    elif packed.is_ragged:
        assert isinstance(dtype, torch.dtype)
        offsets = offsets_of(shapes[_HEAD :: _HEAD + len(shape)])
        sizes: list[Any] = [int(offsets[-1]), *shape[1:]]
        return Ragged(tensor_over(data, dtype, sizes), torch.from_numpy(offsets))
    return _listed(data, shapes.tolist(), dtype, copies)
