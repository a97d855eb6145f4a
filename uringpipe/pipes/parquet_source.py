"""Parquet files as a source of rows. pyarrow decodes them on a thread, ahead of the consumer."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from uringpipe.columns import Ints, nbytes, select
from uringpipe.errors import printable
from uringpipe.pipes.arrow import to_column
from uringpipe.pipes.native_source import GROUP_RECORDS, Names
from uringpipe.pipes.parquet_files import Storage
from uringpipe.pipes.parquet_rows import STRETCH_BYTES, Decoder, Part, Stretch, join, regroup
from uringpipe.pipes.passes import Context
from uringpipe.pipes.rows import Rows, Work, ready
from uringpipe.pipes.splitting import cut_up
from uringpipe.pipes.stage import Stage
from uringpipe.plan.keys import Permutation, Words, key_of


@dataclass(frozen=True)
class ParquetPlan:
    parts: Iterable[Part]
    limit: int | None = None
    cut_at: int = 0  # as in `up_config`, like the rest
    window_records: int = 0
    window_bytes: int = 0
    first_window: int = 0
    skip_records: int = 0


@dataclass(frozen=True)
class _Origins:
    stretch: Stretch
    start: int
    stop: int
    names: Names

    def slots(self) -> Ints:
        faulty = [row - self.start for row in self.stretch.errors if self.start <= row < self.stop]
        return np.delete(np.arange(self.stop - self.start), faulty)

    def keys(self) -> Words:
        rows = self.start + self.slots()
        return self.names.keys(self.stretch.files[rows], self.stretch.numbers[rows])

    def describe(self, row: int) -> str:
        at = self.start + self.slots()[row]
        file, number = int(self.stretch.files[at]), int(self.stretch.numbers[at])
        return f"{printable(self.names.path(file, number))}: row {number}"


def _windows_by_bytes(stretches: Iterable[Stretch], window_bytes: int) -> Iterator[Stretch]:
    held: list[Stretch] = []
    size = 0
    for stretch in stretches:
        held.append(stretch)
        size += sum(batch.nbytes for batch in stretch.data) + 16 * len(stretch)
        if size >= window_bytes:
            yield join(held)
            held, size = [], 0
    if held:
        yield join(held)


def _shuffled(windows: Iterable[Stretch], plan: ParquetPlan, key: int) -> Iterator[Stretch]:
    skip = plan.skip_records
    for number, window in enumerate(windows, plan.first_window):
        rows = Permutation(len(window), key_of(key, number)).at(np.arange(skip, len(window)))
        pieces = 1 + sum(batch.nbytes for batch in window.data) // STRETCH_BYTES
        yield from map(window.take, np.array_split(rows, pieces))
        skip = 0


class ParquetSource:
    def __init__(self, plan: ParquetPlan, storage: Storage, names: Names, context: Context) -> None:
        self.limit = plan.limit
        self._plan, self._names, self._context = plan, names, context
        self._size = context.options.batch_size or GROUP_RECORDS
        # Where windows are cut by bytes, the stretches must not depend on the channel.
        small = min(STRETCH_BYTES, plan.window_bytes or context.source_bytes // 4)
        self._decoder = Decoder(
            storage, names, context.threads, small, context.options.batch_size or 1
        )
        self._decoded = self._decoder.read(plan.parts)
        self._groups = self._convert(self._ordered())
        self._rows: Iterator[Rows] = iter(())
        self._stage = Stage(
            self._next_work,
            on_exit=self._release,
            threads=1,
            most_jobs=16,
            most_bytes=context.source_bytes,
            size_of=lambda group: sum(nbytes(rows.columns) for rows in group[:1]) * len(group),
        )

    def _ordered(self) -> Iterator[Stretch]:
        plan, key = self._plan, self._context.request.window_key
        if plan.window_records:
            return _shuffled(regroup(self._decoded, plan.window_records, exact=True), plan, key)
        if plan.window_bytes:
            return _shuffled(_windows_by_bytes(self._decoded, plan.window_bytes), plan, key)
        return self._decoded

    def _convert(self, stretches: Iterator[Stretch]) -> Iterator[list[Rows]]:
        passed, cut_at = 0, self._plan.cut_at
        for stretch in regroup(stretches, self._size, exact=False):
            edges = {*range(0, len(stretch), self._size), len(stretch)}
            if cut_at and passed < cut_at < passed + len(stretch):
                edges.add(cut_at - passed)
            passed += len(stretch)
            yield self._batches(stretch, sorted(edges))

    def _batches(self, stretch: Stretch, edges: list[int]) -> list[Rows]:
        data = stretch.whole()
        columns = (
            {}
            if data is None
            else dict(zip(data.schema.names, map(to_column, data.columns), strict=True))
        )
        places = Stretch([], stretch.files, stretch.numbers, stretch.errors)
        data_edges = stretch.data_rows()[edges].tolist() if stretch.errors else edges
        parts = cut_up(columns, data_edges)
        batches = []
        for i, part in enumerate(parts):
            start, stop = edges[i], edges[i + 1]
            origins = _Origins(places, start, stop, self._names)
            batches.append(Rows(part, data_edges[i + 1] - data_edges[i], stop - start, origins))
            if batches[-1].count < stop - start:
                self._note_faults(batches[-1], stretch, start)
        return batches

    def _note_faults(self, rows: Rows, stretch: Stretch, start: int) -> None:
        errors = stretch.errors
        faults = [
            (slot, errors[start + slot]) for slot in range(rows.slots) if start + slot in errors
        ]
        if self._context.skips:
            rows.skipped = faults
        else:
            rows.count, rows.error = faults[0]
            rows.kept = np.arange(rows.count)
            rows.columns = select(rows.columns, rows.kept)

    def _next_work(self) -> Work | None:
        group = next(self._groups, None)
        return None if group is None else ready(group)

    def _release(self) -> None:
        self._decoded.close()
        self._groups = self._rows = iter(())

    def next(self) -> Rows | None:
        while (rows := next(self._rows, None)) is None:
            if (group := self._stage.next()) is None:
                return None
            self._rows = iter(group)
        return rows

    def stats(self) -> dict[str, Any]:
        return {
            "backend": "pyarrow",
            "bytes_read": self._decoder.bytes_read,
            "max_reads_in_flight": int(self._decoder.bytes_read > 0),
            **self._stage.stats(),
        }

    def close(self) -> None:
        self._stage.close()
