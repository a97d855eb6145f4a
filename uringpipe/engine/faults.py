"""Words a native fault as an exception that names the file, the place and the cause."""

import difflib
import math
import struct
import zlib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from uringpipe.engine import mangling, sniff, tar_faults
from uringpipe.engine.batch import Fault
from uringpipe.engine.fields import Field
from uringpipe.engine.framing import Framing
from uringpipe.engine.library import COMPRESSIONS, WHOLE, lib
from uringpipe.engine.proto_faults import proto_cause
from uringpipe.engine.proto_schema import ProtoSchema
from uringpipe.engine.schema import Schema
from uringpipe.engine.table import NOT_AN_EXAMPLE, FeatureList, parse_one
from uringpipe.engine.tensor_faults import unpacking_cause
from uringpipe.errors import CHANGED, CorruptRecordError, ParseError, WrongFormatError, printable
from uringpipe.storage.store import Store

_DAMAGE = {
    lib.UP_FAULT_CHANGED: CHANGED,
    lib.UP_FAULT_LENGTH_CRC: "the CRC of the record's length doesn't match",
    lib.UP_FAULT_PAYLOAD_CRC: "the CRC of the record's payload doesn't match",
    lib.UP_FAULT_CUT_HEADER: "the file is truncated: it ends inside a record's header",
    lib.UP_FAULT_CUT_PAYLOAD: "the file is truncated: it ends inside a payload of {size} bytes",
    lib.UP_FAULT_CUT_CRC: "the file is truncated: it ends inside a payload's CRC",
    lib.UP_FAULT_TOO_LONG: "its {size} bytes are more than max_record_bytes={limit}",
    lib.UP_FAULT_UNCOUNTED: "the file is damaged here, so the records after it can't be numbered",
    lib.UP_FAULT_BETWEEN_DAMAGE: "the file is damaged before and after this record, and how many "
    "records each place held is unknown, so its number isn't certain",
    lib.UP_FAULT_STREAM_HEADER: "the file has no valid {codec} header; try compression='auto'",
    lib.UP_FAULT_STREAM_DATA: "the {codec} stream is corrupt",
    lib.UP_FAULT_STREAM_CHECKSUM: "the checksum in the {codec} trailer doesn't match",
    lib.UP_FAULT_STREAM_TRAILING: "other bytes follow the end of the {codec} stream",
    lib.UP_FAULT_CUT_STREAM: "the file is truncated: it ends inside the {codec} stream",
    lib.UP_FAULT_CUT_TRAILER: "the file is truncated: it ends inside the {codec} trailer",
}

_KINDS = {lib.UP_KIND_BYTES: "bytes", lib.UP_KIND_FLOAT: "floats", lib.UP_KIND_INT64: "integers"}

_FIRST_FRAME_FAULTS = (
    lib.UP_FAULT_LENGTH_CRC,
    lib.UP_FAULT_CUT_HEADER,
    lib.UP_FAULT_STREAM_DATA,
    lib.UP_FAULT_CUT_STREAM,
)

# What a frame gives when the place that it is read from, or to, is wrong.
MISPLACED = (
    lib.UP_FAULT_UNCOUNTED,
    lib.UP_FAULT_LENGTH_CRC,
    *range(lib.UP_FAULT_CUT_HEADER, lib.UP_FAULT_CUT_CRC + 1),
    lib.UP_FAULT_TAR_ZEROS,
)

_TEXT_COPY = (
    "the file was damaged by line-ending conversion, as in a text-mode transfer or by Git's "
    "autocrlf; copy the original again as binary"
)


def place(path: str, container: int, codec: int, number: int, offset: int) -> str:
    if container == WHOLE:
        return printable(path)
    stream = f" of the inflated {COMPRESSIONS[codec]} stream" if codec in COMPRESSIONS else ""
    return f"{printable(path)}: record {number} at byte offset {offset}{stream}"


