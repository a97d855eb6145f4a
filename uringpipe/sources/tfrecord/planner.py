"""Chooses how a pass finds its records in listed files, and makes its plan.

There are three ways. Whole files are read one after another, with nothing counted. Declared counts
say which part of each file to take, and the file is read from its start. An index gives offsets.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from uringpipe.arrays import Ints, offsets_of
from uringpipe.engine.extents import Piece, file_extents
from uringpipe.engine.library import CODECS
from uringpipe.errors import CorruptRecordError
from uringpipe.options import Options
from uringpipe.plan import plans
from uringpipe.plan.plans import Plan
from uringpipe.plan.request import Request
from uringpipe.plan.shards import Consumer
from uringpipe.plan.subsets import Spans, Subset
from uringpipe.sources.tfrecord.bookmarks import Bookmarker
from uringpipe.sources.tfrecord.index.declared import Declared
from uringpipe.sources.tfrecord.index.finder import is_known_sound
from uringpipe.sources.tfrecord.index.index import Index
from uringpipe.sources.tfrecord.index.inflate_cache import InflateCache
from uringpipe.sources.tfrecord.index.inflating import entered
from uringpipe.sources.tfrecord.index.large_windows import bounded_extents
from uringpipe.sources.tfrecord.index.locator import Locator
from uringpipe.sources.tfrecord.index.portable import fits_all
from uringpipe.sources.tfrecord.index.scan import Scanner
from uringpipe.storage.paths import has_url
from uringpipe.storage.snapshot import Snapshot


@dataclass(frozen=True)
class Planner:
    """For one pass. `index` and `subset` may scan the files, so they are called only if needed."""

    snapshot: Snapshot
    options: Options
    scanner: Scanner
    declared: Declared | None
    index: Callable[[], Index]
    subset: Callable[[], Subset]
    has_open_index: bool  # whether this process has used the index already
    shows_numbers: bool  # whether the user is told each record's number
    has_fixed_window: bool  # whether the shuffle window is given in records, and not in bytes

    # Choosing the way.

    def locator(self, request: Request) -> Locator | None:
        """None for a pass over whole files."""
        if self.declared and self._goes_by_counts(request):
            index = self._index_beside_counts(self.declared)
        elif self._reads_whole_files(request):
            return None
        else:
            index = self.index()
        subset = self.subset()
        return self._checked_locator(index, lambda *run: self.shows_numbers or subset.divides(*run))

    def locator_of_single_records(self) -> Locator:
        return self._checked_locator(self.index(), lambda *_: True)

    @property
    def _uses_numbers(self) -> bool:
        return self.options.records is not None or self.shows_numbers

    def _goes_by_counts(self, request: Request) -> bool:
        if self.declared is None:
            return False
        if self.options.index is False:
            return True
        return request.shuffle != "global" and isinstance(self.subset(), Spans)

    def _reads_whole_files(self, request: Request) -> bool:
        if self.options.index != "auto":
            return self.options.index is False
        is_divided = request.consumer != Consumer() or request.position.started
        if is_divided or request.shuffle or self.declared or self._uses_numbers:
            return False
        # An index from before some damage counts each record that was lost. A resumed pass would
        # use it, so the pass that saves the state must count in the same way.
        return self.options.on_error != "skip" or not self._has_index_at_hand()

    def _has_index_at_hand(self) -> bool:
        snapshot = self.snapshot
        if self.has_open_index or fits_all(snapshot, self.scanner):
            return True
        sound = [is_known_sound(snapshot, self.scanner, n) for n in range(len(snapshot.paths))]
        return all(sound) or (any(sound) and not has_url(snapshot.paths))

    def _index_beside_counts(self, declared: Declared) -> Index | None:
        """The order is the same whether or not an index happens to be at hand."""
        snapshot = self.snapshot
        is_named = self.options.index not in ("auto", False)
        if is_named or declared.has_unread_bytes(snapshot.sizes):
            return self.index()
        if self.options.index is False:
            return None
        # Without offsets, a rank would fetch all that comes before its part of a file.
        if self.has_open_index or (has_url(snapshot.paths) and fits_all(snapshot, self.scanner)):
            return self.index()
        self._count_cut_files(declared)
        return None

    # Making sure of the records' numbers.

    def _count_cut_files(self, declared: Declared) -> None:
        """A pass finds that whole records were removed from a file only at its end. A slice that
        starts or stops inside the file would hold other records by then."""
        subset = self.subset()
        assert isinstance(subset, Spans)
        cut = subset.cut_parts(offsets_of(declared.counts))
        if cut and declared.are_in_doubt(self.snapshot):
            for file, (summary, _) in self.scanner.scan(self.snapshot, cut, lambda _: None):
                declared.check(self.snapshot.paths[file], file, summary.records, summary.damaged)

    def _checked_locator(
        self, index: Index | None, needs_numbers: Callable[[int, int], bool]
    ) -> Locator:
        """Without a count from elsewhere, nothing says how many records a damaged place held."""
        locator = Locator(self.snapshot, self.scanner, index, self.declared, needs_numbers)
        if self.declared or not self._uses_numbers or not (unsure := locator.first_unsure()):
            return locator
        number, place = unsure
        records = self.options.records
        if isinstance(records, slice) and records.stop is not None:
            edges = (records.start or 0, records.stop)
            if all(0 <= edge <= number for edge in edges):
                return locator
        raise CorruptRecordError(
            f"{place}: the damage here may hide several records, so records=, split() and "
            "OriginFeature would name other records than they did. Restore the file, or give an "
            "index from before the damage as index=, or number the sound records anew by reading "
            "the copies that `uringpipe verify --salvage` writes"
        )

    # Planning.

    def plan(
        self, locator: Locator | None, request: Request
    ) -> tuple[Plan[Piece], Bookmarker | None]:
        """It is made again, for the rest of the pass, when the locator has renumbered a file."""
        plan = self._extents(locator, request)
        bookmarks = None
        if not self.has_fixed_window:
            files = None if locator else self._files_in_order(request)
            bookmarks = Bookmarker(request, plan.arrangement.skip_records, files)
            plan = bookmarks.shortened(plan)
        if self.options.index is not False:
            entry_points = InflateCache(self.snapshot, self.scanner.cache_key)
            is_sound = partial(is_known_sound, self.snapshot, self.scanner)
            plan = entered(plan, entry_points, locator.index if locator else None, is_sound)
        return plan, bookmarks

    def _whole_files(self, request: Request) -> Plan[Ints]:
        return plans.plan_whole_files(len(self.snapshot.paths), request)

    def _files_in_order(self, request: Request) -> Ints | None:
        """With an index, a resumed pass needs no bookmark in whole files."""
        if self.options.index is False and not request.shuffle:
            return next(self._whole_files(request).pieces)
        return None

    def _extents(self, locator: Locator | None, request: Request) -> Plan[Piece]:
        if locator is None:
            codec = CODECS[self.options.compression]
            extents = partial(file_extents, self.snapshot, self.scanner.framing, codec=codec)
            return self._whole_files(request).map(extents)
        if self._goes_by_counts(request):
            return plans.plan_visits(locator, self.subset(), request).map(locator.extents)

        def plan_reads() -> Plan[Any]:
            if self.options.records is None and not self.declared:
                return plans.plan_indexed(locator, request)
            return plans.plan_subset(locator, self.subset(), request)

        reads = plan_reads()
        if reads.arrangement.window_records > 1 and not self.has_fixed_window:
            return bounded_extents(locator, reads, plan_reads, request.half_window_bytes)
        return reads.map(locator.extents)
