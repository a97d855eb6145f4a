"""TensorFlow's TensorProto in plain Python: nothing here uses uringpipe."""

import numpy as np

# For each dtype: TensorFlow's number for it, and the field that lists its elements.
NUMBERS = {
    "float32": (1, 5),
    "float64": (2, 6),
    "int32": (3, 7),
    "uint8": (4, 7),
    "int16": (5, 7),
    "int8": (6, 7),
    "string": (7, 8),
    "complex64": (8, 9),
    "int64": (9, 10),
    "bool": (10, 11),
    "uint16": (17, 7),
    "complex128": (18, 12),
    "float16": (19, 13),
    "uint32": (22, 16),
    "uint64": (23, 17),
}


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def field(number, data):
    return varint(number << 3 | 2) + varint(len(data)) + data


def _elements(values):
    """Each one's encoding, and their wire type."""
    if values.dtype.kind in "fc" and values.dtype != np.float16:
        parts = values.view(values.real.dtype)
        return [part.tobytes() for part in parts], 5 if parts.itemsize == 4 else 1
    values = values.view(np.uint16) if values.dtype == np.float16 else values
    return [varint(int(value)) for value in values], 0


def serialized(array, listed=None, packed=True):
    """With `listed`, that many of the first elements are given one by one."""
    number, list_field = NUMBERS["string" if array.dtype == object else array.dtype.name]
    axes = b"".join(field(2, b"\x08" + varint(size) if size else b"") for size in array.shape)
    head, values = b"\x08" + varint(number) + field(2, axes), array.ravel()[:listed]
    if array.dtype == object:
        return head + b"".join(field(list_field, value) for value in values)
    if listed is None:
        return head + field(4, array.tobytes())
    parts, wire = _elements(values)
    if packed:
        return head + field(list_field, b"".join(parts))
    return head + b"".join(varint(list_field << 3 | wire) + part for part in parts)