def _other_kind_of_file(store: Store, path: str, fault: Fault, framing: Framing) -> str | None:
    at_start = fault.offset == 0 or fault.code == lib.UP_FAULT_STREAM_DATA
    if not at_start or fault.code not in _FIRST_FRAME_FAULTS:
        return None
    with suppress(OSError, zlib.error):
        head = store.read(path, 0, 4096)
        # Some text starts like a zlib stream.
        if fault.codec in COMPRESSIONS and sniff.describe_file(head) != "a text file":
            if fault.code not in (lib.UP_FAULT_LENGTH_CRC, lib.UP_FAULT_CUT_HEADER):
                return None
            head = zlib.decompressobj(32 + zlib.MAX_WBITS).decompress(head, 512)
        return sniff.describe_file(head[:512], framing)
    return None


def _was_copied_as_text(store: Store, path: str, fault: Fault) -> bool:
    if fault.code in (lib.UP_FAULT_CHANGED, lib.UP_FAULT_TOO_LONG, lib.UP_FAULT_BETWEEN_DAMAGE):
        return False
    with suppress(OSError):
        if fault.codec in COMPRESSIONS:
            return mangling.is_text_copy_of_binary(store.read(path, 0, 1 << 16))
        head = store.read(path, fault.offset, 24)
        size = mangling.frame_bytes(head) or mangling.frame_bytes(head.replace(b"\r\n", b"\n"))
        if size or b"\n" in head or b"\r" in head:
            wanted = min(2 * (size or 1 << 16) + 24, mangling.WINDOW_BYTES)
            return mangling.has_converted_line_endings(store.read(path, fault.offset, wanted))
    return False


def index_mismatch(idx_path: str | None) -> str:
    if idx_path is None:
        return "the records here don't match the cached index, which is stale: touch the file"
    return (
        f"the records here don't match the index {printable(idx_path)}, which is stale or for "
        "another file: make it again, or leave index= out"
    )


def _damage(fault: Fault, store: Store, path: str, limit: int, idx_path: str | None) -> str:
    if fault.code == lib.UP_FAULT_INDEX:
        return index_mismatch(idx_path)
    if fault.container == Framing.TAR and fault.code in tar_faults.DAMAGE:
        return tar_faults.DAMAGE[fault.code].format(place=fault.offset + fault.size)
    cause = _DAMAGE[fault.code].format(
        size=fault.size, limit=limit, codec=COMPRESSIONS.get(fault.codec)
    )
    if _was_copied_as_text(store, path, fault):
        return _TEXT_COPY
    if fault.offset == 0 and fault.code == lib.UP_FAULT_LENGTH_CRC:
        return f"{cause}, so this is not a TFRecord file, or its start is damaged"
    is_cut = lib.UP_FAULT_CUT_HEADER <= fault.code <= lib.UP_FAULT_CUT_CRC
    if is_cut and fault.codec not in COMPRESSIONS:
        with suppress(OSError):
            # It was an extent that ended there, not the file.
            if fault.offset + 16 + fault.size <= store.status(path).size:
                mismatch = index_mismatch(idx_path)
                return f"the record runs into the next one: it is damaged, or {mismatch}"
    if fault.code == lib.UP_FAULT_CUT_PAYLOAD and fault.size > limit:
        return f"{cause}, which is also more than max_record_bytes={limit}"
    return cause


def nearest(key: str, names: Collection[str]) -> list[str]:
    """The names that look most like this one, the closest first."""
    recased = [name for name in names if name.casefold() == key.casefold()]
    return list(dict.fromkeys(recased + difflib.get_close_matches(key, names)))


