"""Finds and opens Parquet files, local or through fsspec, and lists their row groups."""

import glob
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from uringpipe.columns import Ints, offsets_of
from uringpipe.errors import CorruptRecordError, import_extra, printable
from uringpipe.pipes.arrow import arrow
from uringpipe.plan.files import Lister, is_data, is_hidden, is_url, not_found

UNREADABLE = -1

READING = {"pre_buffer": False, "buffer_size": 1 << 20, "page_checksum_verification": True}


def is_damage(error: Exception) -> bool:
    """Arrow reports a corrupt page as an OSError without an errno."""
    if isinstance(error, MemoryError):
        return False
    arrows = type(error) is OSError and error.errno is None
    return arrows or isinstance(error, arrow().ArrowException)


class _StorageError(OSError):
    """From a file system, and so never taken for damage."""


class _RemoteFile:
    def __init__(self, file: Any) -> None:
        self._file = file

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read(self, size: int = -1) -> Any:
        try:
            return self._file.read(size)
        except OSError as error:
            raise _StorageError(*error.args) if is_damage(error) else error from error.__cause__


@dataclass(frozen=True)
class Storage:
    options: dict[str, Any]

    def _file_system(self, url: str) -> tuple[Any, str]:
        system, path = import_extra("fsspec.core", "parquet").url_to_fs(url, **self.options)
        return system, path

    def expand(self, name: str) -> list[str]:
        if not is_url(name):
            return Lister(recursive=True).expand(name)
        system, path = self._file_system(name)
        if system.isfile(path):
            return [name]
        found = system.glob(path) if glob.has_magic(path) else system.find(path)
        depth = len(list(takewhile(lambda part: not glob.has_magic(part), Path(path).parts)))
        found = [p for p in found if not any(map(is_hidden, Path(p).parts[depth:]))]
        # What follows "::" says where an archive or a cache gets its bytes.
        head, separator, chain = name.partition("::")
        join = (lambda p: f"{head.partition('://')[0]}://{p}::{chain}") if separator else None
        names = [
            join(p) if join else system.unstrip_protocol(p)
            for p in sorted(found)
            if is_data(os.path.basename(p)) and system.isfile(p)
        ]
        if not names:
            raise not_found(name, "No data files at this URL")
        return names

    def open(self, path: str) -> Any:
        """A ParquetFile, which `close(force=True)` closes."""
        parquet = import_extra("pyarrow.parquet", "parquet")
        if is_url(path):
            system, inner = self._file_system(path)
            source = _RemoteFile(system.open(inner, "rb"))
        else:
            source = arrow().OSFile(path)
        try:
            file = parquet.ParquetFile(source, **READING)
        except Exception as error:
            source.close()
            if not is_damage(error):
                raise
            raise CorruptRecordError(
                f"{printable(path)}: this is not a Parquet file, or it is truncated: "
                f"{printable(str(error))}"
            ) from None
        file.source = source  # for a look at its dictionaries
        return file

    def row_groups(self, path: str) -> list[tuple[int, int, int]]:
        """Each one's number, rows and bytes. A file that is no Parquet is one row, to fail at."""
        try:
            file = self.open(path)
        except CorruptRecordError:
            return [(UNREADABLE, 1, 0)]
        try:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            return [(i, group.num_rows, group.total_byte_size) for i, group in enumerate(groups)]
        finally:
            file.close(force=True)


@dataclass(frozen=True)
class Catalog:
    """Every row group of a data set."""

    paths: list[str]
    files: Ints
    groups: Ints  # each one's number in its file
    bounds: Ints  # the row of the data set that each starts at
    sizes: Ints

    @classmethod
    def read(cls, storage: Storage, paths: list[str]) -> "Catalog":
        with ThreadPoolExecutor(min(16, len(paths))) as pool:
            found = list(pool.map(storage.row_groups, paths))
        entries = [(file, *group) for file, groups in enumerate(found) for group in groups]
        files, groups, rows, sizes = np.array(entries, np.int64).reshape(-1, 4).T
        return cls(paths, files, groups, offsets_of(rows), sizes)

    @property
    def total(self) -> int:
        return int(self.bounds[-1])

    @property
    def row_bytes(self) -> float:
        return float(self.sizes.sum() / max(self.total, 1))
