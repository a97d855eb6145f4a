"""Paths that a datapipe hands over during a pass."""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

import numpy as np

from uringpipe.arrays import Ints
from uringpipe.plan.keys import Words, hashed
from uringpipe.storage.paths import is_url, names_in

T = TypeVar("T")

_VISIT = 1 << 32


class StreamedPaths:
    """Numbers each path as it arrives. The number's upper half counts earlier visits to that path,
    so that a cycled file isn't augmented the same way each time."""

    def __init__(
        self,
        upstream: Iterable[object],
        find: Callable[[list[str]], list[str]],
        urls_ahead: int = 1,
    ) -> None:
        self._urls_ahead = urls_ahead  # how many URLs are taken at a time, to be looked up together
        self._upstream = upstream
        self._find = find  # gives the files that some names stand for
        self._paths: list[str] = []
        self._last_numbers: dict[str, int] = {}

    def _expanded(self, names: list[str]) -> Iterable[str]:
        if len(names) > 1:
            with suppress(FileNotFoundError):  # which must come after the files before it
                return self._find(names)
        return (path for name in names for path in self._find([name]))

    def __iter__(self) -> Iterator[tuple[int, str]]:
        names = (next(names_in([item])) for item in self._upstream)
        for group in in_groups(names, lambda name: 1 / self._urls_ahead if is_url(name) else 1):
            for path in self._expanded(group):
                if path in self._last_numbers:
                    self._last_numbers[path] += _VISIT
                else:
                    self._last_numbers[path] = len(self._paths)
                    self._paths.append(path)
                yield self._last_numbers[path], path

    def __getitem__(self, file: int) -> str:
        return self._paths[file % _VISIT]

    def path(self, file: int, number: int) -> str:
        return self[file]

    def keys(self, files: Ints, numbers: Ints | int) -> Words:
        """By the path, as the order of arrival depends on how a graph is sharded."""
        distinct, which = np.unique(files, return_inverse=True)
        encoded = [os.fsencode(self[file]) for file in distinct.tolist()]
        names = np.array([zlib.crc32(e) << 32 | zlib.adler32(e) for e in encoded], np.uint64)
        return hashed(names[which], files // _VISIT, numbers)


def in_groups(items: Iterable[T], share: Callable[[T], float]) -> Iterator[list[T]]:
    """Lists whose items' shares add up to one. An error comes after the items before it."""
    group: list[T] = []
    total = 0.0
    try:
        for item in items:
            total += share(item)
            group.append(item)
            if total >= 1:
                yield group
                group = []
                total = 0.0
    except Exception:
        yield group
        raise
    yield group
