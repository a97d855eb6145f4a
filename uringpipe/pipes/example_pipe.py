"""The pipe of parsed Examples."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from torch.utils.data import functional_datapipe
from typing_extensions import Unpack

from uringpipe.features import Feature
from uringpipe.pipes.keywords import RecordKeywords, lists_options
from uringpipe.pipes.reading import ReadingPipe
from uringpipe.sources.tfrecord.example_columns import to_fields
from uringpipe.sources.tfrecord.examples import Examples
from uringpipe.sources.tfrecord.source import TFRecordSource
from uringpipe.vision.decoder import check_features


@functional_datapipe("read_examples")
@lists_options(RecordKeywords)
class ExamplePipe(ReadingPipe):
    """Yields a dict for each tf.Example or SequenceExample; with a `batch_size`, a dict of columns.

    `files` is a path, a directory, a glob, `name@N`, a list of these, or a datapipe of paths.
    `features` maps names to specs. Without it a record gives every feature that it has, and a
    batch is a list of records.
    """

    def __init__(
        self,
        files: Any,
        features: Mapping[str, Feature] | None = None,
        **options: Unpack[RecordKeywords],
    ) -> None:
        fields = None if features is None else to_fields(features)
        check_features({field.name: field.image for field in fields or () if field.image})
        super().__init__(partial(TFRecordSource, parsing=Examples(fields)), files, options)
