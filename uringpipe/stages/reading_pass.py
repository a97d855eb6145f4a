"""One pass: takes batches from a source, has them decoded and transformed, and hands them over."""

import sys
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from uringpipe.columns.splitting import split
from uringpipe.engine.jpeg import Renderer
from uringpipe.errors import ParseError
from uringpipe.loader.delivery import rows_of
from uringpipe.plan import state as states
from uringpipe.plan.keys import Draw
from uringpipe.stages.calling import with_rng
from uringpipe.stages.collate import collate_transformed, is_collated
from uringpipe.stages.context import Context, Stats
from uringpipe.stages.decode import ColumnDecode
from uringpipe.stages.executor import OrderedPool
from uringpipe.stages.groups import Groups
from uringpipe.stages.on_demand import OnDemand
from uringpipe.stages.rows import Rows, Source, Work
from uringpipe.vision.mappers import Decode
from uringpipe.vision.opencv import use_one_thread


@dataclass(frozen=True)
class Shaper:
    """What a kind of pipe does to a batch between its source and the transform."""

    decode: Callable[[Rows, Context], Work] | None = None
    as_records: Callable[[Any], Iterator[Any]] = split
    as_batch: Callable[[Rows], Any] = lambda rows: rows.columns
    stored_keys: Mapping[str, str] = field(default_factory=dict)  # by the name of each column


def _warn_each_time(message: str) -> None:
    """`warnings.warn` would keep every message for ever, to show each only once."""
    caller = sys._getframe(1)
    warnings.warn_explicit(
        message, UserWarning, caller.f_code.co_filename, caller.f_lineno, __name__
    )


def _interrupt(source: Source, renderer: Renderer) -> None:
    source.close()
    renderer.stop()


