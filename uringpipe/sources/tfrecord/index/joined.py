"""The joined index: one cache file, and so one memory map, for all the files of a data set.

It is a copy of their cache entries or of a portable index. Its words check themselves as an
entry's do, so those that haven't been copied yet read as damaged, and any process may write them.
docs/formats.md describes its format.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from uringpipe.arrays import Ints, offsets_of
from uringpipe.cache.eviction import keep_newest
from uringpipe.cache.file import CacheFile, Header, unless_unusable
from uringpipe.cache.folder import cache_folder, digest
from uringpipe.engine.library import PLAIN
from uringpipe.engine.mapped import read_words
from uringpipe.machine.maps import map_words
from uringpipe.plan.keys import Words

VERSION = 1
# The number of files, and the digests of their state and of the portable index.
_HEADER = Header(b"UPJOINED", VERSION, "I32s32s")
# A file's summary, and whether that came from a portable index.
ROW = np.dtype([(name, "<i8") for name in ("codec", "records", "damaged", "is_portable")])
# A data set that grows gets a new list of files each time, so the old lists' indexes must go.
_KEPT_WITH_ONE_FIRST_FILE = 8


def path_for(real_names: list[str], kind: str) -> str:
    first = digest(real_names[:1])
    name = digest([kind, *real_names])
    return os.path.join(cache_folder(), "joined", first, f"{name}.v{VERSION}.joined")


class Joined:
    """Where the file can't be written, the words are kept in memory instead."""

    def __init__(self, path: str, table: NDArray[np.void], portable: str) -> None:
        self._path = path
        self.table = table
        self.portable = portable  # the digest of the portable index that was copied, if any
        self._starts = offsets_of(np.where(table["codec"] == PLAIN, table["records"], 0))
        self.word_count = int(self._starts[-1])
        self._first_byte = _HEADER.size + table.nbytes
        self._file_bytes = self._first_byte + 8 * self.word_count
        self._words: Words = np.zeros(0, np.uint64)
        self._mapped: os.stat_result | None = None

    def _map(self, descriptor: int) -> None:
        self._words = map_words(descriptor, self._first_byte, self.word_count)
        self._mapped = os.fstat(descriptor)

    def _move_to_memory(self) -> None:
        self._words = np.zeros(self.word_count, np.uint64)
        self._mapped = None

    @classmethod
    def open(cls, path: str, state: str, files: int) -> "Joined | None":
        """None if it is missing, stale or damaged."""
        with unless_unusable(), CacheFile(path).open() as file:
            header, table = file.read(_HEADER.size), file.read(ROW.itemsize * files)
            count, found_state, portable = _HEADER.unpack(header, table)
            if (count, found_state) == (files, state.encode()):
                portable = portable.rstrip(b"\0").decode()
                joined = cls(path, np.frombuffer(table, ROW), portable)
                if os.fstat(file.fileno()).st_size == joined._file_bytes:
                    joined._map(file.fileno())
                    return joined
        return None

    @classmethod
    def create(cls, path: str, state: str, table: NDArray[np.void], portable: str) -> "Joined":
        """With no word copied yet."""
        joined = cls(path, table, portable)
        data = table.tobytes()
        header = _HEADER.pack(len(table), state.encode(), portable.encode(), following=data)
        try:
            with CacheFile(path).written() as file:
                file.write(header + data)
                file.truncate(joined._file_bytes)
                joined._map(file.fileno())
            keep_newest(os.path.dirname(path), _KEPT_WITH_ONE_FIRST_FILE)
        except OSError:
            joined._move_to_memory()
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
                data, at = words.data.cast("B"), self._first_byte + 8 * start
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
