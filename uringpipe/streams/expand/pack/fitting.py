"""Chooses a row for each of some documents that must stay whole.

Saved states refer to these choices: they must not change within a state version.
"""

import numpy as np

from uringpipe.arrays import Ints

_LEAST_OPEN_ROWS = 4


def rows_at_a_time(length: int) -> int:
    """Only the last of them is left part empty, so more waste less, and take more memory."""
    return min(256, max(64, 2**22 // length))


def _fill(sizes: Ints, room: Ints) -> Ints:
    """Each size's row, or -1. In each round, every row takes the largest that fits it.

    `sizes` is sorted. A round serves all the rows at once, so there is no loop over documents.
    """
    rows = np.full(len(sizes), -1)
    left = np.arange(len(sizes))
    ramp = np.arange(len(room))
    while len(left):
        fullest_first = room.argsort(kind="stable")
        best = sizes[left].searchsorted(room[fullest_first], "right") - 1
        # Of two rows that want the same document, the fuller one gets the next smaller.
        best = np.minimum.accumulate((best - ramp)[::-1])[::-1] + ramp
        served = int(best.searchsorted(0))
        if served == len(best):
            break
        takers = fullest_first[served:]
        taken = left[best[served:]]
        rows[taken] = takers
        room[takers] -= sizes[taken]
        left = left[rows[left] < 0]
    return rows


def fit(lengths: Ints, row_length: int) -> Ints:
    """Each document's row. Rows are numbered in the order of their first documents."""
    rows = np.empty(len(lengths), np.int64)
    opened = 0
    left = lengths.argsort(kind="stable")
    while len(left):
        # With rows for only half of what is left, each has a wide choice for its last gap.
        needed = int(lengths[left].sum()) // row_length
        count = max(1, needed // 2, min(needed, _LEAST_OPEN_ROWS))
        chosen = _fill(lengths[left], np.full(count, row_length))
        rows[left] = opened + chosen
        left = left[chosen < 0]
        opened += count
    return _in_order_of_first(rows)


def _in_order_of_first(rows: Ints) -> Ints:
    _, firsts, numbers = np.unique(rows, return_index=True, return_inverse=True)
    renumbered: Ints = firsts.argsort().argsort()[numbers]
    return renumbered


def fit_side_by_side(lengths: Ints, row_lengths: Ints) -> Ints:
    """The same for documents with a length in each field: each takes the first row with room."""
    rows = np.empty(len(lengths), np.int64)
    opened = 0
    room = np.repeat(row_lengths[:, None], len(lengths), axis=1)
    for document in np.argsort(-(lengths / row_lengths).sum(axis=1), kind="stable").tolist():
        own = lengths[document, :, None]
        rows[document] = row = int((room[:, : opened + 1] >= own).all(axis=0).argmax())
        room[:, row] -= own[:, 0]
        opened = max(opened, row + 1)
    return _in_order_of_first(rows)
