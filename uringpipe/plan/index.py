"""A data set's record counts and offsets, from the cache or from a scan."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from tqdm import tqdm

from uringpipe.columns import Ints, offsets_of
from uringpipe.engine.library import PLAIN
from uringpipe.engine.reader import Piece
from uringpipe.errors import CorruptRecordError, printable
from uringpipe.plan import cache
from uringpipe.plan.extents import file_extents
from uringpipe.plan.files import Snapshot
from uringpipe.plan.idx import read_idx
from uringpipe.plan.keys import Words
from uringpipe.plan.order import Runs, cut, pieces
from uringpipe.plan.scan import Scanned, Scanner

# Well below the kernel's usual limit of 65,530 maps for a process.
_MOST_MAPS = 8192


class _Bar(tqdm):  # type: ignore[type-arg]
    monitor_interval = 0  # tqdm's monitor is a thread that would outlive the scan


class Index:
    def __init__(self, snapshot: Snapshot, scanner: Scanner, idx_paths: list[str] | None) -> None:
        self.snapshot = snapshot
        self._scanner = scanner
        self._idx_paths = idx_paths
        self._maps: dict[int, Words] = {}
        facts = zip(
            snapshot.paths, snapshot.sizes.tolist(), snapshot.mtimes_ns.tolist(), strict=True
        )
        self._entries = [cache.Entry.of(*fact, self._origin(i)) for i, fact in enumerate(facts)]
        self._summaries = np.zeros((len(self._entries), 3), np.int64)
        self.formats, self.counts, self.damaged = self._summaries.T
        if missing := self._load(list(range(len(self._entries)))):
            with cache.build_lock(self._entries):
                self._build(self._load(missing))
        self.bounds = offsets_of(self.counts)
        self.total = int(self.bounds[-1])
        self.compressed = bool(((self.formats != PLAIN) & (self.counts > 0)).any())

    def _origin(self, file: int) -> str:
        if self._idx_paths is None:
            return str(self._scanner.compression)
        status = os.stat(self._idx_paths[file])
        return f"{os.path.realpath(self._idx_paths[file])} {status.st_size} {status.st_mtime_ns}"

    def _load(self, files: list[int]) -> list[int]:
        """Take the counts of these files from the cache, and return the files that it lacks."""
        missing = []
        for file in files:
            if found := self._entries[file].load(with_words=False):
                self._summaries[file] = found.summary
            else:
                missing.append(file)
        return missing

    def _find(
        self, files: list[int], progress: Callable[[int], Any]
    ) -> Iterator[tuple[int, Scanned]]:
        if self._idx_paths is None:
            yield from self._scanner.scan(self.snapshot, files, progress)
            return
        for file in files:
            size = int(self.snapshot.sizes[file])
            yield file, read_idx(self._idx_paths[file], self.snapshot.paths[file], size)
            progress(size)

    def _build(self, files: list[int]) -> None:
        total = int(self.snapshot.sizes[files].sum())
        with _Bar(total=total, desc="Indexing", unit="B", unit_scale=True, delay=1) as bar:
            for file, scanned in self._find(files, bar.update):
                self._entries[file].store(scanned)
                self._summaries[file] = scanned.summary

    def _rebuild(self, file: int) -> Words:
        ((_, scanned),) = self._find([file], lambda _: None)
        words = self._entries[file].store(scanned)
        if len(words) != self.counts[file]:
            path = printable(self.snapshot.paths[file])
            raise CorruptRecordError(f"{path}: the file was changed while it was being read")
        self._maps[file] = words
        return words

    def _words(self, file: int) -> Words:
        if file not in self._maps:
            if len(self._maps) >= _MOST_MAPS:
                del self._maps[next(iter(self._maps))]
            found = self._entries[file].load(with_words=True)
            if found is None or found.words is None or found.summary.records != self.counts[file]:
                return self._rebuild(file)
            self._maps[file] = found.words
        return self._maps[file]

    def offsets(self, files: Ints, numbers: Ints) -> Ints:
        """Where these records of plain files start. One past the last stands for the file's end."""
        result = np.where(numbers > 0, self.snapshot.sizes[files], 0)
        inner = np.flatnonzero((numbers > 0) & (numbers < self.counts[files]))
        inner = inner[np.argsort(files[inner], kind="stable")]
        files, numbers = files[inner], numbers[inner]
        words = np.empty(len(inner), np.uint64)
        starts = np.flatnonzero(np.diff(files, prepend=-1)).tolist()
        for start, stop in zip(starts, [*starts[1:], len(files)], strict=False):
            words[start:stop] = self._words(int(files[start]))[numbers[start:stop]]
        found, damaged = cache.unseal(words, numbers)
        for file in set(files[damaged].tolist()):
            own = files == file
            found[own] = cache.unseal(self._rebuild(file)[numbers[own]], numbers[own])[0]
        result[inner] = found
        return result

    def bounds_of(self, file: int) -> Iterator[Ints]:
        """A plain file's offsets in pieces, each ending with the end of its last record."""
        for numbers in pieces(0, int(self.counts[file])):
            yield self.offsets(np.full(len(numbers) + 1, file), np.append(numbers, numbers[-1] + 1))

    def extents(self, runs: Runs) -> Piece:
        """A compressed file can't be entered midway, so it is read from its start."""
        files, first, counts = cut(runs, self.bounds)
        formats = self.formats[files]
        plain = formats == PLAIN
        begin, end = np.where(plain, first, 0), np.where(plain, first + counts, self.counts[files])
        start, stop = np.split(self.offsets(np.tile(files, 2), np.concatenate([begin, end])), 2)
        return file_extents(
            self.snapshot,
            files,
            format=formats,
            offset=start,
            length=stop - start,
            first=begin,
            skip=first - begin,
            count=counts,
            thorough=first + counts == self.counts[files],
        )
