"""Keeps the cache within its bound, by removing the oldest files that no running job uses.

A job says what it uses in a *lease*: a file of names, on which it holds a shared lock. The lock
lives as long as a memory map of that file does. So it takes no descriptor, is inherited by forked
workers, and ends with the job however that ends.
"""

import fcntl
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from glob import escape, glob

from uringpipe.cache.folder import cache_folder, digest
from uringpipe.machine.maps import map_words

_BOUND, _DEFAULT_BYTES = "URINGPIPE_INDEX_BYTES", 16 << 30
# The folder may hold a user's own files too, and copies of remote files have a bound of their own.
_PLACES = ("*", "inflating/*", "joined/*/*", "images/*/*")
_OURS = re.compile(r"[0-9a-f]{32}\.(v\d+\.[a-z]+(\..*\.tmp)?|lock)")
_LEASE_SUFFIX = ".v1.lease"

_written: dict[str, int] = {}  # by cache folder: the bytes since this process last trimmed it


class Lease:
    """While this is referenced, no process evicts these files, or the files in these folders."""

    def __init__(self, paths: Iterable[str]) -> None:
        names = sorted(os.path.basename(path) for path in paths)
        path = os.path.join(cache_folder(), "leases", digest(names) + _LEASE_SUFFIX)
        with suppress(OSError):  # nothing is evicted from a cache that can't be written
            os.makedirs(os.path.dirname(path), exist_ok=True)
            while not self._take(path, "\n".join(names).encode() + b"\n" * 8):
                pass

    def _take(self, path: str, names: bytes) -> bool:
        """False if the file was removed as a dead lease before it could be locked."""
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b", 0) as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            if (status := os.fstat(file.fileno())).st_size < len(names):
                file.write(names)
            self._map = map_words(file.fileno(), 0, 1)
            return bool(status.st_nlink)


def _leased(folder: str) -> set[str]:
    """The names in the live leases. The dead ones are removed."""
    names: set[str] = set()
    for path in glob(f"{escape(folder)}/leases/*{_LEASE_SUFFIX}"):
        with suppress(OSError), open(path, "r+b" if os.access(path, os.W_OK) else "rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                names.update(os.fsdecode(file.read()).split())
            else:
                if os.fstat(file.fileno()).st_nlink:  # or the name may be a new lease's by now
                    os.unlink(path)
    return names


def _oldest_first(paths: Iterable[str]) -> list[tuple[float, int, str]]:
    """Each file's last use, the room that it takes, and its path."""
    found = []
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)
            size = max(status.st_size, status.st_blksize)
            found.append((max(status.st_atime, status.st_mtime), size, path))
    return sorted(found)


def _remove_unused(paths: Iterable[str], leased: set[str]) -> Iterator[str]:
    for path in paths:
        folder, name = os.path.split(path)
        draft_of = ".".join(name.split(".")[:3])
        if not {draft_of, os.path.basename(folder)} & leased:
            with suppress(OSError):
                os.unlink(path)
                yield path


def keep_newest(folder: str, count: int) -> None:
    """Evict all but this many files from one folder of the cache."""
    older = [path for _, _, path in _oldest_first(glob(f"{escape(folder)}/*"))[:-count]]
    list(_remove_unused(older, _leased(cache_folder()) if older else set()))


def _most_bytes() -> int:
    given = os.environ.get(_BOUND) or str(_DEFAULT_BYTES)
    if not given.isdecimal():
        raise ValueError(f"{_BOUND} must be a number of bytes, not {given!r}")
    return int(given)


def note_written(path: str, size: int) -> None:
    """A process trims the cache at its first write, and whenever it has added a sixteenth."""
    folder, most = cache_folder(), _most_bytes()
    _written[folder] = _written.get(folder, most) + size
    if _written[folder] < most // 16:
        return
    _written[folder] = 0
    paths = (path for place in _PLACES for path in glob(f"{escape(folder)}/{place}"))
    files = _oldest_first(each for each in paths if _OURS.fullmatch(os.path.basename(each)))
    sizes = {each: size for _, size, each in files}
    leased, excess = _leased(folder) | {os.path.basename(path)}, sum(sizes.values()) - most
    removed = _remove_unused(sizes, leased)
    while excess > 0 and (gone := next(removed, None)):
        excess -= sizes[gone]
