"""Files of framed records as a source: their identity, their index, and the start of a pass."""

import copy
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from typing import Any

import numpy as np

from uringpipe.engine.batch import Batch
from uringpipe.engine.extents import Piece, file_extents
from uringpipe.engine.framing import Framing
from uringpipe.engine.library import CODECS
from uringpipe.engine.proto_schema import ProtoSchema
from uringpipe.engine.schema import Schema
from uringpipe.engine.settings import Settings
from uringpipe.machine.cores import usable_cores
from uringpipe.options import Options
from uringpipe.plan import plans
from uringpipe.plan.plans import Arrangement, Plan
from uringpipe.plan.request import Request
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
from uringpipe.sources.tfrecord.index.idx import Given, match_files
from uringpipe.sources.tfrecord.index.index import Index
from uringpipe.sources.tfrecord.index.locator import Locator
from uringpipe.sources.tfrecord.index.scan import Scanner
from uringpipe.sources.tfrecord.joining import refuse_joined_splits, refuse_other_classes
from uringpipe.sources.tfrecord.planner import Planner
from uringpipe.sources.tfrecord.reading import Start, TFRecordReading
from uringpipe.stages.chain import Assembly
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


def _streamed_pieces(
    paths: StreamedPaths, store: Store, framing: Framing, codec: int
) -> Iterator[Piece]:
    for file, path in paths:
        snapshot = Snapshot.take(store, [absolute(path)])
        yield file_extents(snapshot, framing, np.zeros(1, np.int64), codec=codec, file=file)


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
        self.parsing = parsing
        self.declared = declared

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
        if searched:
            refuse_other_classes(self.store, list(chain.from_iterable(found)), advice)

    def list_files(self, files: object) -> None:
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
        paths = files.snapshot.paths
        sizes = files.snapshot.sizes
        return {"files": fingerprint(paths, sizes.tobytes(), sample_contents(files.store, paths))}

    def index(self, files: FileSet) -> Index:
        snapshot = files.snapshot
        seen = files.seen
        if seen.catalog is None:
            found = Index(snapshot, self._scanner, self.idx_paths)
            if self.declared:
                for file in np.flatnonzero(found.counts != self.declared.counts).tolist():
                    path = snapshot.paths[file]
                    self.declared.check(path, file, found.counts[file], found.damaged[file])
            seen.catalog = found
        index: Index = seen.catalog
        return index

    def indexed_count(self) -> int | None:
        index: Index | None = self.files.seen.catalog if self.files else None
        return index.total if index and not self.declared else None

    def lacks_subsets(self) -> str | None:
        if self.options.index is False and not self.declared:
            return "index=False leaves the records uncounted"
        return super().lacks_subsets()

    def whole(self, files: FileSet) -> Spans:
        return self.declared.spans if self.declared else Spans.over([(0, self.index(files).total)])

    def _planner(self, files: FileSet) -> Planner:
        return Planner(
            files.snapshot,
            self.options,
            self._scanner,
            self.declared,
            index=cache(partial(self.index, files)),
            subset=cache(partial(self.subset, files)),
            has_open_index=files.seen.catalog is not None,
            shows_numbers=self.parsing.shows_numbers,
            has_fixed_window=bool(self.window_records),
        )

    def _files_of(self, snapshot: Snapshot, locator: Locator | None) -> Files:
        if locator is None:
            return Files(self.store, ListedNames(snapshot.paths))
        names = ListedNames(snapshot.paths, locator.bounds)
        return Files(self.store, names, locator.index, self.declared)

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

    def read(self, context: Context, upstream: Iterable[object]) -> Reading:
        locator = None
        if self.files is None:
            paths = StreamedPaths(upstream, self.find)
            files = Files(self.store, paths)
            make_plan = partial(self._streamed_plan, paths)
        else:
            planner = self._planner(self.files)
            locator = planner.locator(context.request)
            files = self._files_of(planner.snapshot, locator)
            make_plan = partial(planner.plan, locator)
        fill, schema = self.parsing.parser(self, files.names, context)

        def start(request: Request) -> Start:
            plan, bookmarks = make_plan(request)
            settings = replace(engine_settings(context, plan.arrangement), schema=schema)
            return Start(plan, self._tuned(settings), bookmarks)

        return TFRecordReading(start, locator, files, context, fill)

    def _streamed_plan(
        self, paths: StreamedPaths, request: Request
    ) -> tuple[Plan[Piece], Bookmarker | None]:
        pieces = _streamed_pieces(paths, self.store, self.FRAMING, CODECS[self.options.compression])
        return Plan(pieces, plans.interleaving(request)), None

    def lookup(self, files: FileSet, context: Context) -> Lookup:
        if self.options.index is False:
            raise ValueError("as_map() needs an index: leave index=False out")
        index = self.index(files)
        if index.compressed:
            raise ValueError(
                "as_map() needs random access, which compressed files don't allow: decompress "
                "them, or iterate over the pipe with records= or shuffle=True"
            )
        locator = self._planner(files).locator_of_single_records()
        known = self._files_of(files.snapshot, locator)
        fill, schema = self.parsing.parser(self, known.names, context)
        settings = replace(engine_settings(context, Arrangement()), schema=schema)
        return Lookup(locator.single_extents, settings, known, fill)
