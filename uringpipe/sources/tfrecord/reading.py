"""A pass over TFRecord files, which keeps bookmarks and goes on after damage of unknown size."""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from uringpipe.engine.batch import Batch
from uringpipe.engine.extents import Piece
from uringpipe.engine.library import UNCOUNTED
from uringpipe.engine.settings import Settings
from uringpipe.plan.lanes import Bookmark
from uringpipe.plan.plans import Plan
from uringpipe.plan.request import Request
from uringpipe.sources.native import EngineReading, Files, Fill
from uringpipe.sources.tfrecord.bookmarks import Bookmarker
from uringpipe.sources.tfrecord.index.locator import Locator
from uringpipe.stages.context import Context
from uringpipe.stages.rows import Rows
from uringpipe.stages.stats import Stats, in_turn


class Start(NamedTuple):
    """What an engine is started with."""

    plan: Plan[Piece]
    settings: Settings
    bookmarks: Bookmarker | None


class TFRecordReading(EngineReading):
    """Where damage may hide several records, the engine stops before it gives any after them. The
    locator then numbers that file, and a new engine goes on as a resumed pass would."""

    def __init__(
        self,
        start: Callable[[Request], Start],
        locator: Locator | None,
        files: Files,
        context: Context,
        fill: Fill,
    ) -> None:
        plan, settings, self._bookmarks = start(context.request)
        super().__init__(plan, settings, files, context, fill)
        # Without a locator it never starts again, and must not keep a datapipe's iterator alive.
        self._start = start if locator else None
        self._locator = locator
        self._request = context.request
        self._steps = 0
        self._bookmark: Bookmark | None = None
        self._earlier = Stats()  # of the engines before this one
        self._lock = threading.RLock()
        self._is_closed = False

    def _start_again(self) -> None:
        assert self._start is not None
        position = self._request.position.after(self._steps, self._bookmark)
        plan, settings, self._bookmarks = self._start(replace(self._request, position=position))
        with self._lock:
            if self._is_closed:
                return
            self._engine.close()
            self._earlier = self.stats()
            self._engine = self._open(plan, settings)

    def _next_batch(self) -> Batch | None:
        while batch := self._engine.next():
            if self._bookmarks:
                self._bookmark = self._bookmarks.before(batch)
            is_uncounted = batch.failed and batch.faults[-1].code == UNCOUNTED
            if not (
                is_uncounted and self._locator and self._locator.renumber(batch.faults[-1].file)
            ):
                self._steps += 1 if self._options.batch_size else batch.slots
                break
            self._start_again()
        return batch

    def next(self) -> Rows | None:
        if rows := super().next():
            rows.bookmark = self._bookmark
        return rows

    def stats(self) -> Stats:
        return in_turn(self._earlier, super().stats())

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        super().close()
