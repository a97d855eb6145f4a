"""Examples that hold TFDS's features: flat columns, which are checked, decoded and nested."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

from uringpipe.engine.batch import Batch
from uringpipe.engine.fields import Field
from uringpipe.engine.schema import Schema
from uringpipe.options import Options
from uringpipe.sources.native import Fill, Names
from uringpipe.sources.tfds.images import LeafDecoder
from uringpipe.sources.tfds.nesting import check_lengths, nested
from uringpipe.sources.tfds.outputs import Output
from uringpipe.sources.tfrecord.examples import Examples
from uringpipe.sources.tfrecord.source import Parsing, TFRecordSource
from uringpipe.stages.chain import Assembly
from uringpipe.stages.context import Context
from uringpipe.stages.decode import Decoded
from uringpipe.stages.decoders import decoded_fields
from uringpipe.stages.rows import Rows


@dataclass(frozen=True)
class TfdsExamples(Parsing):
    outputs: list[Output]

    @property
    def _fields(self) -> list[Field]:
        return [field for output in self.outputs for field in (output.field, *output.row_lengths)]

    @property
    def shows_numbers(self) -> bool:
        return Examples(self._fields).shows_numbers

    def parser(self, source: TFRecordSource, names: Names, context: Context) -> tuple[Fill, Schema]:
        fill_flat, schema = Examples(self._fields).parser(source, names, context)
        return partial(self._fill, fill_flat, context.skips), schema

    def _fill(self, fill_flat: Fill, skip: bool, rows: Rows, batch: Batch) -> None:
        fill_flat(rows, batch)
        for output in self.outputs:
            check_lengths(output, rows, skip)

    def leaving_encoded(self, names: Collection[str]) -> Parsing:
        chosen = [each for each in self.outputs if each.is_picture and "/".join(each.path) in names]
        outputs = [replace(each, leaf=None) if each in chosen else each for each in self.outputs]
        return TfdsExamples(outputs) if chosen else self

    def _nest(self, single: bool, rows: Rows) -> None:
        rows.columns = nested(self.outputs, rows.columns, single)

    def form(self, options: Options) -> Assembly:
        images = [
            Decoded(output.field.name, LeafDecoder(output.leaf, f"key {output.field.key!r}"))
            for output in self.outputs
            if output.leaf and output.is_picture
        ]
        nest = partial(self._nest, options.batch_size is None)
        return Assembly(decoded_fields(self._fields) + images, nest)
