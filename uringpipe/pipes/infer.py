"""Works out a features dict from a sample of records."""

from collections.abc import Mapping
from typing import Any

import torch

from uringpipe.engine.table import FeatureList
from uringpipe.errors import ParseError
from uringpipe.features import DType, Feature, SequenceFeature, VarLenFeature
from uringpipe.sources.tfrecord.sample import sample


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
            sequences.setdefault(key, set()).add(isinstance(value, FeatureList))
            dtypes = map(dtype_of, value if isinstance(value, FeatureList) else [value])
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
