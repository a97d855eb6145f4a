"""Lists, measures and reads local files in Python. `FsspecStore` adds URLs."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from typing import BinaryIO, NamedTuple

from uringpipe.storage import local
from uringpipe.storage.paths import is_url
from uringpipe.storage.rules import Rule


class Status(NamedTuple):
    size: int
    mtime_ns: int  # with the size, it tells one version of a file from another; for a URL, a hash


UNKNOWN = Status(-1, 0)


class Span(NamedTuple):
    path: str
    start: int
    size: int


class Store:
    """A path is whatever string the store gave for a file. A store can be pickled."""

    def expand(self, name: str, rule: Rule) -> list[str]:
        """The files that a path, a directory or a pattern stands for. There is at least one."""
        return local.expand(name, rule)

    def status(self, path: str) -> Status:
        """As it is now."""
        status = os.stat(path)
        return Status(status.st_size, status.st_mtime_ns)

    def real_name(self, path: str) -> str:
        """The same string for every path that leads to one file."""
        return os.path.realpath(path)

    def is_local(self, path: str) -> bool:
        """Whether the engine, or another native library, can open this path itself."""
        return not is_url(path)

    def open(self, path: str) -> BinaryIO:
        """The file, for seeking and reading."""
        return open(path, "rb")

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
        return local.real_names(paths)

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
        at = f" (at byte offset {offset})" if offset else ""
        return OSError(code, (words or os.strerror(code)) + at, path)
