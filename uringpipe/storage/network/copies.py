"""The copies of remote files that `cache_bytes` keeps, shared by the processes of a machine.

A copy is named by a hash of its URL, in a *shelf*: a directory for the URL's folder. A whole copy
has the remote file's size, and its version as its time, so the engine's check for a changed file
also keeps it from reading other contents. Until then it is a part, which `parts.py` describes.

The ledger is a file that holds the bytes of all copies, each counted whole from when it is begun.
A process that uses a shelf holds a shared lock on one byte of the ledger, which the kernel drops
when it dies. Only the shelves that nobody has locked are emptied to make room.
"""

import fcntl
import hashlib
import os
import re
import struct
import threading
import time
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from uringpipe.cache.folder import cache_folder
from uringpipe.storage.network.parts import SUFFIX, CachedPart, Coverage, locked
from uringpipe.storage.store import Status

VERSION = 1

_SHELVES = 1 << 16
_MOST_REMEMBERED = 1024
# A full cache is searched for room no more often than this.
_SEARCH_PAUSE_S = 60.0
_TOTAL = struct.Struct("<q")
_FLOCK = struct.Struct("hhqqi4x")


def _digest(text: str) -> bytes:
    return hashlib.sha256(os.fsencode(text)).digest()


class Name(NamedTuple):
    shelf: int
    file: str

    @classmethod
    def of(cls, folder: str, url: str) -> "Name":
        return cls(
            int.from_bytes(_digest(folder)[:4], "little") % _SHELVES, _digest(url).hex()[:32]
        )


def _lock_byte(descriptor: int, kind: int, shelf: int, wait: bool) -> None:
    """These locks belong to the open file, so they exclude one another within a process too."""
    command = fcntl.F_OFD_SETLKW if wait else fcntl.F_OFD_SETLK
    fcntl.fcntl(descriptor, command, _FLOCK.pack(kind, os.SEEK_SET, _TOTAL.size + shelf, 1, 0))


def _sizes_in(folder: str) -> Iterator[tuple[str, int]]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                yield entry.path, entry.stat().st_size


