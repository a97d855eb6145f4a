"""Reads a few chosen records at once, for a caller that waits for all of them."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info

from uringpipe.arrays import Ints
from uringpipe.columns import BytesColumn
from uringpipe.columns.splitting import split
from uringpipe.engine.extents import Piece
from uringpipe.engine.settings import Settings
from uringpipe.plan.plans import Plan
from uringpipe.sources.native import EngineReading, Files, Fill
from uringpipe.stages.chain import Assembly
from uringpipe.stages.context import Context
from uringpipe.stages.reading_pass import ReadingPass
from uringpipe.stages.rows import Rows

# Nothing can be read ahead between two calls. So records cross from the engine in small groups,
# and Python works on the first ones while the rest are being read.
_GROUP_BYTES = 2 << 20


@dataclass(frozen=True)
class Lookup:
    """How a kind of pipe reads records by their numbers in the whole data set."""

    locate: Callable[[Ints], Piece]
    settings: Settings
    files: Files
    fill: Fill


def _with_bytes(columns: Any) -> Any:
    if type(columns) is dict:
        return {name: _with_bytes(column) for name, column in columns.items()}
    if type(columns) is tuple:
        return tuple(map(_with_bytes, columns))
    return columns.tolist() if isinstance(columns, BytesColumn) else columns


class _CopyingReading(EngineReading):
    """Makes each group's `bytes` as it arrives, which collation would do only after the last."""

    def next(self) -> Rows | None:
        if (rows := super().next()) and rows.count and self.limit:
            rows.columns = _with_bytes(rows.columns)
        return rows


class RecordFetcher:
    """Each call has an engine of its own, so between calls there is no thread and no open file."""

    def __init__(self, lookup: Lookup, form: Assembly, context: Context) -> None:
        self._lookup, self._form, self._context = lookup, form, context
        # A worker sends the bytes of a collated batch on from where they were read.
        self._sends = get_worker_info() is not None

    def _settings(self, count: int) -> Settings:
        settings = self._lookup.settings
        return replace(
            settings,
            threads=min(settings.threads, count),
            batch_records=count,
            batch_bytes=min(settings.batch_bytes, _GROUP_BYTES),
        )

    def fetch(self, numbers: Ints, collated: bool) -> Generator[Any, None, None]:
        """These records. `collated` says that only a loader's default collation will see them."""
        lookup, count, files = self._lookup, len(numbers), self._lookup.files
        threads = min(self._context.threads, count)
        context = replace(self._context, collated_size=count * collated, threads=threads)
        context = context.afresh()
        if context.threaded:
            draws = torch.randint(2**63 - 1, (count,), device="cpu")
            files = replace(files, keys=draws.numpy().view(np.uint64))
        copies = self._form.as_records is split and not (
            context.threaded or (collated and self._sends)
        )
        plan = Plan(iter([lookup.locate(numbers)]), limit=count)
        source = (_CopyingReading if copies else EngineReading)(
            plan, self._settings(count), files, context, lookup.fill
        )
        return ReadingPass(source, self._form, context).items()
