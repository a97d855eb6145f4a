"""The specs that say what to read from each record."""

import math
import operator
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeAlias

import torch

from uringpipe import arguments

__all__ = [
    "FixedLenFeature",
    "IdFeature",
    "ImageFeature",
    "OriginFeature",
    "RawFeature",
    "SequenceFeature",
    "TensorFeature",
    "VarLenFeature",
]

DType: TypeAlias = torch.dtype | type[bytes] | type[str]

# A stored name, or several whose values make one column.
Key: TypeAlias = str | Sequence[str] | None

NUMBER_DTYPES = (
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.uint16,
    torch.int16,
    torch.uint32,
    torch.int32,
    torch.uint64,
    torch.int64,
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
)

MOST_VALUES = 2**40
MOST_AXES = 32
MOST_WORDS = 2**31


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
        converted = exact.to(dtype)
        fits = torch.equal(converted.isinf(), exact.isinf())
    else:
        fits = torch.equal(converted.to(torch.float64), exact)
    if not fits:
        raise ValueError(f"default_value {value!r} doesn't fit {dtype}")
    return converted.flatten()


def _checked_keys(keys: Any) -> tuple[str, ...]:
    if not isinstance(keys, list | tuple) or not all(isinstance(key, str) for key in keys):
        raise TypeError(f"key must be a string or a list of strings, not {keys!r}")
    if not keys:
        raise ValueError("key is an empty list")
    return tuple(keys)


class _Spec:
    key: Key

    def _settle_keys(self) -> None:
        """For the specs that may have a list of keys."""
        if not isinstance(self.key, str | None):
            object.__setattr__(self, "key", _checked_keys(self.key))

    def _check_one_key(self) -> None:
        if not isinstance(self.key, str | None):
            name = type(self).__name__
            raise TypeError(f"{name} reads one key, so key must be a string, not {self.key!r}")

    def _settle(self, **fields: Any) -> None:
        for name, value in fields.items():
            object.__setattr__(self, name, value)


@dataclass(frozen=True)
class FixedLenFeature(_Spec):
    """A list of exactly `shape` numbers, bytes values or, with the dtype `str`, UTF-8 texts.

    `default_value`, one value or a whole shape of them, stands in for a missing feature.
    `dtype` is a torch dtype, `bytes` or `str`.
    `key` is the stored name, by default the spec's own name in the dict. A list of names adds a
    first axis, and `default_value` may then also have a shape of values for each.
    """

    shape: Sequence[int]
    dtype: DType
    default_value: Any = None
    key: Key = None

    def __post_init__(self) -> None:
        check_dtype(self.dtype)
        self._settle_keys()
        self._settle(shape=checked_shape(self.shape))
        default_values(self, len(self.key) if isinstance(self.key, tuple) else 1)


def default_values(spec: FixedLenFeature, key_count: int) -> torch.Tensor | list[bytes] | None:
    """What stands in for each of the keys in turn, as one flat list."""
    if spec.default_value is None:
        return None
    values: torch.Tensor | list[bytes]
    if isinstance(spec.dtype, torch.dtype):
        values = _default_numbers(spec.default_value, spec.dtype)
    else:
        values = _flatten_bytes(spec.default_value)
        if spec.dtype is str and any(v.decode(errors="ignore").encode() != v for v in values):
            raise ValueError(f"default_value {spec.default_value!r} is not UTF-8 text")
    item_values = math.prod(spec.shape)
    if len(values) == key_count * item_values:
        return values
    if len(values) == 1:
        repeats = key_count * item_values
    elif len(values) == item_values:
        repeats = key_count
    else:
        keys = f", for each of {key_count} keys" if key_count > 1 else ""
        raise ValueError(
            f"default_value has {len(values)} values, but the shape is {spec.shape}{keys}"
        )
    return values * repeats if isinstance(values, list) else values.repeat(repeats)


def id_text(name: str, value: Any) -> bytes:
    """The string that an id is made from."""
    if isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a string, bytes or an integer, not {value!r}")
    return b"%d" % operator.index(value)


_FROM_A_FILE = "For a file, give Path(...).read_bytes().splitlines()"


