"""What a sample of records shows about each key."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from uringpipe.cli.inspect.contents import pixels_spec, shaped_spec, tensor_header, tensor_spec
from uringpipe.cli.inspect.families import with_families_joined
from uringpipe.cli.inspect.images import Images
from uringpipe.engine.stored_tensors import TensorHeader
from uringpipe.engine.table import FeatureList
from uringpipe.features import (
    DType,
    Feature,
    FixedLenFeature,
    ImageFeature,
    Item,
    RawFeature,
    SequenceFeature,
    TensorFeature,
    VarLenFeature,
)
from uringpipe.pipes.infer import dtype_of

PICTURE = ImageFeature((224, 224))

_MOST_AXES = 6
_STAND_INS: dict[DType, Any] = {bytes: b"", str: "", torch.int64: 0, torch.float32: 0.0}
_TYPE_NAMES = {bytes: "bytes", torch.int64: "int64", torch.float32: "float"}

# The words of a key that say what its images are.
_MASK_WORD = re.compile(r"(mask|seg|segmentation|label|annotation|trimap)(map|mask|id)?s?")
_PICTURE_WORD = re.compile(r"(image|img|photo|picture|frame|input|encoded|raw|data|byte|png)s?")

# Text may hold tabs and line ends, but no other control characters.
_CONTROL = re.compile(rb"[\x00-\x08\x0b\x0e-\x1f\x7f]")


def _is_text(value: bytes) -> bool:
    try:
        value.decode()
    except UnicodeDecodeError:
        return False
    return not _CONTROL.search(value)


@dataclass
class Extremes:
    low: float = math.inf
    high: float = -math.inf

    def add(self, *values: float) -> None:
        self.low = min(self.low, *values)
        self.high = max(self.high, *values)

    def as_list(self) -> list[int] | None:
        return [int(self.low), int(self.high)] if self.low <= self.high else None


@dataclass
class Key:
    name: str
    present: int = 0
    dtypes: set[DType] = field(default_factory=set)
    in_lists: set[bool] = field(default_factory=set)
    lengths: Extremes = field(default_factory=Extremes)
    steps: Extremes = field(default_factory=Extremes)
    value_bytes: Extremes = field(default_factory=Extremes)
    images: Images = field(default_factory=Images)
    is_text: bool = True
    tensors: set[TensorHeader | None] = field(default_factory=set)
    # Its one integer, or the length of its one bytes value, in each record where it is just that.
    singles: list[int] = field(default_factory=list)
    # Its integers, in each record where they are few enough to be a shape.
    shapes: list[list[int]] = field(default_factory=list)
    example: Any = None
    # The records in which it has one value, and those in which it is there with no kind.
    scalars: int = 0
    kindless: int = 0

    def add(self, value: Any) -> None:
        self.present += 1
        self.in_lists.add(isinstance(value, FeatureList))
        if isinstance(value, FeatureList):
            self.steps.add(len(value))
        elif len(value) == 1 and dtype_of(value) != torch.float32:
            self.singles.append(len(value[0]) if isinstance(value, list) else int(value))
        if not isinstance(value, FeatureList):
            self.scalars += len(value) == 1
            self.kindless += dtype_of(value) is None
        is_short = not isinstance(value, FeatureList) and 0 < len(value) <= _MOST_AXES
        if is_short and dtype_of(value) == torch.int64:
            self.shapes.append(value.tolist())
        for values in value if isinstance(value, FeatureList) else [value]:
            self.lengths.add(len(values))
            if (dtype := dtype_of(values)) is not None:
                self.dtypes.add(dtype)
            if dtype is bytes:
                self.value_bytes.add(*map(len, values))
                for item in values:
                    self.images.add(item)
                self.is_text = self.is_text and all(map(_is_text, values))
                self.tensors.update(map(tensor_header, values))
            if self.example is None and len(values):
                self.example = (
                    [item[:64] for item in values[:4]] if dtype is bytes else values[:4].tolist()
                )

    @property
    def type_name(self) -> str:
        return " and ".join(sorted(_TYPE_NAMES[dtype] for dtype in self.dtypes)) or "empty"

    @property
    def holds_images(self) -> bool:
        return bool(formats := self.images.formats) and None not in formats

    @property
    def words(self) -> list[str]:
        return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", self.name)]

    @property
    def is_plainly_a_picture(self) -> bool:
        named_so = bool(self.words) and all(map(_PICTURE_WORD.fullmatch, self.words))
        return self.holds_images and (named_so or not self.images.are_gray_or_indexed_pngs)

    def _optional_scalar(self, dtype: DType) -> FixedLenFeature | None:
        """The spec of a key that has one value wherever it isn't missing."""
        # A list of no bytes looks like one of no kind here, but no default would stand in for it.
        missing = self.kindless if isinstance(dtype, torch.dtype) else 0
        if not self.scalars or self.scalars + missing < self.present:
            return None
        return FixedLenFeature((), dtype, _STAND_INS[dtype])

    def spec(self, records: int, each: Item | type[str] | None, exact: bool = True) -> Feature:
        """None if no spec fits. `each` is the spec of one bytes value, if that is to be decoded.

        With `exact`, a length that never varied is taken as fixed.
        """
        if len(self.dtypes) > 1 or len(self.in_lists) > 1:
            return None
        dtype = next(iter(self.dtypes), bytes)
        length = self.lengths.high
        fixed = exact and self.present == records and self.lengths.low == length > 0
        item: Item | VarLenFeature
        is_plain = each is None or each is str
        if (
            exact
            and not fixed
            and is_plain
            and (scalar := self._optional_scalar(str if each else dtype))
        ):
            return scalar
        if each:
            one = FixedLenFeature((), each) if isinstance(each, type) else each
            item = one if fixed and length == 1 else VarLenFeature(each)
        elif fixed and (length == 1 or dtype is not bytes):
            item = FixedLenFeature(() if length == 1 else (int(length),), dtype)
        else:
            item = VarLenFeature(dtype)
        return SequenceFeature(item) if True in self.in_lists else item


