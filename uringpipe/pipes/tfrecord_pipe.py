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
from uringpipe.pipes.streamed import StreamedPaths, in_groups
from uringpipe.plan import reading
from uringpipe.plan.extents import file_extents
from uringpipe.plan.files import Expand, Lister, PathList, Snapshot, fingerprint, sample_contents
from uringpipe.plan.idx import match_files
from uringpipe.plan.index import Index
from uringpipe.plan.scan import Scanner
from uringpipe.plan.shards import Consumer

# Paths are taken from a datapipe until they stand for this much to read.
_STREAMED_BYTES = 64 << 20
_STREAMED_FILES = 64


def _streamed_pieces(paths: StreamedPaths, format: int) -> Iterator[Piece]:
    sized = ((file, path, os.path.getsize(path)) for file, path in paths)
    for group in in_groups(sized, lambda item: max(item[2] / _STREAMED_BYTES, 1 / _STREAMED_FILES)):
        snapshot = Snapshot.take([os.path.abspath(path) for _, path, _ in group])
        files = [file for file, _, _ in group]
        yield file_extents(snapshot, np.arange(len(group)), format=format, file=files)


class TFRecordPipe(ReadingPipe):
    _KIND = "tfrecord"
    _engine_settings: dict[str, Any] | None = None

    def _parsing(self) -> tuple[Fill, Schema | None]:
        """How native batches become columns. It must not refer to the pipe, which holds it."""
        raise NotImplementedError

    def _lister(self) -> Expand:
        return Lister().expand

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

    def _snapshot(self) -> Snapshot:
        assert self._paths is not None
        return Snapshot.take(self._paths.absolute())

    def _fingerprint(self, paths: PathList) -> str:
        snapshot = self._snapshot()
        return fingerprint(
            snapshot.paths, snapshot.sizes.tobytes(), sample_contents(snapshot.paths)
        )

    def _index(self) -> Index:
        options, runtime, snapshot = self.options, self._runtime, self._snapshot()
        if runtime.catalog is None or not snapshot.is_like(runtime.catalog.snapshot):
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
            runtime.fingerprint = None
        index: Index = runtime.catalog
        return index

    def _count(self) -> int:
        if self.options.index is False:
            raise TypeError("len() is unavailable with index=False")
        return self._index().total

    def _plan(self, request: reading.Request) -> tuple[reading.Plan, Names]:
        format = FORMATS[self.options.compression]
        if self._upstream is not None:
            paths = StreamedPaths(self._upstream, self._lister())
            return reading.Plan(
                _streamed_pieces(paths, format), reading.interleaving(request)
            ), paths
        simple = request.consumer == Consumer() and not (
            request.shuffle or request.position.started or self._idx_paths
        )
        if simple or self.options.index is False:
            snapshot = self._snapshot()
            return reading.plan_whole_files(snapshot, format, request), ListedNames(snapshot.paths)
        index = self._index()
        return reading.plan_indexed(index, request), ListedNames(index.snapshot.paths)

    def _source(self, context: Context) -> Source:
        idx_paths = self._idx_paths
        return NativeSource(
            *self._plan(context.request),
            context,
            *self._parsing(),
            lambda file: idx_paths[file] if idx_paths else None,
            **(self._engine_settings or {}),
        )
