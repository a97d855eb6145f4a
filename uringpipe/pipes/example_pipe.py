"""The pipe of parsed Examples."""

import warnings
from collections.abc import Mapping
from typing import Any

from torch.utils.data import functional_datapipe
from typing_extensions import Unpack

from uringpipe.engine.schema import Schema
from uringpipe.features import Feature
from uringpipe.pipes.keywords import RecordKeywords, lists_options
from uringpipe.pipes.tfrecord_pipe import TFRecordPipe
from uringpipe.sources.native import Fill, Names
from uringpipe.sources.tfds.folder import joined_splits
from uringpipe.sources.tfrecord.example_columns import ExampleColumns, to_fields
from uringpipe.sources.tfrecord.key_check import KeyCheck
from uringpipe.stages.chain import Form
from uringpipe.stages.decode import decoded_fields
from uringpipe.vision.opencv import require_vision


@functional_datapipe("read_examples")
@lists_options(RecordKeywords)
class ExamplePipe(TFRecordPipe):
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
        self._fields = None if features is None else to_fields(features)
        if any(field.image for field in self._fields or ()):
            require_vision()
        super().__init__(files, dict(options))
        if self._files is not None and (
            joined := joined_splits(self._store, self._files.paths.all())
        ):
            warnings.warn(joined, stacklevel=2)

    def _columns(self, names: Names | None = None) -> ExampleColumns:
        skip, single = self.options.on_error == "skip", self.options.batch_size is None
        return ExampleColumns(self._fields, skip, single, names)

    def _parsing(self, names: Names) -> tuple[Fill, Schema]:
        columns = self._columns(names)
        if not self._checks_itself:
            return columns.fill, columns.schema
        check = KeyCheck(
            columns.schema.fields, self._cursor.epochs, names, self._files, self._store.options
        )
        return check.around(columns.fill), columns.schema

    def _form(self) -> Form:
        columns = self._columns()
        keys = {field.name: field.key for field in self._fields or ()}
        return Form(
            decoded_fields(self._fields or []),
            None,
            columns.as_records,
            columns.as_batch,
            stored_keys=keys,
        )
