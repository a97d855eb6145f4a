"""Says which files of the cache the running jobs use.

A *lease* is a file of names, on which a job holds a shared lock. The lock lives as long as a memory
map of that file does. So it takes no descriptor, is inherited by forked workers, and ends with the
job however that ends.
"""

import fcntl
import os
from collections.abc import Iterable
from contextlib import suppress

from uringpipe.cache.folder import (
    LEASES,
    cache_folder,
    digest,
    keep_private,
    open_private,
    our_files,
)
from uringpipe.machine.maps import map_words


def _lines(paths: Iterable[str]) -> str:
    """With enough line ends to make a word that can be mapped."""
    return "\n".join(sorted(map(os.path.basename, paths))) + "\n" * 8


class Lease:
    """While this is referenced, no process evicts these files, or the files in these folders.

    `is_held` is false for a cache that can't be written.
    """

    def __init__(self, paths: Iterable[str], cache: str | None = None) -> None:
        cache = cache or cache_folder()
        names = _lines(paths)
        keep_private(cache)
        self._path = os.path.join(cache, LEASES, f"{digest([names])}.v1.lease")
        self.is_held = False
        with suppress(OSError):
            while not self.is_held:
                self.is_held = self._take(names.encode())

    def _take(self, names: bytes) -> bool:
        """False if the file was removed as a dead lease before it could be locked."""
        with open(open_private(self._path, os.O_RDWR | os.O_CREAT), "r+b", 0) as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            if (status := os.fstat(file.fileno())).st_size < len(names):
                file.write(names)
            self._map = map_words(file.fileno(), 0, 1)
            return bool(status.st_nlink)

    def add(self, paths: Iterable[str]) -> None:
        """Cover these too. It raises OSError if it can't."""
        with open(open_private(self._path, os.O_WRONLY | os.O_APPEND), "ab") as file:
            file.write(_lines(paths).encode())


def leased_names(cache: str) -> set[str]:
    """The names in the live leases. The dead ones are removed."""
    names: set[str] = set()
    for path in our_files(os.path.join(cache, LEASES), f"{LEASES}/"):
        with suppress(OSError), open(path, "r+b") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                names.update(os.fsdecode(file.read()).split())
            else:
                if os.fstat(file.fileno()).st_nlink:  # or the name may be a new lease's by now
                    os.unlink(path)
    return names
