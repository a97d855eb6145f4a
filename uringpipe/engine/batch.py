"""A native batch, and the Python objects that take over its memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from uringpipe.columns import BytesColumn, bytes_over
from uringpipe.engine.framing import Framing
from uringpipe.engine.library import PLAIN, RECORD, ffi, lib
from uringpipe.engine.pool import adopt, keeping, tensor_over
from uringpipe.plan.lanes import Bookmark, Lane


@dataclass(frozen=True)
class Fault:
    """See `up_fault` and `up_record` in uringpipe.h."""

    code: int
    file: int
    offset: int
    number: int
    slot: int
    size: int
    container: int
    codec: int
    column: int
    key: int
    step: int
    found: int
    lost_bytes: int
    payload: bytes | None


def _copy_fault(fault: Any) -> Fault:
    record = fault.record
    is_parse_fault = record.fault >= lib.UP_FAULT_NOT_EXAMPLE
    return Fault(
        code=record.fault,
        file=record.file,
        offset=record.offset,
        number=record.number,
        slot=record.slot,
        size=record.size,
        container=record.container,
        codec=record.codec,
        column=fault.column,
        key=fault.key,
        step=fault.step,
        found=fault.found,
        lost_bytes=record.lost_bytes,
        payload=bytes(ffi.buffer(record.data, record.size)) if is_parse_fault else None,
    )


def take(array: Any) -> Any:
    """Move an array's memory out of its batch, so that each is freed without the other."""
    buffer = array.buffer
    array.buffer = ffi.NULL
    return adopt(buffer, array.data, array.size) if buffer else b""


def take_tensor(array: Any, dtype: torch.dtype, shape: Sequence[int] = (-1,)) -> torch.Tensor:
    return tensor_over(take(array), dtype, shape)


def new_holder() -> Any:
    """A place for a native batch, which frees it."""
    return ffi.gc(ffi.new("up_batch **"), lib.up_batch_free_in)


class Batch:
    def __init__(self, holder: Any) -> None:
        self._holder = holder
        self.native = native = holder[0]
        self.rows: int = native.rows
        self.slots: int = native.slots
        self.failed: bool = native.failed
        self.faults = [_copy_fault(native.faults[i]) for i in range(native.fault_count)]

    def places(self) -> NDArray[np.void]:
        """An `up_record` for each row."""
        memory = ffi.buffer(self.native.records, self.rows * RECORD.itemsize)
        return np.frombuffer(bytes(memory), RECORD)

    def after_last_row(self) -> tuple[int, int, int, int]:
        """The slot, file, number and offset that follow it. The offset is 0 if it is compressed."""
        last = self.native.records[self.rows - 1]
        end = last.offset + last.size + Framing(last.container).frame_bytes
        return last.slot + 1, last.file, last.number + 1, end if last.codec == PLAIN else 0

    def bookmark(self, after: int) -> Bookmark | None:
        """That of its first window, if that began after more than this many records."""
        found = self.native.bookmark
        if found.records <= after:
            return None
        lanes = tuple(Lane(at.extent, at.taken, at.offset, at.number) for at in found.lanes)
        return Bookmark((), found.records, lanes, found.window, found.lane, found.turn_bytes)

    def lacks(self, column: int) -> bool:
        """Whether one of this column's keys was in no record."""
        return bool(self.native.outputs[column].lacks_key)

    def take_bytes(self, output: Any) -> BytesColumn:
        spans = np.frombuffer(take(output.values), np.int64)
        starts = spans[::2] - int(ffi.cast("intptr_t", output.reach.data))
        if output.bytes.buffer:
            data = take(output.bytes)
        else:
            # One view reaches over all the read buffers. Only the spans within it are ever read.
            data = ffi.buffer(keeping(output.reach.data, self._holder), output.reach.size)
        return bytes_over(data, starts, starts + spans[1::2])

    def take_payloads(self, part: int = 0) -> BytesColumn:
        """The records of an engine that has no schema."""
        return self.take_bytes(self.native.outputs[part])
