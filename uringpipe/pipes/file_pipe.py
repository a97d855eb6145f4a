"""The pipe of whole files."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from torch.utils.data import functional_datapipe
from typing_extensions import Unpack

from uringpipe.arrays import Ints
from uringpipe.engine.batch import Batch
from uringpipe.engine.extents import Piece, loose_extents
from uringpipe.pipes.keywords import FileKeywords, lists_options
from uringpipe.pipes.selecting import SelectingPipe
from uringpipe.plan import order
from uringpipe.plan.keys import Permutation, Words, hashed, key_of
from uringpipe.plan.plans import Arrangement, Plan, plan_single_reads
from uringpipe.plan.request import Request
from uringpipe.plan.subsets import Spans
from uringpipe.sources.fetching import Lookup
from uringpipe.sources.native import Files, NativeSource, engine_settings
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


class _Parts:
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

    def fill(self, rows: Rows, batch: Batch) -> None:
        paths = self.pick(batch.places()["number"])
        rows.columns = (paths, *map(batch.take_payloads, range(self.count)))


def _streamed_files(paths: StreamedPaths, request: Request) -> Iterator[Ints]:
    size = _STREAMED_SHUFFLE_FILES if request.shuffle else _STREAMED_FILES
    for turn, group in enumerate(in_groups(paths, lambda _: 1 / size)):
        files = np.array([file for file, _ in group], np.int64)
        mixing = Permutation(len(files), key_of(request.window_key, turn))
        yield files[mixing.at(np.arange(len(files)))] if request.shuffle else files


@functional_datapipe("read_files")
@lists_options(FileKeywords)
class FilePipe(SelectingPipe):
    """Yields `(path, data, *sidecar_data)` for each file; with a `batch_size`, a tuple of columns.

    `files` is a path, a directory, a glob, a list of these, or a datapipe of paths. Directories are
    read with their subdirectories, without hidden files and sidecars. `sidecars` are suffixes such
    as ".txt", each of which names a companion file by replacing the file's last suffix.
    """

    _KIND = "files"
    _HAS_SHARDS = False
    _UNUSED_OPTIONS = ("index", "compression", "check_integrity")

    def __init__(
        self, files: Any, *, sidecars: Sequence[str] = (), **options: Unpack[FileKeywords]
    ) -> None:
        self._sidecars = (sidecars,) if isinstance(sidecars, str) else tuple(sidecars)
        for suffix in self._sidecars:
            if not isinstance(suffix, str):
                raise TypeError(f"a sidecar must be a suffix such as '.txt', not {suffix!r}")
            if "." not in suffix or "/" in suffix or "\0" in suffix:
                raise ValueError(f"a sidecar must be a suffix such as '.txt', not {suffix!r}")
        super().__init__(files, dict(options))

    def _rule(self) -> Rule:
        return loose_files(self._sidecars)

    @property
    def _can_change_world(self) -> bool:
        return True

    def _whole(self, files: FileSet) -> Spans:
        return Spans.over([(0, len(files.paths))])

    def _identify(self, files: FileSet) -> dict[str, Any]:
        paths, contents = files.paths.absolute(), None
        # A missing file is the pass's to report, and a state must still be had after that.
        with suppress(OSError):
            sizes = [status.size for status in files.store.statuses(spread(paths, _SIZED_FILES))]
            contents = fingerprint(
                [], repr(sizes).encode(), sample_contents(files.store, paths, _SAMPLED_FILES)
            )
        return {"files": fingerprint(paths), "contents": contents}

    def _source(self, context: Context) -> Reading:
        request = context.request
        if self._files is None:
            paths = self._streamed_paths(urls_ahead=_STREAMED_FILES)
            parts = _Parts(paths, self._sidecars, os.getcwd())
            plan = Plan(_streamed_files(paths, request))
        else:
            listed, subset = self._files.paths, self._subset(self._files)
            parts = _Parts(listed, self._sidecars, listed.folder)
            plan = plan_single_reads(len(subset), request).expand(order.numbers_in).map(subset.at)
        settings = replace(engine_settings(context, plan.arrangement), parts=parts.count)
        files = Files(self._store, parts)
        return NativeSource(plan.map(parts.piece), settings, files, context, parts.fill)

    def _reading(self, files: FileSet, context: Context) -> Lookup:
        parts = _Parts(files.paths, self._sidecars, files.paths.folder)
        settings = replace(engine_settings(context, Arrangement()), parts=parts.count)
        return Lookup(parts.piece, settings, Files(self._store, parts), parts.fill)
