"""The one interface through which files are listed, measured and read in Python."""

from abc import ABC, abstractmethod
from typing import BinaryIO, NamedTuple

from uringpipe.storage.rules import Rule


class Status(NamedTuple):
    size: int
    mtime_ns: int  # with the size, it tells one version of a file from another


UNKNOWN = Status(-1, 0)


class Store(ABC):
    """A path is whatever string the store gave for a file. A store can be pickled."""

    @abstractmethod
    def expand(self, name: str, rule: Rule) -> list[str]:
        """The files that a path, a directory or a pattern stands for. There is at least one."""

    @abstractmethod
    def siblings(self, path: str) -> list[str] | None:
        """All that is in this path's folder, spelt as it is. None if that would cost requests."""

    @abstractmethod
    def status(self, path: str) -> Status:
        """UNKNOWN if asking would cost a request."""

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
