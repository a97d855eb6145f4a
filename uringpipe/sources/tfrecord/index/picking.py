"""Extents that give only some of the records that they reach over."""

from dataclasses import replace
from typing import Protocol

import numpy as np

from uringpipe.arrays import Ints, offsets_of
from uringpipe.engine.extents import Piece
from uringpipe.plan.order import Runs
from uringpipe.plan.subsets import Picks


class Locator(Protocol):
    bounds: Ints  # the number of each file's first record

    def extents(self, runs: Runs) -> Piece: ...


def extents_of(locator: Locator, wanted: Runs | Picks) -> Piece:
    if isinstance(wanted, Runs):
        return locator.extents(wanted)
    piece = locator.extents(wanted.runs)
    extents = piece.extents
    within_files = wanted.numbers - np.repeat(locator.bounds[extents["file"]], wanted.counts)
    extents["skip"], extents["count"] = 0, wanted.counts
    extents["picks"] = len(piece.paths) + 8 * offsets_of(wanted.counts)[:-1]
    return replace(piece, paths=piece.paths + within_files.astype("<u8").tobytes())
