"""Records that are tf.Examples or SequenceExamples, or tar samples that are read by specs."""

from dataclasses import dataclass

from uringpipe.engine.fields import Field
from uringpipe.engine.framing import Framing
from uringpipe.engine.schema import Schema
from uringpipe.options import Options
from uringpipe.sources.native import Fill, Names
from uringpipe.sources.tfrecord.example_columns import ExampleColumns
from uringpipe.sources.tfrecord.key_check import KeyCheck
from uringpipe.sources.tfrecord.source import Parsing, TFRecordSource
from uringpipe.stages.chain import Assembly
from uringpipe.stages.context import Context
from uringpipe.stages.decoders import decoded_fields


@dataclass(frozen=True)
class Examples(Parsing):
    fields: list[Field] | None  # None for every feature that a record has
    framing: Framing = Framing.TFRECORD

    @property
    def shows_numbers(self) -> bool:
        return any(each.origin == "number" for each in self.fields or ())

    def _columns(self, options: Options, names: Names | None = None) -> ExampleColumns:
        skip = options.on_error == "skip"
        single = options.batch_size is None
        return ExampleColumns(self.fields, skip, single, names, self.framing)

    def parser(self, source: TFRecordSource, names: Names, context: Context) -> tuple[Fill, Schema]:
        columns = self._columns(source.options, names)
        check = KeyCheck(columns.schema.fields, source, names, context)
        return check.around(columns.fill), columns.schema

    def form(self, options: Options) -> Assembly:
        columns = self._columns(options)
        fields = self.fields or []
        return Assembly(
            decoded_fields(fields),
            as_records=columns.as_records,
            as_batch=columns.as_batch,
            stored_keys={each.name: each.key for each in fields},
            key_lists={each.name for each in fields if each.key_axis and each.is_nested},
        )
