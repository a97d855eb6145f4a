"""Turns what a user passes as `files` into a list of paths."""

import errno
import glob
import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, TypeVar

import numpy as np

from uringpipe.columns import Ints, offsets_of
from uringpipe.plan.shard_names import braced_names, sharded_names

T = TypeVar("T")

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:(//|:)")
_NOTES = (".json", ".txt", ".md", ".csv", ".pbtxt")
_INDEXES = (".crc", ".idx", ".index", ".tfindex")

# What Spark, Hadoop, Hive and Delta Lake leave beside their output: markers, and work folders.
_JOB_LEFTOVERS = re.compile(
    r"_(SUCCESS|FAILURE|temporary|logs|metadata|common_metadata|spark_metadata|delta_log|_magic"
    r"|(started|committed)_(vacuum)?\d+|(task_)?tmp\..*|distcp_logs.*)|.*(_\$folder\$|\._COPYING_)",
    re.DOTALL,
)

# Gives the files that one path, directory or pattern stands for.
Expand = Callable[[str], list[str]]


def is_hidden(name: str) -> bool:
    return name.startswith(".") or bool(_JOB_LEFTOVERS.fullmatch(name))


def is_hidden_from_arrow(name: str) -> bool:
    return name.startswith((".", "_"))


def is_note(name: str) -> bool:
    """Whether this is a file that describes a data set, and holds none of it."""
    return name.startswith(("README", "LICENSE")) or name.endswith((*_NOTES, ".spec"))


def is_data(name: str) -> bool:
    """Whether a directory or a glob should include this name among its shards."""
    return not (is_hidden(name) or is_note(name) or name.endswith((*_INDEXES, ".tfidx")))


def is_parquet_data(name: str) -> bool:
    return is_data(name) and not is_hidden_from_arrow(name)


def was_data(name: str) -> bool:
    """The rule that some saved states were made under, in place of the two above."""
    return not (
        name.startswith((".", "_", "README", "LICENSE")) or name.endswith(_NOTES + _INDEXES)
    )


def is_url(name: str) -> bool:
    return bool(_URL.match(name))


def not_found(path: str, cause: str = os.strerror(errno.ENOENT)) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, cause, path)


def names_in(files: Any) -> Iterator[str]:
    """The strings in a path or a collection of paths."""
    if isinstance(files, str | bytes | os.PathLike):
        yield os.fsdecode(files)
    elif hasattr(files, "read") and hasattr(files, "close"):
        raise TypeError("files must be paths, not an open file: pass its name")
    elif isinstance(files, Iterable):
        for item in sorted(files) if isinstance(files, set | frozenset) else files:
            if not isinstance(item, str | bytes | os.PathLike):
                raise TypeError(f"files must hold paths, not {type(item).__name__}")
            if "\0" in os.fsdecode(item):
                raise TypeError(f"files must hold paths, not a file's contents: {item!r:.40}")
            yield os.fsdecode(item)
    else:
        raise TypeError(f"files must be a path, a list or a datapipe, not {type(files).__name__}")


@dataclass(frozen=True)
class Lister:
    """The rules for one kind of pipe: which names are data, and whether folders are entered."""

    wanted: Callable[[str], bool] = is_data
    recursive: bool = False
    hides: Callable[[str], bool] = is_hidden  # a folder
    hides_in_globs: bool = True  # whether a wildcard also passes over such folders on its way

    def in_directory(self, path: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
        if (real := os.path.realpath(path)) in above:
            return
        with os.scandir(path) as scan:
            entries = sorted(scan, key=lambda entry: entry.name)
        for entry in entries:
            if entry.is_dir():
                if self.recursive and not self.hides(entry.name):
                    yield from self.in_directory(entry.path, above | {real})
            elif self.wanted(entry.name):
                yield entry.path if entry.is_file() else _regular(entry.path)

    def _glob(self, pattern: str) -> Iterator[str]:
        # A folder that exists is meant as it is spelt, even with a bracket in its name.
        folder = os.path.dirname(pattern)
        while folder and not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        escaped = glob.escape(folder) + pattern[len(folder) :]
        spelt_out = PurePath(pattern).parts
        for path in sorted(glob.glob(escaped, recursive=True)):
            *passed, name = PurePath(path[len(folder) :].lstrip("/")).parts or ("",)
            if self.hides_in_globs and any(self.hides(p) and p not in spelt_out for p in passed):
                continue
            if not os.path.isdir(path):
                if self.wanted(name):
                    yield _regular(path)
            elif "**" not in pattern and not self.hides(name):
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
        elif (shards := sharded_names(path)) and (os.path.lexists(shards[0]) or "{" not in path):
            return list(map(_regular, shards))
        elif glob.has_magic(path):
            found, cause = list(self._glob(path)), "No data files match this pattern"
        elif braced_names(path):
            found, cause = [], ""
        else:
            return [_regular(path)]
        if not found and (names := braced_names(path)):
            return [file for each in names for file in self.expand(each)]
        if not found:
            raise not_found(name, cause)
        return found


def siblings(path: str) -> list[str]:
    """The paths in this one's folder, spelt as it is."""
    folder, slash, _ = path.rpartition("/")
    with suppress(OSError):
        return [folder + slash + name for name in os.listdir(folder + slash or ".")]
    return []


def _regular(path: str) -> str:
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise ValueError(f"{path!r} is not a regular file; pipes and devices can't be read")
    return path


class PathList:
    """Millions of paths in two allocations, which forked workers share without copying."""

    def __init__(self, paths: Iterable[str], folder: str | None = None) -> None:
        encoded = [os.fsencode(path) for path in paths]
        if not encoded:
            raise ValueError("files is empty")
        self._joined = b"".join(encoded)
        self._offsets = offsets_of([len(path) for path in encoded])
        self.folder = folder or os.getcwd()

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
        return [path if is_url(path) else os.path.join(self.folder, path) for path in self.all()]


def fingerprint(paths: list[str], *facts: bytes) -> str:
    """Tells data sets apart by their names within their folder, and by facts about the contents."""
    folder = len(os.path.commonprefix(paths).rpartition("/")[0])  # noqa: RUF071 (URLs too)
    digest = hashlib.sha256()
    for part in (*(os.fsencode(path[folder:].lstrip("/")) for path in paths), *facts):
        digest.update(len(part).to_bytes(8, "little") + part)
    return digest.hexdigest()[:32]


def spread(items: Sequence[T], count: int) -> Sequence[T]:
    """At most this many of the items, from all over."""
    return items[:: max(1, -(-len(items) // count))]


def sample_contents(paths: Sequence[str], count: int = 8) -> bytes:
    """The two ends of a few files, for sets whose names and sizes are alike."""
    samples = []
    for path in spread(paths, count):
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
