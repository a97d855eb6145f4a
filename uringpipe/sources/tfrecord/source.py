"""Chooses how a pass reads TFRecord files: by an index, as whole files, or as paths arrive."""

import copy
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from uringpipe.arrays import Ints, offsets_of
from uringpipe.engine.batch import Batch
from uringpipe.engine.extents import Piece, file_extents
from uringpipe.engine.framing import Framing
from uringpipe.engine.library import CODECS
from uringpipe.engine.proto_schema import ProtoSchema
from uringpipe.engine.schema import Schema
from uringpipe.engine.settings import Settings
from uringpipe.errors import CorruptRecordError
from uringpipe.machine.cores import usable_cores
from uringpipe.options import Options
from uringpipe.plan import plans
from uringpipe.plan.plans import Arrangement, Plan
from uringpipe.plan.request import Request
from uringpipe.plan.shards import Consumer
from uringpipe.plan.subsets import Spans
from uringpipe.sources.fetching import Lookup
from uringpipe.sources.native import (
    GROUP_RECORDS,
    Files,
    Fill,
    ListedNames,
    Names,
    engine_settings,
)
from uringpipe.sources.source import Source
from uringpipe.sources.tfrecord.bookmarks import Bookmarker
from uringpipe.sources.tfrecord.index.declared import Declared
from uringpipe.sources.tfrecord.index.finder import is_known_sound
from uringpipe.sources.tfrecord.index.idx import Given, match_files
from uringpipe.sources.tfrecord.index.index import Index
from uringpipe.sources.tfrecord.index.inflate_cache import InflateCache
from uringpipe.sources.tfrecord.index.inflating import entered
from uringpipe.sources.tfrecord.index.large_windows import bounded_extents
from uringpipe.sources.tfrecord.index.locator import Locator
from uringpipe.sources.tfrecord.index.portable import fits_all
from uringpipe.sources.tfrecord.index.scan import Scanner
from uringpipe.sources.tfrecord.joining import refuse_joined_splits, refuse_other_classes
from uringpipe.sources.tfrecord.reading import Start, TFRecordReading
from uringpipe.stages.chain import Assembly
from uringpipe.stages.context import Context
from uringpipe.stages.rows import Reading, Rows
from uringpipe.storage import rules
from uringpipe.storage.file_set import FileSet
from uringpipe.storage.identity import fingerprint, sample_contents
from uringpipe.storage.paths import absolute, has_url
from uringpipe.storage.snapshot import Snapshot
from uringpipe.storage.store import Store
from uringpipe.storage.streamed import StreamedPaths

# Paths are taken from a datapipe as far ahead as files can be inflated side by side.
_MOST_STREAMED_AHEAD = 8


def _streamed_pieces(
    paths: StreamedPaths, store: Store, framing: Framing, codec: int
) -> Iterator[Piece]:
    for file, path in paths:
        snapshot = Snapshot.take(store, [absolute(path)])
        yield file_extents(snapshot, framing, np.zeros(1, np.int64), codec=codec, file=file)


class _Way(NamedTuple):
    """How one pass reads: what makes its plan, again after damage, and what that refers to."""

    plan: Callable[[Request], Plan[Piece]]
    files: Files
    locator: Locator | None = None
    files_in_order: Ints | None = None  # if they are read whole, one after another


def _fill_payloads(rows: Rows, batch: Batch) -> None:
    rows.columns = batch.take_payloads()


class Parsing:
    """What a kind of record becomes. This one leaves the payloads as they are."""

    @property
    def shows_numbers(self) -> bool:
        """Whether the user is told each record's number."""
        return False

    def parser(
        self, source: "TFRecordSource", names: Names, context: Context
    ) -> tuple[Fill, Schema | ProtoSchema | None]:
        """What the engine parses in one pass, and how its batches become columns."""
        return _fill_payloads, None

    def form(self, options: Options) -> Assembly:
        return Assembly()

    def leaving_encoded(self, names: Collection[str]) -> "Parsing":
        return self


