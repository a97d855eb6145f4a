"""Chooses how a pass reads TFRecord files: by an index, as whole files, or as paths arrive."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from uringpipe.engine.extents import Piece, file_extents
from uringpipe.engine.library import CODECS
from uringpipe.engine.schema import Schema
from uringpipe.engine.settings import Settings
from uringpipe.machine.cores import usable_cores
from uringpipe.options import Options
from uringpipe.pipes.selecting import SelectingPipe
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
    NativeSource,
    engine_settings,
)
from uringpipe.sources.tfrecord.index.declared import Declared, Unscanned
from uringpipe.sources.tfrecord.index.idx import Given, match_files
from uringpipe.sources.tfrecord.index.index import Index
from uringpipe.sources.tfrecord.index.inflate_cache import InflateCache
from uringpipe.sources.tfrecord.index.inflating import entered
from uringpipe.sources.tfrecord.index.large_windows import bounded_extents
from uringpipe.sources.tfrecord.index.picking import extents_of
from uringpipe.sources.tfrecord.index.portable import spares_downloads
from uringpipe.sources.tfrecord.index.scan import Scanner
from uringpipe.stages.context import Context
from uringpipe.stages.rows import Reading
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


class TFRecordPipe(SelectingPipe):
    _KIND = "tfrecord"

    # The readers in `compat` count these in records. Zero leaves them to the options, in bytes.
    _channel_records = 0
    _window_records = 0

    # A subclass that knows its files' counts sets this before it calls `__init__`.
    _declared: Declared | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if settings := vars(self).pop("_engine_settings", None):  # pickled by release 0.1
            self._channel_records = settings["channel_records"]

    def _parsing(self, names: Names) -> tuple[Fill, Schema | None]:
        """How native batches become columns. It must not refer to the pipe, which holds it."""
        raise NotImplementedError

    def _rule(self) -> rules.Rule:
        return rules.TFRECORD

    def _list(self, files: Any) -> None:
        super()._list(files)
        assert self._files is not None
        with suppress(OSError):  # so that there is a state even if they go missing
            self._identity(self._files)

    def _accept_options(self) -> None:
        super()._accept_options()
        self._idx_paths: Given = None
        if self.options.index not in ("auto", False):
            if self._files is None:
                raise ValueError("index files need the list of data files: pass shard=True")
            paths = self._files.paths.absolute()
            self._idx_paths = match_files(self._store, self.options.index, paths)

    @property
    def _can_change_world(self) -> bool:
        return super()._can_change_world and self._has_length

    @property
    def _has_length(self) -> bool:
        return super()._has_length or self._declared is not None

    def _subset_settings(self) -> dict[str, Any]:
        declared = {"declared": self._declared.digest} if self._declared else {}
        return {**declared, **super()._subset_settings()}

    def _identify(self, files: FileSet) -> dict[str, Any]:
        paths, sizes = files.snapshot.paths, files.snapshot.sizes
        return {"files": fingerprint(paths, sizes.tobytes(), sample_contents(files.store, paths))}

    def _indexer(self, files: FileSet) -> Callable[[], Index]:
        """Gets the index later, without referring to the pipe."""
        return partial(_load_index, files, self.options, self._idx_paths, self._declared)

    def _index(self, files: FileSet) -> Index:
        return self._indexer(files)()

    def _lacks_subsets(self) -> str | None:
        if self.options.index is False and not self._declared:
            return "index=False leaves the records uncounted"
        return super()._lacks_subsets()

    def _whole(self, files: FileSet) -> Spans:
        return (
            self._declared.spans if self._declared else Spans.over([(0, self._index(files).total)])
        )

    def _count(self) -> int:
        if not self._has_length:
            raise TypeError("len() is unavailable with index=False")
        return super()._count()

    def _plan_declared(
        self, files: FileSet, declared: Declared, request: Request
    ) -> tuple[Plan[Piece], Files]:
        """The order is the same whether or not an index happens to be at hand."""
        unscanned = Unscanned(declared, files.snapshot, CODECS[self.options.compression])
        is_needed = self._idx_paths or unscanned.has_unread_bytes
        # Without offsets, a rank would fetch all that comes before its part of a file.
        is_at_hand = self.options.index == "auto" and (
            files.seen.catalog or spares_downloads(files.snapshot, self.options.compression)
        )
        index = self._index(files) if is_needed or is_at_hand else None
        plan = plans.plan_visits(
            unscanned.bounds, files.snapshot.sizes, self._subset(files), request
        )
        names = ListedNames(files.snapshot.paths, lambda: unscanned.bounds)
        pieces = plan.map(partial(extents_of, index or unscanned))
        return pieces, Files(self._store, names, index, declared)

    def _indexed_files(self, index: Index) -> Files:
        return Files(self._store, ListedNames(index.snapshot.paths, lambda: index.bounds), index)

    def _plan(self, request: Request) -> tuple[Plan[Piece], Files]:
        options, files, store = self.options, self._files, self._store
        codec, unindexed = CODECS[options.compression], options.index is False
        if files is None:
            paths = self._streamed_paths()
            pieces = _streamed_pieces(paths, store, codec)
            return Plan(pieces, plans.interleaving(request)), Files(store, paths)
        if self._declared and (
            unindexed or (request.shuffle != "global" and isinstance(self._subset(files), Spans))
        ):
            return self._plan_declared(files, self._declared, request)
        whole = options.records is None and not self._declared
        simple = request.consumer == Consumer() and not (
            request.shuffle or request.position.started or self._idx_paths
        )
        if whole and (simple or unindexed):
            snapshot, indexer = files.snapshot, self._indexer(files)
            names = ListedNames(snapshot.paths, None if unindexed else lambda: indexer().bounds)
            plan = plans.plan_whole_files(len(snapshot.paths), request)
            return plan.map(partial(file_extents, snapshot, codec=codec)), Files(store, names)
        index = self._index(files)
        planned: Callable[[], Plan[Any]] = (
            partial(plans.plan_indexed, index, request)
            if whole
            else partial(plans.plan_subset, index, self._subset(files), request)
        )
        reads = planned()
        if reads.arrangement.window_records > 1 and not self._window_records:
            bounded = bounded_extents(index, reads, planned, request.half_window_bytes)
            return bounded, self._indexed_files(index)
        return reads.map(partial(extents_of, index)), self._indexed_files(index)

    def _tuned(self, settings: Settings) -> Settings:
        if records := self._channel_records:
            group = min(GROUP_RECORDS, records)
            settings = replace(settings, channel_records=records, batch_records=group)
        if records := self._window_records:
            lanes = settings.arrangement.lanes if records > 1 else 1
            how = replace(settings.arrangement, lanes=lanes, window_records=records, window_bytes=0)
            settings = replace(settings, arrangement=how)
        if self._files is None and not self.options.shuffle:
            ahead = 1 + min(settings.threads, _MOST_STREAMED_AHEAD)
            settings = replace(settings, extents_ahead=ahead)
        return settings

    def _source(self, context: Context) -> Reading:
        plan, files = self._plan(context.request)
        if self._files is not None and self.options.index is not False:
            kept = InflateCache(self._files.snapshot, self.options.compression)
            plan = entered(plan, kept, files.index)
        fill, schema = self._parsing(files.names)
        settings = replace(engine_settings(context, plan.arrangement), schema=schema)
        return NativeSource(plan, self._tuned(settings), files, context, fill)

    def _reading(self, files: FileSet, context: Context) -> Lookup:
        if self.options.index is False:
            raise ValueError("as_map() needs an index: leave index=False out")
        index = self._index(files)
        if index.compressed:
            raise ValueError(
                "as_map() needs random access, which compressed files don't allow: decompress "
                "them, or iterate over the pipe with records= or shuffle=True"
            )
        known = self._indexed_files(index)
        fill, schema = self._parsing(known.names)
        settings = replace(engine_settings(context, Arrangement()), schema=schema)
        return Lookup(index.single_extents, settings, known, fill)
