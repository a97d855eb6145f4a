"""Flattens the nested feature specs into what the native parser is told about each column."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from uringpipe.features import (
    DType,
    EncodedFeature,
    FixedLenFeature,
    ImageFeature,
    Item,
    OriginFeature,
    RawFeature,
    SequenceFeature,
    TensorFeature,
    VarLenFeature,
    check_dtype,
    checked_shape,
)


class Stated(NamedTuple):
    """A size that each record states: number `place` of every `stride` integers under `key`.

    With a `stride` of 0 those integers are the whole shape, of however many axes.
    """

    key: str
    stride: int = 1
    place: int = 0


@dataclass(frozen=True)
class Packed:
    """How a bytes value holds a tensor whose size is known only once it is unpacked."""

    packing: str  # "raw", "zlib" or "proto"
    dtype: DType | None  # None for whichever a TensorProto has
    axes: tuple[int | Stated, ...] | None  # -1 for any size, and None for any shape

    @property
    def shape(self) -> tuple[int | str, ...]:
        """As a spec spells it."""
        return tuple(axis.key if isinstance(axis, Stated) else axis for axis in self.axes or ())

    @property
    def shape_key(self) -> str | None:
        """The key that lists the whole shape, if one does."""
        keys = (a.key for a in self.axes or () if isinstance(a, Stated) and not a.stride)
        return next(keys, None)

    @property
    def varying_axes(self) -> list[int]:
        return [i for i, size in enumerate(self.shape) if isinstance(size, str) or size < 0]

    @property
    def is_whole(self) -> bool:
        return self.axes is not None and not self.varying_axes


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
    encoded: EncodedFeature | None = None
    packed: Packed | None = None
    origin: str | None = None  # what an OriginFeature asks for; the parser never sees such a field
    hidden: bool = False  # parsed only for the sizes that it states

    @property
    def image(self) -> ImageFeature | None:
        return self.encoded if isinstance(self.encoded, ImageFeature) else None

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


def _stored_key(name: str, specs: Mapping[str, Any]) -> str:
    """A size may be named as the features dict names it, or by its key."""
    spec = specs.get(name)
    is_list = isinstance(spec, FixedLenFeature | VarLenFeature)
    return to_field(name, spec).key if is_list else name


def to_field(name: str, spec: Any, specs: Mapping[str, Any] | None = None) -> Field:
    """`specs` is the features dict that this spec stands in."""
    if not isinstance(name, str):
        raise TypeError(f"a feature's name must be a string, not {name!r}")
    if spec is None or (isinstance(spec, tuple | list) and len(spec) == 2):
        return _torchdata_field(name, spec)
    if isinstance(spec, OriginFeature):
        return Field(name, name, str if spec.what == "path" else torch.int64, (), origin=spec.what)
    layers = [spec]
    while isinstance(layers[-1], SequenceFeature | VarLenFeature):
        item = layers[-1].item
        layers.append(FixedLenFeature((), item) if isinstance(item, torch.dtype | type) else item)
    leaf = layers[-1]
    if not isinstance(leaf, Item):
        # The `tfrecord` package describes features by such words.
        dtype = {"byte": "bytes", "float": "torch.float32"}.get(str(spec), "torch.int64")
        raise TypeError(
            f"feature {name!r} must be a spec like FixedLenFeature((), {dtype}), not {spec!r}"
        )
    key = next((layer.key for layer in layers if layer.key is not None), name)
    nesting: dict[str, Any] = {
        "varying": any(isinstance(layer, VarLenFeature) for layer in layers),
        "sequence": isinstance(spec, SequenceFeature),
    }
    if isinstance(leaf, EncodedFeature):
        return Field(name, key, bytes, (), encoded=leaf, **nesting)
    if isinstance(leaf, TensorFeature):
        sizes = None if leaf.shape is None else checked_shape(leaf.shape, lowest=-1)
        return Field(name, key, bytes, (), packed=Packed("proto", leaf.dtype, sizes), **nesting)
    if isinstance(leaf, RawFeature):
        parts, stride = ([leaf.shape], 0) if isinstance(leaf.shape, str) else (leaf.shape, 1)
        axes = (
            Stated(_stored_key(s, specs or {}), stride) if isinstance(s, str) else s for s in parts
        )
        packed = Packed(leaf.compression or "raw", leaf.dtype, tuple(axes))
        if packed.is_whole and not leaf.compression:
            return Field(name, key, leaf.dtype, checked_shape(leaf.shape), raw=True, **nesting)
        return Field(name, key, bytes, (), packed=packed, **nesting)
    return Field(
        name, key, leaf.dtype, tuple(leaf.shape), default=leaf._default_values(), **nesting
    )
