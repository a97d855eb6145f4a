"""The copies of remote files that `cache_bytes` keeps, shared by the processes of a user.

A copy is named by a hash of its URL, in a folder that stands for the URL's folder. A job leases
such folders whole. A whole copy has the remote file's size, and its version as its time, so the
engine's check for a changed file also keeps it from reading other contents. Until then it is a
part, which `parts.py` describes.

The *ledger* is a file that holds the bytes of all copies, each counted whole from when it is begun.
Copies are begun, leased and evicted under its lock, so none is evicted once it has been leased.
"""

import hashlib
import os
import struct
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple

from uringpipe.cache.eviction import evict
from uringpipe.cache.folder import COPIES, cache_folder, digest, our_files
from uringpipe.cache.lease import Lease
from uringpipe.cache.locks import locked
from uringpipe.storage.network.parts import SUFFIX, CachedPart, Coverage, counted_bytes
from uringpipe.storage.store import Status

_MOST_REMEMBERED = 1024
# A full cache is searched for room no more often than this.
_SEARCH_PAUSE_S = 60.0
_TOTAL = struct.Struct("<q")


class Name(NamedTuple):
    folder: str
    file: str

    @classmethod
    def of(cls, folder: str, url: str) -> "Name":
        number = int.from_bytes(hashlib.sha256(os.fsencode(folder)).digest()[:2], "little")
        return cls(f"{number:04x}", digest([url]))


def _is_version(found: os.stat_result, status: Status) -> bool:
    return (found.st_size, found.st_mtime_ns) == status


class Copies:
    """No method raises: what can't be kept or found is fetched. A copy of this holds no lease."""

    def __init__(self, limit_bytes: int, cache: str | None = None) -> None:
        self.limit_bytes = limit_bytes
        self._cache = cache or os.path.abspath(cache_folder())
        self._root = os.path.join(self._cache, COPIES)
        self._ledger_path = os.path.join(self._root, "ledger")
        self._lease: Lease | None = None
        self._leased: set[str] = set()
        self._coverage: dict[str, Coverage] = {}
        self._next_search = 0.0

    def __reduce__(self) -> tuple[type, tuple[int, str]]:
        return Copies, (self.limit_bytes, self._cache)

    def _ledger(self) -> AbstractContextManager[int]:
        return locked(self._ledger_path, create=True)

    def _path(self, name: Name) -> str:
        return f"{self._root}/{name.folder}/{name.file}"

    def lease(self, folders: Iterable[str]) -> bool:
        """Keep these folders' copies while this object, or a fork of it, lives."""
        if not (new := set(folders) - self._leased):
            return True
        with suppress(OSError), self._ledger():
            if self._lease and self._lease.is_held:
                self._lease.add(new)
            else:
                self._lease = Lease(new, self._cache)
            if self._lease.is_held:
                self._leased |= new
                return True
        return False

    def whole(self, name: Name, status: Status) -> str | None:
        """The path of a whole copy of that version."""
        if name.folder in self._leased or self.lease([name.folder]):
            path = self._path(name)
            with suppress(OSError):
                return path if _is_version(os.stat(path), status) else None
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
            if _is_version(os.fstat(file.fileno()), status) and len(data) == stop - start:
                return data
        return None

    def write(self, name: Name, status: Status, start: int, data: bytes) -> None:
        if status.size > self.limit_bytes or not self.lease([name.folder]):
            return
        path = self._path(name)
        with suppress(OSError):
            if not self._add_to_part(path, status, start, data) and self._begin(name, status):
                self._add_to_part(path, status, start, data)

    def _add_to_part(self, path: str, status: Status, start: int, data: bytes) -> bool:
        """False if there is no part of this version."""
        with suppress(FileNotFoundError), locked(path + SUFFIX) as descriptor:
            if (part := self._part(descriptor, path, status)).is_current():
                part.write(start, data)
                if part.is_whole():
                    part.finish(path)
                return True
        return False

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
                    size = counted_bytes(older, os.stat(older))
                    os.unlink(older)
                    total -= size
            room = self.limit_bytes - status.size
            if total < 0 or (total > room and time.monotonic() >= self._next_search):
                total = self._make_room(room)
            fits = total <= room
            # The count comes first, so a process that is killed leaves it too high, never too low.
            os.pwrite(ledger, _TOTAL.pack(total + status.size if fits else total), 0)
            if fits:
                CachedPart.create(path + SUFFIX, status)
            return fits

    def _make_room(self, room: int) -> int:
        """Count the copies anew, and give their total after evicting.

        It frees a sixteenth more than is needed, so that the next files need no search each.
        """
        paths = set(our_files(self._root, f"{COPIES}/")) - {self._ledger_path}
        total = evict(self._cache, paths, room - self.limit_bytes // 16, counted_bytes)
        if total > room:
            self._next_search = time.monotonic() + _SEARCH_PAUSE_S
        return total
