"""The pipe of raw payloads."""

from functools import partial
from typing import Any

from torch.utils.data import functional_datapipe
from typing_extensions import Unpack

from uringpipe.pipes.keywords import RecordKeywords, lists_options
from uringpipe.pipes.reading import ReadingPipe
from uringpipe.sources.tfrecord.source import Parsing, TFRecordSource


@functional_datapipe("read_records")
@lists_options(RecordKeywords)
class RecordPipe(ReadingPipe):
    """Yields the payloads of TFRecord files as `bytes`; with a `batch_size`, as a `BytesColumn`.

    `files` is a path, a directory, a glob, `name@N`, a list of these, or a datapipe of paths.
    """

    def __init__(self, files: Any, **options: Unpack[RecordKeywords]) -> None:
        super().__init__(partial(TFRecordSource, parsing=Parsing()), files, options)