class Copies:
    """No method raises: what can't be kept or found is fetched. A copy of this holds no locks."""

    def __init__(self, limit_bytes: int, folder: str | None = None) -> None:
        self.limit_bytes = limit_bytes
        self._folder = folder or os.path.abspath(f"{cache_folder()}/remote.v{VERSION}")
        self._claims: int | None = None  # the descriptor that holds the locks on shelves
        self._claimed: set[int] = set()
        self._coverage: dict[str, Coverage] = {}
        self._next_search = 0.0
        self._locks: dict[int, threading.Lock] = {}

    def __reduce__(self) -> tuple[type, tuple[int, str]]:
        return Copies, (self.limit_bytes, self._folder)

    def _open_ledger(self) -> int:
        os.makedirs(self._folder, 0o700, exist_ok=True)
        return os.open(f"{self._folder}/ledger", os.O_RDWR | os.O_CREAT, 0o666)

    def _shelf(self, number: int) -> str:
        return f"{self._folder}/{number:04x}"

    def _path(self, name: Name) -> str:
        return f"{self._folder}/{name.shelf:04x}/{name.file}"

    def claim(self, shelves: Iterable[int]) -> bool:
        """Keep these shelves from being emptied while this object, or a fork of it, lives."""
        if not (new := set(shelves) - self._claimed):
            return True
        # A lock that another thread held at a fork would never be released in the child.
        with suppress(OSError), self._locks.setdefault(os.getpid(), threading.Lock()):
            if self._claims is None:
                self._claims = self._open_ledger()
                weakref.finalize(self, os.close, self._claims)
            for shelf in new:
                _lock_byte(self._claims, fcntl.F_RDLCK, shelf, wait=True)
                self._claimed.add(shelf)
                with suppress(OSError):
                    os.utime(self._shelf(shelf))
            return True
        return False

    def whole(self, name: Name, status: Status) -> str | None:
        """The path of a whole copy of that version."""
        if name.shelf in self._claimed or self.claim([name.shelf]):
            with suppress(OSError):
                found = os.stat(path := self._path(name))
                return path if (found.st_size, found.st_mtime_ns) == status else None
        return None

    def may_have(self, name: Name) -> bool:
        path = self._path(name)
        return os.access(path + SUFFIX, os.F_OK) or os.access(path, os.F_OK)

    def _part(self, descriptor: int, path: str, status: Status) -> CachedPart:
        if len(self._coverage) > _MOST_REMEMBERED:
            self._coverage = {}
        return CachedPart(descriptor, status, self._coverage.setdefault(path, Coverage()))

    def read(self, name: Name, status: Status, start: int, stop: int) -> bytes | None:
        path = self._path(name)
        with suppress(OSError), locked(path + SUFFIX) as descriptor:
            if data := self._part(descriptor, path, status).read(start, stop):
                return data
        with suppress(OSError), open(path, "rb", 0) as file:
            data = os.pread(file.fileno(), stop - start, start)
            found = os.fstat(file.fileno())
            if (found.st_size, found.st_mtime_ns) == status and len(data) == stop - start:
                return data
        return None

    def write(self, name: Name, status: Status, start: int, data: bytes) -> None:
        if status.size > self.limit_bytes or not self.claim([name.shelf]):
            return
        path = self._path(name)
        for is_first_try in (True, False):
            with suppress(OSError), locked(path + SUFFIX) as descriptor:
                if (part := self._part(descriptor, path, status)).is_current():
                    part.write(start, data)
                    if part.is_whole():
                        part.finish(path)
                    return
            with suppress(OSError):
                if not is_first_try or not self._begin(name, status):
                    return

    @contextmanager
    def _ledger(self) -> Iterator[int]:
        os.close(self._open_ledger())
        with locked(f"{self._folder}/ledger") as descriptor:
            yield descriptor

    def _begin(self, name: Name, status: Status) -> bool:
        """Make room for a copy, and put an empty part in place of any other version."""
        path = self._path(name)
        with self._ledger() as ledger:
            with suppress(FileNotFoundError), locked(path + SUFFIX) as descriptor:
                if CachedPart(descriptor, status, Coverage()).is_current():
                    return True
            if self.whole(name, status):
                return False
            stored = os.pread(ledger, _TOTAL.size, 0)
            total: int = _TOTAL.unpack(stored)[0] if len(stored) == _TOTAL.size else -1
            for older in (path, path + SUFFIX):
                with suppress(FileNotFoundError):
                    size = CachedPart.counted_bytes(older, os.path.getsize(older))
                    os.unlink(older)
                    total -= size
            room = self.limit_bytes - status.size
            if total < 0 or (total > room and time.monotonic() >= self._next_search):
                total = self._make_room(ledger, status.size)
                self._next_search = time.monotonic() + _SEARCH_PAUSE_S * (total > room)
            fits = total <= room
            # The count comes first, so a process that is killed leaves it too high, never too low.
            os.pwrite(ledger, _TOTAL.pack(total + status.size * fits), 0)
            if fits:
                os.makedirs(self._shelf(name.shelf), exist_ok=True)
                CachedPart.create(path + SUFFIX, status)
            return fits

    def _make_room(self, ledger: int, needed_bytes: int) -> int:
        """Count the copies anew, empty unused shelves from the oldest on, and give the total."""
        with os.scandir(self._folder) as entries:
            named = (entry for entry in entries if re.fullmatch("[0-9a-f]{4}", entry.name))
            shelves = sorted((entry.stat().st_mtime_ns, int(entry.name, 16)) for entry in named)
        sizes = {
            shelf: sum(CachedPart.counted_bytes(*found) for found in _sizes_in(self._shelf(shelf)))
            for _, shelf in shelves
        }
        total = sum(sizes.values())
        for shelf, size in sizes.items():
            if total + needed_bytes <= self.limit_bytes:
                break
            with suppress(OSError):
                _lock_byte(ledger, fcntl.F_WRLCK, shelf, wait=False)
                try:
                    for path, _ in list(_sizes_in(self._shelf(shelf))):
                        os.unlink(path)
                    total -= size
                    os.rmdir(self._shelf(shelf))
                finally:
                    _lock_byte(ledger, fcntl.F_UNLCK, shelf, wait=False)
        return total