class ReadingPass:
    def __init__(self, source: Source, shaper: Shaper, context: Context) -> None:
        options = context.options
        self.request = context.request
        self.steps = 0
        self.open = True
        self._source, self._shaper, self._context = source, shaper, context
        self._records = self._skipped = self._bytes_lost = 0
        # Whether records stay in their columns, for a loader to collate them from there.
        self._by_rows = (
            bool(context.collated_size)
            and context.options.transform is None
            and shaper.as_records is split
        )
        transform = options.transform
        self._transform_one = None if transform is None else with_rng(transform)
        self._column_decode = (
            ColumnDecode(transform, shaper.stored_keys)
            if type(transform) is Decode and shaper.as_records is split
            else None
        )
        self._parsed = False
        self._first_parse_error: Exception | None = None
        self._groups = Groups(source, context.channel_bytes // 16)
        self._threads: OrderedPool | OnDemand | None = None
        if context.threaded:
            use_one_thread()
        if context.threaded and context.crowd:
            self._threads = OnDemand(
                context.crowd,
                self._next_work,
                interrupt=source.close,
                threads=context.threads,
                size_of=self._groups.weigh,
            )
        elif context.threaded:
            # While one thread waits for the renderer, another must be free to give it more. A
            # user's code, though, never runs on more threads than were asked for.
            own_code = options.collate or (options.transform and not self._column_decode)
            self._threads = OrderedPool(
                self._next_work,
                interrupt=partial(_interrupt, source, context.renderer),
                threads=context.threads if own_code else max(2, context.threads),
                most_jobs=max(4, 2 * context.threads),
                most_bytes=context.channel_bytes - context.source_bytes,
                size_of=self._groups.weigh,
            )

    def _next_work(self) -> Work | None:
        rows = self._source.next() if self._context.options.batch_size else self._groups.next()
        return None if rows is None else self._work(rows)

    def _transform(self, rows: Rows, transform: Any) -> Work:
        records, keys = rows.columns, self._context.record_keys(rows, Draw.TRANSFORM).tolist()

        def apply(row: int) -> None:
            records[row] = transform(records[row], np.random.default_rng(keys[row]))

        rows.reject((yield rows.count, apply), self._context.skips)

    def _work(self, rows: Rows) -> Work:
        options = self._context.options
        if self._shaper.decode:
            yield from self._shaper.decode(rows, self._context)
        if self._by_rows or (
            options.batch_size and options.transform is None and options.collate is None
        ):
            return self._shape(rows)
        columns, transform = rows.columns, self._transform_one
        if self._column_decode and self._column_decode.applies_to(columns):
            yield from self._column_decode.decode(rows, self._context)
            if options.batch_size and options.collate is None and is_collated(rows.columns):
                return rows
            transform = None
        rows.columns = list(self._shaper.as_records(rows.columns))
        if transform is not None:
            yield from self._transform(rows, transform)
        if options.batch_size and rows.count and not rows.error:
            records = rows.columns
            rows.columns = (
                options.collate(records)
                if options.collate
                else collate_transformed(rows, columns, self._context.pool)
            )
        return rows

    def _shape(self, rows: Rows) -> Rows:
        if self._context.options.batch_size is None:
            rows.columns = rows.columns if self._by_rows else self._shaper.as_records(rows.columns)
        elif rows.count and not rows.error:
            rows.columns = self._shaper.as_batch(rows)
        return rows

    def _next_rows(self) -> Rows | None:
        if self._threads:
            ready: Rows | None = self._threads.next()
            return ready
        rows = self._source.next()
        return None if rows is None else self._shape(rows)

    def _report(self, rows: Rows, slot: int, error: Exception) -> None:
        lost = rows.lost_bytes.get(slot, 0)
        self._skipped += 1
        self._bytes_lost += lost
        if isinstance(error, ParseError):
            self._first_parse_error = self._first_parse_error or error
        if self._context.any_record_parses:
            _warn_each_time(
                f"Skipped {error}" + f" ({lost:,} bytes, at least 1 record)" * bool(lost)
            )

    def _refuse_empty_pass(self) -> None:
        error, check = self._first_parse_error, self._context.any_record_parses
        if error and not self._parsed and check and not check():
            raise ParseError(
                f"no record could be parsed, so the epoch is empty. The first: {error}"
            )

    def _hand_batch(self, rows: Rows, wanted: int) -> Iterator[Any]:
        options = self._context.options
        for slot, error in rows.skipped:
            self._report(rows, slot, error)
        if rows.error or not wanted or (options.drop_last and rows.slots != options.batch_size):
            return
        self.steps += 1
        self._records += rows.count
        if rows.count:
            yield rows.give_away()
        elif self.request.consumer.world_size > 1 and options.even_batches:
            error = rows.skipped[-1][1]
            raise type(error)(
                f"{error}. That leaves a batch empty, and omitting it would put ranks out of step"
            )

    def _hand_records(self, rows: Rows, wanted: int) -> Iterator[Any]:
        first, skipped = self.steps, rows.skipped[::-1]
        slots = rows.row_slots() if skipped else range(rows.count)
        records = rows_of(rows.columns, rows.count) if self._by_rows else rows.columns
        for slot, record in zip(slots, records, strict=True):
            if slot >= wanted:
                break
            while skipped and skipped[-1][0] < slot:
                self._report(rows, *skipped.pop())
            self.steps = first + slot + 1
            self._records += 1
            yield record
        while skipped:
            self._report(rows, *skipped.pop())
        if not rows.error:
            self.steps = first + wanted

    def _hand_group(self, rows: Rows, wanted: int) -> Iterator[tuple[Rows, int]]:
        for slot, error in rows.skipped:
            self._report(rows, slot, error)
        self._records += min(rows.count, wanted)
        rows.columns = rows.columns if self._by_rows else list(rows.columns)
        yield rows, wanted

    def position(self) -> Any:
        return states.dump_position(self.request.position, self.steps, self._context.worker)

    def items(self) -> Generator[Any, None, None]:
        batches = self._context.options.batch_size
        return self._handed(self._hand_batch if batches else self._hand_records)

    def groups(self) -> Generator[tuple[Rows, int], None, None]:
        """In place of single records: their groups, each with how many of its slots are wanted."""
        return self._handed(self._hand_group)

    def _handed(self, hand_over: Callable[[Rows, int], Any]) -> Generator[Any, None, None]:
        left = self._source.limit
        try:
            while (rows := self._next_rows()) is not None:
                wanted = rows.slots if left is None else min(rows.slots, left)
                left = None if left is None else left - wanted
                self._parsed |= rows.count > 0
                yield from hand_over(rows, wanted)
                if rows.error:
                    raise rows.error
                del rows  # or its memory would be held while the next batch is awaited
            self._refuse_empty_pass()
        finally:
            self.close()

    def close(self) -> None:
        self.open = False
        (self._threads or self._source).close()

    def stats(self) -> Stats:
        figures = self._source.stats()
        if self._threads:
            read_bytes = figures["max_channel_bytes"]
            figures.update(self._threads.stats())
            figures["max_channel_bytes"] += read_bytes
        return Stats(
            records=self._records, skipped=self._skipped, bytes_lost=self._bytes_lost, **figures
        )
