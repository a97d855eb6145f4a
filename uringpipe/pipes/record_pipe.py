"""The pipe of raw payloads."""

from typing import Any

from torch.utils.data import functional_datapipe
from typing_extensions import Unpack

from uringpipe.engine.batch import Batch
from uringpipe.pipes.keywords import RecordKeywords, lists_options
from uringpipe.pipes.tfrecord_pipe import TFRecordPipe
from uringpipe.sources.native import Fill, Names
from uringpipe.stages.rows import Rows


def _fill(rows: Rows, batch: Batch) -> None:
    rows.columns = batch.take_payloads()


@functional_datapipe("read_records")
@lists_options(RecordKeywords)
class RecordPipe(TFRecordPipe):
    """Yields the payloads of TFRecord files as `bytes`; with a `batch_size`, as a `BytesColumn`.

    `files` is a path, a directory, a glob, `name@N`, a list of these, or a datapipe of paths.
    """

    def __init__(self, files: Any, **options: Unpack[RecordKeywords]) -> None:
        super().__init__(files, dict(options))

    def _parsing(self, names: Names) -> tuple[Fill, None]:
        return _fill, None
