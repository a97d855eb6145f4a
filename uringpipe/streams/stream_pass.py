"""One consumer's pass over a `rebatch`: transforms its batches, collates them and counts them."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from uringpipe.arrays import Ints
from uringpipe.columns import nbytes
from uringpipe.engine.pool import BufferPool
from uringpipe.engine.tools import Tools
from uringpipe.errors import ParseError
from uringpipe.plan.keys import Draw, StreamDraw, Words, hashed
from uringpipe.stages.chain import Assembly, limits_for, stages_for
from uringpipe.stages.collate import TypeWatch
from uringpipe.stages.executor import Executor, Line
from uringpipe.stages.reading_pass import warn_each_time
from uringpipe.stages.rows import Origins, Rows
from uringpipe.stages.stage import Call, Means, Stage
from uringpipe.stages.stats import Stats
from uringpipe.streams.batcher import Mark
from uringpipe.streams.bookmarks import Bookmarks
from uringpipe.streams.items import UNKNOWN, Items
from uringpipe.streams.place import Progress, Task
from uringpipe.streams.stream import Arguments, Stream
from uringpipe.work import Clock, weights

# A pass that has skipped this many items and kept none has a fault of another kind.
_MOST_SKIPPED_AT_FIRST = 10_000


@dataclass(frozen=True)
class PassContext:
    """What a pass is given by its pipe."""

    pool: BufferPool
    executor: Executor
    threads: int
    channel_bytes: int
    watch: TypeWatch
    bookmarks: Bookmarks
    skips: Sequence[bool]  # by pipe: whether its bad records are left out
    keeps_step: bool  # whether other ranks count on each of its batches
    on_nothing: Callable[[bool], None]  # if the stream turns out to have no items. It may raise
    on_parked: Callable[[Stream], None]  # gets the stream after its last batch, for the next pass


@dataclass
class _Cut(Origins):
    """A batch's items, the number of the first in their stream, and the mark of the last."""

    items: Items
    first: int
    mark: Mark

    def slots(self) -> Ints:
        return np.arange(len(self.items))

    def keys(self) -> Words:
        return (self.first + self.slots()).astype(np.uint64)

    def describe(self, row: int) -> str:
        return self.items.describe(row)


def _as_one_item(form: Assembly, rows: Rows) -> None:
    if rows.is_wanted:
        form.take_apart(rows)
        (rows.columns,) = rows.columns
        rows.taken_from = None


def _through(stages: list[Stage], clock: Clock, rows: Rows, weight: int) -> Rows:
    for stage in stages:
        if weight:
            clock.call(stage.name, stage.work, rows, weight=weight)
        else:
            stage.work(rows)
    return rows


