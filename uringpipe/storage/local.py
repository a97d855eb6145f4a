"""The store of local and mounted file systems."""

import glob
import os
import stat
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import PurePath
from typing import BinaryIO

from uringpipe.storage.paths import not_found
from uringpipe.storage.rules import Rule
from uringpipe.storage.shard_names import braced_names, sharded_names
from uringpipe.storage.store import Status, Store

# To learn which of its files are links, a folder is listed if this many of them are asked about,
# and unless it holds this many times more.
_LISTED_FROM_FILES, _MOST_LISTED_FOR_A_FILE = 8, 16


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


@dataclass(frozen=True)
class Lister:
    rule: Rule

    def in_directory(self, path: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
        if (real := os.path.realpath(path)) in above:
            return
        with os.scandir(path) as scan:
            entries = sorted(scan, key=lambda entry: entry.name)
        for entry in entries:
            if entry.is_dir():
                if self.rule.recursive and not self.rule.hides_folder(entry.name):
                    yield from self.in_directory(entry.path, above | {real})
            elif self.rule.wants_file(entry.name):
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
            if self.rule.hides_in_globs and any(
                self.rule.hides_folder(p) and p not in spelt_out for p in passed
            ):
                continue
            if not os.path.isdir(path):
                if self.rule.wants_file(name):
                    yield _regular(path)
            elif "**" not in pattern and not self.rule.hides_folder(name):
                yield from self.in_directory(path)

    def expand(self, name: str) -> list[str]:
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


class LocalStore(Store):
    def expand(self, name: str, rule: Rule) -> list[str]:
        return Lister(rule).expand(name)

    def siblings(self, path: str) -> list[str] | None:
        folder, slash, _ = path.rpartition("/")
        with suppress(OSError):
            return [folder + slash + name for name in os.listdir(folder + slash or ".")]
        return None

    def status(self, path: str) -> Status:
        status = os.stat(path)
        return Status(status.st_size, status.st_mtime_ns)

    def real_name(self, path: str) -> str:
        return os.path.realpath(path)

    def real_names(self, paths: Sequence[str]) -> list[str]:
        names: defaultdict[str, list[str]] = defaultdict(list)
        folders = []
        for path in paths:
            cut = path.rfind("/") + 1
            names[folder := path[:cut]].append(path[cut:])
            folders.append(folder)
        real = {folder: iter(_real_names_in(folder, own)) for folder, own in names.items()}
        return [next(real[folder]) for folder in folders]

    def is_local(self, path: str) -> bool:
        return True

    def open(self, path: str) -> BinaryIO:
        return open(path, "rb")
