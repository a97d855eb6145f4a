"""Record counts that a data set's own description gives, so that reading it needs no scan."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uringpipe.arrays import Ints, offsets_of
from uringpipe.engine.extents import Piece, file_extents
from uringpipe.errors import CorruptRecordError, printable
from uringpipe.plan.order import Range, Runs, cut
from uringpipe.plan.subsets import Spans
from uringpipe.storage.snapshot import Snapshot


@dataclass(frozen=True)
class Declared:
    counts: tuple[int, ...]  # of each file's records
    origin: str  # the file that says so
    ranges: tuple[Range, ...] | None = None  # the records that the pipe holds, if not all

    @cached_property
    def spans(self) -> Spans:
        return Spans.over([(0, sum(self.counts))] if self.ranges is None else self.ranges)

    @cached_property
    def digest(self) -> str:
        ranges = [(0, sum(self.counts))] if self.ranges is None else self.ranges
        values = np.array([len(self.counts), *self.counts, *np.ravel(ranges)], "<i8")
        return hashlib.sha256(values.data).hexdigest()[:32]

    def mismatch(self, path: str, file: int, found: str) -> CorruptRecordError:
        return CorruptRecordError(
            f"{printable(path)} has {found} records, and {printable(self.origin)} says that it has "
            f"{self.counts[file]:,}: one of them is damaged, or from another build of the data set"
        )

    def check(self, paths: list[str], counts: Ints) -> None:
        """Raise unless a scan has found the same counts."""
        for file in np.flatnonzero(counts != self.counts)[:1].tolist():
            raise self.mismatch(paths[file], file, f"{counts[file]:,}")


class Unscanned:
    """Stands in for an index. Without offsets, each file is read from its start."""

    def __init__(self, declared: Declared, snapshot: Snapshot, codec: int) -> None:
        self._snapshot, self._codec = snapshot, codec
        self.counts = np.array(declared.counts, np.int64)
        self.bounds = offsets_of(self.counts)

    @property
    def has_unread_bytes(self) -> bool:
        """No pass opens a file that is said to be empty, so none would find its count wrong."""
        return bool(self._snapshot.sizes[self.counts == 0].any())

    def extents(self, runs: Runs) -> Piece:
        files, first, counts = cut(runs, self.bounds)
        return file_extents(
            self._snapshot,
            files,
            codec=self._codec,
            skip=first,
            count=counts,
            thorough=first + counts == self.counts[files],
            open_ended=True,
        )
