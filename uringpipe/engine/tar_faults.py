"""The causes of the faults that only tar shards have."""

import io
import math
import re
import tarfile
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from numpy.lib import format as npy

from uringpipe.engine.batch import Fault
from uringpipe.engine.fields import Field, Packed
from uringpipe.engine.framing import Framing
from uringpipe.engine.library import lib

_TRUNCATED = "the shard is truncated: it ends"

ADJACENT = (
    "A sample's members must be regular files that follow one another, as they are after "
    "`tar --sort=name --dereference --hard-dereference`"
)

# `place` is the offset of the fault within the file.
DAMAGE = {
    lib.UP_FAULT_LENGTH_CRC: "the tar header of the member at byte offset {place} is damaged",
    lib.UP_FAULT_CUT_HEADER: f"{_TRUNCATED} inside a member's header",
    lib.UP_FAULT_CUT_PAYLOAD: f"{_TRUNCATED} inside a member's data",
    lib.UP_FAULT_CUT_ARCHIVE: f"{_TRUNCATED} without the zero blocks that end a tar archive",
    lib.UP_FAULT_TAR_ZEROS: "the zero blocks at byte offset {place} would end the archive, but the "
    "file goes on. Part of it was zeroed or never written, or it is several shards joined with "
    "cat, which `tar --concatenate` joins soundly",
    lib.UP_FAULT_TAR_LIMIT: "the member at byte offset {place} has a name of more than "
    f"{lib.UP_TAR_MOST_NAME_BYTES:,} bytes, or extended headers that are too many or of more than "
    f"{lib.UP_TAR_MOST_EXTENSION_BYTES:,} bytes",
    lib.UP_FAULT_TAR_SPARSE: "it has a sparse member, which isn't read. Make the shard again "
    "without GNU tar's --sparse, or with bsdtar's --no-read-sparse",
}


def repeated_member(fault: Fault) -> str:
    name = "a member"
    rest = io.BytesIO((fault.payload or b"")[fault.found :])
    with suppress(tarfile.TarError), tarfile.open(fileobj=rest, mode="r:") as archive:
        if member := archive.next():
            name = f"the member {member.name!r}"
    return f"{name} has a suffix that its sample has already"


def by_keys(sample: dict[str, Any], fields: Sequence[Field]) -> dict[str, Any]:
    """What these fields found in a sample, under their keys as the specs spell them."""
    found = {}
    for field in fields:
        for key in field.keys:
            names = [name for name in Framing.TAR.stored_names(key) if name in sample]
            if names and field.hidden:
                found[key] = [int(n) for n in re.findall(rb"-?\d{1,19}", sample[names[0]][0])]
            elif names:
                found[key] = sample[names[0]]
    return found


def not_a_number(fault: Fault, field: Field, text: bytes) -> str:
    word = re.split(rb"\s", text[fault.found :][:40])[0].decode(errors="replace")
    if text.startswith(npy.MAGIC_PREFIX):
        return "holds a .npy file, which TensorFeature reads"
    return (
        f"holds {word!r}, which is no decimal number of {field.dtype}; "
        "FixedLenFeature((), str) reads text, and IdFeature gives it an id"
    )


def not_the_array(fault: Fault, packed: Packed, file: bytes) -> str:
    """The header is read as NumPy reads it, which runs no code and loads no pickle."""
    stream = io.BytesIO(file)
    try:
        is_first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream)
    except Exception:  # NumPy lets the errors of Python's parser through
        return "is no .npy file; RawFeature reads bare elements, and a pickle is never loaded"
    if dtype.hasobject:
        return "holds a pickle, which is never loaded"
    if fault.code == lib.UP_FAULT_TENSOR_SHAPE:
        return f"holds an array of shape {shape}, but {packed.shape} was asked for"
    if fault.code == lib.UP_FAULT_TENSOR_BYTES:
        return (
            f"holds {len(file) - stream.tell()} bytes of elements, but its shape {shape} of "
            f"{dtype} takes {math.prod(shape) * dtype.itemsize}"
        )
    if fault.code == lib.UP_FAULT_TENSOR_DTYPE and fault.found:
        return f"holds an array of {dtype}, but {packed.dtype} was asked for"
    return f"holds an array of {dtype} and shape {shape}, which torch has no tensor for"
