"""Parquet files as a source of rows. pyarrow decodes them on a thread, ahead of the consumer."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import repeat
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from uringpipe.arrays import Ints
from uringpipe.columns import select
from uringpipe.columns.splitting import cut_up
from uringpipe.errors import printable
from uringpipe.plan.keys import Words
from uringpipe.plan.plans import Plan
from uringpipe.sources.native import GROUP_RECORDS, Names
from uringpipe.sources.parquet.arrow import to_column
from uringpipe.sources.parquet.decoder import Columns, DecoderSettings, RowGroupReader
from uringpipe.sources.parquet.rows import SLAB_BYTES, Part, Slab, regroup
from uringpipe.sources.parquet.windows import Shuffler, windows_by_bytes, windows_by_rows
from uringpipe.stages.context import Context
from uringpipe.stages.executor import Executor, Limits, Line
from uringpipe.stages.rows import Origins, Rows
from uringpipe.stages.stats import Stats
from uringpipe.storage.remote import FsspecStore
from uringpipe.storage.snapshot import Watch


@dataclass(frozen=True)
class _Origins(Origins):
    slab: Slab
    start: int
    stop: int
    names: Names

    def slots(self) -> Ints:
        faulty = [row - self.start for row in self.slab.errors if self.start <= row < self.stop]
        return np.delete(np.arange(self.stop - self.start), faulty)

    def keys(self) -> Words:
        rows = self.start + self.slots()
        return self.names.keys(self.slab.files[rows], self.slab.numbers[rows])

    def describe(self, row: int) -> str:
        at = self.start + self.slots()[row]
        file = int(self.slab.files[at])
        number = int(self.slab.numbers[at])
        return f"{printable(self.names.path(file, number))}: row {number}"


class _Group(NamedTuple):
    """Batches that share their memory."""

    batches: list[Rows]
    nbytes: int


class ParquetReading:
    def __init__(
        self,
        plan: Plan[Part],
        store: FsspecStore,
        columns: Columns,
        names: Names,
        watch: Watch,
        context: Context,
    ) -> None:
        self.limit = plan.limit
        self._arrangement = plan.arrangement
        self._records = plan.records or 0
        self._names = names
        self._context = context
        store = self._store = store.for_one_pass()
        self._size = context.options.batch_size or GROUP_RECORDS
        settings = DecoderSettings(
            store,
            columns,
            names,
            watch,
            threads=context.reading_threads,
            ahead_bytes=context.source_bytes // 4,
            segment_bytes=min(SLAB_BYTES, self._arrangement.window_bytes or SLAB_BYTES),
            batch_rows=context.options.batch_size or 1,
            exact_segments=bool(self._arrangement.window_bytes),
        )
        # The second reads a window again, while the first keeps its place after that window.
        self._decoders = RowGroupReader(settings), RowGroupReader(settings)
        self._decoded = self._decoders[0].read(plan.pieces)
        self._groups = self._convert(self._ordered())
        self._rows: Iterator[Rows] = iter(())
        shared = context.shared
        limits = Limits(1, 16, context.source_bytes, attrgetter("nbytes"), keeps_one=not shared)
        executor = shared.readers if shared else Executor()
        self._line = Line(executor, self._pull, store.interrupt, limits, release=self._release)
        context.allowance.lines.add(self._line)

    def _ordered(self) -> Iterator[Slab]:
        how = self._arrangement
        request = self._context.request
        # One window is held at a time, so it has the room of both halves.
        room = 2 * request.half_window_bytes
        shuffler = Shuffler(how.window_seed, room, self._decoders[1].read)
        if rows := how.window_records:
            members = windows_by_rows(self._decoded, rows, self._records)
            lengths = (min(rows, left) for left in range(self._records, 0, -rows))
            return shuffler.shuffled(members, lengths, how.first_window, how.skip_records)
        if how.window_bytes:
            members = windows_by_bytes(self._decoded, how.window_bytes)
            return shuffler.shuffled(members, repeat(None), 0, 0)
        return map(attrgetter("slab"), self._decoded)

    def _convert(self, slabs: Iterator[Slab]) -> Iterator[_Group]:
        passed = 0
        cut_at = self._arrangement.cut_at
        context = self._context
        for slab in regroup(slabs, context.options.batch_size or 1, context.source_bytes // 4):
            edges = {*range(0, len(slab), self._size), len(slab)}
            if cut_at and passed < cut_at < passed + len(slab):
                edges.add(cut_at - passed)
            passed += len(slab)
            group = _Group(self._batches(slab, sorted(edges)), slab.nbytes)
            del slab  # its numbers have been copied
            yield group
            del group

    def _batches(self, slab: Slab, edges: list[int]) -> list[Rows]:
        data = slab.whole()
        columns = (
            {}
            if data is None
            else dict(zip(data.schema.names, map(to_column, data.columns), strict=True))
        )
        places = Slab([], slab.files, slab.numbers, slab.errors)
        data_edges = slab.data_rows()[edges].tolist() if slab.errors else edges
        parts = cut_up(columns, data_edges)
        batches = []
        for i, part in enumerate(parts):
            start = edges[i]
            stop = edges[i + 1]
            origins = _Origins(places, start, stop, self._names)
            batches.append(Rows(part, data_edges[i + 1] - data_edges[i], stop - start, origins))
            if batches[-1].count < stop - start:
                self._note_faults(batches[-1], slab, start)
        return batches

    def _note_faults(self, rows: Rows, slab: Slab, start: int) -> None:
        errors = slab.errors
        faults = [
            (slot, errors[start + slot]) for slot in range(rows.slots) if start + slot in errors
        ]
        if self._context.skips:
            rows.skipped = faults
        else:
            rows.count, rows.error = faults[0]
            rows.kept = np.arange(rows.count)
            rows.columns = select(rows.columns, rows.kept)

    def _pull(self) -> _Group | None:
        return self._context.clock.call("parse", lambda: next(self._groups, None))

    def _release(self) -> None:
        self._decoded.close()
        for decoder in self._decoders:
            decoder.close()
        self._groups = iter(())
        self._rows = iter(())

    def next(self) -> Rows | None:
        while (rows := next(self._rows, None)) is None:
            if (group := self._line.next()) is None:
                return None
            self._rows = iter(group.batches)
        return rows

    def stats(self) -> Stats:
        bytes_read = sum(decoder.bytes_read for decoder in self._decoders)
        return Stats(
            backend="pyarrow",
            bytes_read=bytes_read,
            max_reads_in_flight=int(bytes_read > 0),
            **asdict(self._store.tally),
            **self._line.stats(),
        )

    def close(self) -> None:
        self._line.close()
