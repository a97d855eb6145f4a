"""The index cache: a small file for each data file. docs/architecture.md describes its format."""

import fcntl
import hashlib
import os
import secrets
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from uringpipe.arrays import Ints
from uringpipe.engine.library import PLAIN
from uringpipe.engine.mapped import map_words
from uringpipe.plan.keys import Words, hashed
from uringpipe.sources.tfrecord.index.scan import Scanned, Summary
from uringpipe.storage.network.copies import cache_folder
from uringpipe.storage.store import Status

VERSION = 1
_MAGIC = b"UPINDEX\0"
_HEADER = struct.Struct("<8sIIqqqq")
_HEADER_BYTES = _HEADER.size + 8
_OFFSET_BITS = np.uint64(48)
_MAPPED_BYTES = 4096

# Entries that couldn't be written, by name: each is a header and its words.
_unwritten: dict[str, tuple[bytes, Words]] = {}


def folder() -> str:
    return cache_folder()


def all_written() -> bool:
    return not _unwritten


def digest(parts: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:32]


def _seal(offsets: Ints, numbers: Ints) -> Words:
    """Each word checks itself, so damage is found without reading more than is used."""
    words: Words = (hashed(numbers, offsets) << _OFFSET_BITS) | offsets.astype(np.uint64)
    return words


def words_of(scanned: Scanned) -> Words:
    return _seal(scanned.offsets, np.arange(len(scanned.offsets)))


def unseal(words: Words, numbers: Ints) -> tuple[Ints, Ints]:
    """The offsets in these words, and which of the words are damaged."""
    offsets = (words & np.uint64((1 << int(_OFFSET_BITS)) - 1)).astype(np.int64)
    return offsets, np.flatnonzero((_seal(offsets, numbers) != words) | (offsets < numbers))


def _words_in(file: BinaryIO, count: int, mapped: bool) -> Words:
    if mapped and _HEADER_BYTES + 8 * count > _MAPPED_BYTES:
        with suppress(OSError):  # being out of maps is no reason to scan
            return map_words(file.fileno(), _HEADER_BYTES, count)
    return np.frombuffer(file.read(), np.uint64, count)


@dataclass(frozen=True)
class Found:
    summary: Summary
    words: Words | None


@dataclass(frozen=True)
class Entry:
    """Where one data file's index is kept, and which state of that file it must be for."""

    path: str
    data_bytes: int
    mtime_ns: int

    @classmethod
    def of(cls, cache_folder: str, real_name: str, origin: str, status: Status) -> "Entry":
        return cls(f"{cache_folder}/{digest([real_name, origin])}.v{VERSION}.index", *status)

    def _header(self, summary: Summary) -> bytes:
        fields = _HEADER.pack(_MAGIC, VERSION, *summary, self.data_bytes, self.mtime_ns)
        return fields + struct.pack("<Q", zlib.crc32(fields))

    def _parse(self, header: bytes) -> Summary:
        summary = Summary(*_HEADER.unpack_from(header)[2:5])
        if header != self._header(summary):
            raise ValueError("stale or damaged")
        return summary

    def load(self, with_words: bool, mapped: bool = True) -> Found | None:
        """None if the entry is missing, stale or damaged."""
        if self.path in _unwritten:
            header, words = _unwritten[self.path]
            with suppress(ValueError):
                return Found(self._parse(header), words)
        with suppress(OSError, ValueError, struct.error), open(self.path, "rb", 0) as file:
            summary = self._parse(file.read(_HEADER_BYTES))
            stored = summary.records if summary.codec == PLAIN else 0
            if os.fstat(file.fileno()).st_size == _HEADER_BYTES + 8 * stored:
                return Found(summary, _words_in(file, stored, mapped) if with_words else None)
        return None

    def store(self, scanned: Scanned) -> Words:
        header = self._header(scanned.summary)
        words = words_of(scanned)
        temporary = f"{self.path}.{secrets.token_hex(8)}.tmp"
        _unwritten.pop(self.path, None)
        try:
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            with open(temporary, "xb") as file:
                file.write(header)
                file.write(words.data)
            os.replace(temporary, self.path)
        except OSError:
            _unwritten[self.path] = header, words
        finally:
            with suppress(OSError):
                os.unlink(temporary)
        return words


@contextmanager
def build_lock(real_names: list[str]) -> Iterator[None]:
    """Lets one process scan a data set while the others wait. Without it, each just scans."""
    descriptor = None
    try:
        with suppress(OSError):
            os.makedirs(folder(), exist_ok=True)
            name = digest(sorted(real_names)) + ".lock"
            descriptor = os.open(os.path.join(folder(), name), os.O_RDWR | os.O_CREAT, 0o666)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        if descriptor is not None:
            # Closing alone wouldn't release it if a child was forked meanwhile.
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)
