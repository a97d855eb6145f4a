"""Loose files, each of which is a record."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from uringpipe.arrays import Ints
from uringpipe.engine.batch import Batch
from uringpipe.engine.extents import Piece, loose_extents
from uringpipe.options import Options
from uringpipe.plan import order
from uringpipe.plan.keys import Permutation, Words, hashed, key_of
from uringpipe.plan.plans import Arrangement, Plan, plan_single_reads
from uringpipe.plan.request import Request
from uringpipe.plan.subsets import Spans
from uringpipe.sources.fetching import Lookup
from uringpipe.sources.native import EngineReading, Files, engine_settings
from uringpipe.sources.source import Source
from uringpipe.stages.context import Context
from uringpipe.stages.rows import Reading, Rows
from uringpipe.storage.file_set import FileSet
from uringpipe.storage.identity import fingerprint, sample_contents, spread
from uringpipe.storage.paths import PathList, is_url, with_suffix
from uringpipe.storage.rules import Rule, loose_files
from uringpipe.storage.streamed import StreamedPaths, in_groups

# A state holds the sizes of this many files, and the two ends of this many.
_SIZED_FILES, _SAMPLED_FILES = 1024, 64

_STREAMED_FILES = 256
_STREAMED_SHUFFLE_FILES = 8192


class Parts:
    """Names the extents of a pass: each file is followed by its sidecars."""

    def __init__(
        self, paths: PathList | StreamedPaths, sidecars: tuple[str, ...], folder: str
    ) -> None:
        self.paths, self.sidecars, self._folder = paths, sidecars, folder
        self.count = 1 + len(sidecars)

    def _of(self, path: str) -> list[str]:
        return [path, *(with_suffix(path, suffix) for suffix in self.sidecars)]

    def pick(self, files: Ints) -> list[str]:
        if isinstance(self.paths, PathList):
            return self.paths.pick(files)
        return [self.paths[file] for file in files.tolist()]

    def piece(self, files: Ints) -> Piece:
        prefix = os.path.join(self._folder, "")
        paths = (
            path if path[0] == "/" or is_url(path) else prefix + path for path in self.pick(files)
        )
        parts = [part for path in paths for part in self._of(path)]
        names = (files[:, None] * self.count + np.arange(self.count)).ravel()
        return loose_extents(parts, names, np.repeat(files, self.count))

    def path(self, file: int, number: int) -> str:
        return self._of(self.paths[number])[file % self.count]

    def keys(self, files: Ints, numbers: Ints) -> Words:
        return (
            self.paths.keys(numbers, 0)
            if isinstance(self.paths, StreamedPaths)
            else hashed(numbers)
        )


def _streamed_files(paths: StreamedPaths, request: Request) -> Iterator[Ints]:
    size = _STREAMED_SHUFFLE_FILES if request.shuffle else _STREAMED_FILES
    for turn, group in enumerate(in_groups(paths, lambda _: 1 / size)):
        files = np.array([file for file, _ in group], np.int64)
        mixing = Permutation(len(files), key_of(request.window_key, turn))
        yield files[mixing.at(np.arange(len(files)))] if request.shuffle else files


class LooseFiles(Source):
    KIND = "files"

    def __init__(self, options: Options, sidecars: tuple[str, ...]) -> None:
        super().__init__(options)
        self._sidecars = sidecars

    @property
    def rule(self) -> Rule:
        return loose_files(self._sidecars)

    @property
    def can_change_world(self) -> bool:
        return True

    def whole(self, files: FileSet) -> Spans:
        return Spans.over([(0, len(files.paths))])

    def identify(self, files: FileSet) -> dict[str, Any]:
        paths, contents = files.paths.absolute(), None
        # A missing file is the pass's to report, and a state must still be had after that.
        with suppress(OSError):
            sizes = [status.size for status in files.store.statuses(spread(paths, _SIZED_FILES))]
            contents = fingerprint(
                [], repr(sizes).encode(), sample_contents(files.store, paths, _SAMPLED_FILES)
            )
        return {"files": fingerprint(paths), "contents": contents}

    def fill(self, parts: Parts, rows: Rows, batch: Batch) -> None:
        paths = parts.pick(batch.places()["number"])
        rows.columns = (paths, *map(batch.take_payloads, range(parts.count)))

    def read(self, context: Context, upstream: Iterable[Any]) -> Reading:
        request = context.request
        if self.files is None:
            paths = StreamedPaths(upstream, self.find, _STREAMED_FILES)
            parts = Parts(paths, self._sidecars, os.getcwd())
            plan = Plan(_streamed_files(paths, request))
        else:
            listed, subset = self.files.paths, self.subset(self.files)
            parts = Parts(listed, self._sidecars, listed.folder)
            plan = plan_single_reads(len(subset), request).expand(order.numbers_in).map(subset.at)
        settings = replace(engine_settings(context, plan.arrangement), parts=parts.count)
        files = Files(self.store, parts)
        return EngineReading(
            plan.map(parts.piece), settings, files, context, partial(self.fill, parts)
        )

    def lookup(self, files: FileSet, context: Context) -> Lookup:
        parts = Parts(files.paths, self._sidecars, files.paths.folder)
        settings = replace(engine_settings(context, Arrangement()), parts=parts.count)
        return Lookup(parts.piece, settings, Files(self.store, parts), partial(self.fill, parts))