class StreamPass:
    def __init__(self, given: Arguments, task: Task, stream: Stream, context: PassContext) -> None:
        self.open = True
        self._given = given
        self._task = task
        self._context = context
        self._stream: Stream | None = stream  # until it is parked
        self._collator = stream.collator
        self._is_uneven = stream.is_uneven
        self._bookmark_at = stream.bookmarker()
        self._start = context.bookmarks.nearest(task.stream, task.first_item(given.step_items))
        self._clock = Clock()
        self._line: Line | None = None
        self._items = 0  # that were handed over
        self._skipped = 0
        # One value, so that a signal handler never sees the steps of one batch and another's mark.
        self._handed: tuple[int, Mark | None] = task.start.steps, None

    def _cuts(self) -> Generator[Rows, None, None]:
        task = self._task
        size = self._given.step_items
        if task.start.steps == task.length or (stream := self._stream) is None:
            return
        if stream.item < task.first_item(size):
            stream.skip_to(task.first_item(size))
            if stream.mark:  # for a pass that is abandoned, or repeated
                self._context.bookmarks.keep(self._bookmark_at(stream.mark))
        first = task.start.steps
        for step in count(first) if task.length is None else range(first, task.length):
            if (items := stream.take(size)) is None:
                if not step:
                    self._context.on_nothing(stream.feed.has_records)
                return
            assert stream.mark is not None
            cut = _Cut(items, (task.before + step) * size, stream.mark)
            if step + 1 == task.length:
                stream.feed.park()
                self._stream = None
                self._context.on_parked(stream)
            yield Rows(items, len(items), len(items), cut)

    def _keys(self, rows: Rows, draw: Draw) -> Words:
        return hashed(self._given.key(StreamDraw[draw.name], *self._task.stream), rows.keys())

    def _finished(self, cuts: Iterator[Rows]) -> Iterator[Rows]:
        given = self._given
        context = self._context
        form = Assembly(
            as_records=Items.values,
            as_batch=lambda rows: rows.columns.batch(self._collator),
            like=Items.like,
            decoded_last=given.decode,
            makes_items=True,
            is_uneven=self._is_uneven,
            follows_lists=self._collator.follows_lists,
            key_lists=self._collator.key_lists,
            on_none="To drop items, use expand.",
        )
        tools = Tools(
            context.pool, partial(context.executor.renderer, context.threads), self._clock
        )
        means = Means(tools, self._keys, skips=any(context.skips))
        stages = stages_for(form, given, means, self._task.stream.rank, context.watch)
        if given.batch_size is None:
            stages.append(Call("collate", partial(_as_one_item, form)))
        pull = self._clock.timing("expand", partial(next, cuts, None))
        if not given.needs_threads:
            # No `map`, which would take a StopIteration from the user's code for the end.
            for rows, weight in zip(iter(pull, None), weights(), strict=False):
                yield _through(stages, self._clock, rows, weight)
            return
        limits = limits_for(
            given, context.threads, context.channel_bytes, lambda rows: nbytes(rows.columns)
        )
        self._line = Line(context.executor, pull, self._close_stream, limits, stages, self._clock)
        while (ready := self._line.next()) is not None:
            yield ready

    def _report_skipped(self, rows: Rows, items: Items) -> None:
        """As in a pipe, the batch is that much shorter, and an empty one is left out."""
        skips = self._context.skips
        sources = items.sources()
        for slot, error in rows.skipped:
            if not (all(skips) if sources[slot] == UNKNOWN else skips[sources[slot]]):
                raise error
            self._skipped += 1
            warn_each_time(f"Skipped an item of {error}")
        if rows.count or rows.error:
            return
        if self._context.keeps_step:
            raise type(error)(
                f"{error}. That leaves a batch empty, and omitting it would put ranks out of step: "
                "give rebatch a larger shuffle or batch_size, or decode in the source's features"
            )
        if not self._items and self._skipped >= _MOST_SKIPPED_AT_FIRST:
            raise type(error)(f"every item so far had to be skipped. The last: {error}")

    def items(self) -> Generator[Any, None, None]:
        task = self._task
        try:
            for steps, rows in enumerate(self._finished(self._cuts()), task.start.steps + 1):
                assert isinstance(rows.origins, _Cut)
                if rows.skipped:
                    self._report_skipped(rows, rows.origins.items)
                if rows.error:
                    raise rows.error
                mark = rows.origins.mark
                if steps == task.length:  # now, as nobody need ask for more
                    self._context.bookmarks.keep(self._bookmark_at(mark))
                batch = rows.give_away()
                self._handed = steps, mark
                self._items += rows.count
                if rows.count:
                    yield (batch, batch := None)[0]  # lets go of it, with no call after the count
                if not self.open:
                    raise RuntimeError("this iterator was closed")
            if self._skipped > 1 and not (self._items or task.start.steps):
                raise ParseError(f"all {self._skipped:,} items of this pass had to be skipped")
        finally:
            self.close()

    def position(self) -> Any:
        steps, mark = self._handed
        bookmark = self._bookmark_at(mark) if mark else self._start
        position = Progress(steps, self._task.start.worker).dump()
        return {**position, "bookmark": bookmark and bookmark.dump()}

    def stats(self) -> Stats:
        """Its own part, without what its sources counted."""
        cpu_s = {stage: max(seconds, 0.0) for stage, seconds in self._clock.cpu_s.items()}
        wait_s = dict(self._clock.wait_s)
        # Without a line, the consumer waits for all that is done.
        waits = (
            self._line.stats()
            if self._line
            else {"consumer_wait_s": sum((*cpu_s.values(), *wait_s.values()))}
        )
        return Stats(
            records=self._items, skipped=self._skipped, cpu_s=cpu_s, wait_s=wait_s, **waits
        )

    def close(self) -> None:
        self.open = False
        if self._line:
            self._line.close()
        else:
            self._close_stream()

    def _close_stream(self) -> None:
        if stream := self._stream:
            stream.feed.close()
