"""Chooses how a pass reads TFRecord files: by an index, as whole files, or as paths arrive."""

import copy
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from uringpipe.engine.batch import Batch
from uringpipe.engine.extents import Piece, file_extents
from uringpipe.engine.library import CODECS
from uringpipe.engine.proto_schema import ProtoSchema
from uringpipe.engine.schema import Schema
from uringpipe.engine.settings import Settings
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
    EngineReading,
    Files,
    Fill,
    ListedNames,
    Names,
    engine_settings,
)
from uringpipe.sources.source import Source
from uringpipe.sources.tfrecord.index.declared import Declared, Unscanned
from uringpipe.sources.tfrecord.index.idx import Given, match_files
from uringpipe.sources.tfrecord.index.index import Index
from uringpipe.sources.tfrecord.index.inflate_cache import InflateCache
from uringpipe.sources.tfrecord.index.inflating import entered
from uringpipe.sources.tfrecord.index.large_windows import bounded_extents
from uringpipe.sources.tfrecord.index.picking import extents_of
from uringpipe.sources.tfrecord.index.portable import spares_downloads
from uringpipe.sources.tfrecord.index.scan import Scanner
from uringpipe.stages.chain import Form
from uringpipe.stages.context import Context
from uringpipe.stages.rows import Reading, Rows
from uringpipe.storage import rules
from uringpipe.storage.file_set import FileSet
from uringpipe.storage.identity import fingerprint, sample_contents
from uringpipe.storage.paths import absolute
from uringpipe.storage.snapshot import Snapshot
from uringpipe.storage.store import Store
from uringpipe.storage.streamed import StreamedPaths

# Paths are taken from a datapipe as far ahead as files can be inflated side by side.
_MOST_STREAMED_AHEAD = 8


def _streamed_pieces(paths: StreamedPaths, store: Store, codec: int) -> Iterator[Piece]:
    for file, path in paths:
        snapshot = Snapshot.take(store, [absolute(path)])
        yield file_extents(snapshot, np.zeros(1, np.int64), codec=codec, file=file)


def _load_index(
    files: FileSet, options: Options, idx_paths: Given, declared: Declared | None
) -> Index:
    snapshot, seen = files.snapshot, files.seen
    if seen.catalog is None:
        scanner = Scanner(
            options.compression,
            options.max_record_bytes,
            options.backend,
            options.queue_depth,
            # The other processes of this machine wait for a scan, so it may have their cores.
            options.threads or usable_cores(),
            options.cache_bytes,
        )
        found = Index(snapshot, scanner, idx_paths)
        if declared:
            declared.check(snapshot.paths, found.counts)
        seen.catalog = found
    index: Index = seen.catalog
    return index


def _fill_payloads(rows: Rows, batch: Batch) -> None:
    rows.columns = batch.take_payloads()


class Parsing:
    """What a kind of record becomes. This one leaves the payloads as they are."""

    def parser(
        self, source: "TFRecordSource", names: Names, context: Context
    ) -> tuple[Fill, Schema | ProtoSchema | None]:
        """What the engine parses in one pass, and how its batches become columns."""
        return _fill_payloads, None

    def form(self, options: Options) -> Form:
        return Form()

    def leaving_encoded(self, names: Collection[str]) -> "Parsing":
        return self


