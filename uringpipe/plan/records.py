"""The `records` option, and the values for it that `split` makes."""

import hashlib
import math
import numbers
import reprlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from uringpipe import arguments
from uringpipe.arrays import Ints, offsets_of
from uringpipe.plan.keys import Draw, Permutation, key_of
from uringpipe.plan.order import pieces


def compact(values: NDArray[Any], highest: int) -> NDArray[Any]:
    """A read-only copy, in four bytes for each number if one more than the highest fits."""
    array = values.astype("<i4" if highest < 2**31 - 1 else "<i8")
    array.flags.writeable = False
    return array


class RecordNumbers:
    """Record numbers that can't be changed, so that copies of a pipe can share them."""

    def __init__(self, values: NDArray[Any]) -> None:
        self.highest = int(values.max()) if len(values) else -1
        self.array = compact(values, self.highest)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.array.data).hexdigest()[:32]

    @property
    def has_repeats(self) -> bool:
        return len(np.unique(self.array)) < len(self.array)

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, index: Any) -> Any:
        return self.array[index].tolist()

    def __iter__(self) -> Iterator[int]:
        return (number for part in pieces(0, len(self)) for number in self[part])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return self.array.astype(dtype or np.int64)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RecordNumbers) and np.array_equal(self.array, other.array)

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"<{len(self):,} record numbers: {reprlib.repr(self[:7])}>"


Records: TypeAlias = slice | range | RecordNumbers


def _checked_slice(value: slice) -> slice:
    start, stop, step = (
        None
        if part is None
        else arguments.integer("each part of a slice of records", part, -(2**62))
        for part in (value.start, value.stop, value.step)
    )
    if step == 0:
        raise ValueError("the step of a slice of records can't be 0")
    return slice(start, stop, step)


def _check_bounds(lowest: int, highest: int) -> None:
    if lowest < 0:
        raise ValueError(
            f"records holds {lowest}, and record numbers start at 0; to count from the end, "
            "use a slice"
        )
    arguments.integer("a record number", highest, 0, 2**62)


def checked_records(value: Any) -> Records:
    if isinstance(value, RecordNumbers):
        return value
    if isinstance(value, slice):
        return _checked_slice(value)
    if isinstance(value, range):
        if value:
            _check_bounds(*sorted((value[0], value[-1])))
        return value
    wanted = "records must be a slice or a sequence of record numbers"
    is_sequence = isinstance(value, Sequence) or hasattr(value, "__array__")
    if not is_sequence or isinstance(value, str | bytes):
        raise TypeError(f"{wanted}, not {reprlib.repr(value)}")
    try:
        array = np.asarray(value)
    except ValueError:
        raise TypeError(f"{wanted}, not {reprlib.repr(value)}") from None
    if array.ndim == 1 and array.dtype == bool:
        raise TypeError(f"{wanted}, not a mask: numpy.flatnonzero(mask) gives its numbers")
    if array.ndim != 1 or (len(array) and array.dtype.kind not in "iu"):
        raise TypeError(f"{wanted}, not {reprlib.repr(value)}")
    if len(array):
        _check_bounds(int(array.min()), int(array.max()))
    return RecordNumbers(array)


def describe(records: Records) -> str:
    """A few words that tell these records from others. Saved states hold them."""
    if isinstance(records, RecordNumbers):
        return f"{len(records)} numbers {records.digest}"
    if isinstance(records, range) and not records:
        return "0:0:1"
    step = records.step or 1
    start = records.start or (0 if step > 0 else records.start)
    # A range that counts down to 0 stops at -1, which in a slice would be the last record.
    stop = None if isinstance(records, range) and records.stop < 0 else records.stop
    return ":".join("" if part is None else str(part) for part in (start, stop, step))


def part_sizes(lengths: Any, total: int) -> list[int]:
    """Fractions are rounded down, and the first parts get one each of the records left over."""
    given = lengths.tolist() if hasattr(lengths, "tolist") else lengths
    if not isinstance(given, Sequence) or not all(
        isinstance(each, numbers.Real) and not isinstance(each, bool) for each in given
    ):
        raise TypeError(f"split takes a list of fractions or of counts, not {lengths!r}")
    if not given or not all(each >= 0 for each in given):
        raise ValueError(f"split needs at least one part, and none below 0, not {lengths!r}")
    if all(isinstance(each, numbers.Integral) for each in given):
        if sum(given) != total:
            raise ValueError(
                f"the counts {lengths!r} add up to {sum(given):,}, and there are {total:,} records"
            )
        return list(map(int, given))
    if not math.isclose(sum(given), 1, rel_tol=1e-6):
        raise ValueError(f"the fractions {lengths!r} add up to {sum(given):g}, not 1")
    # 0.29 * 100 is a little under 29.
    sizes = [math.floor(round(each / math.fsum(given) * total, 6)) for each in given]
    for part in [part for part, each in enumerate(given) if each][: total - sum(sizes)]:
        sizes[part] += 1
    return sizes


def split_positions(sizes: list[int], seed: int) -> Iterator[Ints]:
    """Disjoint random parts of range(sum(sizes)), each ascending. This must never change, or
    records that were held out from a model would be taken for ones that it was trained on."""
    edges = offsets_of(sizes).tolist()
    largest = sizes.index(max(sizes))
    order = Permutation(edges[-1], key_of(seed, Draw.SPLIT))
    # The largest part is what the others leave, so it costs no draws.
    owners = np.full(edges[-1], largest, np.min_scalar_type(len(sizes)))
    for part in set(range(len(sizes))) - {largest}:
        for positions in pieces(edges[part], edges[part + 1]):
            owners[order.at(positions)] = part
    return (np.flatnonzero(owners == part) for part in range(len(sizes)))
