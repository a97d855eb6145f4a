"""Cuts decoded Parquet rows into windows, and shuffles each.

Saved states fix which rows a window has, however large they turn out to be. A window that is too
large to hold as it is gets packed.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from uringpipe.arrays import Ints
from uringpipe.plan.keys import Permutation, key_of
from uringpipe.sources.parquet.decoder import DecodedSlab
from uringpipe.sources.parquet.packing import packed_shuffle
from uringpipe.sources.parquet.rows import SLAB_BYTES, Part, Slab, join
from uringpipe.sources.parquet.segments import Scale

# With less, a large window would be packed in so many runs that merging them took too long.
_LEAST_ROOM_BYTES = 32 << 20


class Member(NamedTuple):
    """Neighbouring rows of one window."""

    part: Part
    slab: Slab
    ends_window: bool


def windows_by_rows(
    decoded_slabs: Iterable[DecodedSlab], rows: int, total: int
) -> Iterator[Member]:
    passed = 0
    for part, slab, *_ in decoded_slabs:
        start = 0
        while start < len(slab):
            count = min(len(slab) - start, rows - passed % rows)
            passed += count
            yield Member(
                part._replace(start=part.start + start, rows=count),
                slab if count == len(slab) else slab.slice(start, start + count),
                passed % rows == 0 or passed == total,
            )
            start += count


def windows_by_bytes(decoded_slabs: Iterable[DecodedSlab], window_bytes: int) -> Iterator[Member]:
    size = 0
    scale = Scale()
    in_segment = False
    for part, slab, ends_segment, damaged in decoded_slabs:
        size += 16 * len(slab)
        if ends_segment and not in_segment:
            size += slab.nbytes
        elif not damaged:  # a segment with damage in it weighs as if it had no sound rows
            scale.add(slab.data[0])
            size += scale.weight if ends_segment else 0
        scale, in_segment = (Scale(), False) if ends_segment else (scale, True)
        full = ends_segment and size >= window_bytes
        yield Member(part, slab, full)
        size = 0 if full else size


def _one_window(members: Iterator[Member], parts: list[Part]) -> Iterator[Slab]:
    """The next window's rows. Where they are stored is added to `parts`."""
    for part, slab, ends_window in members:
        last = parts[-1] if parts else None
        if last and (last.file, last.group, last.start + last.rows) == part[:3]:
            parts[-1] = last._replace(rows=last.rows + part.rows)
        elif part.rows:
            parts.append(part)
        yield slab
        if ends_window:
            return


def _emptied(held: deque[Slab]) -> Iterator[Slab]:
    while held:
        yield held.popleft()


def _in_order(window: Slab, order: Ints) -> Iterator[Slab]:
    yield from map(window.take, np.array_split(order, 1 + window.nbytes // SLAB_BYTES))


class Shuffler:
    def __init__(
        self, key: int, window_bytes: int, read: Callable[[list[Part]], Iterable[DecodedSlab]]
    ) -> None:
        self._key = key
        self._read = read
        self._room = max(window_bytes, _LEAST_ROOM_BYTES)

    def _window(
        self, members: Iterator[Member], number: int, rows: int | None, skip: int
    ) -> Iterator[Slab] | None:
        """The next window, shuffled; None at the end. `rows` is its length if that is known."""
        parts: list[Part] = []
        held: deque[Slab] = deque()
        slabs = _one_window(members, parts)
        size = 0

        def order(rows: int) -> Ints:
            return Permutation(rows, key_of(self._key, number)).at(np.arange(skip, rows))

        def read_again() -> Iterator[Slab]:
            return (decoded.slab for decoded in self._read(parts))

        for slab in slabs:
            held.append(slab)
            size += slab.nbytes
            if size > self._room:
                break
        else:
            if not parts:
                return None
            window = join(list(held))
            return _in_order(window, order(len(window)))
        if rows is not None:
            first = chain(_emptied(held), slabs)
            return packed_shuffle(first, read_again, rows, order(rows), self._room)
        # The order depends on the window's length, which only reading on to its end tells.
        rows = sum(map(len, chain(_emptied(held), slabs)))
        return packed_shuffle(read_again(), read_again, rows, order(rows), self._room)

    def shuffled(
        self, members: Iterator[Member], lengths: Iterable[int | None], first: int, skip: int
    ) -> Iterator[Slab]:
        """The windows from number `first` on, less that one's first `skip` rows."""
        for number, rows in enumerate(lengths, first):
            if (window := self._window(members, number, rows, skip)) is None:
                return
            yield from window
            skip = 0
