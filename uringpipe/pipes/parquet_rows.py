"""Decodes Parquet row groups into stretches of rows, and regroups and shuffles those."""

import errno
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from uringpipe.columns import Ints, offsets_of
from uringpipe.errors import CorruptRecordError, ParseError, printable
from uringpipe.pipes.arrow import arrow, null_rows
from uringpipe.pipes.native_source import Names
from uringpipe.pipes.parquet_files import UNREADABLE, Storage, is_damage

STRETCH_BYTES = 4 << 20


class Part(NamedTuple):
    """Rows of one row group."""

    file: int
    group: int
    start: int
    rows: int


@dataclass(frozen=True)
class Stretch:
    """Rows in order. One that is faulty has an error, and no row in `data`."""

    data: list[Any]  # of RecordBatch
    files: Ints
    numbers: Ints
    errors: dict[int, Exception]

    def __len__(self) -> int:
        return len(self.files)

    def data_rows(self) -> Ints:
        """Where each row is in `data`, and then where that ends."""
        sound = np.ones(len(self), np.int64)
        sound[list(self.errors)] = 0
        return offsets_of(sound)

    def slice(self, start: int, stop: int) -> "Stretch":
        low, high = self.data_rows()[[start, stop]].tolist() if self.errors else (start, stop)
        data = []
        for batch in self.data:
            if max(low, 0) < min(high, len(batch)):
                data.append(batch.slice(max(low, 0), high - max(low, 0)))
            low, high = low - len(batch), high - len(batch)
        errors = {row - start: e for row, e in self.errors.items() if start <= row < stop}
        return Stretch(data, self.files[start:stop], self.numbers[start:stop], errors)

    def whole(self) -> Any:
        """The sound rows as one RecordBatch; None if there are none."""
        if len(self.data) > 1:
            self.data[:] = arrow().Table.from_batches(self.data).combine_chunks().to_batches()
        return self.data[0] if self.data else None

    def take(self, rows: Ints) -> "Stretch":
        errors, picked = {}, rows
        if self.errors:
            errors = {
                i: self.errors[row] for i, row in enumerate(rows.tolist()) if row in self.errors
            }
            picked = np.delete(self.data_rows()[rows], list(errors))
        data = [self.whole().take(picked)] if len(picked) else []
        return Stretch(data, self.files[rows], self.numbers[rows], errors)


def join(stretches: list[Stretch]) -> Stretch:
    starts = offsets_of([len(stretch) for stretch in stretches]).tolist()
    return Stretch(
        [batch for stretch in stretches for batch in stretch.data],
        np.concatenate([stretch.files for stretch in stretches]),
        np.concatenate([stretch.numbers for stretch in stretches]),
        {
            a + row: e
            for a, s in zip(starts, stretches, strict=False)
            for row, e in s.errors.items()
        },
    )


