"""Records that are protobuf messages of the user's own type."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from uringpipe.columns.splitting import split, split_ragged
from uringpipe.engine.batch import Batch
from uringpipe.engine.fields import Field
from uringpipe.engine.proto_schema import ProtoSchema
from uringpipe.engine.proto_types import MessageTypes, ProtoColumn
from uringpipe.features import OriginFeature
from uringpipe.options import Options
from uringpipe.sources.native import Fill, Names, origin_column
from uringpipe.sources.proto.descriptors import read_types
from uringpipe.sources.proto.paths import to_column
from uringpipe.sources.tfrecord.source import Parsing, TFRecordSource
from uringpipe.stages.chain import Assembly
from uringpipe.stages.context import Context
from uringpipe.stages.decoders import decoded_fields
from uringpipe.stages.rows import Rows


def _by_name(fields: Any) -> Mapping[str, Any]:
    if isinstance(fields, str | bytes) or not hasattr(fields, "__iter__"):
        raise TypeError(f"fields must be a list of paths, or a dict of them, not {fields!r}")
    pairs = list(fields.items() if isinstance(fields, Mapping) else ((f, f) for f in fields))
    for name, spec in pairs:
        if not isinstance(name, str):
            raise TypeError(f"{spec!r} needs a name that is a string: give fields as a dict")
    return dict(pairs)


@dataclass(frozen=True)
class Messages(Parsing):
    types: MessageTypes
    fields: Mapping[str, ProtoColumn | OriginFeature]

    @classmethod
    def of(cls, message: Any, fields: Any) -> "Messages":
        types = read_types(message)
        resolved = {
            name: spec if isinstance(spec, OriginFeature) else to_column(name, spec, types)
            for name, spec in _by_name(fields).items()
        }
        if not (messages := cls(types, resolved)).columns:
            raise ValueError("fields has no path; RecordPipe reads payloads as they are")
        return messages

    @property
    def columns(self) -> list[ProtoColumn]:
        return [field for field in self.fields.values() if isinstance(field, ProtoColumn)]

    @property
    def shows_numbers(self) -> bool:
        return any(
            isinstance(f, OriginFeature) and f.what == "number" for f in self.fields.values()
        )

    def parser(
        self, source: TFRecordSource, names: Names, context: Context
    ) -> tuple[Fill, ProtoSchema]:
        schema = ProtoSchema(self.types, self.columns)

        def fill(rows: Rows, batch: Batch) -> None:
            parsed = schema.take_columns(batch)
            rows.columns = {
                name: origin_column(names, batch, field.what)
                if isinstance(field, OriginFeature)
                else parsed[name]
                for name, field in self.fields.items()
            }

        return fill, schema

    def form(self, options: Options) -> Assembly:
        images = [
            Field(column.name, column.image.key or column.name, bytes, (), encoded=column.image)
            for column in self.columns
            if column.image
        ]
        # The other stages have quicker ways with records that `split` can make.
        is_flat = all(len(column.axes) < 2 for column in self.columns)
        return Assembly(decoded_fields(images), as_records=split if is_flat else split_ragged)
