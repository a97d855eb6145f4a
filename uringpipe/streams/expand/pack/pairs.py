"""The expander for a `Pack` whose fields have rows of their own lengths, side by side."""

from typing import Any

import numpy as np

from uringpipe.arrays import Ints, offsets_of
from uringpipe.streams.expand.pack import fitting
from uringpipe.streams.expand.pack.documents import Documents
from uringpipe.streams.expand.pack.packing import ByPacking, Rows
from uringpipe.streams.expand.pack.settings import added_names
from uringpipe.streams.items import Block


def _numbered(numbers: Ints, lengths: Ints, places: Ints, shape: tuple[int, int]) -> Any:
    """The segment ids and positions of documents that have these numbers in their rows."""
    segment_ids = np.zeros(shape, np.int64)
    positions = np.zeros(shape, np.int64)
    offsets = offsets_of(lengths)
    within = np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)
    at = np.repeat(places, lengths) + within
    segment_ids.ravel()[at] = np.repeat(numbers, lengths)
    positions.ravel()[at] = within
    return segment_ids, positions


class ByPairs(ByPacking):
    """A record has the same segment id in every field, even if it is empty in one of them."""

    _BLOCK = Block

    def _rows_of_pile(self, pile: Documents) -> Rows:
        pack = self._pack
        columns = {}
        rows = fitting.fit_side_by_side(pile.by_field, np.array(list(pack.lengths.values())))
        order = rows.argsort(kind="stable")
        rows = rows[order]
        count = int(rows[-1]) + 1
        firsts = rows.searchsorted(rows)  # each document's row's first
        for field, (name, length) in enumerate(pack.lengths.items()):
            lengths = pile.by_field[order, field]
            starts = offsets_of(lengths)[:-1]
            places = rows * length + starts - starts[firsts]
            values = self._laid(pile, field, order, lengths, places, count * length)
            numbers = np.arange(len(rows)) - firsts + 1
            added = _numbered(numbers, lengths, places, (count, length))
            columns[name] = values.reshape(count, length)
            columns.update(zip(added_names(name), added, strict=True))
        return columns