def missing_key(key: str, record: dict[str, Any] | None, sequence: bool | None = None) -> str:
    """Why a key wasn't found in this record. `sequence` says where it was looked for."""
    if record is None or not all(name.isprintable() for name in record):
        return NOT_AN_EXAMPLE
    if key in record and sequence is not None and isinstance(record[key], FeatureList) != sequence:
        if sequence:
            return f"key {key!r} is a plain feature, not a feature list: leave SequenceFeature out"
        return f"key {key!r} is a feature list: read it with SequenceFeature"
    if key in record:
        return f"key {key!r} has no value; a default_value would stand in for it"
    names = sorted(record)
    listed = ", ".join(map(repr, names[:60]))
    if len(names) > 60:
        listed += ", ..."
    guess = "".join(f" (did you mean {name!r}?)" for name in nearest(key, names)[:1])
    if not names:
        advice = "is it one for ProtoPipe or RecordPipe?"
        return f"key {key!r} is missing, and the record has no keys; {advice}"
    return f"key {key!r} is missing{guess}; the record's keys are {listed}"


def _wrong_kind(field: Field, found: int) -> str:
    if field.hidden:
        return f"holds {_KINDS[found]}, so it can't give a size in a RawFeature's shape"
    if field.ids:
        return "holds floats, but an IdFeature reads strings or integers"
    wanted = "bytes" if field.raw else getattr(field.dtype, "__name__", str(field.dtype))
    advice = {
        lib.UP_KIND_BYTES: "RawFeature reads bytes as a tensor, and ImageFeature decodes an image",
        lib.UP_KIND_FLOAT: "read it with FixedLenFeature or VarLenFeature and torch.float32",
        lib.UP_KIND_INT64: "read it with FixedLenFeature or VarLenFeature and torch.int64",
    }
    return f"holds {_KINDS[found]}, but {wanted} was asked for; {advice[found]}"


def _as_bytes(field: Field) -> str:
    """The spec that reads a field of texts without decoding them."""
    arguments = f"{field.shape}, bytes"
    if field.default is not None:
        arguments += ', default_value=b""'
    if field.key_axis:
        arguments += ", key=[...]"
    elif field.key != field.name and not field.key.startswith(f"{field.name}/"):
        arguments += f", key={field.key!r}"
    spec = f"FixedLenFeature({arguments})"
    spec = f"VarLenFeature({spec})" if field.varying else spec
    return f"SequenceFeature({spec})" if field.sequence else spec


def _unknown_id(fault: Fault, stored: Any) -> str:
    if isinstance(stored, FeatureList):
        stored = stored[fault.step] if fault.step >= 0 else None
    if stored is None:
        value = "a value"
    else:
        word = stored[fault.found]
        value = repr(word[:200]) if isinstance(word, bytes) else str(int(word))
    return f"holds {value}, which isn't in the vocabulary; with buckets=1 such values share an id"


def _wrong_value(fault: Fault, field: Field, stored: Any) -> str:
    """`stored` is what the record has under the key at fault, if that can be told."""
    elements = abs(math.prod(field.shape or ()))
    if fault.code == lib.UP_FAULT_KIND:
        return _wrong_kind(field, fault.found)
    if fault.code == lib.UP_FAULT_RANGE:
        return f"holds the value {fault.found}, which doesn't fit {field.dtype}"
    if fault.code == lib.UP_FAULT_FLOAT_RANGE:
        (value,) = struct.unpack("<f", struct.pack("<I", fault.found))
        return f"holds the value {value:g}, which doesn't fit {field.dtype}"
    if fault.code == lib.UP_FAULT_UNKNOWN_ID:
        return _unknown_id(fault, stored)
    if fault.code == lib.UP_FAULT_NOT_NUMBER:
        return tar_faults.not_a_number(fault, field, stored[0])
    if fault.code == lib.UP_FAULT_NOT_TEXT:
        return (
            f"holds a value that is not UTF-8 text, from its byte {fault.found} on; "
            f"features={{{field.name!r}: {_as_bytes(field)}}} reads it as it is"
        )
    if fault.code == lib.UP_FAULT_RAGGED:
        return "has steps of different lengths; use SequenceFeature(VarLenFeature(...))"
    if fault.code == lib.UP_FAULT_RAW_SIZE and isinstance(field.dtype, torch.dtype):
        size = elements * field.dtype.itemsize
        return f"holds {fault.found} bytes, but shape {field.shape} of {field.dtype} takes {size}"
    if field.varying:
        return f"holds {fault.found} values, which isn't a multiple of shape {field.shape}"
    is_single = field.raw or field.encoded or field.packed or field.ids
    wanted = "one" if is_single else f"shape {field.shape}"
    return f"holds {fault.found} values, not {wanted}; VarLenFeature reads any number"


