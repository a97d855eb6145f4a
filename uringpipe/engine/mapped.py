"""Memory that is mapped from files: an index that may be truncated, and shared buffers."""

import errno
import os
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uringpipe.columns import BytesColumn
from uringpipe.engine.library import ffi, lib
from uringpipe.engine.pool import keeping

# A start that failed has given back the maps of its threads and rings by the time they are counted.
_MAPS_OF_A_START = 512


def _maps_and_limit() -> tuple[int, int]:
    with open("/proc/sys/vm/max_map_count") as limit, open("/proc/self/maps", "rb") as maps:
        return sum(1 for _ in maps), int(limit.read())


def refuse_if_out_of_maps(code: int) -> None:
    """Raise if this errno comes from the limit on maps, which rings and threads both meet."""
    count = 0
    limit = _MAPS_OF_A_START + 1
    if code in (errno.ENOMEM, errno.EAGAIN):
        with suppress(OSError, ValueError):
            count, limit = _maps_and_limit()
    if count + _MAPS_OF_A_START >= limit:
        raise OSError(
            errno.ENOMEM,
            f"this process has {count:,} memory maps, and the kernel allows {limit:,}: see what "
            f"holds them in /proc/{os.getpid()}/maps, or raise the sysctl vm.max_map_count",
        )


def read_words(addresses: NDArray[np.int64]) -> NDArray[np.uint64]:
    """The word at each address. Where a mapped file was truncated, some are zero instead."""
    words = np.empty(len(addresses), np.uint64)
    source, target = (ffi.from_buffer("uint64_t[]", array) for array in (addresses, words))
    if len(words) and (code := -lib.up_read_mapped_words(source, len(words), target)):
        raise OSError(code, os.strerror(code))
    return words


def copy_array(array: NDArray[Any], memory: Any, start: int) -> None:
    """The array must be contiguous, and the memory must have room for it."""
    out, data = (ffi.from_buffer("uint8_t[]", part) for part in (memory, array))
    lib.up_copy_spans(out + start, data, [0], [array.nbytes], 1, len(memory))


def copy_values(columns: list[BytesColumn], memory: Any, start: int) -> None:
    """Lay the columns' values end to end in the memory, which must have room for them."""
    out = ffi.from_buffer("uint8_t[]", memory)
    for column in columns:
        starts = np.ascontiguousarray(column._starts)
        sizes = column._ends - column._starts
        spans = (ffi.from_buffer("int64_t[]", array) for array in (starts, sizes))
        if size := int(sizes.sum()):
            lib.up_copy_spans(
                out + start,
                ffi.from_buffer("uint8_t[]", column._data),
                *spans,
                len(sizes),
                len(memory),
            )
        start += size


class SharedBuffer:
    """This process's mapping of a buffer. uringpipe.h describes its states."""

    def __init__(self, descriptor: int) -> None:
        file_bytes = os.fstat(descriptor).st_size
        if not (handle := lib.up_shared_map(descriptor, file_bytes)):
            raise MemoryError(f"no memory for a shared buffer of {file_bytes} bytes")
        self._handle = ffi.gc(handle, lib.up_shared_release)
        self._data = lib.up_shared_data(handle)
        self.capacity: int = file_bytes - lib.UP_SHARED_HEADER_BYTES

    @classmethod
    def create(cls, descriptor: int, capacity: int) -> "SharedBuffer":
        os.ftruncate(descriptor, lib.UP_SHARED_HEADER_BYTES + capacity)
        return cls(descriptor)

    def _is(self, state: int) -> bool:
        return bool(lib.up_shared_get_state(self._handle) == state)

    @property
    def is_free(self) -> bool:
        return self._is(lib.UP_SHARED_FREE)

    @property
    def is_on_its_way(self) -> bool:
        return self._is(lib.UP_SHARED_SENT)

    @property
    def is_kept(self) -> bool:
        return self._is(lib.UP_SHARED_KEPT)

    @property
    def is_dropped(self) -> bool:
        return bool(lib.up_shared_is_dropped(self._handle))

    def drop(self) -> None:
        lib.up_shared_drop(self._handle)

    def fill(self, size: int) -> Any:
        """The sender's memory, which is good until the buffer is received."""
        lib.up_shared_mark_sent(self._handle)
        return ffi.buffer(self._data, size)

    def view(self, size: int) -> Any:
        """The receiver's memory. The buffer is free again when that is no longer referenced."""
        if not (view := lib.up_shared_view_open(self._handle)):
            raise MemoryError
        return ffi.buffer(keeping(self._data, ffi.gc(view, lib.up_shared_view_close)), size)


def count_shared_maps() -> int:
    return int(lib.up_shared_count())
