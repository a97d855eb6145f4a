"""Opens Parquet files in a store, and lists their row groups."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from uringpipe.arrays import Ints, offsets_of
from uringpipe.errors import CorruptRecordError, import_extra, printable
from uringpipe.formats.parquet.arrow import arrow
from uringpipe.storage.store import Store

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


def open_parquet(store: Store, path: str) -> Any:
    """A ParquetFile, which `close(force=True)` closes."""
    parquet = import_extra("pyarrow.parquet", "parquet")
    source = arrow().OSFile(path) if store.is_local(path) else _RemoteFile(store.open(path))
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


def row_groups(store: Store, path: str) -> list[tuple[int, int, int]]:
    """Each one's number, rows and bytes. A file that is no Parquet is one row, to fail at."""
    try:
        file = open_parquet(store, path)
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
    def read(cls, store: Store, paths: list[str]) -> "Catalog":
        with ThreadPoolExecutor(min(16, len(paths))) as pool:
            found = list(pool.map(partial(row_groups, store), paths))
        entries = [(file, *group) for file, groups in enumerate(found) for group in groups]
        files, groups, rows, sizes = np.array(entries, np.int64).reshape(-1, 4).T
        return cls(paths, files, groups, offsets_of(rows), sizes)

    @property
    def total(self) -> int:
        return int(self.bounds[-1])

    @property
    def row_bytes(self) -> float:
        return float(self.sizes.sum() / max(self.total, 1))
