"""The one interface through which files are listed, measured and read in Python."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from typing import BinaryIO, NamedTuple

from uringpipe.storage.rules import Rule


class Status(NamedTuple):
    size: int
    mtime_ns: int  # with the size, it tells one version of a file from another; for a URL, a hash


UNKNOWN = Status(-1, 0)


class Span(NamedTuple):
    path: str
    start: int
    size: int


class Store(ABC):
    """A path is whatever string the store gave for a file. A store can be pickled."""

    @abstractmethod
    def expand(self, name: str, rule: Rule) -> list[str]:
        """The files that a path, a directory or a pattern stands for. There is at least one."""

    @abstractmethod
    def siblings(self, path: str) -> list[str] | None:
        """All that is in this path's folder, spelt as it is. None if it can't be listed."""

    @abstractmethod
    def status(self, path: str) -> Status:
        """As it is now."""

    @abstractmethod
    def real_name(self, path: str) -> str:
        """The same string for every path that leads to one file."""

    @abstractmethod
    def is_local(self, path: str) -> bool:
        """Whether the engine, or another native library, can open this path itself."""

    @abstractmethod
    def open(self, path: str) -> BinaryIO:
        """The file, for seeking and reading."""

    def read(self, path: str, start: int, size: int) -> bytes:
        """A range of a file, cut short at its end."""
        with self.open(path) as file:
            file.seek(start)
            return file.read(size)

    # A store for which each question is a request answers these with fewer, or with many at once.

    def expand_each(self, names: Sequence[str], rule: Rule) -> list[list[str]]:
        return [self.expand(name, rule) for name in names]

    def statuses(self, paths: Sequence[str]) -> list[Status]:
        return list(map(self.status, paths))

    def status_numbers(self, paths: Sequence[str]) -> Iterator[int]:
        """The fields of the `statuses` in one run, which spares an object for each file."""
        return chain.from_iterable(self.statuses(paths))

    def real_names(self, paths: Sequence[str]) -> list[str]:
        return list(map(self.real_name, paths))

    def last_status(self, path: str) -> Status:
        """That of the contents which `open` reads."""
        return self.status(path)

    def read_all(self, spans: Sequence[Span]) -> list[bytes]:
        return [self.read(*span) for span in spans]

    def at_one_moment(self) -> AbstractContextManager[None]:
        """Within this, what a listing has shown needn't be asked again."""
        return nullcontext()

    def os_error(self, path: str, code: int, offset: int, words: str | None = None) -> OSError:
        """The exception for a read of the engine's that failed with this errno."""
        at = f" (at byte offset {offset})" * bool(offset)
        return OSError(code, (words or os.strerror(code)) + at, path)