def _field_cause(fault: Fault, field: Field, record: dict[str, Any] | None, limit: int) -> str:
    if field.packed and fault.code >= lib.UP_FAULT_NOT_TENSOR:
        return unpacking_cause(fault, field, record, limit)
    key = field.keys[fault.key]
    subject = f"key {key!r}" + (f", step {fault.step}," if fault.step >= 0 else "")
    if fault.code == lib.UP_FAULT_NOT_EXAMPLE:
        return f"{subject} is malformed, so {NOT_AN_EXAMPLE}"
    if fault.code != lib.UP_FAULT_MISSING:
        return f"{subject} {_wrong_value(fault, field, (record or {}).get(key))}"
    if fault.step >= 0:
        return f"{subject} has no value; a default_value would stand in for it"
    return missing_key(key, record, None if field.loose else field.sequence)


def _sample_cause(fault: Fault, schema: Schema, limit: int) -> str:
    sample = parse_one(fault.payload or b"", Framing.TAR)
    assert sample is not None
    name = sample["__key__"][0].decode(errors="backslashreplace")
    field = schema.fields[fault.column]
    if fault.code == lib.UP_FAULT_MISSING:
        cause = missing_key(field.keys[fault.key], {printable(key): None for key in sample})
        return f"in the sample {name!r}, {cause}. {tar_faults.ADJACENT}"
    if fault.code >= lib.UP_FAULT_NOT_TENSOR:
        record = tar_faults.by_keys(sample, schema.fields)
    else:
        record = tar_faults.by_keys(sample, [replace(field, hidden=False)])
    return f"in the sample {name!r}, {_field_cause(fault, field, record, limit)}"


def _parse_cause(fault: Fault, schema: Schema | ProtoSchema | None, limit: int) -> str:
    if isinstance(schema, ProtoSchema):
        return proto_cause(fault, schema, limit)
    if fault.code == lib.UP_FAULT_DEPTH:
        return "it nests unknown groups more than 100 deep"
    if schema is None or fault.column < 0:
        return NOT_AN_EXAMPLE
    if fault.container == Framing.TAR:
        return _sample_cause(fault, schema, limit)
    return _field_cause(fault, schema.fields[fault.column], parse_one(fault.payload or b""), limit)


def to_error(
    fault: Fault,
    store: Store,
    path: str,
    limit: int,
    schema: Schema | ProtoSchema | None = None,
    idx_path: str | None = None,
) -> Exception:
    if fault.code == lib.UP_FAULT_OS:
        return store.os_error(path, fault.size, fault.offset)
    where = place(path, fault.container, fault.codec, fault.number, fault.offset)
    if fault.code == lib.UP_FAULT_REPEATED_MEMBER:
        return CorruptRecordError(f"{where}: {tar_faults.repeated_member(fault)}")
    if fault.code >= lib.UP_FAULT_NOT_EXAMPLE:
        return ParseError(f"{where}: {_parse_cause(fault, schema, limit)}")
    framing = Framing.TAR if fault.container == Framing.TAR else Framing.TFRECORD
    if other := _other_kind_of_file(store, path, fault, framing):
        return WrongFormatError(f"{where}: this is not a {framing.noun}: it is {other}")
    return CorruptRecordError(f"{where}: {_damage(fault, store, path, limit, idx_path)}")
