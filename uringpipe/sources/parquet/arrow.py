"""Turns Arrow arrays into this package's columns."""

from __future__ import annotations

import sys
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray

from uringpipe.columns import Ragged, bytes_over
from uringpipe.errors import ParseError, import_extra, printable

if TYPE_CHECKING:
    from pyarrow import Array, DataType, RecordBatch


def arrow() -> Any:
    return sys.modules.get("pyarrow") or import_extra("pyarrow", "parquet")


def _is_list(kind: DataType) -> bool:
    return bool(arrow().types.is_list(kind) or arrow().types.is_large_list(kind))


def is_any_list(kind: DataType) -> bool:
    return _is_list(kind) or bool(arrow().types.is_fixed_size_list(kind))


def list_like(kind: DataType, items: DataType) -> DataType:
    """The plain type of a list like `kind` that holds these items."""
    return arrow().large_list(items) if _is_list(kind) else arrow().list_(items, kind.list_size)


def with_values(lists: Array, values: Array) -> Array:
    """The same lists over other `values`, which may have another type."""
    pa = arrow()
    kind = lists.type
    kind = pa.list_(values.type) if pa.types.is_list(kind) else list_like(kind, values.type)
    buffers = lists.buffers()[: kind.num_buffers]
    return pa.Array.from_buffers(kind, len(lists), buffers, offset=lists.offset, children=[values])


def concatenated(batches: list[RecordBatch]) -> RecordBatch:
    """One RecordBatch of all these rows, of which there are some."""
    (batch,) = arrow().Table.from_batches(batches).combine_chunks().to_batches()
    return batch


def tensor_shape(kind: DataType) -> list[int]:
    """The shape of a `fixed_shape_tensor` that has elements. Any other type has no axes."""
    if not isinstance(kind, arrow().FixedShapeTensorType) or 0 in kind.shape:
        return []
    return [kind.shape[axis] for axis in kind.permutation or range(len(kind.shape))]


def unwrapped(kind: DataType) -> DataType:
    """The type of the values behind an extension type or a dictionary."""
    if shape := tensor_shape(kind):
        return reduce(arrow().list_, reversed(shape), kind.value_type)
    if isinstance(kind, arrow().BaseExtensionType):
        return unwrapped(kind.storage_type)
    return unwrapped(kind.value_type) if arrow().types.is_dictionary(kind) else kind


def plain_type(kind: DataType, name: str) -> DataType:
    """The type that a column is read as: no dictionaries, dates or 32-bit offsets."""
    pa = arrow()
    kind = unwrapped(kind)
    types = pa.types
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return kind
    if types.is_temporal(kind):
        return pa.int64() if kind.bit_width == 64 else pa.int32()
    if "binary" in str(kind).partition("<")[0] or "string" in str(kind).partition("<")[0]:
        return pa.large_binary()
    if is_any_list(kind):
        return list_like(kind, plain_type(kind.value_type, name))
    if types.is_struct(kind):
        return pa.struct([(field.name, plain_type(field.type, name)) for field in kind])
    raise ParseError(
        f"column {name!r} has the type {printable(str(kind))}, which isn't read; "
        "leave it out of columns"
    )


def _offsets(array: Array) -> NDArray[np.int64]:
    return np.frombuffer(array.buffers()[1], np.int64, len(array) + 1, 8 * array.offset)


def null_rows(array: Array) -> NDArray[np.bool_] | None:
    """Which rows hold a null at any depth; None if none does."""
    types = arrow().types
    kind = array.type
    found = [array.is_null().to_numpy(zero_copy_only=False)] if array.null_count else []
    if types.is_struct(kind):
        found += [null_rows(array.field(i)) for i in range(kind.num_fields)]
    elif is_any_list(kind):
        inner = null_rows(array.values)
        if inner is not None:
            rows = np.arange(array.offset, array.offset + len(array) + 1)
            offsets = _offsets(array) if _is_list(kind) else rows * kind.list_size
            found.append(np.diff(np.concatenate([[0], np.cumsum(inner)])[offsets]) > 0)
    masks = [mask for mask in found if mask is not None]
    return np.logical_or.reduce(masks) if masks else None


def to_column(array: Array) -> Any:
    """The array has a plain type and no nulls. The column shares none of its numbers."""
    types = arrow().types
    kind = array.type
    if types.is_struct(kind):
        return {field.name: to_column(array.field(i)) for i, field in enumerate(kind)}
    if types.is_large_binary(kind):
        offsets = _offsets(array)
        return bytes_over(
            memoryview(array.buffers()[2] or b"").cast("B"), offsets[:-1], offsets[1:]
        )
    if _is_list(kind):
        offsets = _offsets(array)
        return _nested(to_column(array.flatten()), torch.from_numpy(offsets - offsets[0]))
    if types.is_fixed_size_list(kind):
        values = to_column(array.flatten())
        if isinstance(values, torch.Tensor):
            return values.view(len(array), kind.list_size, *values.shape[1:])
        return _nested(values, torch.arange(len(array) + 1, device="cpu") * kind.list_size)
    return torch.from_numpy(array.to_numpy(zero_copy_only=False, writable=True))


def _nested(values: Any, offsets: torch.Tensor) -> Any:
    """A list of structs becomes a dict of lists."""
    if isinstance(values, dict):
        return {name: _nested(column, offsets) for name, column in values.items()}
    return Ragged(values, offsets)