def _check_no_file_marks(words: tuple[bytes, ...]) -> None:
    """A word that kept them would match nothing, and its string would silently get a bucket."""
    lines = words[:-1]  # the last may lack its end
    if any(map(bytes.strip, lines)) and all(line.endswith((b"\n", b"\r")) for line in lines):
        raise ValueError(f"the words in vocabulary still have their line ends. {_FROM_A_FILE}")
    if words and words[0].startswith(BOM_UTF8) and words[0] != BOM_UTF8:
        raise ValueError(
            "the first word in vocabulary starts with its file's byte order mark. Read the file "
            'with encoding="utf-8-sig"'
        )


def _checked_vocabulary(given: Any) -> tuple[bytes, ...]:
    if isinstance(given, str | bytes | Mapping | Set) or not isinstance(given, Iterable):
        raise TypeError(
            f"vocabulary must list the words in the order of their ids, and not be a "
            f"{type(given).__name__}. {_FROM_A_FILE}"
        )
    listed = given.tolist() if hasattr(given, "tolist") else given
    words = tuple(id_text("each word in vocabulary", word) for word in listed)
    arguments.integer("the length of vocabulary", len(words), 0, MOST_WORDS)
    _check_no_file_marks(words)
    if len(set(words)) < len(words):
        ((word, _),) = Counter(words).most_common(1)
        raise ValueError(f"vocabulary has {word!r} more than once, so it would have two ids")
    return words


@dataclass(frozen=True)
class IdFeature(_Spec):
    """One string as an int64 id, equal to that of TensorFlow's tables and hash buckets.

    The id is the string's place in `vocabulary`, or else `len(vocabulary)` plus its FarmHash
    Fingerprint64 modulo `buckets`. With no buckets, an unknown string is a ParseError. An integer
    counts as its decimal text. `default_value` is the string that stands for a missing key.
    `key` is the stored name, by default the spec's own name in the dict. A list of names adds a
    first axis, and `buckets` may then be a list with a number for each.
    """

    buckets: int | Sequence[int] = 0
    _: KW_ONLY
    vocabulary: Iterable[str | bytes | int] | None = field(default=None, repr=False)
    default_value: str | bytes | int | None = None
    key: Key = None

    def __post_init__(self) -> None:
        self._settle_keys()
        words: tuple[bytes, ...] = ()
        if self.vocabulary is not None:
            words = _checked_vocabulary(self.vocabulary)
            self._settle(vocabulary=words)
        is_list = isinstance(self.buckets, list | tuple) or getattr(self.buckets, "ndim", 0) > 0
        given: Any = self.buckets if is_list else [self.buckets]
        counts = tuple(arguments.integer("buckets", n, 0, 2**63 - 1 - len(words)) for n in given)
        self._settle(buckets=counts if is_list else counts[0])
        if self.key is not None:
            buckets_by_key(self, len(self.key) if isinstance(self.key, tuple) else 1)
        if 0 in counts and not words:
            raise ValueError("an IdFeature needs buckets, a vocabulary or both")
        if self.default_value is not None:
            default = id_text("default_value", self.default_value)
            if 0 in counts and default not in words:
                raise ValueError(
                    f"default_value {self.default_value!r} has no id: it is a string that stands "
                    "for a missing one, so add it to vocabulary, or give buckets"
                )


def buckets_by_key(spec: IdFeature, key_count: int) -> Sequence[int]:
    if isinstance(spec.buckets, int):
        return [spec.buckets] * key_count
    if len(spec.buckets) != key_count:
        raise ValueError(
            f"buckets has {len(spec.buckets)} numbers, but needs one for each key, and there "
            f"are {key_count}"
        )
    return spec.buckets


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
    key: Key = None
    compression: str | None = None

    def __post_init__(self) -> None:
        self._settle_keys()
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
        self._check_one_key()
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

    key: str | None


