"""Decodes parts of Parquet row groups, in slabs of a bounded size."""

from __future__ import annotations

import errno
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from uringpipe.arrays import offsets_of
from uringpipe.errors import CorruptRecordError, ParseError, printable
from uringpipe.sources.native import Names
from uringpipe.sources.parquet.arrow import arrow, null_rows
from uringpipe.sources.parquet.columns import FileColumns, Selection
from uringpipe.sources.parquet.files import UNREADABLE, expect_chunks, is_damage, open_parquet
from uringpipe.sources.parquet.rows import Part, Slab
from uringpipe.sources.parquet.segments import Overflows, segment_rows
from uringpipe.sources.parquet.steps import Steps, safe_rows
from uringpipe.storage.snapshot import Watch
from uringpipe.storage.store import Store

if TYPE_CHECKING:
    from pyarrow import DataType, RecordBatch, Schema
    from pyarrow.parquet import ParquetFile


class DecodedSlab(NamedTuple):
    """Neighbouring rows of one row group."""

    part: Part
    slab: Slab
    ends_segment: bool
    damaged: bool = False


class _Step(NamedTuple):
    batch: RecordBatch  # of plain types, and filled
    rows: int
    ends_segment: bool


def _has_null_type(kind: DataType) -> bool:
    inner = (kind.field(i).type for i in range(kind.num_fields))
    return arrow().types.is_null(kind) or any(map(_has_null_type, inner))


class Columns:
    """Holds the files of one pass to the same columns."""

    def __init__(self, selection: Selection, store: Store, listed: Sequence[str]) -> None:
        self._selection = selection
        self._store = store
        self._listed = listed
        self.schema: Schema = None

    def _stored_kinds(self, names: set[str]) -> dict[str, DataType]:
        """The types of these columns in the first listed files that have values in them."""
        kinds: dict[str, DataType] = {}
        for path in self._listed:
            try:
                file = open_parquet(self._store, path)
                try:
                    columns = self._selection.in_file(file, path, kinds)
                finally:
                    file.close(force=True)
            except (CorruptRecordError, ParseError):
                continue  # the pass reports this when it gets to that file
            kinds |= {name: k for name, k in columns.kinds.items() if name not in columns.guessed}
            if names <= set(kinds):
                break
        return kinds

    def in_file(self, file: ParquetFile, path: str) -> FileColumns:
        first = {field.name: field.type for field in self.schema or ()}
        try:
            columns = self._selection.in_file(file, path, first)
        except ParseError:
            # A column of nulls has no type, and may have no fill value that tells one.
            untyped = any(map(_has_null_type, file.schema_arrow.types))
            if first or not untyped or not (kinds := self._stored_kinds(set())):
                raise
            columns = self._selection.in_file(file, path, kinds)
        if self.schema is None:
            if columns.guessed:
                columns = self._selection.in_file(file, path, self._stored_kinds(columns.guessed))
            self.schema = arrow().schema(list(columns.kinds.items()))
        elif columns.kinds != first:
            own, before = ({n: str(k) for n, k in s.items()} for s in (columns.kinds, first))
            raise ParseError(f"{printable(path)}: its columns are {own}, not {before} as before")
        return columns


@dataclass(frozen=True)
class DecoderSettings:
    store: Store
    columns: Columns
    names: Names
    watch: Watch
    threads: int
    ahead_bytes: int  # how far a remote file is fetched ahead
    segment_bytes: int
    batch_rows: int
    exact_segments: bool  # whether windows are made of the segments


