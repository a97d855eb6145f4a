"""Turns what a user passes as `files` into a list of paths."""

import errno
import glob
import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from uringpipe.columns import Ints, offsets_of

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:(//|:)")
_SHARDED = re.compile(r"(.+)@(\d+)(\.[^/]*)?")
_NOT_DATA = (".crc", ".idx", ".index", ".tfindex", ".json", ".txt", ".md", ".csv", ".pbtxt")

# Gives the files that one path, directory or pattern stands for.
Expand = Callable[[str], list[str]]


def is_hidden(name: str) -> bool:
    return name.startswith((".", "_"))


def is_data(name: str) -> bool:
    """Whether a directory or a glob should include this name among its shards."""
    return not (
        is_hidden(name) or name.startswith(("README", "LICENSE")) or name.endswith(_NOT_DATA)
    )


def is_url(name: str) -> bool:
    return bool(_URL.match(name))


def not_found(path: str, cause: str = os.strerror(errno.ENOENT)) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, cause, path)


def names_in(files: Any) -> Iterator[str]:
    """The strings in a path or a collection of paths."""
    if isinstance(files, str | bytes | os.PathLike):
        yield os.fsdecode(files)
    elif isinstance(files, Iterable):
        for item in sorted(files) if isinstance(files, set | frozenset) else files:
            if not isinstance(item, str | bytes | os.PathLike):
                raise TypeError(f"files must hold paths, not {type(item).__name__}")
            yield os.fsdecode(item)
    else:
        raise TypeError(f"files must be a path, a list or a datapipe, not {type(files).__name__}")


def sharded_names(name: str) -> list[str] | None:
    """The files that `name@N` stands for."""
    if not (match := _SHARDED.fullmatch(name)) or not 0 < int(match[2]) <= 10**6:
        return None
    count = int(match[2])
    return [f"{match[1]}-{i:05d}-of-{count:05d}{match[3] or ''}" for i in range(count)]


@dataclass(frozen=True)
class Lister:
    """The rules for one kind of pipe: which names are data, and whether folders are entered."""

    wanted: Callable[[str], bool] = is_data
    recursive: bool = False

    def in_directory(self, path: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
        if (real := os.path.realpath(path)) in above:
            return
        with os.scandir(path) as scan:
            entries = sorted(scan, key=lambda entry: entry.name)
        for entry in entries:
            if entry.is_dir():
                if self.recursive and not is_hidden(entry.name):
                    yield from self.in_directory(entry.path, above | {real})
            elif self.wanted(entry.name):
                yield entry.path if entry.is_file() else _regular(entry.path)

    def _glob(self, pattern: str) -> Iterator[str]:
        # A folder that exists is meant as it is spelt, even with a bracket in its name.
        folder = os.path.dirname(pattern)
        while folder and not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        escaped = glob.escape(folder) + pattern[len(folder) :]
        for path in sorted(glob.glob(escaped, recursive=True)):
            name = os.path.basename(path)
            if not os.path.isdir(path):
                if self.wanted(name):
                    yield _regular(path)
            elif "**" not in pattern and not is_hidden(name):
                yield from self.in_directory(path)

    def expand(self, name: str) -> list[str]:
        if is_url(name):
            raise ValueError(
                f"{name!r} is a URL, and URLs are not supported here (only ParquetPipe reads "
                "them): download the files or mount the bucket, and pass a local path"
            )
        path = os.path.expanduser(name)
        if os.path.isdir(path):
            found, cause = list(self.in_directory(path)), "No data files directly in this directory"
        elif os.path.lexists(path):
            return [_regular(path)]
        elif shards := sharded_names(path):
            return list(map(_regular, shards))
        elif glob.has_magic(path):
            found, cause = list(self._glob(path)), "No data files match this pattern"
        else:
            return [_regular(path)]
        if not found:
            raise not_found(name, cause)
        return found


def _regular(path: str) -> str:
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise ValueError(f"{path!r} is not a regular file; pipes and devices can't be read")
    return path


class PathList:
    """Millions of paths in two allocations, which forked workers share without copying."""

    def __init__(self, paths: Iterable[str]) -> None:
        encoded = [os.fsencode(path) for path in paths]
        if not encoded:
            raise ValueError("files is empty")
        self._joined = b"".join(encoded)
        self._offsets = offsets_of([len(path) for path in encoded])
        self.folder = os.getcwd()

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, file: int) -> str:
        """The path as it was given."""
        return os.fsdecode(self._joined[self._offsets[file] : self._offsets[file + 1]])

    def pick(self, files: Ints) -> list[str]:
        spans = zip(self._offsets[files].tolist(), self._offsets[files + 1].tolist(), strict=True)
        return [os.fsdecode(self._joined[start:end]) for start, end in spans]

    def all(self) -> list[str]:
        return self.pick(np.arange(len(self)))

    def absolute(self) -> list[str]:
        """The paths, whatever the working directory has become since they were listed."""
        return [os.path.join(self.folder, path) for path in self.all()]


def fingerprint(paths: list[str], *facts: bytes) -> str:
    """Tells data sets apart by their names within their folder, and by facts about the contents."""
    folder = len(os.path.commonprefix(paths).rpartition("/")[0])  # noqa: RUF071 (URLs too)
    digest = hashlib.sha256()
    for part in (*(os.fsencode(path[folder:].lstrip("/")) for path in paths), *facts):
        digest.update(len(part).to_bytes(8, "little") + part)
    return digest.hexdigest()[:32]


def sample_contents(paths: list[str]) -> bytes:
    """The two ends of a few files, for sets whose names and sizes are alike."""
    samples = []
    for path in paths[:: -(-len(paths) // 8)]:
        with open(path, "rb") as file:
            samples.append(file.read(1024))
            file.seek(max(0, file.seek(0, os.SEEK_END) - 1024))
            samples.append(file.read())
    return b"".join(samples)


@dataclass(frozen=True)
class Snapshot:
    """Files as they were when a pass began."""

    paths: list[str]
    sizes: Ints
    mtimes_ns: Ints

    @classmethod
    def take(cls, paths: list[str]) -> "Snapshot":
        stats = [os.stat(path) for path in paths]
        sizes = np.array([status.st_size for status in stats], np.int64)
        return cls(paths, sizes, np.array([status.st_mtime_ns for status in stats], np.int64))

    def is_like(self, other: "Snapshot") -> bool:
        return np.array_equal((self.sizes, self.mtimes_ns), (other.sizes, other.mtimes_ns))
