"""WebDataset shards. A sample is a record, so they are planned and read as TFRecord files are."""

from dataclasses import replace
from typing import Any

from uringpipe.engine.batch import Batch
from uringpipe.engine.fields import Field
from uringpipe.engine.framing import Framing
from uringpipe.engine.schema import Schema
from uringpipe.engine.table import take_samples
from uringpipe.sources.native import Fill, Names
from uringpipe.sources.tfrecord.example_columns import to_fields
from uringpipe.sources.tfrecord.source import Parsing, TFRecordSource
from uringpipe.stages.context import Context
from uringpipe.stages.rows import Rows
from uringpipe.storage import rules
from uringpipe.storage.file_set import FileSet
from uringpipe.storage.identity import fingerprint, spread
from uringpipe.storage.store import Span

_SAMPLED_BYTES = 8192


def _for_members(field: Field) -> Field:
    if field.sequence or field.loose:
        raise TypeError(
            f"feature {field.name!r}: a tar member is one value, so give a spec such as "
            "FixedLenFeature((), bytes), and no SequenceFeature or torchdata spec"
        )
    if field.packed and field.packed.packing == "proto":
        return replace(field, packed=replace(field.packed, packing="npy"))
    return field


def member_fields(features: Any) -> list[Field]:
    return [_for_members(field) for field in to_fields(features)]


def _fill_samples(rows: Rows, batch: Batch) -> None:
    rows.columns = take_samples(batch)


class WholeSamples(Parsing):
    """Each sample is a dict of all its members."""

    def parser(self, source: TFRecordSource, names: Names, context: Context) -> tuple[Fill, Schema]:
        return _fill_samples, Schema([], table=True, framing=Framing.TAR)


class TarSource(TFRecordSource):
    KIND = "tar"
    FRAMING = Framing.TAR

    @property
    def rule(self) -> rules.Rule:
        return rules.TAR

    def identify(self, files: FileSet) -> dict[str, Any]:
        """The ends of a shard, which tell other files apart, may be only a pax header and zeros."""
        spans = [Span(path, 0, _SAMPLED_BYTES) for path in spread(files.snapshot.paths, 8)]
        contents = fingerprint([], *files.store.read_all(spans))
        return {**super().identify(files), "contents": contents}

    def accept_options(self) -> None:
        super().accept_options()
        if isinstance(self.idx_paths, list):
            raise ValueError(
                "index= of tar shards must be a portable index, which "
                "`uringpipe index FILES --portable` writes"
            )