class RowGroupReader:
    """Reads parts in order, keeping one file open. Damage costs the rest of its row group.

    Where a slab ends decides which rows before the damage survive. So that depends on the row
    group and the settings alone, and not on the channel or on what was read before.
    """

    def __init__(self, settings: DecoderSettings) -> None:
        self._settings = settings
        self._file: ParquetFile = None
        self._file_number = -1
        self._first_rows: list[int] = []
        self._columns = FileColumns({}, [])
        self.bytes_read = 0

    def close(self) -> None:
        file = self._file
        self._file = None
        self._file_number = -1
        if file is not None:
            file.close(force=True)

    def _path(self, file: int) -> str:
        return self._settings.names.path(file, 0)

    def _open(self, number: int) -> None:
        self.close()
        self._file = file = open_parquet(self._settings.store, self._path(number))
        self._columns = self._settings.columns.in_file(file, self._path(number))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        self._first_rows = offsets_of([group.num_rows for group in groups]).tolist()
        self._file_number = number

    def _plan(self, number: int, stop: int) -> tuple[int, Steps]:
        """The length of a row group's segments, and the steps to decode them in, up to `stop`."""
        file = self._file
        columns = self._columns
        settings = self._settings
        group = file.metadata.row_group(number)
        chunks = {leaf: group.column(leaf) for leaf in columns.leaves}
        self.bytes_read += sum(chunk.total_compressed_size for chunk in chunks.values())
        expect_chunks(file, chunks.values(), stop / max(group.num_rows, 1), settings.ahead_bytes)
        safe = safe_rows(file, number, chunks, columns.added_row_bytes)
        roots = [column.path[0] for column in columns.columns.values()]
        segment = segment_rows(group, roots, settings.segment_bytes, settings.batch_rows)
        return segment, Steps(safe, settings.batch_rows)

    def _steps(self, group: int, stop: int) -> Iterator[_Step]:
        reader = self._file.reader
        leaves = self._columns.leaves
        settings = self._settings
        schema = settings.columns.schema
        columns = [self._columns.columns[name] for name in schema.names]
        segment, steps = self._plan(group, stop)
        # Arrow gives each column a thread, which costs more than it gains on a few.
        threaded = settings.threads > 1 and len(leaves) >= 4
        batches = reader.iter_batches(min(segment, steps.rows), [group], leaves, threaded)
        passed = 0
        total = self._first_rows[group + 1] - self._first_rows[group]
        overflows = Overflows()
        while passed < total:
            segment_left = min(segment - passed % segment, total - passed)
            rows = min(steps.rows, segment_left)
            stored = None
            if leaves:
                reader.set_batch_size(rows)  # which Arrow looks at anew for each batch
                if (stored := next(batches, None)) is None:
                    return
                rows = len(stored)
            arrays = [column.array(stored, rows) for column in columns]
            batch = arrow().RecordBatch.from_arrays(arrays, schema=schema)
            steps.note(rows, batch.get_total_buffer_size())
            cuts = overflows.rows_in(stored) if settings.exact_segments and leaves else []
            for start, stop in pairwise([0, *cuts, rows]):
                ends = stop < rows or rows == segment_left
                yield _Step(batch.slice(start, stop - start) if cuts else batch, stop - start, ends)
            passed += rows
            if rows == segment_left:
                overflows = Overflows()
            del stored, arrays, batch

    def _sound_rows(self, batch: RecordBatch, file: int, first: int) -> Slab:
        errors: dict[int, Exception] = {}
        for name, array in zip(batch.schema.names, batch.columns, strict=True):
            nulls = null_rows(array)
            for row in [] if nulls is None else np.flatnonzero(nulls).tolist():
                cause = (
                    f"{printable(self._path(file))}: row {first + row}: column {name!r} holds a "
                    f"null; replace it with fill={{{name!r}: value}}, leave it out of columns, or "
                    "drop such rows with on_error='skip'"
                )
                errors.setdefault(row, ParseError(cause))
        rows = np.arange(len(batch))
        if errors:
            batch = batch.take(np.delete(rows, list(errors)))
        return Slab([batch], np.full(len(rows), file), first + rows, errors)

    def _read(self, part: Part) -> Iterator[DecodedSlab]:
        at = part.start
        stop = part.start + part.rows
        first = 0
        try:
            if part.file != self._file_number:
                self._open(part.file)
            if part.group == UNREADABLE:
                raise OSError(errno.EIO, "It couldn't be read before", self._path(part.file))
            first = self._first_rows[part.group]
            passed = 0
            for batch, rows, ends_segment in self._steps(part.group, stop):
                # A step of no rows still says that a segment has ended.
                if at < passed + max(rows, 1):
                    if at > passed or stop < passed + rows:
                        batch = batch.slice(at - passed, stop - at)
                    slab = self._sound_rows(batch, part.file, first + at)
                    yield DecodedSlab(part._replace(start=at, rows=len(slab)), slab, ends_segment)
                    at += len(slab)
                    del slab
                del batch  # or it would be held while the next is decoded
                passed += rows
                if at == stop:
                    return
            raise arrow().ArrowInvalid("it has fewer rows than it had")
        except CorruptRecordError as error:
            damage = error
        except Exception as error:
            if not is_damage(error):
                raise
            where = f"{printable(self._path(part.file))}: row group {part.group}"
            damage = CorruptRecordError(f"{where} can't be decoded: {printable(str(error))}")
        numbers = np.arange(first + at, first + stop)
        errors: dict[int, Exception] = dict.fromkeys(range(len(numbers)), damage)
        lost = Slab([], np.full(len(numbers), part.file), numbers, errors)
        yield DecodedSlab(
            part._replace(start=at, rows=len(lost)), lost, ends_segment=True, damaged=True
        )

    def read(self, parts: Iterable[Part]) -> Generator[DecodedSlab, None, None]:
        try:
            for part in parts:
                confirm = partial(self._settings.watch.confirm, part.file, self._path(part.file))
                confirm()
                try:
                    for decoded in self._read(part):
                        confirm()
                        yield decoded
                        del decoded
                except OSError as error:
                    if error.errno == errno.ESTALE:  # as a remote file that has changed gives
                        confirm()
                    raise
        finally:
            self.close()
