"""Pipes that can read chosen records: `records=`, `split` and `as_map`."""

import os
from collections.abc import Generator, Sequence
from typing import Any, TypeVar

from torch.utils.data import get_worker_info

from uringpipe import arguments
from uringpipe.arrays import Ints
from uringpipe.pipes.base import Local
from uringpipe.pipes.map_dataset import MapDataset
from uringpipe.pipes.reading import ReadingPipe
from uringpipe.pipes.sharded import NEEDS_LIST
from uringpipe.plan.records import RecordNumbers, part_sizes, split_positions
from uringpipe.plan.request import Request
from uringpipe.plan.shards import Consumer, Position
from uringpipe.plan.subsets import Spans, Subset
from uringpipe.sources.fetching import Lookup, RecordFetcher
from uringpipe.stages.context import Context
from uringpipe.storage.file_set import FileSet

Self = TypeVar("Self", bound="SelectingPipe")

# What a map-style data set leaves to its loader. It can't skip a record that it was asked for.
_FOR_MAP = {
    **dict.fromkeys(("batch_size", "collate", "batch_transform", "ragged", "rank", "world_size")),
    **dict.fromkeys(("shuffle", "shard", "drop_last"), False),
    "on_error": "raise",
}


class SelectingPipe(ReadingPipe):
    # What each kind of pipe supplies.

    def _whole(self, files: FileSet) -> Spans:
        """The records that `records=` chooses among."""
        raise NotImplementedError

    def _reading(self, files: FileSet, context: Context) -> Lookup:
        """How `as_map` reads these files. Raise ValueError if it can't."""
        raise NotImplementedError

    # Subsets.

    def _lacks_subsets(self) -> str | None:
        return NEEDS_LIST if self._upstream is not None and not self.options.shard else None

    def _subset(self, files: FileSet) -> Subset:
        whole, runtime = self._whole(files), self._runtime
        if runtime.subset is None or runtime.subset[0] != len(whole):
            runtime.subset = len(whole), whole.select(self.options.records)
        return runtime.subset[1]

    def _count(self) -> int:
        return len(self._subset(self._look()))

    def split(self: Self, lengths: Sequence[float], seed: int = 0) -> list[Self]:
        """Pipes over disjoint random subsets that together hold all of this pipe's records.

        `lengths` are fractions that add up to 1, or counts that add up to the number of records.
        The subsets depend only on those and on `seed`, so every rank gets the same ones. Each pipe
        has this one's options, and keeps its records in this one's order.
        """
        if cause := self._lacks_subsets():
            raise ValueError(f"split() is unavailable: {cause}")
        seed, records = arguments.seed(seed), self.options.records
        # The parts' numbers count among the same records as this pipe's own do.
        own = Spans.over([(0, len(self._whole(self._look())))]).select(records)
        parts = split_positions(part_sizes(lengths, len(own)), seed)
        numbers = parts if records is None else map(own.at, parts)
        return [self.replace(records=RecordNumbers(part)) for part in numbers]

    # Random access.

    def as_map(self) -> MapDataset:
        """A map-style `Dataset` of this pipe's single records, for samplers and trainers.

        It neither shards, shuffles nor batches, and a record that can't be read always raises.
        Random draws come from torch's generator. The files must not be compressed.
        """
        if cause := self._lacks_subsets():
            raise ValueError(f"as_map() is unavailable: {cause}")
        return MapDataset(_RandomAccess(self.replace(**_FOR_MAP)))


class _RandomAccess:
    """Reads a pipe's records by their position in it."""

    def __init__(self, pipe: SelectingPipe) -> None:
        self._pipe, self._identity = pipe, pipe._identity(pipe._look())["files"]
        self._opened: Local[tuple[int, RecordFetcher, Subset]] = Local()
        self.length = len(self._opened.get(self._open)[2])

    def _open(self) -> tuple[int, RecordFetcher, Subset]:
        """Once in each process, as looking at every file would take longer than reading a batch."""
        pipe, files, worker = self._pipe, self._pipe._look(), get_worker_info()
        if pipe._identity(files)["files"] != self._identity:
            raise ValueError("the files have changed since as_map() was called")
        options, form = pipe.options, pipe._form()
        request = Request(
            *(False, options.shuffle_bytes, options.seed, 0, Consumer(), pipe._batching),
            *(Position(), worker.num_workers if worker else 1),
        )
        context = pipe._context(request, None, form, collated_size=0)
        fetcher = RecordFetcher(pipe._reading(files, context), form, context)
        return os.getpid(), fetcher, pipe._subset(files)

    def read(self, positions: Ints, collated: bool) -> Generator[Any, None, None]:
        pid, fetcher, subset = self._opened.get(self._open)
        if pid != os.getpid():
            self._opened.value = _, fetcher, subset = self._open()
        return fetcher.fetch(subset.at(positions), collated)
