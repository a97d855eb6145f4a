"""Records that are tf.Examples or SequenceExamples."""

from dataclasses import dataclass

from uringpipe.engine.fields import Field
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

    @property
    def shows_numbers(self) -> bool:
        return any(field.origin == "number" for field in self.fields or ())

    def _columns(self, options: Options, names: Names | None = None) -> ExampleColumns:
        skip, single = options.on_error == "skip", options.batch_size is None
        return ExampleColumns(self.fields, skip, single, names)

    def parser(self, source: TFRecordSource, names: Names, context: Context) -> tuple[Fill, Schema]:
        columns = self._columns(source.options, names)
        check = KeyCheck(
            columns.schema.fields, context.is_news, names, source.files, source.store.options
        )
        return check.around(columns.fill), columns.schema

    def form(self, options: Options) -> Assembly:
        columns, fields = self._columns(options), self.fields or []
        return Assembly(
            decoded_fields(fields),
            as_records=columns.as_records,
            as_batch=columns.as_batch,
            stored_keys={field.name: field.key for field in fields},
        )
