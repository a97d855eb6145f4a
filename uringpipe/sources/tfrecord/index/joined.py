"""The joined index: one cache file, and so one memory map, for all the files of a data set.

It is a copy of their cache entries or of a portable index. Its words check themselves as an
entry's do, so those that haven't been copied yet read as damaged, and any process may write them.
docs/architecture.md describes its format.
"""

import os
import secrets
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np

from uringpipe.arrays import Ints, offsets_of
from uringpipe.engine.library import PLAIN
from uringpipe.engine.mapped import map_words, read_words
from uringpipe.plan.keys import Words
from uringpipe.sources.tfrecord.index import cache

VERSION = 1
_MAGIC = b"UPJOINED"
# Magic, version, files, and the digests of their state and of the portable index.
_HEADER = struct.Struct("<8sII32s32s")
_HEADER_BYTES = _HEADER.size + 8
COLUMNS = 4  # a file's summary, and whether that came from a portable index
# A data set that grows gets a new list of files each time, so the old lists' indexes must go.
_KEPT_WITH_ONE_FIRST_FILE = 8


def path_for(real_names: list[str], kind: str) -> str:
    first, name = cache.digest(real_names[:1]), cache.digest([kind, *real_names])
    return os.path.join(cache.folder(), "joined", first, f"{name}.v{VERSION}.joined")


def _header(state: str, portable: str, table: bytes) -> bytes:
    count = len(table) // (8 * COLUMNS)
    fields = _HEADER.pack(_MAGIC, VERSION, count, state.encode(), portable.encode())
    return fields + struct.pack("<Q", zlib.crc32(table, zlib.crc32(fields)))


def _remove_oldest(folder: str) -> None:
    with suppress(OSError), os.scandir(folder) as found:
        oldest_first = sorted(found, key=lambda entry: entry.stat().st_mtime_ns)
        for entry in oldest_first[:-_KEPT_WITH_ONE_FIRST_FILE]:
            os.unlink(entry.path)


class Joined:
    """Where the file can't be written, the words are kept in memory instead."""

    def __init__(self, path: str, table: Ints, portable: str) -> None:
        self._path, self.table, self.portable = path, table, portable
        self._starts = offsets_of(np.where(table[:, 0] == PLAIN, table[:, 1], 0))
        self.word_count = int(self._starts[-1])
        self._first_byte = _HEADER_BYTES + table.nbytes
        self._file_bytes = self._first_byte + 8 * self.word_count
        self._words: Words = np.zeros(0, np.uint64)
        self._mapped: os.stat_result | None = None

    def _map(self, descriptor: int) -> None:
        self._words = map_words(descriptor, self._first_byte, self.word_count)
        self._mapped = os.fstat(descriptor)

    def _move_to_memory(self) -> None:
        self._words, self._mapped = np.zeros(self.word_count, np.uint64), None

    @classmethod
    def open(cls, path: str, state: str, files: int) -> "Joined | None":
        """None if it is missing, stale or damaged."""
        with suppress(OSError, ValueError, struct.error), open(path, "rb") as file:
            header, table = file.read(_HEADER_BYTES), file.read(8 * COLUMNS * files)
            portable = _HEADER.unpack_from(header)[4].rstrip(b"\0").decode()
            if header == _header(state, portable, table):
                joined = cls(path, np.frombuffer(table, "<i8").reshape(files, COLUMNS), portable)
                if os.fstat(file.fileno()).st_size == joined._file_bytes:
                    joined._map(file.fileno())
                    return joined
        return None

    @classmethod
    def create(cls, path: str, state: str, table: Ints, portable: str) -> "Joined":
        """With no word copied yet."""
        joined, data = cls(path, table, portable), table.astype("<i8").tobytes()
        temporary = f"{path}.{secrets.token_hex(8)}.tmp"
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(temporary, "x+b") as file:
                file.write(_header(state, portable, data) + data)
                file.truncate(joined._file_bytes)
                joined._map(file.fileno())
            os.replace(temporary, path)
            _remove_oldest(os.path.dirname(path))
        except OSError:
            joined._move_to_memory()
        finally:
            with suppress(OSError):
                os.unlink(temporary)
        return joined

    @property
    def is_stored(self) -> bool:
        return self._mapped is not None

    def read(self, files: Ints, numbers: Ints) -> Words:
        words = self._words  # held, as another thread may replace it
        return read_words(words.ctypes.data + 8 * (self._starts[files] + numbers))

    def _open_to_write(self) -> int | None:
        """No descriptor is held between writes, so the path may lead to a newer file by now."""
        if mapped := self._mapped:
            with suppress(OSError):
                descriptor = os.open(self._path, os.O_WRONLY)
                if os.path.samestat(os.fstat(descriptor), mapped):
                    return descriptor
                os.close(descriptor)
            self._move_to_memory()
        return None

    def _write(self, descriptor: int | None, start: int, words: Words) -> None:
        if descriptor is not None and self._mapped:
            try:
                data, at = words.tobytes(), self._first_byte + 8 * start
                while data:
                    written = os.pwrite(descriptor, data, at)
                    data, at = data[written:], at + written
                return
            except OSError:
                self._move_to_memory()
        self._words[start : start + len(words)] = words

    def copying(self, found: Iterable[tuple[int, Words]]) -> Iterator[tuple[int, Words]]:
        """Keep each of these files' words, and pass them on."""
        descriptor = self._open_to_write()
        try:
            for file, words in found:
                self._write(descriptor, int(self._starts[file]), words)
                yield file, words
        finally:
            if descriptor is not None:
                os.close(descriptor)
