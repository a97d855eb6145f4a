"""The pipe of protobuf messages of any type."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from torch.utils.data import functional_datapipe
from typing_extensions import Unpack

from uringpipe.features import ImageFeature, OriginFeature
from uringpipe.pipes.keywords import RecordKeywords, lists_options
from uringpipe.pipes.reading import ReadingPipe
from uringpipe.sources.proto.messages import Messages
from uringpipe.sources.tfrecord.source import TFRecordSource
from uringpipe.vision.decoder import check_features


@functional_datapipe("read_protos")
@lists_options(RecordKeywords)
class ProtoPipe(ReadingPipe):
    """Yields a dict of chosen fields for each protobuf message; with a `batch_size`, of columns.

    `files` is a path, a directory, a glob, `name@N`, a list of these, or a datapipe of paths.
    `message` is the records' generated class, or its descriptor. `fields` is a list of dotted paths
    such as "tracks.states.{x,y}", or a dict from names to paths. In a dict, an `ImageFeature` whose
    key is a path, or an `OriginFeature`, may stand in place of one.
    """

    def __init__(
        self,
        files: Any,
        message: Any,
        fields: Iterable[str] | Mapping[str, str | ImageFeature | OriginFeature],
        **options: Unpack[RecordKeywords],
    ) -> None:
        parsing = Messages.of(message, fields)
        check_features({column.name: column.image for column in parsing.columns if column.image})
        super().__init__(partial(TFRecordSource, parsing=parsing), files, options)