@dataclass(frozen=True)
class ImageFeature(EncodedFeature):
    """One encoded image, decoded and brought to `size`, which is (height, width).

    `resize` sets the shorter side first. `crop` is None (stretch), "center", "random" or
    "random_resized", the last within `scale` and `ratio`. `flip` mirrors half of the images.
    The pixels are torchvision's for a Pillow image, or with `antialias=False` OpenCV's.
    `interpolation` is "linear", "nearest", "cubic" or "area". `mode` is "rgb", "gray" or
    "unchanged". `layout` is "chw", "hwc", or "pillow" for the pipe's own `transform`. `key` is the
    stored name, by default the spec's own name in the dict.

    `transform` is any function of a Pillow image, or an albumentations Compose, in place of all
    that sets a size, a crop or a flip. With `target="mask"` the stored values are kept, and only
    moved as the image beside them is. With `raw`, which is a shape as a RawFeature's is, the stored
    bytes are uint8 pixels with their channels first or last, and not a file.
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
    antialias: bool = True
    transform: Any = field(default=None, hash=False)
    target: str = "image"
    raw: Sequence[int | str] | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A spec from before `antialias` had none. With a transform, it never had a meaning."""
        vars(self).update({"antialias": False, **state})
        if self.transform is not None:
            self._settle(antialias=True)

    @property
    def has_stated_shape(self) -> bool:
        """Whether other features of the record give the shape of its raw pixels."""
        return any(isinstance(size, str) for size in self.raw or ())

    def check_needs_no_record(self, where: str) -> None:
        if self.has_stated_shape:
            raise ValueError(
                f"raw={self.raw!r} names features, which {where} can't read: give the sizes as "
                "numbers, or give this spec to the pipe"
            )

    def _check_no_geometry(self, cause: str, advice: str) -> None:
        for name in ("size", "resize", "crop", "scale", "ratio", "flip", "antialias"):
            if getattr(self, name) != getattr(ImageFeature, name):
                raise ValueError(f"{cause} replaces {name}: make that a step of {advice}")

    def _check_transform(self) -> None:
        if not callable(self.transform):
            raise TypeError(f"transform must be a recipe such as a Compose, not {self.transform!r}")
        self._check_no_geometry("transform", "the transform")
        if self.interpolation != "linear":
            raise ValueError("transform replaces interpolation: give that to the transform's steps")
        if self.target == "mask" and self.mode != "unchanged":
            raise ValueError(
                f"target='mask' moves the stored values, so mode={self.mode!r} can't apply"
            )

    def _check_pillow(self) -> None:
        self._check_no_geometry("layout='pillow'", "the pipe's transform")
        if self.transform is not None:
            raise ValueError(
                "layout='pillow' is for the pipe's transform: call this transform from that one"
            )

    def _settle_raw(self) -> None:
        shape = _raw_shape(self.raw)
        if not isinstance(shape, str) and len(shape) not in (2, 3):
            raise ValueError(f"raw must have a height, a width and maybe channels, not {shape}")
        self._settle(raw=shape)

    def _settle_mask(self) -> None:
        if self.interpolation not in ("linear", "nearest"):
            raise ValueError(f"target='mask' takes the nearest pixel, not {self.interpolation!r}")
        self._settle(mode="unchanged" if self.mode == "rgb" else self.mode)
        if self.transform is None:
            self._settle(interpolation="nearest")

    def __post_init__(self) -> None:
        self._check_one_key()
        if arguments.choice("target", self.target, "image", "mask") == "mask":
            self._settle_mask()
        if self.transform is not None:
            self._check_transform()
        arguments.choice("crop", self.crop, None, "center", "random", "random_resized")
        arguments.choice("interpolation", self.interpolation, "nearest", "linear", "cubic", "area")
        arguments.choice("mode", self.mode, "rgb", "gray", "unchanged")
        if arguments.choice("layout", self.layout, "chw", "hwc", "pillow") == "pillow":
            self._check_pillow()
        if self.raw is not None:
            self._settle_raw()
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


Item: TypeAlias = FixedLenFeature | IdFeature | RawFeature | TensorFeature | EncodedFeature


@dataclass(frozen=True)
class VarLenFeature(_Spec):
    """Any number of items, each read as `item`, which is a dtype or a spec.

    A missing feature has none.
    `key` is the stored name, by default the spec's own name in the dict. With a list of names, a
    record has a list of items for each.
    """

    item: DType | Item
    key: Key = None

    def __post_init__(self) -> None:
        self._settle_keys()
        if not isinstance(self.item, Item):
            check_dtype(self.item)
        elif isinstance(self.item, FixedLenFeature):
            checked_shape(self.item.shape, lowest=1)
        if getattr(self.item, "default_value", None) is not None:
            raise ValueError("a VarLenFeature's item takes no default: missing means no items")


@dataclass(frozen=True)
class SequenceFeature(_Spec):
    """A feature list of a SequenceExample, where `item` is the spec of one step.

    `key` is the stored name, by default the spec's own name in the dict.
    """

    item: DType | Item | VarLenFeature
    key: Key = None

    def __post_init__(self) -> None:
        self._settle_keys()
        if not isinstance(self.item, Item | VarLenFeature):
            check_dtype(self.item)


Feature: TypeAlias = Item | VarLenFeature | SequenceFeature | OriginFeature | tuple[Any, Any] | None
