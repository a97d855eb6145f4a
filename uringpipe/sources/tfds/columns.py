"""The steps from a native batch to a batch with TFDS's names and values."""

from functools import partial

from uringpipe.engine.batch import Batch
from uringpipe.engine.schema import Schema
from uringpipe.sources.native import Names
from uringpipe.sources.tfds.images import LeafDecoder
from uringpipe.sources.tfds.nesting import check_lengths, nested
from uringpipe.sources.tfds.outputs import Output
from uringpipe.sources.tfrecord.example_columns import ExampleColumns
from uringpipe.stages.chain import Form
from uringpipe.stages.decode import Decoded, decoded_fields
from uringpipe.stages.rows import Rows


def _nest(outputs: list[Output], single: bool, rows: Rows) -> None:
    rows.columns = nested(outputs, rows.columns, single)


class TfdsColumns:
    """The arguments after `outputs` are those of ExampleColumns."""

    def __init__(
        self, outputs: list[Output], skip: bool, single: bool, names: Names | None = None
    ) -> None:
        fields = [field for output in outputs for field in (output.field, *output.row_lengths)]
        self._outputs, self._skip = outputs, skip
        self._flat = ExampleColumns(fields, skip, single, names)
        decoded = decoded_fields(fields) + [
            Decoded(output.field.name, LeafDecoder(output.leaf, f"key {output.field.key!r}"))
            for output in outputs
            if output.leaf and output.is_picture
        ]
        self.form = Form(decoded, partial(_nest, outputs, single))

    @property
    def schema(self) -> Schema:
        return self._flat.schema

    def fill(self, rows: Rows, batch: Batch) -> None:
        self._flat.fill(rows, batch)
        for output in self._outputs:
            check_lengths(output, rows, self._skip)
