"""Keeps the entry points into compressed files, in a cache file for each.

docs/formats.md describes its format.
"""

import os
import struct
import zlib
from contextlib import suppress
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from uringpipe.arrays import offsets_of
from uringpipe.cache.file import CacheFile, Header, Unpublished, unless_unusable
from uringpipe.cache.folder import cache_folder, digest, make_folder
from uringpipe.engine.extents import DICTIONARY_BYTES
from uringpipe.engine.library import COMPRESSIONS, INFLATE_ENTRY
from uringpipe.storage.snapshot import Snapshot

VERSION = 1
# The inflated bytes between two entry points. A dictionary is 0.8% of that.
INTERVAL_BYTES = 4 << 20

# The codec, the data file's size and time, the number of rows, and their CRC.
_HEADER = Header(b"UPINFLAT", VERSION, "IqqqI", checksum="I")
_ROW = np.dtype([("entry", INFLATE_ENTRY), ("dictionary_crc", "<i8")])


def least_file_bytes() -> int:
    """A smaller file is soon inflated from its start, and gets no cache file."""
    return INTERVAL_BYTES // 64


def folder() -> str:
    return os.path.join(cache_folder(), "inflating")


def is_writable() -> bool:
    with suppress(OSError):
        make_folder(folder())
    return os.access(folder(), os.W_OK)


class Table:
    """One file's entry points. Their dictionaries stay on disk until they are asked for."""

    def __init__(self, path: str, codec: int, rows: NDArray[np.void]) -> None:
        self._path = path
        self.codec = codec
        self._crcs = rows["dictionary_crc"]
        self.entries = rows["entry"]
        self.records = self.entries["record"].copy()
        sizes = np.minimum(self.entries["member_bytes"], DICTIONARY_BYTES)
        self._edges = _HEADER.size + offsets_of(sizes)

    def dictionary(self, number: int) -> bytes | None:
        """None if it is damaged or gone. The cache file is then removed, to be made again."""
        start, stop = self._edges[number : number + 2].tolist()
        with suppress(OSError):
            with open(self._path, "rb", 0) as file:
                data = os.pread(file.fileno(), stop - start, start)
            if len(data) == stop - start and zlib.crc32(data) == self._crcs[number]:
                return data
            os.unlink(self._path)
        return None


class InflateCache:
    """The cache files of a data set that is scanned in one way, which `cache_key` names."""

    def __init__(self, snapshot: Snapshot, cache_key: str) -> None:
        self.snapshot = snapshot
        self._cache_key = cache_key

    def path(self, file: int) -> str:
        return self.path_of(self.snapshot.store.real_name(self.snapshot.paths[file]))

    def path_of(self, real_name: str) -> str:
        name = digest([real_name, self._cache_key])
        return os.path.join(folder(), f"{name}.v{VERSION}.inflate")

    def _read_header(self, file: int, stored: BinaryIO) -> tuple[int, int, int]:
        codec, *status, count, crc = _HEADER.unpack(stored.read(_HEADER.size))
        fits = 0 <= count * _ROW.itemsize <= os.fstat(stored.fileno()).st_size - _HEADER.size
        if status != list(self.snapshot.status(file)) or codec not in COMPRESSIONS or not fits:
            raise ValueError("stale or damaged")
        return codec, count, crc

    def lacks(self, file: int) -> bool:
        """Whether a scan of this compressed file would add to the cache."""
        if self.snapshot.sizes[file] < least_file_bytes():
            return False
        with unless_unusable(), CacheFile(self.path(file)).open() as stored:
            self._read_header(file, stored)
            return False
        return True

    def load(self, file: int) -> Table | None:
        """None if the cache file is missing, stale or damaged."""
        path = self.path(file)
        with unless_unusable(), CacheFile(path).open() as stored:
            codec, count, crc = self._read_header(file, stored)
            stored.seek(-count * _ROW.itemsize, os.SEEK_END)
            data = stored.read()
            if zlib.crc32(data) == crc and (np.frombuffer(data, "<i8") >= 0).all():
                return Table(path, codec, np.frombuffer(data, _ROW))
            os.unlink(path)
        return None


class Recorder:
    """Writes what a scan finds as it comes, since it grows with the files."""

    def __init__(self, cache: InflateCache) -> None:
        self._cache = cache
        self._begun: dict[int, tuple[Unpublished, bytearray]] = {}  # with each file's rows
        self._failed: set[int] = set()

    def _is_wanted(self, file: int) -> bool:
        return file not in self._failed and self._cache.snapshot.sizes[file] >= least_file_bytes()

    def _append(self, file: int, data: bytes | bytearray) -> None:
        if file not in self._begun:
            self._begun[file] = Unpublished(self._cache.path(file)), bytearray()
            data = bytes(_HEADER.size) + data
        with self._begun[file][0].open() as out:
            out.seek(0, os.SEEK_END)
            out.write(data)

    def add(self, file: int, entry: bytes, dictionary: bytes) -> None:
        if not self._is_wanted(file):
            return
        try:
            self._append(file, dictionary)
            self._begun[file][1].extend(entry + struct.pack("<q", zlib.crc32(dictionary)))
        except OSError:
            self._failed.add(file)

    def finish(self, file: int, codec: int) -> None:
        """A file with no entry points gets a cache file too, which says that it was scanned."""
        if codec not in COMPRESSIONS or not self._is_wanted(file):
            return
        with suppress(OSError):
            rows = self._begun[file][1] if file in self._begun else b""
            self._append(file, rows)
            status = self._cache.snapshot.status(file)
            draft = self._begun[file][0]
            with draft.open() as out:
                out.write(
                    _HEADER.pack(codec, *status, len(rows) // _ROW.itemsize, zlib.crc32(rows))
                )
            draft.publish()
            del self._begun[file]

    def close(self) -> None:
        for draft, _ in self._begun.values():
            draft.discard()
