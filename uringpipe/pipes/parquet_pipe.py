"""The pipe of Parquet rows."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from torch.utils.data import functional_datapipe
from typing_extensions import Unpack

from uringpipe.pipes.keywords import Keywords, lists_options
from uringpipe.pipes.reading import ReadingPipe
from uringpipe.sources.parquet.arrow import arrow
from uringpipe.sources.parquet.columns import Selection
from uringpipe.sources.parquet.source import ParquetSource


@functional_datapipe("read_parquet")
@lists_options(Keywords)
class ParquetPipe(ReadingPipe):
    """Yields a dict for each row of Parquet files; with a `batch_size`, a dict of columns.

    `files` may be fsspec URLs, opened with `storage_options`. `columns` may name fields of structs
    (`"image.bytes"`) and Hive partition keys. `fill` maps such names to values that replace nulls.
    A row with any other null in a chosen column is a ParseError, which `on_error="skip"` drops.
    """

    _UNUSED_OPTIONS = (
        *("index", "compression", "check_integrity", "max_record_bytes"),
        *("queue_depth", "backend", "direct"),
    )

    def __init__(
        self,
        files: Any,
        columns: Sequence[str] | None = None,
        *,
        fill: Mapping[str, Any] | None = None,
        **options: Unpack[Keywords],
    ) -> None:
        arrow()
        selection = Selection.checked(columns, fill)
        super().__init__(partial(ParquetSource, selection=selection), files, options)

    def _check_subsets(self, call: str) -> None:
        raise TypeError(f"{call} is unavailable: {self.producer.source.lacks_subsets()}")
