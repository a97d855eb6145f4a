"""The pipe of WebDataset samples."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from torch.utils.data import functional_datapipe
from typing_extensions import Unpack

from uringpipe.features import Feature
from uringpipe.pipes.keywords import RecordKeywords, lists_options
from uringpipe.pipes.reading import ReadingPipe
from uringpipe.sources.tar import TarSource, WholeSamples, member_fields
from uringpipe.sources.tfrecord.examples import Examples
from uringpipe.sources.tfrecord.source import Parsing
from uringpipe.vision.decoder import check_features


@functional_datapipe("read_tars")
@lists_options(RecordKeywords)
class TarPipe(ReadingPipe):
    """Yields a dict for each sample of WebDataset shards; with a `batch_size`, a dict of columns.

    `files` is a path, a directory, a glob, `name-{000..127}.tar`, a list of these, or a datapipe of
    paths. `features` maps names to specs. A spec's key is a member's suffix, several such as
    "jpg;png" for the first that is there, or "__key__" for the sample's name. Without `features` a
    sample gives the bytes of each member, by suffix, and a batch is a list of samples.
    """

    def __init__(
        self,
        files: Any,
        features: Mapping[str, Feature] | None = None,
        **options: Unpack[RecordKeywords],
    ) -> None:
        parsing: Parsing = WholeSamples()
        if features is not None:
            fields = member_fields(features)
            check_features({field.name: field.image for field in fields if field.image})
            parsing = Examples(fields, TarSource.FRAMING)
        super().__init__(partial(TarSource, parsing=parsing), files, options)
