"""Recognises serialized tensors, and raw pixels beside their shape, or their height and width."""

import math
import operator
import re
from collections.abc import Iterable, Mapping
from itertools import product, takewhile

import torch

from uringpipe.engine.stored_tensors import TensorHeader, read_header
from uringpipe.features import MOST_VALUES, RawFeature, TensorFeature

# For each key: its one number, or the length of its one bytes value, in each sampled record.
Numbers = Mapping[str, list[int]]

_HEIGHT, _WIDTH, _CHANNELS = (
    re.compile(rf"(?i:(.*[^a-z])?({short}))|(?i:.*({long}))", re.DOTALL)
    for short, long in [("h|rows", "height"), ("w|cols|columns", "width"), ("c|depth", "channels")]
)
_SHAPE = re.compile(r"(?i:.*(shape|dims|size))", re.DOTALL)
_DTYPES = {1: torch.uint8, 2: torch.uint16, 4: torch.float32, 8: torch.float64}


def tensor_header(value: bytes) -> TensorHeader | None:
    """Stricter than reading is, as many short values happen to be sound protobuf."""
    header = read_header(value) if value[:1] + value[2:3] == b"\x08\x12" else None
    if header is None or header.dtype is None:
        return None
    count = math.prod(header.shape)
    fits = header.content_bytes in (0, count * getattr(header.dtype, "itemsize", 0))
    return header if fits and math.prod(filter(None, header.shape)) <= MOST_VALUES else None


def tensor_spec(headers: list[TensorHeader]) -> TensorFeature:
    """It gives whatever never varied."""
    dtypes = {header.dtype for header in headers}
    ranks = {len(header.shape) for header in headers}
    axes = zip(*(header.shape for header in headers), strict=True)
    shape = (
        [sizes[0] if len(set(sizes)) == 1 else -1 for sizes in axes] if len(ranks) == 1 else None
    )
    dtype = dtypes.pop() if len(dtypes) == 1 else None
    return TensorFeature(shape, dtype if isinstance(dtype, torch.dtype | None) else bytes)


def _nearest(names: Iterable[str], near: str) -> list[str]:
    """The keys that start most like this one come first, as "mask/height" does for "mask/raw"."""
    return sorted(names, key=lambda name: -sum(takewhile(bool, map(operator.eq, name, near))))[:4]


def _named(pattern: re.Pattern[str], near: str, numbers: Numbers) -> list[str]:
    return _nearest((n for n in numbers if pattern.fullmatch(n) and min(numbers[n]) > 0), near)


def _bytes_for(lengths: list[int], shapes: Iterable[Iterable[int]]) -> int | None:
    """The bytes of each element, if those are the same in every record."""
    (size, rest), *others = set(map(divmod, lengths, map(math.prod, shapes)))
    return None if rest or others else size


def _bytes_each(lengths: list[int], axes: tuple[str, ...], numbers: Numbers) -> int | None:
    return _bytes_for(lengths, zip(*(numbers[axis] for axis in axes), strict=True))


def shaped_spec(
    name: str, lengths: list[int], shapes: Mapping[str, list[list[int]]]
) -> RawFeature | None:
    """For a key that lists all the sizes. One of two sizes may leave three channels unsaid."""
    keys = (key for key in shapes if _SHAPE.fullmatch(key) and min(map(min, shapes[key])) > 0)
    for key in _nearest(keys, name):
        distinct = set(map(tuple, shapes[key]))
        element = _bytes_for(lengths, shapes[key])
        if max(map(len, distinct)) == 1 and not key.lower().endswith("shape"):
            continue  # the size of a file
        if element in _DTYPES:
            return RawFeature(distinct.pop() if len(distinct) == 1 else key, _DTYPES[element or 1])
        if element == 3 and len(distinct) == 1:
            return RawFeature((*distinct.pop(), 3), torch.uint8)
    return None


def pixels_spec(name: str, lengths: list[int], numbers: Numbers) -> RawFeature | None:
    """The dtype is a guess from the size of a pixel: bytes if they can be, else floats."""

    def spec(axes: tuple[str, ...], *more: int, element: int) -> RawFeature:
        sizes = (numbers[axis][0] if len(set(numbers[axis])) == 1 else axis for axis in axes)
        return RawFeature((*sizes, *more), _DTYPES[element])

    for sides in product(_named(_HEIGHT, name, numbers), _named(_WIDTH, name, numbers)):
        for channels in _named(_CHANNELS, name, numbers):
            if (element := _bytes_each(lengths, (*sides, channels), numbers)) in _DTYPES:
                return spec((*sides, channels), element=element or 1)
        pixel = _bytes_each(lengths, sides, numbers) or 0
        if pixel == 1:
            return spec(sides, element=1)
        for element in (1, 4, 2, 8):
            if pixel % element == 0 and 1 < pixel // element <= 4:
                return spec(sides, pixel // element, element=element)
    return None
