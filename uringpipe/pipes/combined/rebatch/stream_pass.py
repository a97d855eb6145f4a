"""One consumer's pass over a `rebatch`: transforms its batches, collates them and counts them."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from uringpipe.arrays import Ints
from uringpipe.columns import nbytes
from uringpipe.engine.pool import BufferPool
from uringpipe.engine.tools import Tools
from uringpipe.pipes.combined.rebatch.bookmarks import Bookmarks, bookmark_at
from uringpipe.pipes.combined.rebatch.feed import Feed
from uringpipe.plan.keys import Draw, StreamDraw, Words, hashed, key_of
from uringpipe.stages.batch import Batcher, Mark, mixed, unmixed
from uringpipe.stages.chain import Form, stages_for
from uringpipe.stages.collate import TypeWatch
from uringpipe.stages.executor import Executor, Limits, Line
from uringpipe.stages.expand.expander import Expander
from uringpipe.stages.rows import Origins, Rows
from uringpipe.stages.stage import Means, Stage
from uringpipe.vision.opencv import use_one_thread
from uringpipe.work import Clock

_DRAWS = {
    Draw.TRANSFORM: StreamDraw.TRANSFORM,
    Draw.IMAGE: StreamDraw.IMAGE,
    Draw.BATCH: StreamDraw.BATCH,
}


@dataclass(frozen=True)
class Arguments:
    """Those of `rebatch`."""

    batch_size: int
    expand: Any
    shuffle: int
    transform: Callable[..., Any] | None
    collate: Callable[[list[Any]], Any] | None
    num_batches: int | None
    seed: int
    batch_transform: Callable[..., Any] | None = None
    ragged: Sequence[str | int] = ()
    drop_last = False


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


@dataclass(frozen=True)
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


def _through(stages: list[Stage], rows: Rows) -> Rows:
    for stage in stages:
        stage.work(rows)
    return rows


class StreamPass:
    """`on_nothing` is called if the stream turns out to have no items, and may raise."""

    def __init__(
        self,
        given: Arguments,
        task: Task,
        feed: Feed,
        expander: Expander,
        bookmarks: Bookmarks,
        resources: Resources,
        on_nothing: Callable[[bool], None],
    ) -> None:
        self.open = True
        self._given, self._task, self._feed, self._expander = given, task, feed, expander
        self._bookmarks, self._resources, self._on_nothing = bookmarks, resources, on_nothing
        self.clock = Clock()
        self._start = bookmarks.nearest(task.stream, task.first_item(given.batch_size))
        # One value, so that a signal handler never sees the steps of one batch and another's mark.
        self._handed: tuple[int, Mark | None] = task.done, None
        self._line: Line | None = None

    def _key(self, draw: StreamDraw) -> int:
        return key_of(self._given.seed, 0, Draw.STREAM, draw, *self._task.stream)

    def _batcher(self) -> Batcher:
        given, task = self._given, self._task
        start = self._start or {"item": 0, "place": None, "skip": 0}
        portions = self._feed.portions(task.stream[3], start["place"], task.length is not None)
        lots = self._expander.lots(self._feed, portions, start["skip"])
        key = self._key(StreamDraw.WINDOW)
        marked = (
            mixed(lots, start["item"], self._expander, given.shuffle, key)
            if given.shuffle > 1
            else unmixed(lots, start["item"])
        )
        batcher = Batcher(marked, self._expander)
        batcher.skip(task.first_item(given.batch_size) - start["item"])
        if batcher.mark:  # for a pass that is abandoned, or repeated
            self._bookmarks.keep(bookmark_at(batcher.mark, task.stream))
        return batcher

    def _cuts(self) -> Generator[Rows, None, None]:
        task, size = self._task, self._given.batch_size
        if task.done == task.length:
            return
        with closing(self._feed):
            batcher = self._batcher()
            for step in count(task.done) if task.length is None else range(task.done, task.length):
                if (items := batcher.take(size)) is None:
                    if not step:
                        self._on_nothing(self._feed.has_records)
                    return
                assert batcher.mark is not None
                names, first = partial(self._expander.describe, items), (task.before + step) * size
                origins = _Items(first, len(items), names, batcher.mark)
                yield Rows(items, len(items), len(items), origins)

    def _keys(self, rows: Rows, draw: Draw) -> Words:
        return hashed(self._key(_DRAWS[draw]), rows.keys())

    def _finished(self, cuts: Iterator[Rows]) -> Iterator[Rows]:
        given, resources, expander = self._given, self._resources, self._expander
        form = Form(
            as_records=expander.unpack,
            as_batch=lambda rows: expander.collate(rows.columns, resources.pool),
            like=expander.like,
            on_none="To drop items, use expand.",
        )
        executor = Executor()
        tools = Tools(resources.pool, partial(executor.renderer, resources.threads), self.clock)
        means = Means(tools, self._keys, skips=False)
        stages = stages_for(form, given, means, self._task.stream[0], resources.watch)
        if given.transform is None and given.batch_transform is None:
            return map(partial(_through, stages), cuts)
        use_one_thread()
        jobs, size_of = max(4, 2 * resources.threads), lambda rows: nbytes(rows.columns)
        limits = Limits(resources.threads, jobs, resources.channel_bytes, size_of)
        pull = partial(self.clock.call, "expand", next, cuts, None)
        self._line = Line(executor, pull, self._feed.close, limits, stages, self.clock)
        return iter(self._line.next, None)

    def items(self) -> Generator[Any, None, None]:
        task = self._task
        try:
            for steps, rows in enumerate(self._finished(self._cuts()), task.done + 1):
                if rows.error:
                    raise rows.error
                assert isinstance(rows.origins, _Items)
                mark = rows.origins.mark
                if steps == task.length:  # now, as nobody need ask for more
                    self._bookmarks.keep(bookmark_at(mark, task.stream))
                batch = rows.give_away()
                self._handed = steps, mark
                yield (batch, batch := None)[0]  # lets go of it, with no call after the count
                if not self.open:
                    raise RuntimeError("this iterator was closed")
        finally:
            self.close()

    def position(self) -> Any:
        steps, mark = self._handed
        bookmark = bookmark_at(mark, self._task.stream) if mark else self._start
        return {"steps": steps, "worker": self._task.worker, "bookmark": bookmark}

    def close(self) -> None:
        self.open = False
        (self._line or self._feed).close()
