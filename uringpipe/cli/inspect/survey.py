"""What a sample of records shows about each key."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from uringpipe.cli.inspect.contents import pixels_spec, tensor_header, tensor_spec
from uringpipe.engine import sniff
from uringpipe.engine.stored_tensors import Header
from uringpipe.engine.table import Steps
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

_TYPE_NAMES = {bytes: "bytes", torch.int64: "int64", torch.float32: "float"}

# The words of a key that say what its images are.
_MASK_WORD = re.compile(r"(mask|seg|segmentation|label|annotation|trimap)(map|mask|id)?s?")
_PICTURE_WORD = re.compile(r"(image|img|photo|picture|frame|input|encoded|raw|data|byte|png)s?")

_PNG_COLOUR_TYPE_AT = 25
_PNG_COLOURS = {b"\x00": "gray", b"\x03": "palette"}


def _png_colours(data: bytes) -> str | None:
    """None for a PNG in full colour, and for anything else."""
    if not data.startswith(b"\x89PNG"):
        return None
    return _PNG_COLOURS.get(data[_PNG_COLOUR_TYPE_AT : _PNG_COLOUR_TYPE_AT + 1])


@dataclass
class Span:
    low: float = math.inf
    high: float = -math.inf

    def add(self, *values: float) -> None:
        self.low, self.high = min(self.low, *values), max(self.high, *values)

    def as_list(self) -> list[int] | None:
        return [int(self.low), int(self.high)] if self.low <= self.high else None


@dataclass
class Key:
    name: str
    present: int = 0
    dtypes: set[DType] = field(default_factory=set)
    in_lists: set[bool] = field(default_factory=set)
    lengths: Span = field(default_factory=Span)
    steps: Span = field(default_factory=Span)
    value_bytes: Span = field(default_factory=Span)
    image_formats: set[str | None] = field(default_factory=set)
    png_colours: set[str | None] = field(default_factory=set)
    tensors: set[Header | None] = field(default_factory=set)
    # Its one integer, or the length of its one bytes value, in each record where it is just that.
    singles: list[int] = field(default_factory=list)
    example: Any = None

    def add(self, value: Any) -> None:
        self.present += 1
        self.in_lists.add(isinstance(value, Steps))
        if isinstance(value, Steps):
            self.steps.add(len(value))
        elif len(value) == 1 and dtype_of(value) != torch.float32:
            self.singles.append(len(value[0]) if isinstance(value, list) else int(value))
        for values in value if isinstance(value, Steps) else [value]:
            self.lengths.add(len(values))
            if (dtype := dtype_of(values)) is not None:
                self.dtypes.add(dtype)
            if dtype is bytes:
                self.value_bytes.add(*map(len, values))
                self.image_formats.update(sniff.image_format(item[:16]) for item in values)
                self.png_colours.update(map(_png_colours, values))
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
        return bool(self.image_formats) and None not in self.image_formats

    @property
    def words(self) -> list[str]:
        return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", self.name)]

    @property
    def is_plainly_a_picture(self) -> bool:
        named_so = bool(self.words) and all(map(_PICTURE_WORD.fullmatch, self.words))
        return self.holds_images and (named_so or None in self.png_colours)

    def spec(self, records: int, each: Item | None, exact: bool = True) -> Feature:
        """None if no spec fits. `each` is the spec of one bytes value, if that is to be decoded.

        With `exact`, a length that never varied is taken as fixed.
        """
        if len(self.dtypes) > 1 or len(self.in_lists) > 1:
            return None
        dtype, length = next(iter(self.dtypes), bytes), self.lengths.high
        fixed = exact and self.present == records and self.lengths.low == length > 0
        item: Item | VarLenFeature
        if each:
            item = each if fixed and length == 1 else VarLenFeature(each)
        elif fixed and (length == 1 or dtype is not bytes):
            item = FixedLenFeature(() if length == 1 else (int(length),), dtype)
        else:
            item = VarLenFeature(dtype)
        return SequenceFeature(item) if True in self.in_lists else item


@dataclass(frozen=True)
class Survey:
    records: int
    keys: list[Key]

    @classmethod
    def of(cls, records: Iterable[dict[str, Any]]) -> "Survey":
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
        return "palette" in key.png_colours or any(k.is_plainly_a_picture for k in self.keys)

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
        return pixels_spec(key.name, key.singles, numbers)

    def suggested_features(self, image: ImageFeature) -> dict[str, Feature]:
        mask = replace(image, mode="unchanged", interpolation="nearest")
        specs = self.features(image)
        for key in self.keys:
            each = mask if self.holds_masks(key) else self.tensor_in(key)
            if each and key.name in specs:
                specs[key.name] = key.spec(self.records, each)
        return specs

    def features(self, image: ImageFeature | None, exact: bool = True) -> dict[str, Feature]:
        specs = {
            key.name: key.spec(self.records, image if key.holds_images else None, exact)
            for key in self.keys
        }
        return {name: spec for name, spec in specs.items() if spec is not None}
