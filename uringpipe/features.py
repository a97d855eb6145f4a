"""The specs that say what to read from each record."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeAlias

import torch

from uringpipe import arguments

__all__ = [
    "FixedLenFeature",
    "ImageFeature",
    "OriginFeature",
    "RawFeature",
    "SequenceFeature",
    "TensorFeature",
    "VarLenFeature",
]

DType: TypeAlias = torch.dtype | type[bytes] | type[str]

NUMBER_DTYPES = (
    *(torch.bool, torch.uint8, torch.int8, torch.uint16, torch.int16),
    *(torch.uint32, torch.int32, torch.uint64, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
)

MOST_VALUES = 2**40
MOST_AXES = 32


def _sizes_in(shape: Any) -> list[Any]:
    sizes = [shape] if isinstance(shape, int) else shape
    if isinstance(sizes, str | bytes) or not hasattr(sizes, "__iter__"):
        raise TypeError(f"shape must be a tuple of integers, not {shape!r}")
    return list(sizes)


def checked_shape(shape: Any, lowest: int = 0) -> tuple[int, ...]:
    result = tuple(arguments.integer("each size in shape", size, -1) for size in _sizes_in(shape))
    if min(result, default=lowest) < lowest:
        raise ValueError(
            f"shape {result} must have sizes of at least {lowest}; "
            "VarLenFeature reads lists whose length varies"
        )
    if abs(math.prod(result)) > MOST_VALUES:
        raise ValueError(f"shape {result} is larger than any record")
    return result


def check_dtype(dtype: Any) -> None:
    if not any(dtype is known for known in (bytes, str, *NUMBER_DTYPES)):
        raise TypeError(
            f"dtype must be bytes, str, or a torch dtype for integers, floats or bool, "
            f"not {dtype!r}"
        )


def _check_rank(shape: Sequence[Any]) -> None:
    if len(shape) > MOST_AXES:
        raise ValueError(f"shape must have at most {MOST_AXES} axes, not {len(shape)}")


def _flatten_bytes(value: Any) -> list[bytes]:
    if isinstance(value, str):
        return [value.encode()]
    if isinstance(value, bytes | bytearray | memoryview):
        return [bytes(value)]
    if not hasattr(value, "__iter__"):
        raise TypeError(f"the default_value of a bytes feature must be bytes, not {value!r}")
    return [item for part in value for item in _flatten_bytes(part)]


def _default_numbers(value: Any, dtype: torch.dtype) -> torch.Tensor:
    try:
        exact = torch.as_tensor(value, dtype=torch.float64, device="cpu")
        converted = torch.as_tensor(value, device="cpu").to(dtype)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"default_value {value!r} is not of type {dtype}") from error
    if dtype.is_floating_point:
        return exact.to(dtype).flatten()
    if not torch.equal(converted.to(torch.float64), exact):
        raise ValueError(f"default_value {value!r} doesn't fit {dtype}")
    return converted.flatten()


class _Spec:
    key: str | None

    def _settle(self, **fields: Any) -> None:
        if self.key is not None and not isinstance(self.key, str):
            raise TypeError(f"key must be a string, not {self.key!r}")
        for name, value in fields.items():
            object.__setattr__(self, name, value)


@dataclass(frozen=True)
class FixedLenFeature(_Spec):
    """A list of exactly `shape` numbers, bytes values or, with the dtype `str`, UTF-8 texts.

    `default_value`, one value or a whole shape of them, stands in for a missing feature.
    `dtype` is a torch dtype, `bytes` or `str`.
    `key` is the stored name, by default the spec's own name in the dict.
    """

    shape: Sequence[int]
    dtype: DType
    default_value: Any = None
    key: str | None = None

    def __post_init__(self) -> None:
        check_dtype(self.dtype)
        self._settle(shape=checked_shape(self.shape))
        self._default_values()

    def _default_values(self) -> torch.Tensor | list[bytes] | None:
        if self.default_value is None:
            return None
        values = (
            _default_numbers(self.default_value, self.dtype)
            if isinstance(self.dtype, torch.dtype)
            else _flatten_bytes(self.default_value)
        )
        if self.dtype is str and any(v.decode(errors="ignore").encode() != v for v in values):
            raise ValueError(f"default_value {self.default_value!r} is not UTF-8 text")
        count = math.prod(self.shape)
        if len(values) == count:
            return values
        if len(values) != 1:
            raise ValueError(
                f"default_value has {len(values)} values, but the shape is {self.shape}"
            )
        return values * count if isinstance(values, list) else values.repeat(count)


def _raw_shape(given: Any) -> Sequence[int | str]:
    if isinstance(given, str):
        if given.endswith(("height", "width")):
            raise TypeError(f"{given!r} is one size, and shape needs all: ({given!r}, ...)")
        return given
    sizes = _sizes_in(given)
    numbers = checked_shape([1 if isinstance(s, str) else s for s in sizes], lowest=-1)
    shape = tuple(s if isinstance(s, str) else n for s, n in zip(sizes, numbers, strict=True))
    if shape.count(-1) > 1 or (-1 in shape and 0 in shape):
        raise ValueError(f"shape {shape} doesn't say what its -1 stands for")
    _check_rank(shape)
    return shape


@dataclass(frozen=True)
class RawFeature(_Spec):
    """One bytes value, seen as a little-endian tensor of `shape` and `dtype`.

    `shape` may hold one -1, for a size that follows from the value's length, and the names of
    integer features that give sizes: `("height", "width", 3)`. Or it is the name of one that lists
    all the sizes: `"image/shape"`. `compression="zlib"` inflates the value first. `key` is the
    stored name, by default the spec's own name in the dict.
    """

    shape: Sequence[int | str]
    dtype: torch.dtype
    key: str | None = None
    compression: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.dtype, torch.dtype):
            raise TypeError(f"a RawFeature's dtype must be a torch dtype, not {self.dtype!r}")
        shape = _raw_shape(self.shape)
        compression = arguments.compression(self.compression)
        self._settle(
            shape=shape, compression=arguments.choice("compression", compression, None, "zlib")
        )


@dataclass(frozen=True)
class TensorFeature(_Spec):
    """One bytes value that `tf.io.serialize_tensor` wrote, as a tensor.

    `shape` and `dtype` are checked if they are given, and a size of -1 or None matches any. A batch
    is one tensor if `shape` gives every size, and otherwise a list. A tensor of strings becomes
    nested lists of `bytes`. `key` is the stored name, by default the spec's own name in the dict.
    """

    shape: Sequence[int | None] | None = None
    dtype: torch.dtype | type[bytes] | None = None
    key: str | None = None

    def __post_init__(self) -> None:
        allowed = (None, bytes, *NUMBER_DTYPES, torch.complex64, torch.complex128)
        if not any(self.dtype is known for known in allowed):
            raise TypeError(
                "a TensorFeature's dtype must be a torch dtype that TensorFlow has, bytes or None, "
                f"not {self.dtype!r}"
            )
        self._settle()
        if self.shape is not None:
            sizes = [-1 if size is None else size for size in _sizes_in(self.shape)]
            _check_rank(sizes)
            self._settle(shape=checked_shape(sizes, lowest=-1))


@dataclass(frozen=True)
class OriginFeature:
    """Where a record came from, which is not stored in it.

    `what` is "number" (its place in the whole data set, from 0), "path" (its file) or "offset" (the
    byte of that file at which its frame starts).
    """

    what: str = "number"

    def __post_init__(self) -> None:
        arguments.choice("what", self.what, "number", "path", "offset")


def _checked_range(name: str, bounds: Any, highest: float) -> tuple[float, float]:
    try:
        low, high = map(float, bounds)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a pair of numbers, not {bounds!r}") from None
    if not 0 < low <= high <= highest:
        raise ValueError(f"{name} must be (low, high) with 0 < low <= high <= {highest:g}")
    return low, high


class EncodedFeature(_Spec):
    """One bytes value, which a decoder replaces. `stages/decoders.py` names those."""


@dataclass(frozen=True)
class ImageFeature(EncodedFeature):
    """One encoded image, decoded and brought to `size`, which is (height, width).

    `resize` sets the shorter side first. `crop` is None (stretch), "center", "random" or
    "random_resized", the last within `scale` and `ratio`. `flip` mirrors half of the images.
    `antialias=True` gives what torchvision gives on a Pillow image. `interpolation` is
    "linear", "nearest", "cubic" or "area". `mode` is "rgb", "gray" or "unchanged", and `layout` is
    "chw" or "hwc". `key` is the stored name, by default the spec's own name in the dict.

    `transform` is a recipe from torchvision, timm or albumentations, which is run natively in place
    of all that sets a size, a crop or a flip. With `target="mask"` the stored values are kept, and
    only moved as the image beside them is.
    """

    size: tuple[int, int] | None = None
    _: KW_ONLY
    resize: int | None = None
    crop: str | None = None
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    flip: bool = False
    interpolation: str = "linear"
    mode: str = "rgb"
    layout: str = "chw"
    key: str | None = None
    antialias: bool = False
    transform: Any = field(default=None, hash=False)
    target: str = "image"

    def _check_transform(self) -> None:
        if not callable(self.transform):
            raise TypeError(f"transform must be a recipe such as a Compose, not {self.transform!r}")
        for name in (
            "size",
            "resize",
            "crop",
            "scale",
            "ratio",
            "flip",
            "interpolation",
            "antialias",
        ):
            if getattr(self, name) != getattr(ImageFeature, name):
                raise ValueError(f"transform replaces {name}: make that a step of the transform")
        if (self.mode == "unchanged") != (self.target == "mask"):
            raise ValueError(
                "a transform gets an image in mode 'rgb' or 'gray', and with target='mask' it "
                f"moves the stored values, so mode={self.mode!r} can't apply"
            )

    def _settle_mask(self) -> None:
        if self.interpolation not in ("linear", "nearest"):
            raise ValueError(f"target='mask' takes the nearest pixel, not {self.interpolation!r}")
        self._settle(mode="unchanged" if self.mode == "rgb" else self.mode)
        if self.transform is None:
            self._settle(interpolation="nearest")

    def __post_init__(self) -> None:
        if arguments.choice("target", self.target, "image", "mask") == "mask":
            self._settle_mask()
        if self.transform is not None:
            self._check_transform()
        arguments.choice("crop", self.crop, None, "center", "random", "random_resized")
        arguments.choice("interpolation", self.interpolation, "nearest", "linear", "cubic", "area")
        arguments.choice("mode", self.mode, "rgb", "gray", "unchanged")
        arguments.choice("layout", self.layout, "chw", "hwc")
        if self.size is not None:
            if not isinstance(self.size, tuple | list) or len(self.size) != 2:
                raise TypeError(f"size must be (height, width), not {self.size!r}")
            self._settle(size=tuple(arguments.integer("size", n, 1, 2**15) for n in self.size))
        elif self.crop is not None:
            raise ValueError(f"crop={self.crop!r} needs a size")
        if self.resize is not None:
            self._settle(resize=arguments.integer("resize", self.resize, 1, 2**15))
        self._settle(
            scale=_checked_range("scale", self.scale, 1),
            ratio=_checked_range("ratio", self.ratio, 1e6),
            flip=arguments.flag("flip", self.flip),
            antialias=arguments.flag("antialias", self.antialias),
        )


Item: TypeAlias = FixedLenFeature | RawFeature | TensorFeature | EncodedFeature


@dataclass(frozen=True)
class VarLenFeature(_Spec):
    """Any number of items, each read as `item`, which is a dtype or a spec.

    A missing feature has none.
    `key` is the stored name, by default the spec's own name in the dict.
    """

    item: DType | Item
    key: str | None = None

    def __post_init__(self) -> None:
        self._settle()
        if not isinstance(self.item, Item):
            check_dtype(self.item)
        elif isinstance(self.item, FixedLenFeature):
            checked_shape(self.item.shape, lowest=1)
            if self.item.default_value is not None:
                raise ValueError("a VarLenFeature's item takes no default: missing means no items")


@dataclass(frozen=True)
class SequenceFeature(_Spec):
    """A feature list of a SequenceExample, where `item` is the spec of one step.

    `key` is the stored name, by default the spec's own name in the dict.
    """

    item: DType | Item | VarLenFeature
    key: str | None = None

    def __post_init__(self) -> None:
        self._settle()
        if not isinstance(self.item, Item | VarLenFeature):
            check_dtype(self.item)


Feature: TypeAlias = Item | VarLenFeature | SequenceFeature | OriginFeature | tuple[Any, Any] | None
