"""Record counts that a data set's own description gives, so that reading it needs no scan."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uringpipe.arrays import Ints
from uringpipe.errors import CorruptRecordError, printable
from uringpipe.plan.order import Range
from uringpipe.plan.subsets import Spans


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

    def check(self, paths: list[str], counts: Ints, damaged: Ints) -> None:
        """Raise unless a scan has found the same counts, or damage that may explain others."""
        for file in np.flatnonzero((counts != self.counts) & (damaged == 0))[:1].tolist():
            raise self.mismatch(paths[file], file, f"{counts[file]:,}")

    def has_unread_bytes(self, sizes: Ints) -> bool:
        """No pass opens a file that is said to be empty, so none would find its count wrong."""
        return bool(sizes[np.array(self.counts) == 0].any())
