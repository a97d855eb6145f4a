"""What a sample of records shows about each key."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch

from uringpipe.engine import sniff
from uringpipe.engine.table import Steps
from uringpipe.features import (
    DType,
    Feature,
    FixedLenFeature,
    ImageFeature,
    SequenceFeature,
    VarLenFeature,
)
from uringpipe.pipes.infer import dtype_of, sample

_TYPE_NAMES = {bytes: "bytes", torch.int64: "int64", torch.float32: "float"}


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
    example: Any = None

    def add(self, value: Any) -> None:
        self.present += 1
        self.in_lists.add(isinstance(value, Steps))
        if isinstance(value, Steps):
            self.steps.add(len(value))
        for values in value if isinstance(value, Steps) else [value]:
            self.lengths.add(len(values))
            if (dtype := dtype_of(values)) is not None:
                self.dtypes.add(dtype)
            if dtype is bytes:
                self.value_bytes.add(*map(len, values))
                self.image_formats.update(sniff.image_format(item[:16]) for item in values)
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

    def spec(self, records: int, image: ImageFeature | None, exact: bool = True) -> Feature:
        """With `exact`, a length that never varied is taken as fixed. None if no spec fits."""
        if len(self.dtypes) > 1 or len(self.in_lists) > 1:
            return None
        dtype, length = next(iter(self.dtypes), bytes), self.lengths.high
        fixed = exact and self.present == records and self.lengths.low == length > 0
        item: FixedLenFeature | ImageFeature | VarLenFeature
        if image and self.holds_images:
            item = image if fixed and length == 1 else VarLenFeature(image)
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
    def of(cls, paths: list[str], max_records: int) -> "Survey":
        keys: dict[str, Key] = {}
        count = 0
        for record in sample(paths, max_records):
            count += 1
            for name, value in record.items():
                (keys.get(name) or keys.setdefault(name, Key(name))).add(value)
        return cls(count, [keys[name] for name in sorted(keys)])

    def features(self, image: ImageFeature | None, exact: bool = True) -> dict[str, Feature]:
        specs = {key.name: key.spec(self.records, image, exact) for key in self.keys}
        return {name: spec for name, spec in specs.items() if spec is not None}
