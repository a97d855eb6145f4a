"""One file of the cache: a header that checks itself, and a write that is atomic."""

import os
import secrets
import struct
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

from uringpipe.cache import eviction
from uringpipe.cache.folder import open_private


class Header:
    """A magic word, a version, some fields, and their CRC-32. The formats are `struct`'s."""

    def __init__(self, magic: bytes, version: int, fields: str, checksum: str = "Q") -> None:
        self._start = magic, version
        self._fields = struct.Struct(f"<8sI{fields}")
        self._checksum = struct.Struct(f"<{checksum}")
        self.size = self._fields.size + self._checksum.size

    def pack(self, *values: Any, following: bytes = b"") -> bytes:
        """The checksum also covers the bytes that are given as `following`."""
        fields = self._fields.pack(*self._start, *values)
        return fields + self._checksum.pack(zlib.crc32(following, zlib.crc32(fields)))

    def unpack(self, data: bytes, following: bytes = b"") -> tuple[Any, ...]:
        """Raise ValueError if it is damaged, or of another format or version."""
        values = self._fields.unpack_from(data.ljust(self.size))[2:]
        if data != self.pack(*values, following=following):
            raise ValueError("damaged")
        return values


class Unpublished:
    """A cache file that is being written. Nobody sees it until it is published."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._own_path = f"{path}.{secrets.token_hex(8)}.tmp"
        os.close(open_private(self._own_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL))

    def open(self) -> BinaryIO:
        return open(self._own_path, "r+b")

    def publish(self) -> None:
        status = os.stat(self._own_path)
        os.replace(self._own_path, self._path)
        eviction.note_written(self._path, status)

    def discard(self) -> None:
        with suppress(OSError):
            os.unlink(self._own_path)


@dataclass(frozen=True)
class CacheFile:
    path: str

    def open(self) -> BinaryIO:
        return open(self.path, "rb", 0)

    @contextmanager
    def written(self) -> Iterator[BinaryIO]:
        """What the block writes replaces the file, unless the block raises or writes nothing."""
        draft = Unpublished(self.path)
        try:
            with draft.open() as file:
                yield file
                is_empty = not file.seek(0, os.SEEK_END)
            if not is_empty:
                draft.publish()
        finally:
            draft.discard()


def unless_unusable() -> AbstractContextManager[None]:
    """A cache file that is missing, stale or damaged is as good as none."""
    return suppress(OSError, ValueError)
