"""One pass: takes batches from a source, sends them through the stages, and hands them over."""

import warnings
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import Any, TypeVar

from uringpipe.columns import empty_like, split
from uringpipe.engine.tools import Tools
from uringpipe.errors import ParseError, WrongFormatError
from uringpipe.loader.delivery import rows_of
from uringpipe.plan import state as states
from uringpipe.stages.chain import Assembly, limits_for, stages_for
from uringpipe.stages.context import Context
from uringpipe.stages.executor import Line
from uringpipe.stages.groups import Groups
from uringpipe.stages.rows import Reading, Rows
from uringpipe.stages.stage import Call, Means
from uringpipe.stages.stats import Stats
from uringpipe.work import weights

Item = TypeVar("Item")


def warn_each_time(message: str) -> None:
    """`warnings.warn` would keep every message for ever, to show each only once."""
    warnings.warn_explicit(message, UserWarning, __file__, 0, __name__)


def _as_records(form: Assembly, rows: Rows) -> None:
    form.take_apart(rows)
    rows.taken_from = empty_like(rows.taken_from)


class ReadingPass:
    def __init__(self, source: Reading, form: Assembly, context: Context) -> None:
        options = context.options
        self.request = context.request
        self.steps = 0
        self._bookmark = self.request.position.bookmark
        self.open = True
        self._source = source
        self._form = form
        self._context = context
        self._records = 0
        self._skipped = 0
        self._bytes_lost = 0
        # Whether records stay in their columns, for a loader to collate them from there.
        self._by_rows = (
            bool(context.collated_size) and options.transform is None and form.as_records is split
        )
        self._parsed = False
        self._first_parse_error: Exception | None = None
        renderer = partial(context.allowance.executor.renderer, context.threads)
        tools = Tools(context.pool, renderer, context.clock)
        means = Means(tools, context.record_keys, context.skips)
        self._stages = stages_for(form, options, means, self.request.consumer.rank, context.watch)
        self._line = self._start_line() if context.threaded else None

    def _start_line(self) -> Line[Rows]:
        context = self._context
        source = self._source
        options = context.options
        groups = Groups(source, context.channel_bytes // 16)
        if not (options.batch_size or self._by_rows):
            self._stages.append(Call("collate", partial(_as_records, self._form)))
        most_bytes = context.channel_bytes - context.source_bytes
        limits = limits_for(options, context.threads, most_bytes, groups.weigh)
        split_off = None if options.batch_size else Rows.split_off
        limits = replace(limits, keeps_one=context.shared is None, split_off=split_off)
        pull = context.clock.timing("parse", source.next if options.batch_size else groups.next)
        allowance = context.allowance
        line = Line(allowance.executor, pull, source.close, limits, self._stages, context.clock)
        allowance.lines.add(line)
        return line

    def _next_rows(self) -> Rows | None:
        """For a pass without a line."""
        if (rows := self._source.next()) is None:
            return None
        for stage in self._stages:
            stage.work(rows)
        if not (self._context.options.batch_size or self._by_rows):
            if self._context.collated_size and not self._form.reshapes:
                rows.taken_from = empty_like(rows.columns)  # for `rebatch` to collate them alike
            rows.columns = self._form.as_records(rows.columns)
        return rows

    def _report(self, rows: Rows, slot: int, error: Exception) -> None:
        lost = rows.lost_bytes.get(slot, 0)
        self._skipped += 1
        self._bytes_lost += lost
        if isinstance(error, ParseError | WrongFormatError):
            self._first_parse_error = self._first_parse_error or error
        if self._context.any_record_parses:
            loss = f" ({lost:,} bytes, at least 1 record)" if lost else ""
            warn_each_time(f"Skipped {error}{loss}")

    def _refuse_empty_pass(self) -> None:
        error = self._first_parse_error
        check = self._context.any_record_parses
        if error and not self._parsed and check and not check():
            raise type(error)(
                f"no record could be parsed, so the epoch is empty. The first: {error}"
            )

    def _hand_batch(self, rows: Rows, wanted: int) -> Iterator[Any]:
        options = self._context.options
        for slot, error in rows.skipped:
            self._report(rows, slot, error)
        if rows.error or not wanted or (options.drop_last and rows.slots != options.batch_size):
            return
        batch = rows.give_away()
        self.steps += 1
        self._records += rows.count
        if rows.count:
            yield (batch, batch := None)[0]  # lets go of it, with no call after the count
        elif self.request.consumer.world_size > 1 and options.even_batches:
            error = rows.skipped[-1][1]
            raise type(error)(
                f"{error}. That leaves a batch empty, and omitting it would put ranks out of step"
            )

    def _hand_records(self, rows: Rows, wanted: int) -> Iterator[Any]:
        first = self.steps
        skipped = rows.skipped[::-1]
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

    def position(self) -> dict[str, Any]:
        return self.deferred_position()()

    def deferred_position(self) -> Callable[[], dict[str, Any]]:
        start = self.request.position
        steps = self.steps
        bookmark = self._bookmark
        return lambda: states.dump_position(start.after(steps, bookmark))

    def items(self) -> Generator[Any, None, None]:
        batches = self._context.options.batch_size
        return self._handed(self._hand_batch if batches else self._hand_records, weights())

    def groups(self) -> Generator[tuple[Rows, int], None, None]:
        """In place of single records: their groups, each with how many of its slots are wanted."""
        return self._handed(self._hand_group, repeat(0))  # the caller times this thread

    def _handed(
        self, hand_over: Callable[[Rows, int], Iterator[Item]], timings: Iterator[int]
    ) -> Generator[Item, None, None]:
        left = self._source.limit
        clock = self._context.clock
        take = self._line.next if self._line else self._next_rows
        try:
            for weight in repeat(0) if self._line else timings:
                rows = clock.call("parse", take, weight=weight) if weight else take()
                if rows is None:
                    break
                wanted = rows.slots if left is None else min(rows.slots, left)
                left = None if left is None else left - wanted
                self._parsed |= rows.count > 0
                if wanted:
                    self._bookmark = rows.bookmark
                yield from hand_over(rows, wanted)
                if rows.error:
                    raise rows.error
                del rows  # or its memory would be held while the next batch is awaited
            self._refuse_empty_pass()
        finally:
            self.close()

    def stop_reading(self) -> bool:
        """Let the pass end after the batches that its stages have begun, if it works ahead."""
        if self._line:
            self._line.stop_pulling()
        return self._line is not None

    def close(self) -> None:
        self.open = False
        (self._line or self._source).close()

    def stats(self) -> Stats:
        read = self._source.stats()
        clock = self._context.clock
        stats = replace(
            read,
            records=self._records,
            skipped=self._skipped,
            bytes_lost=self._bytes_lost,
            cpu_s={stage: max(s, 0.0) + read.cpu_s[stage] for stage, s in clock.cpu_s.items()},
            # What the clock saw of waiting in "parse" is this same wait for the source.
            wait_s=clock.wait_s | {"read": read.consumer_wait_s, "parse": 0.0},
        )
        if self._line is None:
            return stats
        channel = self._line.stats()
        channel["max_channel_bytes"] += read.max_channel_bytes
        return replace(stats, **channel)
