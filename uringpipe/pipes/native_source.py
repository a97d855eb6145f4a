"""The native engine as a source of rows."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Protocol

from numpy.typing import NDArray

from uringpipe.columns import Ints
from uringpipe.engine import faults
from uringpipe.engine.batch import Batch, Fault
from uringpipe.engine.fields import Field
from uringpipe.engine.reader import Engine
from uringpipe.engine.schema import Schema
from uringpipe.errors import CorruptRecordError
from uringpipe.pipes.passes import Context
from uringpipe.pipes.rows import Rows
from uringpipe.plan.keys import Words, hashed
from uringpipe.plan.reading import Plan

# Single records cross from the engine in groups of up to this many, or this size.
GROUP_RECORDS = 256
_GROUP_BYTES = 4 << 20


# Sets the columns of new rows from their native batch.
Fill = Callable[[Rows, Batch], None]


class Names(Protocol):
    """Tells what the file and record numbers in a plan stand for."""

    def path(self, file: int, number: int) -> str: ...

    def keys(self, files: Ints, numbers: Ints) -> Words: ...


class ListedNames:
    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths

    def path(self, file: int, number: int) -> str:
        return self._paths[file]

    def keys(self, files: Ints, numbers: Ints) -> Words:
        return hashed(files, numbers)


class NativeOrigins:
    def __init__(self, batch: Batch, names: Names) -> None:
        self._batch, self._names = batch, names

    @cached_property
    def places(self) -> NDArray[Any]:
        return self._batch.places()

    def slots(self) -> Ints:
        return self.places["slot"]

    def keys(self) -> Words:
        return self._names.keys(self.places["file"], self.places["number"])

    def describe(self, row: int) -> str:
        file, format, number, offset = self.places[["file", "format", "number", "offset"]][
            row
        ].item()
        return faults.place(self._names.path(file, number), format, number, offset)


class NativeSource:
    def __init__(
        self,
        plan: Plan,
        names: Names,
        context: Context,
        fill: Fill,
        schema: Schema | None = None,
        idx_path: Callable[[int], str | None] = lambda _: None,
        is_indexed_right: Callable[[int], bool] = lambda _: True,
        **settings: Any,
    ) -> None:
        options = context.options
        self.limit = plan.limit
        self._names, self._fill, self._options, self._idx_path = names, fill, options, idx_path
        self._is_indexed_right = is_indexed_right
        self._fields: Sequence[Field] = schema.fields if schema else ()
        group_bytes = max(1, min(_GROUP_BYTES, context.source_bytes // 8))
        settings = {
            "batch_records": options.batch_size or GROUP_RECORDS,
            "batch_bytes": 0 if options.batch_size else group_bytes,
            **({"schema": schema.native} if schema else {}),
            **plan.settings,
            **settings,
        }
        self._engine = Engine(
            plan.pieces,
            context.pool,
            options.backend,
            owner=schema,
            direct=options.direct,
            check_payloads=options.check_integrity,
            skip_faults=context.skips,
            queue_depth=options.queue_depth,
            threads=context.threads,
            max_record_bytes=options.max_record_bytes,
            channel_bytes=context.source_bytes,
            **settings,
        )

    def _error(self, fault: Fault) -> Exception:
        path = self._names.path(fault.file, fault.number)
        limit = self._options.max_record_bytes
        return faults.to_error(fault, path, limit, self._fields, self._idx_path(fault.file))

    def _blame_wrong_index(self, rows: Rows, batch: Batch) -> None:
        for fault in batch.faults:
            if fault.code in faults.MISPLACED and not self._is_indexed_right(fault.file):
                path = self._names.path(fault.file, fault.number)
                where = faults.place(path, fault.format, fault.number, fault.offset)
                cause = faults.index_mismatch(self._idx_path(fault.file))
                rows.end_at(fault.slot, CorruptRecordError(f"{where}: {cause}"))
                return

    def next(self) -> Rows | None:
        batch = self._engine.next()
        if batch is None:
            return None
        rows = Rows(None, batch.rows, batch.slots, NativeOrigins(batch, self._names))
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

    def stats(self) -> dict[str, Any]:
        return self._engine.stats()

    def close(self) -> None:
        self._engine.close()
