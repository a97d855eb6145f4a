"""The index cache: a small file for each data file. docs/formats.md describes its format."""

import os
from dataclasses import dataclass

import numpy as np

from uringpipe.arrays import Ints
from uringpipe.cache.file import CacheFile, Header, unless_unusable
from uringpipe.cache.folder import digest
from uringpipe.engine.library import PLAIN
from uringpipe.plan.keys import Words, hashed
from uringpipe.sources.tfrecord.index.scan import Scanned, Summary
from uringpipe.storage.store import Status

VERSION = 1
_HEADER = Header(b"UPINDEX\0", VERSION, "Iqqqq")
_OFFSET_BITS = np.uint64(48)

# Entries that couldn't be written, by name: each is a header and its words.
_unwritten: dict[str, tuple[bytes, Words]] = {}


def all_written() -> bool:
    return not _unwritten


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


@dataclass(frozen=True)
class Entry(CacheFile):
    """Where one data file's index is kept, and which state of that file it must be for."""

    data_bytes: int
    mtime_ns: int

    @classmethod
    def of(cls, cache_folder: str, real_name: str, origin: str, status: Status) -> "Entry":
        return cls(f"{cache_folder}/{digest([real_name, origin])}.v{VERSION}.index", *status)

    def _parse(self, header: bytes) -> Summary:
        *summary, data_bytes, mtime_ns = _HEADER.unpack(header)
        if (data_bytes, mtime_ns) != (self.data_bytes, self.mtime_ns):
            raise ValueError("stale")
        return Summary(*summary)

    def summary(self) -> Summary | None:
        """None if the entry is missing, stale or damaged."""
        with unless_unusable():
            if self.path in _unwritten:
                return self._parse(_unwritten[self.path][0])
            with self.open() as file:
                summary = self._parse(file.read(_HEADER.size))
                stored = summary.records if summary.codec == PLAIN else 0
                if os.fstat(file.fileno()).st_size == _HEADER.size + 8 * stored:
                    return summary
        return None

    def words(self, count: int) -> Words | None:
        """None unless it is for the file as it is, and has this many."""
        with unless_unusable():
            if self.path in _unwritten:
                header, words = _unwritten[self.path]
            else:
                with self.open() as file:
                    header, words = file.read(_HEADER.size), np.frombuffer(file.read(), np.uint64)
            if self._parse(header).records == len(words) == count:
                return words
        return None

    def store(self, scanned: Scanned) -> Words:
        header = _HEADER.pack(*scanned.summary, self.data_bytes, self.mtime_ns)
        words = words_of(scanned)
        _unwritten.pop(self.path, None)
        try:
            with self.written() as file:
                file.write(header)
                file.write(words.data)
        except OSError:
            _unwritten[self.path] = header, words
        return words
