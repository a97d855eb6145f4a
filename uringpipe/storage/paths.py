"""Paths as users give them, and long lists of them."""

import errno
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import quote

import numpy as np

from uringpipe.arrays import Ints, offsets_of
from uringpipe.errors import printable
from uringpipe.storage.network import urls

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:(//|:)")


def is_url(name: str) -> bool:
    return ":" in name and bool(_URL.match(name))


def has_url(names: Sequence[str]) -> bool:
    return ":" in "".join(names) and any(map(is_url, names))


def absolute(path: str) -> str:
    return path if is_url(path) else os.path.abspath(os.path.expanduser(path))


def path_in(folder: str, name: str) -> str:
    """`name` is spelt as a local file's is."""
    if not is_url(folder):
        return os.path.join(folder, name)
    return urls.join(folder, quote(os.fsencode(name)) if urls.Url.of(folder).is_http else name)


def folder_of(path: str) -> str:
    return urls.split(path)[0] if is_url(path) else os.path.dirname(path)


def name_in_folder(path: str) -> str:
    """The name that a local copy would have."""
    return os.path.basename(urls.plain_name(path) if is_url(path) else path)


def names_by_folder(paths: Sequence[str]) -> dict[str, list[str]]:
    """As `folder_of` and `name_in_folder` give them, and quickly enough for millions."""
    names = defaultdict(list)
    if has_url(paths):
        for path in paths:
            names[folder_of(path)].append(name_in_folder(path))
    else:
        for path in paths:
            folder, slash, name = path.rpartition("/")
            names[folder or slash].append(name)
    return names


def with_suffix(path: str, suffix: str) -> str:
    """With its last suffix replaced. A query stays at the end."""
    if not is_url(path):
        return os.path.splitext(path)[0] + suffix
    url = urls.Url.of(path)
    return url.at(os.path.splitext(url.main)[0] + suffix)


def not_found(path: str, cause: str = os.strerror(errno.ENOENT)) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, cause, printable(path) if is_url(path) else path)


def names_in(files: object) -> Iterator[str]:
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
        prefix = os.path.join(self.folder, "")
        return [path if path[:1] == "/" or is_url(path) else prefix + path for path in self.all()]
