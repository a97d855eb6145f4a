"""One consumer's pass over a `rebatch`: transforms its batches, collates them and counts them."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from uringpipe.arrays import Ints
from uringpipe.columns import nbytes
from uringpipe.engine.pool import BufferPool
from uringpipe.engine.tools import Tools
from uringpipe.plan.keys import Draw, StreamDraw, Words, hashed
from uringpipe.stages.chain import Assembly, limits_for, stages_for
from uringpipe.stages.collate import TypeWatch
from uringpipe.stages.executor import Executor, Line
from uringpipe.stages.rows import Origins, Rows
from uringpipe.stages.stage import Call, Means, Stage
from uringpipe.stages.stats import Stats
from uringpipe.streams.batcher import Mark
from uringpipe.streams.bookmarks import Bookmarks, bookmark_at
from uringpipe.streams.stream import Arguments, Stream
from uringpipe.work import Clock, weights

_DRAWS = {
    Draw.TRANSFORM: StreamDraw.TRANSFORM,
    Draw.IMAGE: StreamDraw.IMAGE,
    Draw.BATCH: StreamDraw.BATCH,
}


@dataclass(frozen=True)
class Task:
    """The batches of a stream that one pass gives."""

    stream: list[int]  # rank, strand, strands, and the source's first epoch
    worker: list[int] | None  # its turn, and how many there are
    before: int  # the stream's batches in earlier passes
    done: int  # those of this pass that were handed over before it was resumed
    length: int | None

    def first_item(self, batch_size: int) -> int:
        return (self.before + self.done) * batch_size


@dataclass(frozen=True)
class Resources:
    """What a pass may use for its stages."""

    pool: BufferPool
    threads: int
    channel_bytes: int
    watch: TypeWatch


@dataclass
class _Items(Origins):
    """A batch's items: the number of the first in their stream, and the mark of the last."""

    first: int
    count: int
    names: Callable[[int], str]
    mark: Mark

    def slots(self) -> Ints:
        return np.arange(self.count)

    def keys(self) -> Words:
        return (self.first + self.slots()).astype(np.uint64)

    def describe(self, row: int) -> str:
        return self.names(row)


def _size_of(rows: Rows) -> int:
    return nbytes(rows.columns)


def _as_one_item(form: Assembly, rows: Rows) -> None:
    if rows.is_wanted:
        form.take_apart(rows)
        rows.columns, rows.taken_from = rows.columns[0], None


def _through(stages: list[Stage], clock: Clock, rows: Rows, weight: int) -> Rows:
    for stage in stages:
        if weight:
            clock.call(stage.name, stage.work, rows, weight=weight)
        else:
            stage.work(rows)
    return rows


@dataclass(frozen=True)
class Callbacks:
    on_nothing: Callable[[bool], None]  # if the stream turns out to have no items. It may raise
    on_parked: Callable[[Stream], None]  # gets the stream after its last batch, for the next pass


class StreamPass:
    def __init__(
        self,
        given: Arguments,
        task: Task,
        stream: Stream,
        bookmarks: Bookmarks,
        resources: Resources,
        callbacks: Callbacks,
    ) -> None:
        self.open = True
        self._given, self._task, self._expander = given, task, stream.expander
        self._bookmarks, self._resources, self._callbacks = bookmarks, resources, callbacks
        self._clock = Clock()
        self._items = 0  # that were handed over
        self._stream: Stream | None = stream  # until it is parked
        self._bookmark_at = partial(bookmark_at, stream=task.stream, files_at=stream.feed.files.at)
        self._start = bookmarks.nearest(task.stream, task.first_item(given.step_items))
        # One value, so that a signal handler never sees the steps of one batch and another's mark.
        self._handed: tuple[int, Mark | None] = task.done, None
        self._line: Line | None = None

    def _cuts(self) -> Generator[Rows, None, None]:
        task, size, stream = self._task, self._given.step_items, self._stream
        if task.done == task.length or stream is None:
            return
        if stream.item < task.first_item(size):
            stream.skip_to(task.first_item(size))
            if stream.mark:  # for a pass that is abandoned, or repeated
                self._bookmarks.keep(self._bookmark_at(stream.mark))
        for step in count(task.done) if task.length is None else range(task.done, task.length):
            if (items := stream.take(size)) is None:
                if not step:
                    self._callbacks.on_nothing(stream.feed.has_records)
                return
            stream.feed.check_shares()
            assert stream.mark is not None
            names, first = partial(self._expander.describe, items), (task.before + step) * size
            taken = len(items)
            rows = Rows(items, taken, taken, _Items(first, taken, names, stream.mark))
            if step + 1 == task.length:
                stream.feed.park()
                self._stream = None
                self._callbacks.on_parked(stream)
            yield rows

    def _keys(self, rows: Rows, draw: Draw) -> Words:
        return hashed(self._given.key(_DRAWS[draw], self._task.stream), rows.keys())

    def _finished(self, cuts: Iterator[Rows]) -> Iterator[Rows]:
        given, resources, expander = self._given, self._resources, self._expander
        form = Assembly(
            as_records=expander.unpack,
            as_batch=lambda rows: expander.collate(rows.columns),
            like=expander.like,
            decoded_last=given.decode,
            makes_items=True,
            is_uneven=expander.is_uneven,
            follows_lists=expander.collator.follows_lists,
            on_none="To drop items, use expand.",
        )
        executor = Executor()
        tools = Tools(resources.pool, partial(executor.renderer, resources.threads), self._clock)
        means = Means(tools, self._keys, skips=False)
        stages = stages_for(form, given, means, self._task.stream[0], resources.watch)
        if given.batch_size is None:
            stages.append(Call("collate", partial(_as_one_item, form)))
        pull = self._clock.timing("expand", partial(next, cuts, None))
        if not given.needs_threads:
            # No `map`, which would take a StopIteration from the user's code for the end.
            for rows, weight in zip(iter(pull, None), weights(), strict=False):
                yield _through(stages, self._clock, rows, weight)
            return
        limits = limits_for(given, resources.threads, resources.channel_bytes, _size_of)
        self._line = Line(executor, pull, self._close_stream, limits, stages, self._clock)
        while (ready := self._line.next()) is not None:
            yield ready

    def items(self) -> Generator[Any, None, None]:
        task = self._task
        try:
            for steps, rows in enumerate(self._finished(self._cuts()), task.done + 1):
                if rows.error:
                    raise rows.error
                assert isinstance(rows.origins, _Items)
                mark = rows.origins.mark
                if steps == task.length:  # now, as nobody need ask for more
                    self._bookmarks.keep(self._bookmark_at(mark))
                batch = rows.give_away()
                self._handed = steps, mark
                self._items += rows.count
                yield (batch, batch := None)[0]  # lets go of it, with no call after the count
                if not self.open:
                    raise RuntimeError("this iterator was closed")
        finally:
            self.close()

    def position(self) -> Any:
        steps, mark = self._handed
        bookmark = self._bookmark_at(mark) if mark else self._start
        return {"steps": steps, "worker": self._task.worker, "bookmark": bookmark}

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
        return Stats(records=self._items, cpu_s=cpu_s, wait_s=wait_s, **waits)

    def close(self) -> None:
        self.open = False
        if self._line:
            self._line.close()
        else:
            self._close_stream()

    def _close_stream(self) -> None:
        if stream := self._stream:
            stream.feed.close()
