"""Opens Parquet files in a store, and lists their row groups."""

from __future__ import annotations

import math
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from uringpipe.arrays import Ints, offsets_of
from uringpipe.errors import CorruptRecordError, import_extra, printable
from uringpipe.sources.parquet.arrow import arrow
from uringpipe.storage.network.file import RemoteFile
from uringpipe.storage.store import Status, Store

if TYPE_CHECKING:
    from pyarrow.parquet import ColumnChunkMetaData, FileMetaData, ParquetFile

UNREADABLE = -1

READING = {"pre_buffer": False, "buffer_size": 1 << 20, "page_checksum_verification": True}
# What Arrow has buffered of a page is copied once more, and a local read costs less than that.
_LOCAL_READING = READING | {"buffer_size": 16 << 10}

_FOOTERS_BYTES = 16 << 20
_footers: dict[tuple[str, Status], bytes] = {}  # of the remote files that were opened lately


def is_damage(error: Exception) -> bool:
    """Arrow reports a corrupt page as an OSError without an errno."""
    if isinstance(error, MemoryError):
        return False
    arrows = type(error) is OSError and error.errno is None
    return arrows or isinstance(error, arrow().ArrowException)


def _remote_metadata(store: Store, path: str, source: Any) -> FileMetaData:
    """Arrow would fetch 64 KiB for it, each time that a shuffled pass came back to the file."""
    status = store.last_status(path)
    key = store.real_name(path), status
    if (footer := _footers.get(key)) is None:
        source.seek(max(0, status.size - 8))
        end = source.read(8)
        length = int.from_bytes(end[:4], "little")
        if end[4:] != b"PAR1" or length > status.size - 8:
            return None  # Arrow says what is wrong
        source.seek(status.size - 8 - length)
        footer = source.read(length) + end
        if sum(map(len, list(_footers.values()))) > _FOOTERS_BYTES:
            _footers.clear()
        if status.mtime_ns:
            _footers[key] = footer
    parquet = import_extra("pyarrow.parquet", "parquet")
    return parquet.read_metadata(arrow().BufferReader(b"PAR1" + footer))


def expect_chunks(
    file: ParquetFile, chunks: Iterable[ColumnChunkMetaData], part: float, most_bytes: int
) -> None:
    """Have a remote file fetch this part of these column chunks ahead of Arrow's reads."""
    if isinstance(file.source, RemoteFile):
        spans = []
        for chunk in chunks:
            start = min(chunk.data_page_offset, chunk.dictionary_page_offset or 1 << 62)
            spans.append((start, start + math.ceil(part * chunk.total_compressed_size)))
        file.source.expect(spans, most_bytes)


def open_parquet(store: Store, path: str) -> ParquetFile:
    """A ParquetFile, which `close(force=True)` closes."""
    parquet = import_extra("pyarrow.parquet", "parquet")
    is_local = store.is_local(path)
    source = arrow().OSFile(path) if is_local else store.open(path)
    try:
        metadata = None if is_local else _remote_metadata(store, path, source)
        reading = _LOCAL_READING if is_local else READING
        file = parquet.ParquetFile(source, metadata=metadata, **reading)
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
    def read(cls, store: Store, paths: list[str]) -> Catalog:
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