class TFRecordSource(Source):
    KIND = "tfrecord"
    FRAMING = Framing.TFRECORD

    idx_paths: Given = None
    # The readers in `compat` count these in records. Zero leaves them to the options, in bytes.
    channel_records = 0
    window_records = 0

    def __init__(
        self, options: Options, parsing: Parsing, declared: Declared | None = None
    ) -> None:
        """`declared` has the files' counts, if something beside them says those."""
        super().__init__(options)
        self.parsing, self.declared = parsing, declared

    @property
    def rule(self) -> rules.Rule:
        return rules.TFRECORD

    @property
    def _scanner(self) -> Scanner:
        options = self.options
        return Scanner(
            self.FRAMING,
            options.compression,
            options.max_record_bytes,
            options.backend,
            options.queue_depth,
            # The other processes of this machine wait for a scan, so it may have their cores.
            options.threads or usable_cores(),
            options.cache_bytes,
        )

    @property
    def form(self) -> Assembly:
        return self.parsing.form(self.options)

    def leaving_encoded(self, names: Collection[str]) -> Source:
        if (parsing := self.parsing.leaving_encoded(names)) is self.parsing:
            return self
        source = copy.copy(self)
        source.parsing = parsing
        return source

    def check_listing(self, names: list[str], found: list[list[str]]) -> None:
        super().check_listing(names, found)
        searched = [paths for name, paths in zip(names, found, strict=True) if paths != [name]]
        advice = "To join them all the same, give the files as a list"
        for paths in searched:
            refuse_joined_splits(self.store, paths, advice)
        refuse_other_classes(self.store, list(chain.from_iterable(searched)), advice)

    def list_files(self, files: Any) -> None:
        super().list_files(files)
        assert self.files is not None
        with suppress(OSError):  # so that there is a state even if they go missing
            self.identity(self.files)

    def accept_options(self) -> None:
        super().accept_options()
        self.idx_paths = None
        if self.options.index not in ("auto", False):
            if self.files is None:
                raise ValueError("index files need the list of data files: pass shard=True")
            paths = self.files.paths.absolute()
            self.idx_paths = match_files(self.store, self.options.index, paths)

    @property
    def can_change_world(self) -> bool:
        """With a window, that takes the size of each record that another rank has read."""
        if self.options.shuffle is not True or not self.has_length:
            return self.has_length
        assert self.files is not None
        with suppress(ValueError):  # a scan would download too much
            return self.options.index is not False and not self.index(self.files).compressed
        return False

    @property
    def has_length(self) -> bool:
        is_counted = self.options.index is not False or self.declared is not None
        return super().has_length and is_counted

    def subset_settings(self) -> dict[str, Any]:
        declared = {"declared": self.declared.digest} if self.declared else {}
        return {**declared, **super().subset_settings()}

    def identify(self, files: FileSet) -> dict[str, Any]:
        paths, sizes = files.snapshot.paths, files.snapshot.sizes
        return {"files": fingerprint(paths, sizes.tobytes(), sample_contents(files.store, paths))}

    def index(self, files: FileSet) -> Index:
        snapshot, seen = files.snapshot, files.seen
        if seen.catalog is None:
            found = Index(snapshot, self._scanner, self.idx_paths)
            if self.declared:
                for file in np.flatnonzero(found.counts != self.declared.counts).tolist():
                    path = snapshot.paths[file]
                    self.declared.check(path, file, found.counts[file], found.damaged[file])
            seen.catalog = found
        index: Index = seen.catalog
        return index

    def lacks_subsets(self) -> str | None:
        if self.options.index is False and not self.declared:
            return "index=False leaves the records uncounted"
        return super().lacks_subsets()

    def whole(self, files: FileSet) -> Spans:
        return self.declared.spans if self.declared else Spans.over([(0, self.index(files).total)])

    def _files_of(self, locator: Locator) -> Files:
        names = ListedNames(locator.snapshot.paths, locator.bounds)
        return Files(self.store, names, locator.index, self.declared)

    def _way_by(
        self, files: FileSet, index: Index | None, plan: Callable[[Locator, Request], Plan[Piece]]
    ) -> _Way:
        subset, shows_numbers = self.subset(files), self.parsing.shows_numbers

        def needs_numbers(start: int, stop: int) -> bool:
            return shows_numbers or subset.divides(start, stop)

        snapshot, scanner = files.snapshot, self._scanner
        locator = Locator(snapshot, scanner, index, self.declared, needs_numbers)
        return _Way(partial(plan, locator), self._files_of(locator), locator)

    def _declared_way(self, files: FileSet, declared: Declared) -> _Way:
        """The order is the same whether or not an index happens to be at hand."""
        snapshot, subset = files.snapshot, self.subset(files)
        is_needed = self.idx_paths or declared.has_unread_bytes(snapshot.sizes)
        # Without offsets, a rank would fetch all that comes before its part of a file.
        is_at_hand = self.options.index == "auto" and (
            files.seen.catalog or (has_url(snapshot.paths) and fits_all(snapshot, self._scanner))
        )

        def plan(locator: Locator, request: Request) -> Plan[Piece]:
            return plans.plan_visits(locator, subset, request).map(locator.extents)

        if is_needed or is_at_hand:
            return self._way_by(files, self.index(files), plan)
        if self.options.index is not False and isinstance(subset, Spans):
            self._count_cut_files(snapshot, declared, subset)
        return self._way_by(files, None, plan)

    def _count_cut_files(self, snapshot: Snapshot, declared: Declared, subset: Spans) -> None:
        """A pass finds that whole records were removed from a file only at its end. A slice that
        starts or stops inside the file would hold other records by then."""
        cut = subset.cut_parts(offsets_of(declared.counts))
        if cut and declared.are_in_doubt(snapshot):
            for file, (summary, _) in self._scanner.scan(snapshot, cut, lambda _: None):
                declared.check(snapshot.paths[file], file, summary.records, summary.damaged)

    def _indexed_way(self, files: FileSet) -> _Way:
        is_whole, subset = self.options.records is None and not self.declared, self.subset(files)

        def plan(locator: Locator, request: Request) -> Plan[Piece]:
            planned: Callable[[], Plan[Any]] = (
                partial(plans.plan_indexed, locator, request)
                if is_whole
                else partial(plans.plan_subset, locator, subset, request)
            )
            reads = planned()
            if reads.arrangement.window_records > 1 and not self.window_records:
                return bounded_extents(locator, reads, planned, request.half_window_bytes)
            return reads.map(locator.extents)

        return self._way_by(files, self.index(files), plan)

    def _whole_files_way(self, snapshot: Snapshot, request: Request) -> _Way:
        numbers = partial(plans.plan_whole_files, len(snapshot.paths))
        extents = partial(
            file_extents, snapshot, self.FRAMING, codec=CODECS[self.options.compression]
        )
        # With an index, a resumed pass needs no bookmark.
        is_marked = self.options.index is False and not request.shuffle
        return _Way(
            lambda request: numbers(request).map(extents),
            Files(self.store, ListedNames(snapshot.paths)),
            files_in_order=next(numbers(request).pieces) if is_marked else None,
        )

    def _way(self, request: Request, upstream: Iterable[Any]) -> _Way:
        options, files, store = self.options, self.files, self.store
        unindexed = options.index is False
        if files is None:
            paths = StreamedPaths(upstream, self.store, self.rule, 1)
            pieces = _streamed_pieces(paths, store, self.FRAMING, CODECS[options.compression])
            return _Way(lambda _: Plan(pieces, plans.interleaving(request)), Files(store, paths))
        if self.declared and (
            unindexed or (request.shuffle != "global" and isinstance(self.subset(files), Spans))
        ):
            return self._declared_way(files, self.declared)
        is_simple = request.consumer == Consumer() and not (
            request.shuffle or request.position.started or self.idx_paths or self.declared
        )
        needs_numbers = options.records is not None or self.parsing.shows_numbers
        if unindexed or (is_simple and not needs_numbers and not self._skips_by_index(files)):
            return self._whole_files_way(files.snapshot, request)
        return self._indexed_way(files)

    def _skips_by_index(self, files: FileSet) -> bool:
        """An index from before some damage counts each record that was lost. A resumed pass would
        use it, so the pass that saves the state must count in the same way."""
        if self.options.on_error != "skip":
            return False
        snapshot = files.snapshot
        if files.seen.catalog or fits_all(snapshot, self._scanner):
            return True
        sound = [is_known_sound(snapshot, self._scanner, file) for file in range(len(files.paths))]
        return all(sound) or (any(sound) and not has_url(snapshot.paths))

    def _tuned(self, settings: Settings) -> Settings:
        if records := self.channel_records:
            group = min(GROUP_RECORDS, records)
            settings = replace(settings, channel_records=records, batch_records=group)
        if records := self.window_records:
            lanes = settings.arrangement.lanes if records > 1 else 1
            how = replace(settings.arrangement, lanes=lanes, window_records=records, window_bytes=0)
            settings = replace(settings, arrangement=how)
        if self.files is None and not self.options.shuffle:
            ahead = 1 + min(settings.threads, _MOST_STREAMED_AHEAD)
            settings = replace(settings, extents_ahead=ahead)
        return settings

    def _start(self, way: _Way, context: Context, schema: Any, request: Request) -> Start:
        plan = way.plan(request)
        bookmarks = None
        if self.files is not None and not self.window_records:
            bookmarks = Bookmarker(request, plan.arrangement.skip_records, way.files_in_order)
            plan = bookmarks.shortened(plan)
        if self.files is not None and self.options.index is not False:
            snapshot = self.files.snapshot
            is_sound = partial(is_known_sound, snapshot, self._scanner)
            entry_points = InflateCache(snapshot, self._scanner.cache_key)
            plan = entered(plan, entry_points, way.files.index, is_sound)
        settings = replace(engine_settings(context, plan.arrangement), schema=schema)
        return Start(plan, self._tuned(settings), bookmarks)

    def _refuse_shifted_numbers(self, locator: Locator | None) -> None:
        """Without a count from elsewhere, nothing says how many records a damaged place held."""
        records = self.options.records
        if self.declared or not locator or (records is None and not self.parsing.shows_numbers):
            return
        if not (unsure := locator.first_unsure()):
            return
        number, place = unsure
        if isinstance(records, slice) and records.stop is not None:
            edges = (records.start or 0, records.stop)
            if all(0 <= edge <= number for edge in edges):
                return
        raise CorruptRecordError(
            f"{place}: the damage here may hide several records, so records=, split() and "
            "OriginFeature would name other records than they did. Restore the file, or give an "
            "index from before the damage as index=, or number the sound records anew by reading "
            "the copies that `uringpipe verify --salvage` writes"
        )

    def read(self, context: Context, upstream: Iterable[Any]) -> Reading:
        way = self._way(context.request, upstream)
        self._refuse_shifted_numbers(way.locator)
        fill, schema = self.parsing.parser(self, way.files.names, context)
        start = partial(self._start, way, context, schema)
        return TFRecordReading(start, way.locator, way.files, context, fill)

    def lookup(self, files: FileSet, context: Context) -> Lookup:
        if self.options.index is False:
            raise ValueError("as_map() needs an index: leave index=False out")
        index = self.index(files)
        if index.compressed:
            raise ValueError(
                "as_map() needs random access, which compressed files don't allow: decompress "
                "them, or iterate over the pipe with records= or shuffle=True"
            )
        locator = Locator(files.snapshot, self._scanner, index, self.declared, lambda *_: True)
        self._refuse_shifted_numbers(locator)
        known = self._files_of(locator)
        fill, schema = self.parsing.parser(self, known.names, context)
        settings = replace(engine_settings(context, Arrangement()), schema=schema)
        return Lookup(locator.single_extents, settings, known, fill)
