"""Chooses how a pass reads TFRecord files: by an index, as whole files, or as paths arrive."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from uringpipe.engine.library import FORMATS
from uringpipe.engine.reader import Piece
from uringpipe.engine.schema import Schema
from uringpipe.pipes import machine
from uringpipe.pipes.native_source import Fill, ListedNames, Names, NativeSource
from uringpipe.pipes.passes import Context
from uringpipe.pipes.reading import ReadingPipe
from uringpipe.pipes.rows import Source
from uringpipe.pipes.streamed import StreamedPaths
from uringpipe.plan import reading
from uringpipe.plan.extents import file_extents
from uringpipe.plan.files import (
    Expand,
    Lister,
    Snapshot,
    fingerprint,
    is_hidden_from_arrow,
    sample_contents,
    was_data,
)
from uringpipe.plan.idx import match_files
from uringpipe.plan.index import Index
from uringpipe.plan.scan import Scanner
from uringpipe.plan.shards import Consumer

# Paths are taken from a datapipe as far ahead as files can be inflated side by side.
_MOST_STREAMED_AHEAD = 8


def _streamed_pieces(paths: StreamedPaths, format: int) -> Iterator[Piece]:
    for file, path in paths:
        snapshot = Snapshot.take([os.path.abspath(path)])
        yield file_extents(snapshot, np.zeros(1, np.int64), format=format, file=file)


class TFRecordPipe(ReadingPipe):
    _KIND = "tfrecord"
    _engine_settings: dict[str, Any] | None = None

    def _parsing(self, names: Names) -> tuple[Fill, Schema | None]:
        """How native batches become columns. It must not refer to the pipe, which holds it."""
        raise NotImplementedError

    def _lister(self, former: bool = False) -> Expand:
        return (Lister(was_data, False, is_hidden_from_arrow, False) if former else Lister()).expand

    def _accept_options(self) -> None:
        super()._accept_options()
        self._idx_paths = None
        if self.options.index not in ("auto", False):
            if self._paths is None:
                raise ValueError("index files need the list of data files: pass shard=True")
            self._idx_paths = match_files(self.options.index, self._paths.absolute())

    @property
    def _can_change_world(self) -> bool:
        return super()._can_change_world and self.options.index is not False

    def _identify(self) -> dict[str, Any]:
        snapshot = self._runtime.snapshot
        assert snapshot is not None
        facts = snapshot.sizes.tobytes(), sample_contents(snapshot.paths)
        return {"files": fingerprint(snapshot.paths, *facts)}

    def _index(self, snapshot: Snapshot | None = None) -> Index:
        snapshot = snapshot or self._snapshot()
        options, runtime = self.options, self._runtime
        if runtime.catalog is None:
            # The other processes of this machine wait for a scan, so it may have their cores.
            threads = options.threads or machine.usable_cores()
            scanner = Scanner(
                options.compression,
                options.max_record_bytes,
                options.backend,
                options.queue_depth,
                threads,
            )
            runtime.catalog = Index(snapshot, scanner, self._idx_paths)
        index: Index = runtime.catalog
        return index

    def _count(self) -> int:
        if self.options.index is False:
            raise TypeError("len() is unavailable with index=False")
        return self._index().total

    def _plan(self, context: Context) -> tuple[reading.Plan, Names, Index | None]:
        request, format = context.request, FORMATS[self.options.compression]
        if self._upstream is not None:
            paths = StreamedPaths(self._upstream, self._lister())
            ahead = {"extents_ahead": 1 + min(context.threads, _MOST_STREAMED_AHEAD)}
            settings = reading.interleaving(request) or ahead
            return reading.Plan(_streamed_pieces(paths, format), settings), paths, None
        snapshot = self._runtime.snapshot
        assert snapshot is not None
        simple = request.consumer == Consumer() and not (
            request.shuffle or request.position.started or self._idx_paths
        )
        if simple or self.options.index is False:
            plan = reading.plan_whole_files(snapshot, format, request)
            return plan, ListedNames(snapshot.paths), None
        index = self._index(snapshot)
        return reading.plan_indexed(index, request), ListedNames(snapshot.paths), index

    def _source(self, context: Context) -> Source:
        (plan, names, index), idx_paths = self._plan(context), self._idx_paths
        return NativeSource(
            plan,
            names,
            context,
            *self._parsing(names),
            lambda file: idx_paths[file] if idx_paths else None,
            lambda file: index is None or index.is_right_about(file),
            **(self._engine_settings or {}),
        )
