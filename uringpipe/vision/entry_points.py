"""The cache's files of entry points into JPEGs. docs/formats.md describes their format."""

import os
import struct
from collections.abc import Callable, Iterable
from typing import BinaryIO

import numpy as np

from uringpipe.arrays import Ints
from uringpipe.cache.file import CacheFile
from uringpipe.cache.folder import cache_folder, digest
from uringpipe.cache.lease import Lease
from uringpipe.engine import jpeg

VERSION = 1
_HEADER = struct.Struct("<8sIIQ")
_FINGERPRINT = struct.Struct("<8xQ")  # as an entry starts
_SLOTS_FOR_AN_ENTRY, _SLOT_BYTES, _SLOTS_SEARCHED = 2, 16, 32
_OFFSET_BITS = 40

# Everything that is kept for an image stays within this share of its size.
_MOST_PERCENT = 3


def _folder(key: str) -> str:
    return os.path.join(cache_folder(), "images", digest([key]))


def _name(real_name: str) -> str:
    return f"{digest([real_name])}.v{VERSION}.points"


def entry_for(image: memoryview) -> bytes:
    overhead = _HEADER.size + (_SLOTS_FOR_AN_ENTRY + 1) * _SLOT_BYTES
    return jpeg.make_entry(image, len(image) * _MOST_PERCENT // 100 - overhead)


def _table(places: dict[int, int], slots: int) -> bytes:
    """Each entry takes the first free slot from its own on. One that finds none is left out."""
    table = np.zeros((slots + _SLOTS_SEARCHED, 2), "<u8")
    for fingerprint, place in places.items():
        first = fingerprint % slots
        if len(free := np.flatnonzero(table[first : first + _SLOTS_SEARCHED, 1] == 0)):
            table[first + free[0]] = fingerprint, place
    return table[: np.flatnonzero(table[:, 1])[-1] + 1].tobytes()


def _write(file: BinaryIO, entries: Iterable[bytes]) -> None:
    places: dict[int, int] = {}
    checksums: dict[int, bytes] = {}
    file.seek(_HEADER.size)
    for entry in entries:
        (fingerprint,) = _FINGERPRINT.unpack_from(entry)
        if fingerprint not in checksums:
            checksums[fingerprint] = entry[:8]
            places[fingerprint] = len(entry) << _OFFSET_BITS | file.tell()
            file.write(entry)
        elif checksums[fingerprint] != entry[:8]:  # two images that a reader couldn't tell apart
            places.pop(fingerprint, None)
    if places:
        slots, end = _SLOTS_FOR_AN_ENTRY * len(places), file.tell()
        file.write(_table(places, slots))
        file.seek(0)
        file.write(_HEADER.pack(b"UPJPEGS", VERSION, slots, end))
    else:
        file.truncate(0)


def store(key: str, real_name: str, entries: Iterable[bytes]) -> int:
    """Replaces what is kept for one data file and key. Returns the bytes that this takes."""
    with CacheFile(os.path.join(_folder(key), _name(real_name))).written() as file:
        _write(file, entries)
        return file.seek(0, os.SEEK_END)


class PointFiles:
    """Finds the files of entry points for one key, during one pass."""

    def __init__(self, key: str) -> None:
        self._folder = _folder(key)
        self._any_exist = jpeg.INTERLEAVES and os.path.isdir(self._folder)
        self._lease = Lease([self._folder]) if self._any_exist else None
        self._paths: dict[int, bytes | None] = {}

    def __bool__(self) -> bool:
        return self._any_exist

    def of(self, files: Ints, real_name: Callable[[int], str]) -> tuple[list[bytes | None], Ints]:
        """Some paths, and for each of the data files an index into them."""
        distinct = list(dict.fromkeys(numbers := files.tolist()))
        for file in distinct:
            if file not in self._paths:
                path = os.path.join(self._folder, _name(real_name(file)))
                self._paths[file] = os.fsencode(path) if os.path.exists(path) else None
        place = {file: number for number, file in enumerate(distinct)}
        return [self._paths[file] for file in distinct], np.array(list(map(place.get, numbers)))
