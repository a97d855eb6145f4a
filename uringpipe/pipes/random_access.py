"""Reads a pipe's records by their position in it, for `as_map`."""

import os
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

from torch.utils.data import get_worker_info

from uringpipe.arrays import Ints
from uringpipe.options import FOR_BATCHES
from uringpipe.pipes.base import Local
from uringpipe.plan.subsets import Subset
from uringpipe.sources.fetching import RecordFetcher

if TYPE_CHECKING:
    from uringpipe.pipes.reading import ReadingPipe

# What a map-style data set leaves to its loader. It can't skip a record that it was asked for.
FOR_MAP = {
    **dict.fromkeys((*FOR_BATCHES, "rank", "world_size")),
    **dict.fromkeys(("shuffle", "shard", "drop_last"), False),
    "on_error": "raise",
}


class RandomAccess:
    def __init__(self, pipe: "ReadingPipe") -> None:
        self._pipe, self._identity = pipe, pipe._source.identity(pipe._look())["files"]
        self._opened: Local[tuple[int, RecordFetcher, Subset]] = Local()
        self.length = len(self._opened.get(self._open)[2])

    def _open(self) -> tuple[int, RecordFetcher, Subset]:
        """Once in each process, as looking at every file would take longer than reading a batch."""
        files, source, worker = self._pipe._look(), self._pipe._source, get_worker_info()
        if source.identity(files)["files"] != self._identity:
            raise ValueError("the files have changed since as_map() was called")
        context = self._pipe._context(source.options.whole(worker.num_workers if worker else 1))
        fetcher = RecordFetcher(source.lookup(files, context), source.form, context)
        return os.getpid(), fetcher, source.subset(files)

    def read(self, positions: Ints, collated: bool) -> Generator[Any, None, None]:
        pid, fetcher, subset = self._opened.get(self._open)
        if pid != os.getpid():
            self._opened.value = _, fetcher, subset = self._open()
        return fetcher.fetch(subset.at(positions), collated)
