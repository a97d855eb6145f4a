"""Says why a bytes value couldn't be unpacked as the tensor that was asked for."""

import math
from typing import Any

from uringpipe.engine.batch import Fault
from uringpipe.engine.fields import Field, Packed, Stated
from uringpipe.engine.library import lib
from uringpipe.engine.stored_tensors import read_header
from uringpipe.engine.table import FeatureList
from uringpipe.engine.tar_faults import not_the_array


def _name(dtype: Any) -> str:
    return "strings" if dtype is bytes else str(dtype)


def _values(record: dict[str, Any], key: str) -> list[Any]:
    stored = record.get(key, [])
    lists = stored if isinstance(stored, FeatureList) else [stored]
    return [
        v for values in lists for v in (values if isinstance(values, list) else values.tolist())
    ]


def _proto_cause(fault: Fault, packed: Packed, value: bytes) -> str:
    header = read_header(value)
    if header is None:
        return "is not a tensor that tf.io.serialize_tensor wrote; RawFeature reads bare elements"
    if header.dtype is None:
        return f"holds a tensor of TensorFlow's dtype number {fault.found}, which torch lacks"
    if fault.code == lib.UP_FAULT_TENSOR_DTYPE:
        return f"holds a tensor of {_name(header.dtype)}, but {_name(packed.dtype)} was asked for"
    if fault.code == lib.UP_FAULT_TENSOR_SHAPE:
        return f"holds a tensor of shape {header.shape}, but {packed.shape} was asked for"
    return (
        f"holds a tensor whose elements don't fit its shape {header.shape} of {_name(header.dtype)}"
    )


def _axis_cause(fault: Fault, axis: Stated, record: dict[str, Any]) -> str:
    sizes = _values(record, axis.key)
    lead = f"takes a size from key {axis.key!r}, which"
    if fault.code == lib.UP_FAULT_AXIS_NEGATIVE:
        return f"{lead} holds the negative number {min(sizes, default=-1)}"
    if axis.key not in record or isinstance(record[axis.key], FeatureList):
        return f"{lead} is {'a feature list' if axis.key in record else 'missing'}"
    if not axis.stride:
        return f"{lead} holds {len(sizes)} values, not 1 to {lib.UP_MOST_AXES}"
    cause = f"{lead} holds {len(sizes)} values, not {axis.stride} for each tensor or for all"
    if axis.stride == 1 and len(sizes) > 1:
        cause += f"; the shape {axis.key!r}, alone, takes them all"
    return cause


def _stated_size(axis: int | Stated, record: dict[str, Any], number: int) -> int:
    if not isinstance(axis, Stated):
        return axis
    sizes = _values(record, axis.key) or [-1]
    return int(sizes[(number * axis.stride + axis.place) % len(sizes)])


def _size_cause(fault: Fault, packed: Packed, record: dict[str, Any]) -> str:
    shape = tuple(_stated_size(axis, record, max(fault.step, 0)) for axis in packed.axes or ())
    shape = tuple(_values(record, packed.shape_key)) if packed.shape_key else shape
    size = abs(math.prod(shape)) * getattr(packed.dtype, "itemsize", 1)
    found = f"holds {fault.found} bytes"
    if packed.packing == "zlib":
        cut_short = -1 not in shape and fault.found > size
        found = f"inflates to {f'more than {size}' if cut_short else fault.found} bytes"
    asked = packed.shape_key or packed.shape
    named = f"{asked!r}, here {shape}," if shape != asked else f"{shape}"
    taken = f"a multiple of {size}" if -1 in shape else size
    return f"{found}, but shape {named} of {packed.dtype} takes {taken}"


def _cause(
    fault: Fault, key: str, packed: Packed, record: dict[str, Any] | None, limit: int
) -> str:
    if fault.code == lib.UP_FAULT_TENSOR_TOO_LARGE:
        return f"would make the record's tensors take more than max_record_bytes={limit}"
    if fault.code == lib.UP_FAULT_NOT_ZLIB:
        return "is not a whole, sound zlib stream"
    values = _values(record, key)[max(fault.step, 0) :] if record else []
    if record is None or not values or not isinstance(values[0], bytes):
        return "doesn't hold the tensor that was asked for"
    if packed.packing == "proto":
        return _proto_cause(fault, packed, values[0])
    if packed.packing == "npy":
        return not_the_array(fault, packed, values[0])
    if fault.code == lib.UP_FAULT_TENSOR_BYTES:
        return _size_cause(fault, packed, record)
    axis = (packed.axes or ())[fault.found]
    assert isinstance(axis, Stated)
    return _axis_cause(fault, axis, record)


def unpacking_cause(fault: Fault, field: Field, record: dict[str, Any] | None, limit: int) -> str:
    assert field.packed is not None
    subject = f"key {field.key!r}" + (f", value {fault.step}," if fault.step >= 0 else "")
    return f"{subject} {_cause(fault, field.key, field.packed, record, limit)}"
