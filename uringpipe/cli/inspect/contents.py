"""Recognises serialized tensors, and raw pixels beside their height and width."""

import math
import operator
import re
from collections.abc import Mapping
from itertools import product, takewhile

import torch

from uringpipe.engine.stored_tensors import Header, read_header
from uringpipe.features import MOST_VALUES, RawFeature, TensorFeature

# For each key: its one number, or the length of its one bytes value, in each sampled record.
Numbers = Mapping[str, list[int]]

_HEIGHT, _WIDTH, _CHANNELS = (
    re.compile(rf"(?i:(.*[^a-z])?({short}))|(?i:.*({long}))", re.DOTALL)
    for short, long in [("h|rows", "height"), ("w|cols|columns", "width"), ("c|depth", "channels")]
)
_DTYPES = {1: torch.uint8, 2: torch.uint16, 4: torch.float32, 8: torch.float64}


def tensor_header(value: bytes) -> Header | None:
    """Stricter than reading is, as many short values happen to be sound protobuf."""
    header = read_header(value) if value[:1] + value[2:3] == b"\x08\x12" else None
    if header is None or header.dtype is None:
        return None
    count = math.prod(header.shape)
    fits = header.content_bytes in (0, count * getattr(header.dtype, "itemsize", 0))
    return header if fits and math.prod(filter(None, header.shape)) <= MOST_VALUES else None


def tensor_spec(headers: list[Header]) -> TensorFeature:
    """It gives whatever never varied."""
    dtypes, ranks = {header.dtype for header in headers}, {len(header.shape) for header in headers}
    axes = zip(*(header.shape for header in headers), strict=True)
    shape = (
        [sizes[0] if len(set(sizes)) == 1 else -1 for sizes in axes] if len(ranks) == 1 else None
    )
    dtype = dtypes.pop() if len(dtypes) == 1 else None
    return TensorFeature(shape, dtype if isinstance(dtype, torch.dtype | None) else bytes)


def _named(pattern: re.Pattern[str], near: str, numbers: Numbers) -> list[str]:
    """The keys that start most like this one come first, as "mask/height" does for "mask/raw"."""
    names = [name for name in numbers if pattern.fullmatch(name) and min(numbers[name]) > 0]
    return sorted(names, key=lambda name: -sum(takewhile(bool, map(operator.eq, name, near))))[:4]


def _bytes_each(lengths: list[int], axes: tuple[str, ...], numbers: Numbers) -> int | None:
    counts = map(math.prod, zip(*(numbers[axis] for axis in axes), strict=True))
    (size, rest), *others = set(map(divmod, lengths, counts))
    return None if rest or others else size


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