@dataclass(frozen=True)
class Findings:
    records: int
    keys: list[Key]

    @classmethod
    def of(cls, records: Iterable[dict[str, Any]]) -> "Findings":
        keys: dict[str, Key] = {}
        count = 0
        for record in records:
            count += 1
            for name, value in record.items():
                (keys.get(name) or keys.setdefault(name, Key(name))).add(value)
        return cls(count, [keys[name] for name in sorted(keys)])

    def holds_masks(self, key: Key) -> bool:
        """Whether a key's images seem to be labels, whose values must not be blended."""
        if not key.holds_images:
            return False
        if any(map(_MASK_WORD.fullmatch, key.words)):
            return True
        if key.is_plainly_a_picture:
            return False
        # Gray PNGs with nothing that they could label are pictures themselves.
        return key.images.has_palettes or any(k.is_plainly_a_picture for k in self.keys)

    def tensor_in(self, key: Key) -> TensorFeature | RawFeature | None:
        """The spec of each value, if a key seems to hold serialized tensors or raw pixels."""
        if key.tensors and None not in key.tensors:
            return tensor_spec(list(filter(None, key.tensors)))
        if key.dtypes != {bytes} or key.holds_images or len(key.singles) < self.records:
            return None
        numbers = {
            other.name: other.singles
            for other in self.keys
            if other.dtypes == {torch.int64} and len(other.singles) == self.records
        }
        shapes = {k.name: k.shapes for k in self.keys if len(k.shapes) == self.records}
        spec = shaped_spec(key.name, key.singles, shapes)
        return spec or pixels_spec(key.name, key.singles, numbers)

    def _image_spec(self, key: Key) -> ImageFeature:
        """Measurements aren't resized, and then nothing that may have to lie on them is."""
        pictures = [k for k in self.keys if k.holds_images and not self.holds_masks(k)]
        is_resized = not any(k.images.are_measurements for k in pictures)
        spec = PICTURE if is_resized else ImageFeature()
        if self.holds_masks(key):
            how = "nearest" if is_resized else spec.interpolation
            return replace(spec, mode="unchanged", interpolation=how)
        keeps_all = key.images.are_measurements or key.images.have_alpha
        return replace(spec, mode="unchanged") if keeps_all else spec

    def _item_spec(self, key: Key) -> Item | type[str] | None:
        if key.holds_images and not key.images.are_undecodable:
            return self._image_spec(key)
        is_text = key.dtypes == {bytes} and key.is_text and key.value_bytes.high > 0
        return self.tensor_in(key) or (str if is_text else None)

    def suggested_features(self) -> dict[str, Feature]:
        """None for a key that no one spec fits."""
        specs = {key.name: key.spec(self.records, self._item_spec(key)) for key in self.keys}
        return with_families_joined(specs)

    def features(self, image: ImageFeature | None, exact: bool = True) -> dict[str, Feature]:
        specs = {
            key.name: key.spec(self.records, image if key.holds_images else None, exact)
            for key in self.keys
        }
        return {name: spec for name, spec in specs.items() if spec is not None}