class TFRecordSource(Source):
    KIND = "tfrecord"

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
    def form(self) -> Form:
        return self.parsing.form(self.options)

    def leaving_encoded(self, names: Collection[str]) -> Source:
        if (parsing := self.parsing.leaving_encoded(names)) is self.parsing:
            return self
        source = copy.copy(self)
        source.parsing = parsing
        return source

    def list_files(self, names: Any) -> list[str]:
        gaps = super().list_files(names)
        assert self.files is not None
        with suppress(OSError):  # so that there is a state even if they go missing
            self.identity(self.files)
        return gaps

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
        return super().can_change_world and self.has_length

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

    def _indexer(self, files: FileSet) -> Callable[[], Index]:
        """Gets the index later, when it is first needed."""
        return partial(_load_index, files, self.options, self.idx_paths, self.declared)

    def index(self, files: FileSet) -> Index:
        return self._indexer(files)()

    def lacks_subsets(self) -> str | None:
        if self.options.index is False and not self.declared:
            return "index=False leaves the records uncounted"
        return super().lacks_subsets()

    def whole(self, files: FileSet) -> Spans:
        return self.declared.spans if self.declared else Spans.over([(0, self.index(files).total)])

    def _plan_declared(
        self, files: FileSet, declared: Declared, request: Request
    ) -> tuple[Plan[Piece], Files]:
        """The order is the same whether or not an index happens to be at hand."""
        unscanned = Unscanned(declared, files.snapshot, CODECS[self.options.compression])
        is_needed = self.idx_paths or unscanned.has_unread_bytes
        # Without offsets, a rank would fetch all that comes before its part of a file.
        is_at_hand = self.options.index == "auto" and (
            files.seen.catalog or spares_downloads(files.snapshot, self.options.compression)
        )
        index = self.index(files) if is_needed or is_at_hand else None
        plan = plans.plan_visits(
            unscanned.bounds, files.snapshot.sizes, self.subset(files), request
        )
        names = ListedNames(files.snapshot.paths, lambda: unscanned.bounds)
        pieces = plan.map(partial(extents_of, index or unscanned))
        return pieces, Files(self.store, names, index, declared)

    def _indexed_files(self, index: Index) -> Files:
        return Files(self.store, ListedNames(index.snapshot.paths, lambda: index.bounds), index)

    def _plan(self, request: Request, upstream: Iterable[Any]) -> tuple[Plan[Piece], Files]:
        options, files, store = self.options, self.files, self.store
        codec, unindexed = CODECS[options.compression], options.index is False
        if files is None:
            paths = StreamedPaths(upstream, self.store, self.rule, 1)
            pieces = _streamed_pieces(paths, store, codec)
            return Plan(pieces, plans.interleaving(request)), Files(store, paths)
        if self.declared and (
            unindexed or (request.shuffle != "global" and isinstance(self.subset(files), Spans))
        ):
            return self._plan_declared(files, self.declared, request)
        whole = options.records is None and not self.declared
        simple = request.consumer == Consumer() and not (
            request.shuffle or request.position.started or self.idx_paths
        )
        if whole and (simple or unindexed):
            snapshot, indexer = files.snapshot, self._indexer(files)
            names = ListedNames(snapshot.paths, None if unindexed else lambda: indexer().bounds)
            plan = plans.plan_whole_files(len(snapshot.paths), request)
            return plan.map(partial(file_extents, snapshot, codec=codec)), Files(store, names)
        index = self.index(files)
        planned: Callable[[], Plan[Any]] = (
            partial(plans.plan_indexed, index, request)
            if whole
            else partial(plans.plan_subset, index, self.subset(files), request)
        )
        reads = planned()
        if reads.arrangement.window_records > 1 and not self.window_records:
            bounded = bounded_extents(index, reads, planned, request.half_window_bytes)
            return bounded, self._indexed_files(index)
        return reads.map(partial(extents_of, index)), self._indexed_files(index)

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

    def read(self, context: Context, upstream: Iterable[Any]) -> Reading:
        plan, files = self._plan(context.request, upstream)
        if self.files is not None and self.options.index is not False:
            kept = InflateCache(self.files.snapshot, self.options.compression)
            plan = entered(plan, kept, files.index)
        fill, schema = self.parsing.parser(self, files.names, context)
        settings = replace(engine_settings(context, plan.arrangement), schema=schema)
        return EngineReading(plan, self._tuned(settings), files, context, fill)

    def lookup(self, files: FileSet, context: Context) -> Lookup:
        if self.options.index is False:
            raise ValueError("as_map() needs an index: leave index=False out")
        index = self.index(files)
        if index.compressed:
            raise ValueError(
                "as_map() needs random access, which compressed files don't allow: decompress "
                "them, or iterate over the pipe with records= or shuffle=True"
            )
        known = self._indexed_files(index)
        fill, schema = self.parsing.parser(self, known.names, context)
        settings = replace(engine_settings(context, Arrangement()), schema=schema)
        return Lookup(index.single_extents, settings, known, fill)
