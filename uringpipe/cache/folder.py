"""Where the cache is, which files in it are ours, and who may read them.

The cache holds parts of the data itself, so it is for its owner alone. But the user may name a
folder that holds other things too, so a file is changed or removed only if its place and its name
are those of a cache file.
"""

import hashlib
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress

LEASES = "leases"
COPIES = "remote.v1"

_HASH = "[0-9a-f]{32}"
_VERSIONED = rf"{_HASH}\.v\d+\.[a-z]+(\..*\.tmp)?"
# These match a path within the cache.
_OUR_FOLDER = re.compile(
    rf"{LEASES}|inflating|(joined|images)(/{_HASH})?|{COPIES}(/[0-9a-f]{{4}})?"
)
_OUR_FILE = re.compile(
    rf"(.*/)?{_VERSIONED}|{_HASH}\.lock|{COPIES}/(ledger|[0-9a-f]{{4}}/{_HASH}(\.part)?)"
)
_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def cache_folder() -> str:
    return os.path.expanduser(os.environ.get("URINGPIPE_CACHE") or "~/.cache/uringpipe")


def digest(parts: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:32]


def make_folder(path: str) -> None:
    """As `os.makedirs`, which would give its mode only to the last of the folders."""
    if os.path.isdir(path):
        return
    if (above := os.path.dirname(path)) not in ("", path):
        make_folder(above)
    os.makedirs(path, 0o700, exist_ok=True)


def open_private(path: str, flags: int) -> int:
    """Open a file to write to it, unless it is a link or another user's."""
    if flags & os.O_CREAT:
        make_folder(os.path.dirname(path))
    descriptor = os.open(path, flags | os.O_NOFOLLOW, 0o600)
    status = os.fstat(descriptor)
    # Some mounts show one owner for every file, so only a file that anyone may write is doubted.
    if status.st_uid != os.geteuid() and status.st_mode & stat.S_IWOTH:
        os.close(descriptor)
        raise PermissionError(f"{path} belongs to another user")
    return descriptor


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        return list(entries)
    return []


def _is_our_file(entry: os.DirEntry[str], within: str) -> bool:
    return bool(_OUR_FILE.fullmatch(within + entry.name)) and entry.is_file(follow_symlinks=False)


def our_files(folder: str, within: str = "", but: tuple[str, ...] = ()) -> Iterator[str]:
    """The cache files in and below a folder, whose own path in the cache is `within`."""
    for entry in _entries(folder):
        if _is_our_file(entry, within):
            yield entry.path
        elif _OUR_FOLDER.fullmatch(within + entry.name) and entry.name not in but:
            yield from our_files(entry.path, f"{within}{entry.name}/")


def _close_to_others(path: str) -> bool:
    """False if it is another user's, or is a folder for all users, as /tmp is."""
    with suppress(OSError):
        status = os.stat(path)
        if status.st_uid == os.geteuid() and not status.st_mode & stat.S_ISVTX:
            if status.st_mode & _OTHERS:
                os.chmod(path, stat.S_IMODE(status.st_mode) & ~_OTHERS)
            return True
    return False


def _make_private(folder: str, within: str, is_link: bool) -> bool:
    """Whether the folder holds only our own files. Only then is its own mode changed."""
    is_ours = True
    for entry in _entries(folder):
        if _is_our_file(entry, within):
            is_ours &= _close_to_others(entry.path)
        elif _OUR_FOLDER.fullmatch(within + entry.name) and entry.is_dir():
            is_ours &= _make_private(entry.path, f"{within}{entry.name}/", entry.is_symlink())
        else:
            is_ours = False
    return is_ours and (is_link or _close_to_others(folder))


def keep_private(cache: str) -> None:
    """Close to other users a cache that was made without these modes, or has lost them.

    The folder of leases stands for the rest, which may be too many files to look at in each job.
    """
    with suppress(OSError):
        if not os.stat(os.path.join(cache, LEASES)).st_mode & _OTHERS:
            return
    _make_private(cache, "", is_link=False)
