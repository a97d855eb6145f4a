"""One consumer's pass over a `rebatch`: transforms its batches, collates them and counts them."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from uringpipe.columns import nbytes
from uringpipe.engine.pool import BufferPool
from uringpipe.plan.keys import Draw, StreamDraw, hashed, key_of
from uringpipe.stages.calling import with_rng
from uringpipe.stages.executor import OrderedPool
from uringpipe.stages.rows import Work
from uringpipe.stages.streams import batching
from uringpipe.stages.streams.batching import Batcher, Expander, Mark
from uringpipe.stages.streams.bookmarks import Bookmarks, bookmark_at
from uringpipe.stages.streams.expanding import located
from uringpipe.stages.streams.feed import Feed
from uringpipe.vision.opencv import use_one_thread


@dataclass(frozen=True)
class Recipe:
    """The arguments of `rebatch`."""

    batch_size: int
    expand: Any
    shuffle: int
    transform: Callable[..., Any] | None
    collate: Callable[[list[Any]], Any] | None
    num_batches: int | None
    seed: int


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
class Means:
    """What a pass may use for a transform."""

    pool: BufferPool
    threads: int
    channel_bytes: int


_Cut = tuple[Any, int, Mark]  # a batch's items, the number of the first, and the mark of the last


class StreamPass:
    """`on_nothing` is called if the stream turns out to have no items, and may raise."""

    def __init__(
        self,
        recipe: Recipe,
        task: Task,
        feed: Feed,
        expander: Expander,
        bookmarks: Bookmarks,
        means: Means,
        on_nothing: Callable[[bool], None],
    ) -> None:
        self.open = True
        self._recipe, self._task, self._feed, self._expander = recipe, task, feed, expander
        self._bookmarks, self._means, self._on_nothing = bookmarks, means, on_nothing
        self._transform = None if recipe.transform is None else with_rng(recipe.transform)
        self._start = bookmarks.nearest(task.stream, task.first_item(recipe.batch_size))
        # One value, so that a signal handler never sees the steps of one batch and another's mark.
        self._handed: tuple[int, Mark | None] = task.done, None
        self._threads: OrderedPool | None = None

    def _key(self, draw: StreamDraw) -> int:
        return key_of(self._recipe.seed, 0, Draw.STREAM, draw, *self._task.stream)

    def _batcher(self) -> Batcher:
        recipe, task = self._recipe, self._task
        start = self._start or {"item": 0, "place": None, "skip": 0}
        portions = self._feed.portions(task.stream[3], start["place"], task.length is not None)
        lots = self._expander.lots(self._feed, portions, start["skip"])
        key = self._key(StreamDraw.WINDOW)
        marked = (
            batching.mixed(lots, start["item"], self._expander, recipe.shuffle, key)
            if recipe.shuffle > 1
            else batching.unmixed(lots, start["item"])
        )
        batcher = Batcher(marked, self._expander)
        batcher.skip(task.first_item(recipe.batch_size) - start["item"])
        if batcher.mark:  # for a pass that is abandoned, or repeated
            self._bookmarks.keep(bookmark_at(batcher.mark, task.stream))
        return batcher

    def _cuts(self) -> Generator[_Cut, None, None]:
        task, size = self._task, self._recipe.batch_size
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
                yield items, (task.before + step) * size, batcher.mark

    def _collate(self, items: Any, changed: list[Any] | None) -> Any:
        if self._recipe.collate is not None:
            return self._recipe.collate(changed or self._expander.unpack(items))
        return self._expander.collate(items, changed, self._means.pool)

    def _work(self, items: Any, first: int, mark: Mark) -> Work:
        changed, transform = self._expander.unpack(items), self._transform
        keys = hashed(self._key(StreamDraw.TRANSFORM), first + np.arange(len(changed))).tolist()

        def apply(index: int) -> None:
            assert transform is not None
            changed[index] = transform(changed[index], np.random.default_rng(keys[index]))
            if changed[index] is None:
                raise TypeError("the transform returned None; to drop items, use expand")

        if errors := (yield len(changed), apply):
            index = min(errors)
            raise located(errors[index], "transforming", self._expander.describe(items, index))
        return self._collate(items, changed), mark

    def _transformed(self, cuts: Generator[_Cut, None, None]) -> Iterator[tuple[Any, Mark]]:
        def pull() -> Work | None:
            cut = next(cuts, None)
            return None if cut is None else self._work(*cut)

        use_one_thread()
        self._threads = OrderedPool(
            pull,
            interrupt=self._feed.close,
            threads=self._means.threads,
            most_jobs=max(4, 2 * self._means.threads),
            most_bytes=self._means.channel_bytes,
            size_of=nbytes,
        )
        return iter(self._threads.next, None)

    def items(self) -> Generator[Any, None, None]:
        task, cuts = self._task, self._cuts()
        batches = (
            ((self._collate(items, None), mark) for items, _, mark in cuts)
            if self._transform is None
            else self._transformed(cuts)
        )
        try:
            for steps, (batch, mark) in enumerate(batches, task.done + 1):
                if steps == task.length:  # now, as nobody need ask for more
                    self._bookmarks.keep(bookmark_at(mark, task.stream))
                self._handed = steps, mark
                yield batch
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
        (self._threads or self._feed).close()
