"""The native engine as a source of rows."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from uringpipe.arrays import Ints
from uringpipe.engine import faults
from uringpipe.engine.batch import Batch, Fault
from uringpipe.engine.extents import Piece
from uringpipe.engine.library import MISCOUNTED, WHOLE
from uringpipe.engine.permits import within_permit
from uringpipe.engine.reader import Engine
from uringpipe.engine.settings import Settings
from uringpipe.errors import CorruptRecordError
from uringpipe.plan.keys import Words, hashed
from uringpipe.plan.plans import Arrangement, Plan
from uringpipe.sources.tfrecord.index.declared import Declared
from uringpipe.sources.tfrecord.index.index import Index
from uringpipe.stages.context import Context
from uringpipe.stages.rows import Origins, Rows
from uringpipe.stages.stats import Stats
from uringpipe.storage.store import Store

# Single records cross from the engine in groups of up to this many, or this size.
GROUP_RECORDS = 256
_GROUP_BYTES = 16 << 20


# Sets the columns of new rows from their native batch.
Fill = Callable[[Rows, Batch], None]


class Names(Protocol):
    """Tells what the file and record numbers in a plan stand for."""

    def path(self, file: int, number: int) -> str: ...

    def keys(self, files: Ints, numbers: Ints) -> Words: ...


class ListedNames:
    def __init__(self, paths: Sequence[str], bounds: Ints | None = None) -> None:
        self._paths = paths
        self.bounds = bounds  # the number of each file's first record, if they are counted

    def path(self, file: int, number: int) -> str:
        return self._paths[file]

    def keys(self, files: Ints, numbers: Ints) -> Words:
        return hashed(files, numbers)


def origin_of(names: Names, batch: Batch, what: str) -> Ints | list[str]:
    """Each row's "number" in the whole data set, its file's "path", or its byte "offset" there."""
    places = batch.places()
    files = places["file"].astype(np.int64)
    numbers = places["number"].astype(np.int64)
    if what == "path":
        return list(map(names.path, files.tolist(), numbers.tolist()))
    if what == "offset":
        return places["offset"].astype(np.int64)
    if not isinstance(names, ListedNames) or names.bounds is None:
        raise ValueError(
            "a record's number is known only once the files before it are counted: leave "
            "index=False out, and give a pipe over a datapipe shard=True"
        )
    return names.bounds[files] + numbers


def origin_column(names: Names, batch: Batch, what: str) -> torch.Tensor | list[str]:
    values = origin_of(names, batch, what)
    return values if isinstance(values, list) else torch.from_numpy(np.array(values, np.int64))


class NativeOrigins(Origins):
    def __init__(self, batch: Batch, names: Names, store: Store, keys: Words | None) -> None:
        self._batch = batch
        self._names = names
        self._store = store
        self._keys = keys

    @cached_property
    def places(self) -> NDArray[np.void]:
        return self._batch.places()

    def slots(self) -> Ints:
        return self.places["slot"]

    def keys(self) -> Words:
        if self._keys is not None:
            return self._keys[self.slots()]
        return self._names.keys(self.places["file"], self.places["number"])

    def detached(self) -> Origins:
        origins = copy.copy(self)
        origins.places = self.places
        del origins._batch
        return origins

    def files(self) -> tuple[Ints, Callable[[int], str]] | None:
        if (self.places["container"] == WHOLE).any():
            return None  # the cache keeps nothing for loose files, and each would cost a look
        return self.places["file"], lambda file: self._store.real_name(self._names.path(file, 0))

    def describe(self, row: int) -> str:
        fields = ["file", "container", "codec", "number", "offset"]
        file, container, codec, number, offset = self.places[fields][row].item()
        return faults.place(self._names.path(file, number), container, codec, number, offset)


def engine_settings(context: Context, arrangement: Arrangement) -> Settings:
    options = context.options
    group_bytes = max(1, min(_GROUP_BYTES, context.source_bytes // 8))
    unit = context.collated_size or 1  # a loader's batch then seldom spans two groups
    settings = Settings(
        backend=options.backend,
        arrangement=arrangement,
        queue_depth=options.queue_depth,
        threads=context.reading_threads,
        max_record_bytes=options.max_record_bytes,
        channel_bytes=context.source_bytes,
        batch_records=options.batch_size or max(1, GROUP_RECORDS // unit) * unit,
        batch_bytes=0 if options.batch_size else group_bytes,
        direct=options.direct,
        check_payloads=options.check_integrity,
        skip_faults=context.skips,
    )
    return within_permit(settings) if context.shared else settings


@dataclass(frozen=True)
class Files:
    """What a plan reads from, as far as naming rows and faults needs it."""

    store: Store
    names: Names
    index: Index | None = None
    declared: Declared | None = None
    keys: Words | None = None  # for each record of the plan, in place of those that name it


class EngineReading:
    def __init__(
        self, plan: Plan[Piece], settings: Settings, files: Files, context: Context, fill: Fill
    ) -> None:
        self.limit = plan.limit
        self._files = files
        self._names = files.names
        self._fill = fill
        self._options = context.options
        self._schema = settings.schema
        self._keys = files.keys
        self._pool = context.pool
        self._permits = context.shared.permits if context.shared else None
        self._engine = self._open(plan, settings)

    def _open(self, plan: Plan[Piece], settings: Settings) -> Engine:
        return Engine(plan.pieces, self._pool, settings, self._files.store, self._permits)

    def _next_batch(self) -> Batch | None:
        return self._engine.next()

    def _error(self, fault: Fault) -> Exception:
        store = self._files.store
        index = self._files.index
        path = self._names.path(fault.file, fault.number)
        limit = self._options.max_record_bytes
        if (declared := self._files.declared) and not index and fault.code == MISCOUNTED:
            return declared.mismatch(path, fault.file, f"{fault.number:,}")
        idx_path = index.idx_path(fault.file) if index else None
        return faults.to_error(fault, store, path, limit, self._schema, idx_path)

    def _blame_wrong_index(self, rows: Rows, batch: Batch) -> None:
        index = self._files.index
        for fault in batch.faults:
            if index and fault.code in faults.MISPLACED and not index.is_right_about(fault.file):
                path = self._names.path(fault.file, fault.number)
                where = faults.place(path, fault.container, fault.codec, fault.number, fault.offset)
                cause = faults.index_mismatch(index.idx_path(fault.file))
                rows.end_at(fault.slot, CorruptRecordError(f"{where}: {cause}"))
                return

    def next(self) -> Rows | None:
        batch = self._next_batch()
        if batch is None:
            return None
        origins = NativeOrigins(batch, self._names, self._files.store, self._keys)
        rows = Rows(None, batch.rows, batch.slots, origins)
        if self._keys is not None:
            self._keys = self._keys[batch.slots :]
        rows.skipped = [(fault.slot, self._error(fault)) for fault in batch.faults]
        rows.lost_bytes = {fault.slot: fault.lost_bytes for fault in batch.faults}
        if batch.failed:
            rows.error = rows.skipped.pop()[1]
        elif batch.slots < (self._options.batch_size or 0):
            # If the plan broke off, this is no last batch but the start of one that never came.
            rows.error = self._engine.plan_error
        self._fill(rows, batch)
        self._blame_wrong_index(rows, batch)
        return rows

    def stats(self) -> Stats:
        figures = self._engine.stats()
        figures["cpu_s"] = Stats().cpu_s | figures["cpu_s"]
        return Stats(**figures)

    def close(self) -> None:
        self._engine.close()
