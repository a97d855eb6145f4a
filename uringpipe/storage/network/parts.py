"""A copy of a remote file that isn't whole yet.

It is a sparse file with the fetched bytes at their own offsets. After the last of them come a
header, and then a note for each range that has been written. A note is written after its bytes, so
a process that is killed, or meets a full disk, leaves no note for bytes that aren't there. A power
failure could, so the header names the boot that it was written in.
"""

import os
import secrets
import struct
import time
import zlib
from bisect import bisect_left, bisect_right
from contextlib import suppress
from functools import cache

from uringpipe.cache.folder import open_private
from uringpipe.storage.store import Status

SUFFIX = ".part"

_MAGIC = b"UPPART1\0"
_HEADER = struct.Struct("<8sqq36s12s")  # magic, size, version, boot, and a name for this file
_NOTE = struct.Struct("<qqqq")  # start, stop, the remote file's size, and a CRC-32 of those


@cache
def _boot() -> bytes:
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id", "rb") as file:
        return file.read(36)
    return secrets.token_bytes(36)


def _note(start: int, stop: int, size: int) -> bytes:
    return _NOTE.pack(start, stop, size, zlib.crc32(struct.pack("<qqq", start, stop, size)))


def counted_bytes(path: str, found: os.stat_result) -> int:
    """The size of the remote file, for a part or a whole copy."""
    if path.endswith(SUFFIX):
        with suppress(OSError, struct.error), open(path, "rb", 0) as file:
            last = os.pread(file.fileno(), _NOTE.size, max(0, found.st_size - _NOTE.size))
            start, stop, size, _ = _NOTE.unpack(last)
            if last == _note(start, stop, size):
                return int(size)
    return found.st_size


class Coverage:
    """The notes of one part that this process has read. It is used under that part's lock."""

    def __init__(self) -> None:
        self.header = b""
        self.notes = 0
        self.edges: list[int] = []  # the starts and stops of disjoint ranges, in order

    def add(self, start: int, stop: int) -> None:
        low, high = bisect_left(self.edges, start), bisect_right(self.edges, stop)
        # An edge at an odd place falls within a known range, and so is no edge.
        new = [edge for edge, place in ((start, low), (stop, high)) if place % 2 == 0]
        self.edges[low:high] = new

    def has(self, start: int, stop: int) -> bool:
        place = bisect_right(self.edges, start)
        return place % 2 == 1 and stop <= self.edges[place]


class CachedPart:
    def __init__(self, descriptor: int, status: Status, coverage: Coverage) -> None:
        self._descriptor = descriptor
        self._status = status
        self._coverage = coverage

    @staticmethod
    def create(path: str, status: Status) -> None:
        with open(path, "xb", 0, opener=open_private) as file:
            header = _HEADER.pack(_MAGIC, *status, _boot(), secrets.token_bytes(12))
            os.pwrite(file.fileno(), header + _note(0, 0, status.size), status.size)

    def _note_offset(self) -> int:
        return self._status.size + _HEADER.size + self._coverage.notes * _NOTE.size

    def is_current(self) -> bool:
        """Whether it is of this version and this boot. If so, its new notes are read."""
        size = self._status.size
        coverage = self._coverage
        header = os.pread(self._descriptor, _HEADER.size, size)
        if header[:-12] != _HEADER.pack(_MAGIC, *self._status, _boot(), b"")[:-12]:
            return False
        if header != coverage.header:
            coverage.header = header
            coverage.notes = 0
            coverage.edges = []
        unread = os.fstat(self._descriptor).st_size - self._note_offset()
        notes = os.pread(
            self._descriptor, max(0, unread - unread % _NOTE.size), self._note_offset()
        )
        for fields in _NOTE.iter_unpack(notes):
            start, stop = fields[:2]
            if start < stop and _NOTE.pack(*fields) == _note(start, stop, size):
                coverage.add(start, stop)
            coverage.notes += 1
        return True

    def read(self, start: int, stop: int) -> bytes | None:
        if not self.is_current() or not self._coverage.has(start, stop):
            return None
        data = os.pread(self._descriptor, stop - start, start)
        return data if len(data) == stop - start else None

    def write(self, start: int, data: bytes) -> None:
        stop = start + len(data)
        if self._coverage.has(start, stop) or os.pwrite(self._descriptor, data, start) < len(data):
            return
        os.pwrite(self._descriptor, _note(start, stop, self._status.size), self._note_offset())
        self.is_current()

    def is_whole(self) -> bool:
        return self._coverage.has(0, self._status.size)

    def finish(self, path: str) -> None:
        size, version = self._status
        # Where times are coarse, the part stays as it is and goes on serving ranges.
        os.utime(self._descriptor, ns=(time.time_ns(), version))
        if os.fstat(self._descriptor).st_mtime_ns == version:
            os.ftruncate(self._descriptor, size)
            os.fdatasync(self._descriptor)
            os.utime(self._descriptor, ns=(time.time_ns(), version))
            os.rename(path + SUFFIX, path)
