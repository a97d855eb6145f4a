"""Tells the native parser which columns to fill, and wraps what it filled as tensors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from uringpipe.columns import Ragged, nest
from uringpipe.engine import stored_tensors as tensors
from uringpipe.engine.batch import Batch, take, take_tensor
from uringpipe.engine.fields import Field, Packed, Stated
from uringpipe.engine.framing import Framing
from uringpipe.engine.library import ffi, lib

# Narrow columns of one dtype share a storage, as they are then made in one call. Wider ones
# have their own, so that keeping the labels of a batch doesn't keep its images.
_SHARED_ROW_BYTES = 256


def _item_elements(field: Field) -> int:
    return abs(math.prod(field.shape or ()))


def _row_shape(field: Field) -> tuple[int, ...]:
    """What one record has in a column that isn't nested."""
    shape = field.shape or ()
    return (len(field.key_axis), *shape) if field.key_axis else shape


class _Bundle:
    """Fixed-size columns that lie one after another in one array."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.names: list[str] = []
        self.elements: list[int] = []
        self.shaped: list[tuple[str, tuple[int, ...]]] = []

    @property
    def row_bytes(self) -> int:
        return sum(self.elements) * self.dtype.itemsize

    def add(self, field: Field) -> None:
        self.names.append(field.name)
        shape = _row_shape(field)
        self.elements.append(math.prod(shape))
        if shape:
            self.shaped.append((field.name, shape))

    def fill(self, columns: dict[str, Any], array: Any, rows: int, slots: int) -> None:
        if len(self.names) == 1:
            shape = self.shaped[0][1] if self.shaped else ()
            columns[self.names[0]] = take_tensor(array, self.dtype, (slots, *shape))
        else:
            # The unsafe split makes tensors that autograd treats as unrelated, which they are.
            sizes = [slots * count for count in self.elements]
            parts = take_tensor(array, self.dtype).unsafe_split_with_sizes(sizes)
            columns.update(zip(self.names, parts, strict=True))
            for name, shape in self.shaped:
                columns[name] = columns[name].view(slots, *shape)
        if rows < slots:
            columns.update({name: columns[name][:rows] for name in self.names})


def _size_fields(fields: Sequence[Field]) -> list[Field]:
    axes = [axis for field in fields if field.packed for axis in field.packed.axes or ()]
    keys = dict.fromkeys(axis.key for axis in axes if isinstance(axis, Stated))
    return [Field(key, key, torch.int64, (), varying=True, hidden=True) for key in keys]


class Schema:
    """With `table`, every feature is also listed as it is stored.

    With `copies`, each tensor in a list has memory of its own, as single records need.
    """

    def __init__(
        self,
        fields: Sequence[Field],
        table: bool,
        copies: bool = False,
        framing: Framing = Framing.TFRECORD,
    ) -> None:
        self.fields = [*fields, *_size_fields(fields)]
        self._size_columns = {f.key: i for i, f in enumerate(self.fields) if f.hidden}
        self._copies = copies
        self._names = [field.name for field in fields]
        self._varying = [(i, field) for i, field in enumerate(fields) if not field.fixed_size]
        self._bundles: list[_Bundle] = []
        self._shared_bundles: dict[torch.dtype, int] = {}
        self._kept: list[Any] = []
        columns = self._keep(ffi.new("up_column[]", list(map(self._describe, self.fields))))
        row_bytes = self._keep(
            ffi.new("uint64_t[]", [bundle.row_bytes for bundle in self._bundles])
        )
        self.native = ffi.new(
            "up_schema *", (columns, len(columns), row_bytes, len(row_bytes), table)
        )
        self.native.samples = framing is Framing.TAR

    def _keep(self, memory: Any) -> Any:
        self._kept.append(memory)
        return memory

    def _span(self, data: bytes) -> tuple[Any, int]:
        return self._keep(ffi.new("uint8_t[]", data)), len(data)

    def _spans(self, values: Sequence[bytes]) -> Any:
        return self._keep(ffi.new("up_span[]", list(map(self._span, values))))

    def _fallback(self, default: torch.Tensor | list[bytes] | None) -> Any:
        if default is None:
            return ffi.NULL
        if isinstance(default, list):
            return self._spans(default)
        data = default.contiguous().view(torch.uint8).numpy().tobytes() if len(default) else b""
        return self._span(data)[0]

    def _place(self, field: Field, dtype: torch.dtype) -> dict[str, int]:
        narrow = math.prod(_row_shape(field)) * dtype.itemsize <= _SHARED_ROW_BYTES
        number = len(self._bundles)
        if narrow:
            number = self._shared_bundles.setdefault(dtype, number)
        if number == len(self._bundles):
            self._bundles.append(_Bundle(dtype))
        bundle = self._bundles[number]
        place = {"bundle": number, "bundle_offset": bundle.row_bytes}
        bundle.add(field)
        return place

    def _describe_packed(self, packed: Packed) -> dict[str, Any]:
        axes = [
            (-1, self._size_columns[axis.key], axis.stride, axis.place)
            if isinstance(axis, Stated)
            else (axis, -1, 0, 0)
            for axis in packed.axes or ()
        ]
        return {
            "packing": getattr(lib, f"UP_PACKING_{packed.packing.upper()}"),
            "dtype": tensors.NUMBER_OF.get(packed.dtype, 0),
            "element_bytes": getattr(packed.dtype, "itemsize", 0),
            "rank": -1 if packed.axes is None else len(axes),
            "axes": self._keep(ffi.new("up_axis[]", axes)),
        }

    def _describe(self, field: Field) -> dict[str, Any]:
        column = {
            "keys": self._spans([key.encode() for key in field.keys]),
            "key_count": len(field.keys),
            "type": lib.UP_TYPE_SPAN,
            "item_values": 1 if field.raw else _item_elements(field),
            "varying": field.varying,
            "sequence": field.sequence,
            "loose": field.loose,
            "fallback": self._fallback(field.default),
            "bundle": -1,
            "text": field.dtype is str,
        }
        if field.packed:
            column["packed"] = self._describe_packed(field.packed)
        if field.ids:
            column["buckets"] = self._keep(ffi.new("uint64_t[]", field.ids.buckets))
            column["vocabulary"] = field.ids.vocabulary()
        if isinstance(field.dtype, torch.dtype):
            name = "RAW" if field.raw else str(field.dtype).removeprefix("torch.").upper()
            column["type"] = getattr(lib, f"UP_TYPE_{name}")
            column["raw_bytes"] = _item_elements(field) * field.dtype.itemsize
            if field.fixed_size:
                column.update(self._place(field, field.dtype))
        return column

    def take_columns(self, batch: Batch) -> dict[str, Any]:
        """The batch's columns. Images are still encoded, and a shape with a -1 is a flat Ragged."""
        columns: dict[str, Any] = dict.fromkeys(self._names)
        native = batch.native
        for number, bundle in enumerate(self._bundles):
            bundle.fill(columns, native.bundles[number], batch.rows, batch.slots)
        for number, field in self._varying:
            columns[field.name] = _take_varying(batch, native.outputs[number], field, self._copies)
        return columns


