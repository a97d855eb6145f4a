"""Works out a features dict from a sample of records."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import torch

from uringpipe import arguments
from uringpipe.engine.batch import Batch
from uringpipe.engine.schema import Schema
from uringpipe.engine.table import Steps, take_table
from uringpipe.errors import ParseError
from uringpipe.features import DType, Feature, SequenceFeature, VarLenFeature
from uringpipe.pipes.tfrecord_pipe import TFRecordPipe
from uringpipe.sources.native import Fill, Names
from uringpipe.stages.rows import Rows


def _fill(rows: Rows, batch: Batch) -> None:
    rows.columns = take_table(batch)
    rows.reject({i: r for i, r in enumerate(rows.columns) if isinstance(r, ParseError)}, skip=False)


class _StoredPipe(TFRecordPipe):
    """Yields every feature, with feature lists still marked as `Steps`."""

    _checks_itself = False

    def _parsing(self, names: Names) -> tuple[Fill, Schema]:
        return _fill, Schema([], table=True)


def sample(files: Any, max_records: int, **options: Any) -> Iterator[dict[str, Any]]:
    """The first records, whichever rank or worker asks."""
    pipe = _StoredPipe(
        files, {"shard": False, "index": False, "channel_bytes": 16 << 20, **options}
    )
    return islice(pipe._read_aside(), arguments.integer("max_records", max_records, 1))


def dtype_of(values: Any) -> DType | None:
    """None for a list that doesn't show its kind."""
    return values.dtype if isinstance(values, torch.Tensor) else bytes if values else None


def infer_features(
    files: Any, *, max_records: int = 100, storage_options: Mapping[str, Any] | None = None
) -> dict[str, Feature]:
    """A features dict for what the first `max_records` records of `files` hold.

    Every list becomes a VarLenFeature, as a sample can't prove a shape. `storage_options` are
    for URLs.
    """
    kinds: dict[str, set[DType]] = {}
    sequences: dict[str, set[bool]] = {}
    for record in sample(files, max_records, storage_options=storage_options):
        for key, value in record.items():
            sequences.setdefault(key, set()).add(isinstance(value, Steps))
            dtypes = map(dtype_of, value if isinstance(value, Steps) else [value])
            kinds.setdefault(key, set()).update(dtype for dtype in dtypes if dtype is not None)
    features: dict[str, Feature] = {}
    for key in sorted(kinds):
        if len(kinds[key]) > 1 or len(sequences[key]) > 1:
            raise ParseError(
                f"key {key!r} holds different kinds of values in different records, so no one "
                "spec fits it; features=None reads such records"
            )
        item = VarLenFeature(next(iter(kinds[key]), bytes))
        features[key] = SequenceFeature(item) if True in sequences[key] else item
    return features
