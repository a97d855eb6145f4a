"""Record counts that a data set's own description gives, so that reading it needs no scan."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uringpipe.arrays import Ints
from uringpipe.errors import CorruptRecordError, printable
from uringpipe.plan.order import Range
from uringpipe.plan.subsets import Spans
from uringpipe.storage.snapshot import Snapshot


@dataclass(frozen=True)
class ExpectedSize:
    """What the files add up to, together with some that the pipe doesn't read."""

    total_bytes: int | None  # None if the description doesn't say
    other_paths: tuple[str, ...]


@dataclass(frozen=True)
class Declared:
    counts: tuple[int, ...]  # of each file's records
    origin: str  # the file that says so
    ranges: tuple[Range, ...] | None = None  # the records that the pipe holds, if not all
    expected_size: ExpectedSize | None = None  # None takes the counts on trust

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

    def check(self, path: str, file: int, records: int, damaged: int) -> None:
        """Raise unless a scan has found the file's count, or damage that may explain another."""
        if records != self.counts[file] and not damaged:
            raise self.mismatch(path, file, f"{records:,}")

    def are_in_doubt(self, snapshot: Snapshot) -> bool:
        """Whether the files' sizes fail to show that they still have all their records."""
        if (expected := self.expected_size) is None:
            return False
        if expected.total_bytes is None:
            return True
        try:
            others = snapshot.store.statuses(expected.other_paths)
        except (FileNotFoundError, PermissionError):
            return True
        return int(snapshot.sizes.sum()) + sum(each.size for each in others) != expected.total_bytes

    def has_unread_bytes(self, sizes: Ints) -> bool:
        """No pass opens a file that is said to be empty, so none would find its count wrong."""
        return bool(sizes[np.array(self.counts) == 0].any())
