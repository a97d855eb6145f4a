"""Finds and opens Parquet files, local or through fsspec, and lists their row groups."""

import glob
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from uringpipe.columns import Ints, offsets_of
from uringpipe.errors import CHANGED, CorruptRecordError, import_extra, printable
from uringpipe.pipes.arrow import arrow
from uringpipe.plan.files import (
    Lister,
    Snapshot,
    is_hidden_from_arrow,
    is_parquet_data,
    is_url,
    not_found,
    was_data,
)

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

    def expand(self, name: str, former: bool = False) -> list[str]:
        wanted = was_data if former else is_parquet_data
        if not is_url(name):
            return Lister(wanted, True, is_hidden_from_arrow, not former).expand(name)
        system, path = self._file_system(name)
        if system.isfile(path):
            return [name]
        found = system.glob(path) if glob.has_magic(path) else system.find(path)
        depth = len(list(takewhile(lambda part: not glob.has_magic(part), Path(path).parts)))
        found = [p for p in found if not any(map(is_hidden_from_arrow, Path(p).parts[depth:]))]
        # What follows "::" says where an archive or a cache gets its bytes.
        head, separator, chain = name.partition("::")
        join = (lambda p: f"{head.partition('://')[0]}://{p}::{chain}") if separator else None
        names = [
            join(p) if join else system.unstrip_protocol(p)
            for p in sorted(found)
            if wanted(os.path.basename(p)) and system.isfile(p)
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


class Watch:
    """Notices a local file that changes during a pass, by its size and time."""

    def __init__(self, snapshot: Snapshot | None, paths: Sequence[str] = ()) -> None:
        facts = (
            zip(snapshot.sizes.tolist(), snapshot.mtimes_ns.tolist(), strict=True)
            if snapshot
            else ()
        )
        local = (file for file, path in enumerate(paths) if not is_url(path))
        self._known = dict(zip(local, facts, strict=True))

    def confirm(self, file: int, path: str) -> None:
        if not is_url(path):
            status = os.stat(path)
            facts = status.st_size, status.st_mtime_ns
            if self._known.setdefault(file, facts) != facts:
                raise CorruptRecordError(f"{printable(path)}: {CHANGED}")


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