def _take_items(
    batch: Batch, output: Any, field: Field, shape: tuple[int, ...], count: int, copies: bool
) -> Any:
    """A column of `count` items of this shape."""
    if field.packed:
        return tensors.take_tensors(output, field.packed, count, copies)
    if isinstance(field.dtype, torch.dtype):
        return take_tensor(output.values, field.dtype, (count, *shape))
    column = batch.take_bytes(output)
    if field.dtype is bytes and not shape:
        return column
    values = list(map(bytes.decode, column)) if field.dtype is str else column.tolist()
    if not shape:
        return values
    width = math.prod(shape)
    return [nest(values[i * width : (i + 1) * width], shape) for i in range(count)]


def _take_varying(batch: Batch, output: Any, field: Field, copies: bool) -> Any:
    if not field.is_nested:
        return _take_items(batch, output, field, _row_shape(field), batch.rows, copies)
    levels = []  # of offsets, from the innermost
    if field.varying:
        levels.append(np.frombuffer(take(output.lists), np.int64))
    if field.sequence:
        levels.append(np.frombuffer(take(output.steps), np.int64))
    if field.key_axis:
        levels.append(np.arange(batch.rows + 1) * len(field.key_axis))
    shape = field.shape or ()
    if -1 in shape:
        levels[0] = levels[0] * _item_elements(field)
        shape = ()
    column = _take_items(batch, output, field, shape, int(levels[0][-1]), copies)
    for offsets in levels:
        column = Ragged(column, torch.from_numpy(offsets))
    return column
