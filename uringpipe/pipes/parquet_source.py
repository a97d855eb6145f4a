"""Parquet files as a source of rows. pyarrow decodes them on a thread, ahead of the consumer."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import repeat
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from uringpipe.columns import Ints, select
from uringpipe.errors import printable
from uringpipe.pipes.arrow import to_column
from uringpipe.pipes.native_source import GROUP_RECORDS, Names
from uringpipe.pipes.parquet_decoder import Columns, Decoder, DecoderSettings
from uringpipe.pipes.parquet_files import Storage, Watch
from uringpipe.pipes.parquet_rows import STRETCH_BYTES, Part, Stretch, regroup
from uringpipe.pipes.parquet_windows import Shuffler, windows_by_bytes, windows_by_rows
from uringpipe.pipes.passes import Context
from uringpipe.pipes.rows import Rows, Work, ready
from uringpipe.pipes.splitting import cut_up
from uringpipe.pipes.stage import Stage
from uringpipe.plan.keys import Words


@dataclass(frozen=True)
class ParquetPlan:
    parts: Iterable[Part]
    limit: int | None = None
    cut_at: int = 0  # as in `up_config`, like the rest
    window_records: int = 0
    window_bytes: int = 0
    first_window: int = 0
    skip_records: int = 0
    records: int = 0  # in all the parts, if `window_records` is set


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


class _Group(NamedTuple):
    """Batches that share their memory."""

    batches: list[Rows]
    nbytes: int


class ParquetSource:
    def __init__(
        self,
        plan: ParquetPlan,
        storage: Storage,
        columns: Columns,
        names: Names,
        watch: Watch,
        context: Context,
    ) -> None:
        self.limit = plan.limit
        self._plan, self._names, self._context = plan, names, context
        self._size = context.options.batch_size or GROUP_RECORDS
        settings = DecoderSettings(
            *(storage, columns, names, watch, context.threads),
            frame_bytes=min(STRETCH_BYTES, plan.window_bytes or STRETCH_BYTES),
            batch_rows=context.options.batch_size or 1,
            exact_frames=bool(plan.window_bytes),
        )
        # The second reads a window again, while the first keeps its place after that window.
        self._decoders = Decoder(settings), Decoder(settings)
        self._decoded = self._decoders[0].read(plan.parts)
        self._groups = self._convert(self._ordered())
        self._rows: Iterator[Rows] = iter(())
        self._stage = Stage(
            self._next_work,
            on_exit=self._release,
            threads=1,
            most_jobs=16,
            most_bytes=context.source_bytes,
            size_of=attrgetter("nbytes"),
        )

    def _ordered(self) -> Iterator[Stretch]:
        plan, request = self._plan, self._context.request
        # One window is held at a time, so it has the room of both halves.
        room = 2 * request.half_window_bytes
        shuffler = Shuffler(request.window_key, room, self._decoders[1].read)
        if rows := plan.window_records:
            members = windows_by_rows(self._decoded, rows, plan.records)
            lengths = (min(rows, left) for left in range(plan.records, 0, -rows))
            return shuffler.shuffled(members, lengths, plan.first_window, plan.skip_records)
        if plan.window_bytes:
            members = windows_by_bytes(self._decoded, plan.window_bytes)
            return shuffler.shuffled(members, repeat(None), 0, 0)
        return map(attrgetter("stretch"), self._decoded)

    def _convert(self, stretches: Iterator[Stretch]) -> Iterator[_Group]:
        passed, cut_at, context = 0, self._plan.cut_at, self._context
        for stretch in regroup(
            stretches, context.options.batch_size or 1, context.source_bytes // 4
        ):
            edges = {*range(0, len(stretch), self._size), len(stretch)}
            if cut_at and passed < cut_at < passed + len(stretch):
                edges.add(cut_at - passed)
            passed += len(stretch)
            group = _Group(self._batches(stretch, sorted(edges)), stretch.nbytes)
            del stretch  # its numbers have been copied
            yield group
            del group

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
        for decoder in self._decoders:
            decoder.close()
        self._groups = self._rows = iter(())

    def next(self) -> Rows | None:
        while (rows := next(self._rows, None)) is None:
            if (group := self._stage.next()) is None:
                return None
            self._rows = iter(group.batches)
        return rows

    def stats(self) -> dict[str, Any]:
        bytes_read = sum(decoder.bytes_read for decoder in self._decoders)
        return {
            "backend": "pyarrow",
            "bytes_read": bytes_read,
            "max_reads_in_flight": int(bytes_read > 0),
            **self._stage.stats(),
        }

    def close(self) -> None:
        self._stage.close()
