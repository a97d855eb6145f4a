"""Keeps the cache within its bounds, by removing the oldest files that no running job uses."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress

from uringpipe.cache.folder import COPIES, LEASES, cache_folder, our_files
from uringpipe.cache.lease import leased_names

_BOUND_VARIABLE = "URINGPIPE_INDEX_BYTES"
_DEFAULT_BYTES = 16 << 30

_bytes_until_trim: dict[str, int] = {}  # by cache folder, for this process


def evict(
    cache: str, paths: Iterable[str], bound: int, cost: Callable[[str, os.stat_result], int]
) -> int:
    """Remove some of these files until their costs add up to the bound. Returns the new total."""
    files = []
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)
            files.append((max(status.st_atime, status.st_mtime), path, cost(path, status)))
    total = sum(own for _, _, own in files)
    leased = leased_names(cache)
    for _, path, own in sorted(files):
        if total <= bound:
            break
        folder, name = os.path.split(path)
        published_name = ".".join(name.split(".")[:3])  # a draft is leased by the name it will get
        if published_name not in leased and os.path.basename(folder) not in leased:
            with suppress(OSError):
                os.unlink(path)
                total -= own
    return total


def keep_newest(folder: str, count: int) -> None:
    """Evict all but this many files from one folder of the cache."""
    if len(paths := list(our_files(folder))) > count:
        evict(cache_folder(), paths, count, lambda *_: 1)


def _disk_bytes(path: str, status: os.stat_result) -> int:
    return max(status.st_size, status.st_blksize)


def _bound_bytes() -> int:
    given = os.environ.get(_BOUND_VARIABLE) or str(_DEFAULT_BYTES)
    if not given.isdecimal():
        raise ValueError(f"{_BOUND_VARIABLE} must be a number of bytes, not {given!r}")
    return int(given)


def note_written(path: str, status: os.stat_result) -> None:
    """Trim the indexes and entry points at a process's first write, and now and then after it.

    The next trim comes after a sixteenth of the bound has been written, plus whatever this one had
    to leave over the bound. So all the trims together look at each file only a few times.
    """
    cache = cache_folder()
    bound = _bound_bytes()
    size = _disk_bytes(path, status)
    _bytes_until_trim[cache] = _bytes_until_trim.get(cache, 0) - size
    if _bytes_until_trim[cache] < 0:
        # Copies of remote files have a bound of their own.
        others = (other for other in our_files(cache, but=(LEASES, COPIES)) if other != path)
        total = size + evict(cache, others, bound - size, _disk_bytes)
        _bytes_until_trim[cache] = bound // 16 + max(0, total - bound)
