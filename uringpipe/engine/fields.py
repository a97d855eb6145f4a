"""Flattens the nested feature specs into what the native parser is told about each column."""

from dataclasses import dataclass
from typing import Any

import torch

from uringpipe.features import (
    DType,
    FixedLenFeature,
    ImageFeature,
    RawFeature,
    SequenceFeature,
    VarLenFeature,
    check_dtype,
    checked_shape,
)


@dataclass(frozen=True)
class Field:
    name: str
    key: str
    dtype: DType
    shape: tuple[int, ...] | None  # of one item; None takes the feature as it is stored
    raw: bool = False
    varying: bool = False
    sequence: bool = False
    loose: bool = False  # by torchdata's rules, where the shape may hold a -1
    default: torch.Tensor | list[bytes] | None = None
    image: ImageFeature | None = None

    @property
    def fixed_size(self) -> bool:
        return isinstance(self.dtype, torch.dtype) and not (self.varying or self.sequence)


def _torchdata_field(name: str, spec: Any) -> Field:
    shape, dtype = (None, None) if spec is None else spec
    dtype = bytes if dtype is None or dtype is str else dtype
    check_dtype(dtype)
    if shape is None:
        return Field(name, name, dtype, None, loose=True)
    shape = checked_shape(shape, lowest=-1)
    if shape.count(-1) > 1 or (-1 in shape and 0 in shape):
        raise ValueError(f"feature {name!r}: shape {shape} doesn't say what its -1 stands for")
    return Field(name, name, dtype, shape, varying=-1 in shape, loose=True)


def to_field(name: str, spec: Any) -> Field:
    if not isinstance(name, str):
        raise TypeError(f"a feature's name must be a string, not {name!r}")
    if spec is None or (isinstance(spec, tuple | list) and len(spec) == 2):
        return _torchdata_field(name, spec)
    layers = [spec]
    while isinstance(layers[-1], SequenceFeature | VarLenFeature):
        item = layers[-1].item
        layers.append(FixedLenFeature((), item) if isinstance(item, torch.dtype | type) else item)
    leaf = layers[-1]
    if not isinstance(leaf, FixedLenFeature | RawFeature | ImageFeature):
        raise TypeError(
            f"feature {name!r} must be a spec like FixedLenFeature((), torch.int64), not {spec!r}"
        )
    key = next((layer.key for layer in layers if layer.key is not None), name)
    nesting: dict[str, Any] = {
        "varying": any(isinstance(layer, VarLenFeature) for layer in layers),
        "sequence": isinstance(spec, SequenceFeature),
    }
    if isinstance(leaf, ImageFeature):
        return Field(name, key, bytes, (), image=leaf, **nesting)
    if isinstance(leaf, RawFeature):
        return Field(name, key, leaf.dtype, tuple(leaf.shape), raw=True, **nesting)
    return Field(
        name, key, leaf.dtype, tuple(leaf.shape), default=leaf._default_values(), **nesting
    )
