"""The steps from a native batch to a batch with TFDS's names and values."""

from collections.abc import Callable

from uringpipe.engine.batch import Batch
from uringpipe.engine.schema import Schema
from uringpipe.sources.native import Names
from uringpipe.sources.tfds.nesting import check_lengths, nested
from uringpipe.sources.tfds.outputs import Output
from uringpipe.sources.tfds.pictures import decode_pictures
from uringpipe.sources.tfrecord.example_columns import ExampleColumns
from uringpipe.stages.context import Context
from uringpipe.stages.decode import image_decoder
from uringpipe.stages.rows import Rows, Work


class TfdsColumns:
    """The arguments after `outputs` are those of ExampleColumns."""

    def __init__(
        self, outputs: list[Output], skip: bool, single: bool, names: Names | None = None
    ) -> None:
        fields = [field for output in outputs for field in (output.field, *output.row_lengths)]
        self._outputs, self._skip, self._single = outputs, skip, single
        self._flat = ExampleColumns(fields, skip, single, names)
        self._decode_specs = image_decoder(fields)
        self._pictures = [(o.field, o.leaf) for o in outputs if o.leaf and o.is_picture]

    @property
    def schema(self) -> Schema:
        return self._flat.schema

    def fill(self, rows: Rows, batch: Batch) -> None:
        """Where there are images, the columns stay flat until those are decoded."""
        self._flat.fill(rows, batch)
        for output in self._outputs:
            check_lengths(output, rows, self._skip)
        if self.decode is None:
            rows.columns = nested(self._outputs, rows.columns, self._single)

    def _decode(self, rows: Rows, context: Context) -> Work:
        if self._decode_specs:
            yield from self._decode_specs(rows, context)
        for field, leaf in self._pictures:
            yield from decode_pictures(rows, field, leaf, context)
        rows.columns = nested(self._outputs, rows.columns, self._single)

    @property
    def decode(self) -> Callable[[Rows, Context], Work] | None:
        return self._decode if self._decode_specs or self._pictures else None
