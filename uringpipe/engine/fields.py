"""Flattens the nested feature specs into what the native parser is told about each column."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from uringpipe.engine.ids import Ids
from uringpipe.features import (
    DType,
    EncodedFeature,
    FixedLenFeature,
    IdFeature,
    ImageFeature,
    Item,
    OriginFeature,
    RawFeature,
    SequenceFeature,
    TensorFeature,
    VarLenFeature,
    buckets_by_key,
    check_dtype,
    checked_shape,
    default_values,
    id_text,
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

    packing: str  # "raw", "zlib", "proto" or "npy"
    dtype: DType | None  # None for whichever a TensorProto has
    axes: tuple[int | Stated, ...] | None  # -1 for any size, and None for any shape
    is_image: bool = False  # then each is a tensor of its own, as a Ragged would mean several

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
    def states_itself(self) -> bool:
        """Whether each value has its own dtype and shape in it."""
        return self.packing in ("proto", "npy")

    @property
    def is_ragged(self) -> bool:
        """Whether a column of these is a Ragged."""
        may_be_joined = not (self.states_itself or self.shape_key or self.is_image)
        return may_be_joined and self.varying_axes == [0]

    @property
    def is_whole(self) -> bool:
        return self.axes is not None and not self.varying_axes


@dataclass(frozen=True)
class Field:
    name: str
    key: str  # the first, if there are several
    dtype: DType
    shape: tuple[int, ...] | None  # of one item; None takes the feature as it is stored
    raw: bool = False
    varying: bool = False
    sequence: bool = False
    loose: bool = False  # by torchdata's rules, where the shape may hold a -1
    default: torch.Tensor | list[bytes] | None = None  # an item for each key
    encoded: EncodedFeature | None = None
    packed: Packed | None = None
    origin: str | None = None  # what an OriginFeature asks for; the parser never sees such a field
    hidden: bool = False  # parsed only for the sizes that it states
    key_axis: tuple[str, ...] = ()  # the keys along its first axis, if the spec lists them
    ids: Ids | None = None

    @property
    def keys(self) -> tuple[str, ...]:
        return self.key_axis or (self.key,)

    @property
    def is_nested(self) -> bool:
        """Whether a key holds any number of items."""
        return self.varying or self.sequence

    @property
    def image(self) -> ImageFeature | None:
        return self.encoded if isinstance(self.encoded, ImageFeature) else None

    @property
    def fixed_size(self) -> bool:
        return isinstance(self.dtype, torch.dtype) and not self.is_nested


def _torchdata_field(name: str, spec: Any) -> Field:
    shape, dtype = spec or (None, None)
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
    if not isinstance(spec, FixedLenFeature | VarLenFeature):
        return name
    field = to_field(name, spec)
    if field.key_axis:
        raise ValueError(f"{name!r} has a list of keys, so name those in a RawFeature's shape")
    return field.key


def _layers(name: str, spec: Any) -> list[Any]:
    """A spec, its item, and so on down to the spec of one item."""
    layers = [spec]
    while isinstance(layers[-1], SequenceFeature | VarLenFeature):
        item = layers[-1].item
        layers.append(FixedLenFeature((), item) if isinstance(item, torch.dtype | type) else item)
    if not isinstance(layers[-1], Item):
        # The `tfrecord` package describes features by such words.
        dtype = {"byte": "bytes", "float": "torch.float32"}.get(str(spec), "torch.int64")
        raise TypeError(
            f"feature {name!r} must be a spec like FixedLenFeature((), {dtype}), not {spec!r}"
        )
    return layers


def _id_field(field: Field, spec: IdFeature) -> Field:
    words: Any = spec.vocabulary or ()
    ids = Ids(words, buckets_by_key(spec, len(field.keys)))
    default = None
    if spec.default_value is not None:
        text = id_text("default_value", spec.default_value)
        default = torch.tensor(ids.for_each_key(text), device="cpu")
    return replace(field, dtype=torch.int64, ids=ids, default=default)


def _raw_field(field: Field, spec: RawFeature, specs: Mapping[str, Any]) -> Field:
    axes: list[int | Stated]
    if isinstance(spec.shape, str):
        axes = [Stated(_stored_key(spec.shape, specs), stride=0)]
    else:
        axes = [Stated(_stored_key(s, specs)) if isinstance(s, str) else s for s in spec.shape]
    packed = Packed(spec.compression or "raw", spec.dtype, tuple(axes))
    if packed.is_whole and not spec.compression:
        return replace(field, dtype=spec.dtype, shape=checked_shape(spec.shape), raw=True)
    return replace(field, packed=packed)


def _with_item(field: Field, item: Item, specs: Mapping[str, Any]) -> Field:
    """`field` has its keys and nesting, and one bytes value as its item."""
    if isinstance(item, ImageFeature) and item.raw and item.has_stated_shape:
        field = _raw_field(field, RawFeature(item.raw, torch.uint8), specs)
        assert field.packed
        field = replace(field, packed=replace(field.packed, is_image=True))
    if isinstance(item, EncodedFeature):
        return replace(field, encoded=item)
    if isinstance(item, TensorFeature):
        sizes = None if item.shape is None else checked_shape(item.shape, lowest=-1)
        return replace(field, packed=Packed("proto", item.dtype, sizes))
    if isinstance(item, RawFeature):
        return _raw_field(field, item, specs)
    if isinstance(item, IdFeature):
        return _id_field(field, item)
    default = default_values(item, len(field.keys))
    return replace(field, dtype=item.dtype, shape=tuple(item.shape), default=default)


def to_field(name: str, spec: Any, specs: Mapping[str, Any] | None = None) -> Field:
    """`specs` is the features dict that this spec stands in."""
    if not isinstance(name, str):
        raise TypeError(f"a feature's name must be a string, not {name!r}")
    if spec is None or (isinstance(spec, tuple | list) and len(spec) == 2):
        return _torchdata_field(name, spec)
    if isinstance(spec, OriginFeature):
        return Field(name, name, str if spec.what == "path" else torch.int64, (), origin=spec.what)
    layers = _layers(name, spec)
    key = next((layer.key for layer in layers if layer.key is not None), name)
    field = Field(
        name,
        key if isinstance(key, str) else key[0],
        bytes,
        shape=(),
        varying=any(isinstance(layer, VarLenFeature) for layer in layers),
        sequence=isinstance(spec, SequenceFeature),
        key_axis=() if isinstance(key, str) else key,
    )
    field = _with_item(field, layers[-1], specs or {})
    if field.key_axis and (field.encoded or field.packed):
        raise TypeError(
            f"feature {name!r}: a list of keys can't read values that are decoded or unpacked, "
            "such as images and tensors whose size is in the record: give each key its own spec"
        )
    return field
