"""Chooses how a pass reads TFRecord files: by an index, as whole files, or as paths arrive."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from uringpipe.distributed.cores import usable_cores
from uringpipe.engine.extents import Piece, file_extents
from uringpipe.engine.library import CODECS
from uringpipe.engine.schema import Schema
from uringpipe.engine.settings import Settings
from uringpipe.index.idx import match_files
from uringpipe.index.index import Index
from uringpipe.index.scan import Scanner
from uringpipe.pipes.reading import ReadingPipe
from uringpipe.plan import plans
from uringpipe.plan.plans import Plan
from uringpipe.plan.request import Request
from uringpipe.plan.shards import Consumer
from uringpipe.runtime.context import Context
from uringpipe.runtime.native_source import (
    GROUP_RECORDS,
    Files,
    Fill,
    ListedNames,
    Names,
    NativeSource,
    engine_settings,
)
from uringpipe.runtime.rows import Source
from uringpipe.storage import rules
from uringpipe.storage.file_set import FileSet
from uringpipe.storage.identity import fingerprint, sample_contents
from uringpipe.storage.snapshot import Snapshot
from uringpipe.storage.store import Store
from uringpipe.storage.streamed import StreamedPaths

# Paths are taken from a datapipe as far ahead as files can be inflated side by side.
_MOST_STREAMED_AHEAD = 8


def _streamed_pieces(paths: StreamedPaths, store: Store, codec: int) -> Iterator[Piece]:
    for file, path in paths:
        snapshot = Snapshot.take(store, [os.path.abspath(path)])
        yield file_extents(snapshot, np.zeros(1, np.int64), codec=codec, file=file)


class TFRecordPipe(ReadingPipe):
    _KIND = "tfrecord"

    # The readers in `compat` count these in records. Zero leaves them to the options, in bytes.
    _channel_records = 0
    _window_records = 0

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
        self._idx_paths = None
        if self.options.index not in ("auto", False):
            if self._files is None:
                raise ValueError("index files need the list of data files: pass shard=True")
            self._idx_paths = match_files(self.options.index, self._files.paths.absolute())

    @property
    def _can_change_world(self) -> bool:
        return super()._can_change_world and self.options.index is not False

    def _identify(self, files: FileSet) -> dict[str, Any]:
        paths, sizes = files.snapshot.paths, files.snapshot.sizes
        return {"files": fingerprint(paths, sizes.tobytes(), sample_contents(files.store, paths))}

    def _index(self, files: FileSet) -> Index:
        options, snapshot, seen = self.options, files.snapshot, files.seen
        if seen.catalog is None:
            scanner = Scanner(
                options.compression,
                options.max_record_bytes,
                options.backend,
                options.queue_depth,
                # The other processes of this machine wait for a scan, so it may have their cores.
                options.threads or usable_cores(),
            )
            seen.catalog = Index(snapshot, scanner, self._idx_paths)
        index: Index = seen.catalog
        return index

    def _count(self) -> int:
        if self.options.index is False:
            raise TypeError("len() is unavailable with index=False")
        return self._index(self._look()).total

    def _plan(self, request: Request) -> tuple[Plan[Piece], Files]:
        codec, store = CODECS[self.options.compression], self._store
        if self._files is None:
            paths = self._streamed_paths()
            pieces = _streamed_pieces(paths, store, codec)
            return Plan(pieces, plans.interleaving(request)), Files(store, paths)
        snapshot = self._files.snapshot
        names = ListedNames(snapshot.paths)
        simple = request.consumer == Consumer() and not (
            request.shuffle or request.position.started or self._idx_paths
        )
        if simple or self.options.index is False:
            plan = plans.plan_whole_files(len(snapshot.paths), request)
            return plan.map(partial(file_extents, snapshot, codec=codec)), Files(store, names)
        index = self._index(self._files)
        return plans.plan_indexed(index, request).map(index.extents), Files(store, names, index)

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

    def _source(self, context: Context) -> Source:
        plan, files = self._plan(context.request)
        fill, schema = self._parsing(files.names)
        settings = replace(engine_settings(context, plan.arrangement), schema=schema)
        return NativeSource(plan, self._tuned(settings), files, context, fill)
