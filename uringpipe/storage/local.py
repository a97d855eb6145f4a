"""Finds the files that a local name stands for, and their real names."""

import os
import stat
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

from uringpipe.storage.globs import Tree, files_in, fixed_start, glob, has_wildcard
from uringpipe.storage.paths import not_found
from uringpipe.storage.rules import Rule
from uringpipe.storage.shard_names import braced_names, sharded_names

T = TypeVar("T")
U = TypeVar("U")

# To learn which of its files are links, a folder is listed if this many of them are asked about,
# and unless it holds this many times more.
_LISTED_FROM_FILES = 8
_MOST_LISTED_FOR_A_FILE = 16


def _regular(path: str) -> str:
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise ValueError(f"{path!r} is not a regular file; pipes and devices can't be read")
    return path


def _real_names_in(folder: str, names: list[str]) -> list[str]:
    """`realpath` takes a system call for each part of each path, and this takes a few in all."""
    plain: set[str] = set()
    if len(names) >= _LISTED_FROM_FILES:
        with suppress(OSError), os.scandir(folder or ".") as scan:
            listed = islice(scan, _MOST_LISTED_FOR_A_FILE * len(names))
            plain = {entry.name for entry in listed if not entry.is_symlink()}
    real = os.path.join(os.path.realpath(folder), "") if plain else ""
    return [real + name if name in plain else os.path.realpath(folder + name) for name in names]


def real_names(paths: Sequence[str]) -> list[str]:
    names: defaultdict[str, list[str]] = defaultdict(list)
    folders = []
    for path in paths:
        cut = path.rfind("/") + 1
        folders.append(path[:cut])
        names[path[:cut]].append(path[cut:])
    real = {folder: iter(_real_names_in(folder, own)) for folder, own in names.items()}
    return [next(real[folder]) for folder in folders]


class _Disk(Tree):
    """None of its coroutines ever waits, so they need no event loop."""

    def __init__(self) -> None:
        self._irregular: set[str] = set()  # what it has met that is neither a file nor a folder

    async def names(self, folder: str, prefix: str | None = None) -> list[str]:
        names = []
        # As in a shell, a pattern passes over a folder that can't be read.
        with suppress(*() if prefix is None else (OSError,)), os.scandir(folder or ".") as scan:
            names = [
                entry.name if entry.is_file(follow_symlinks=False) else self._name_of(folder, entry)
                for entry in scan
            ]
        return names

    def _name_of(self, folder: str, entry: os.DirEntry[str]) -> str:
        with suppress(OSError):  # a loop of links
            if entry.is_dir():
                return entry.name + "/"
            if entry.is_file():
                return entry.name
        self._irregular.add(folder + entry.name)
        return entry.name

    def paths(self, folder: str, names: Iterable[str]) -> list[str]:
        return [folder + name for name in names]

    async def find(self, folder: str, part: str) -> list[str]:
        if os.path.isfile(path := folder + part):
            return [part]
        if os.path.isdir(path):
            return [part + "/"]
        self._irregular.add(path)
        return [part] if os.path.lexists(path) else []

    async def will_descend(self, folder: str) -> None:
        pass

    async def each(self, function: Callable[[T], Awaitable[U]], items: Iterable[T]) -> list[U]:
        return [await function(item) for item in items]

    def real_name(self, folder: str) -> str:
        return os.path.realpath(folder)

    def run(self, search: Coroutine[Any, Any, list[str]]) -> list[str]:
        try:
            search.send(None)
        except StopIteration as end:
            found: list[str] = end.value
        else:
            raise AssertionError("a search of local folders waited")
        for path in filter(self._irregular.__contains__, found if self._irregular else ()):
            _regular(path)
        return found


def in_directory(path: str, rule: Rule) -> list[str]:
    disk = _Disk()
    return disk.run(files_in(disk, os.path.join(path, ""), rule))


def _matches(pattern: str, rule: Rule) -> list[str]:
    disk = _Disk()
    start = fixed_start(pattern).rfind("/") + 1
    folder = os.path.join(os.path.dirname(pattern[:start]), "")
    return disk.run(glob(disk, folder, pattern[start:], rule))


def expand(name: str, rule: Rule) -> list[str]:
    path = os.path.expanduser(name)
    cause = "No data files match this pattern"
    found = []
    if os.path.isdir(path):
        found = in_directory(path, rule)
        cause = "No data files directly in this directory"
    elif os.path.lexists(path):
        return [_regular(path)]
    elif (shards := sharded_names(path)) and (os.path.lexists(shards[0]) or "{" not in path):
        return list(map(_regular, shards))
    elif has_wildcard(path):
        found = _matches(path, rule)
    elif not braced_names(path):
        return [_regular(path)]
    if found:
        return found
    if names := braced_names(path):
        return [file for each in names for file in expand(each, rule)]
    raise not_found(name, cause)