class Decoder:
    """Reads parts in order, keeping one file open. Damage costs the rest of its row group."""

    def __init__(
        self, storage: Storage, names: Names, threads: int, stretch_bytes: int, step: int
    ) -> None:
        self._storage, self._names = storage, names
        self._threads, self._stretch_bytes, self._step = threads, stretch_bytes, step
        self._file: Any = None
        self._file_number = -1
        self._first_rows: list[int] = []
        self._schema: Any = None
        self.bytes_read = 0

    def close(self) -> None:
        file, self._file, self._file_number = self._file, None, -1
        if file is not None:
            file.close(force=True)

    def _open(self, number: int) -> None:
        self.close()
        path = self._names.path(number, 0)
        self._file = file = self._storage.open(path)
        schema = self._storage.schema_of(file, path)
        self._schema = schema if self._schema is None else self._schema
        if sorted(schema, key=str) != sorted(self._schema, key=str):
            own, first = ({f.name: str(f.type) for f in s} for s in (schema, self._schema))
            raise ParseError(f"{printable(path)}: its columns are {own}, not {first} as before")
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        self._first_rows = offsets_of([group.num_rows for group in groups]).tolist()
        self._file_number = number

    def _batches(self, part: Part) -> Iterator[Any]:
        group = self._file.metadata.row_group(part.group)
        chunks = map(group.column, range(group.num_columns))
        roots = tuple(f"{name}." for name in self._schema.names)
        chosen = [chunk for chunk in chunks if f"{chunk.path_in_schema}.".startswith(roots)]
        self.bytes_read += sum(chunk.total_compressed_size for chunk in chosen)
        row_bytes = sum(chunk.total_uncompressed_size for chunk in chosen) // group.num_rows
        rows = min(65536, self._stretch_bytes // max(row_bytes, 8 * len(chosen), 1))
        batches: Iterator[Any] = self._file.iter_batches(
            # Batches that lie within one stretch need no copy.
            batch_size=max(rows - rows % self._step, self._step),
            row_groups=[part.group],
            columns=self._schema.names,
            # Arrow gives each column a thread, which costs more than it gains on a few.
            use_threads=self._threads > 1 and len(chosen) >= 4,
        )
        return batches

    def _sound_rows(self, batch: Any, file: int, first: int) -> Stretch:
        arrays = [batch.column(field.name).cast(field.type) for field in self._schema]
        batch = arrow().RecordBatch.from_arrays(arrays, schema=self._schema)
        errors: dict[int, Exception] = {}
        for name, array in zip(self._schema.names, arrays, strict=True):
            nulls = null_rows(array)
            for row in [] if nulls is None else np.flatnonzero(nulls).tolist():
                where = f"{printable(self._names.path(file, 0))}: row {first + row}"
                cause = (
                    "holds a null; leave it out of columns, or drop such rows with on_error='skip'"
                )
                errors.setdefault(row, ParseError(f"{where}: column {name!r} {cause}"))
        rows = np.arange(len(batch))
        if errors:
            batch = batch.take(np.delete(rows, list(errors)))
        return Stretch(
            [batch] if len(batch) else [], np.full(len(rows), file), first + rows, errors
        )

    def _read(self, part: Part) -> Iterator[Stretch]:
        at, stop, first = part.start, part.start + part.rows, 0
        try:
            if part.file != self._file_number:
                self._open(part.file)
            if part.group == UNREADABLE:
                raise OSError(
                    errno.EIO, "It couldn't be read before", self._names.path(part.file, 0)
                )
            first, passed = self._first_rows[part.group], 0
            for batch in self._batches(part):
                if at < passed + len(batch):
                    stretch = self._sound_rows(
                        batch.slice(at - passed, stop - at), part.file, first + at
                    )
                    at += len(stretch)
                    yield stretch
                passed += len(batch)
                if at == stop:
                    return
            raise arrow().ArrowInvalid("it has fewer rows than it had")
        except CorruptRecordError as error:
            damage = error
        except Exception as error:
            if not is_damage(error):
                raise
            where = f"{printable(self._names.path(part.file, 0))}: row group {part.group}"
            damage = CorruptRecordError(f"{where} can't be decoded: {printable(str(error))}")
        numbers = np.arange(first + at, first + stop)
        yield Stretch(
            [],
            np.full(len(numbers), part.file),
            numbers,
            dict.fromkeys(range(len(numbers)), damage),
        )

    def read(self, parts: Iterable[Part]) -> Generator[Stretch, None, None]:
        try:
            for part in parts:
                yield from self._read(part)
        finally:
            self.close()


def regroup(stretches: Iterable[Stretch], size: int, exact: bool) -> Iterator[Stretch]:
    """Stretches of `size` rows, or unless `exact` of any multiple of it, and then what is left."""
    held: list[Stretch] = []
    count = 0
    for stretch in stretches:
        start = 0
        while count + len(stretch) - start >= size:
            left = len(stretch) - start
            stop = start + (size - count if held or exact else left - left % size)
            yield join([*held, stretch.slice(start, stop)])
            held, count, start = [], 0, stop
        if start < len(stretch):
            held.append(stretch.slice(start, len(stretch)))
            count += len(stretch) - start
    if held:
        yield join(held)
