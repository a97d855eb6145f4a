"""The map-style data set that `as_map` gives.

It runs a short pass for each call. Starting an engine costs little beside reading a batch, and
this way no thread or open file outlives the call.
"""

import os
import reprlib
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import Dataset, get_worker_info

from uringpipe.arrays import Ints
from uringpipe.loader.delivery import Delivery
from uringpipe.pipes.file_producer import FileProducer
from uringpipe.pipes.producer import Local
from uringpipe.plan.subsets import Subset
from uringpipe.sources.fetching import RecordFetcher


class _Opened(NamedTuple):
    pid: int
    fetcher: RecordFetcher
    subset: Subset


class MapDataset(Dataset[Any]):
    """Gives a pipe's single records by their position in it. `as_map()` makes one."""

    def __init__(self, producer: FileProducer) -> None:
        self._producer = producer
        self._identity = producer.source.identity(producer.look())["files"]
        self._opened: Local[_Opened] = Local()
        self._length = len(self._opened.get(self._open).subset)

    def _open(self) -> _Opened:
        """Once in each process, as looking at every file would take longer than reading a batch."""
        files = self._producer.look()
        source = self._producer.source
        if source.identity(files)["files"] != self._identity:
            raise ValueError("the files have changed since as_map() was called")
        worker = get_worker_info()
        context = self._producer.context(source.options.whole(worker.num_workers if worker else 1))
        fetcher = RecordFetcher(source.lookup(files, context), source.form, context)
        return _Opened(os.getpid(), fetcher, source.subset(files))

    def _read(self, positions: Ints, collated: bool) -> Generator[Any, None, None]:
        """`collated` says that only a loader's default collation will see the records."""
        opened = self._opened.get(self._open)
        if opened.pid != os.getpid():
            self._opened.value = opened = self._open()
        return opened.fetcher.fetch(opened.subset.at(positions), collated)

    def __len__(self) -> int:
        return self._length

    def _positions(self, indices: Any) -> Ints:
        array = np.asarray(indices)
        length = len(self)
        if array.ndim != 1 or (len(array) and array.dtype.kind not in "iu"):
            raise TypeError(
                f"records are looked up by integers, not by {reprlib.repr(indices)}; for several "
                "records, use torch.utils.data.Subset or __getitems__"
            )
        outside = array[(array < -length) | (array >= length)]
        if len(outside):
            raise IndexError(f"index {int(outside[0]):,} is out of range for {length:,} records")
        positions: Ints = array.astype(np.int64) % max(length, 1)
        return positions

    def __getitem__(self, index: int) -> Any:
        """The record at `index`. A negative one counts from the end."""
        (record,) = self._read(self._positions([index]), collated=False)
        return record

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """The records at `indices`, whose reads are submitted together. A DataLoader calls this."""
        positions = self._positions(indices)
        delivery = Delivery.for_map()
        if not len(positions):
            return []
        return list(delivery.wrap(self._read(positions, delivery.collates)))
