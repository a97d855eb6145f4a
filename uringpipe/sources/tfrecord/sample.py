"""Reads the first records of some files with all that they hold, for a look at their keys."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from torch.utils.data import IterDataPipe

from uringpipe import arguments
from uringpipe.engine.batch import Batch
from uringpipe.engine.framing import Framing
from uringpipe.engine.schema import Schema
from uringpipe.engine.table import take_table
from uringpipe.errors import ParseError
from uringpipe.options import Options
from uringpipe.sources.native import Fill, Names
from uringpipe.sources.tfrecord.source import Parsing, TFRecordSource
from uringpipe.stages.context import Context
from uringpipe.stages.reading_pass import ReadingPass
from uringpipe.stages.rows import Rows
from uringpipe.storage.file_set import FileSet


def _fill(framing: Framing, rows: Rows, batch: Batch) -> None:
    rows.columns = take_table(batch, framing)
    rows.reject({i: r for i, r in enumerate(rows.columns) if isinstance(r, ParseError)}, skip=False)


class _AsStored(Parsing):
    def parser(self, source: TFRecordSource, names: Names, context: Context) -> tuple[Fill, Schema]:
        return partial(_fill, source.FRAMING), Schema([], table=True, framing=source.FRAMING)


def sample(
    files: Any, max_records: int, kind: type[TFRecordSource] = TFRecordSource, **options: Any
) -> Iterator[dict[str, Any]]:
    """Whichever rank or worker asks. Feature lists are still marked as `Steps`."""
    count = arguments.integer("max_records", max_records, 1)
    checked = Options(**{"index": False, "channel_bytes": 16 << 20, **options})
    source = kind(checked, _AsStored())
    with source.store.at_one_moment():
        if not isinstance(files, IterDataPipe):
            source.list_files(FileSet.find(source.store, files, source.rule).paths)
        source.accept_options()
    context = Context.alone(checked)
    return islice(ReadingPass(source.read(context, files), source.form, context).items(), count)
