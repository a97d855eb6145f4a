"""Finds the counts and offsets of files: in the cache, a portable index, `.idx` files or a scan."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from tqdm import tqdm

from uringpipe.arrays import Ints
from uringpipe.cache.folder import cache_folder, digest
from uringpipe.cache.lease import Lease
from uringpipe.plan.keys import Words
from uringpipe.sources.tfrecord.index import joined, portable
from uringpipe.sources.tfrecord.index.cache import Entry, words_of
from uringpipe.sources.tfrecord.index.idx import Given, read_each
from uringpipe.sources.tfrecord.index.scan import Scanned, Scanner
from uringpipe.storage.snapshot import Snapshot


class _Bar(tqdm):  # type: ignore[type-arg]
    monitor_interval = 0  # tqdm's monitor is a thread that would outlive the scan


def progress_bar(snapshot: Snapshot, files: list[int]) -> "tqdm[Any]":
    total = int(snapshot.sizes[files].sum())
    return _Bar(total=total, desc="Indexing", unit="B", unit_scale=True, delay=1)


def is_known_sound(snapshot: Snapshot, scanner: Scanner, file: int) -> bool:
    """Whether the cache has a scan of this file that found no damage."""
    name = snapshot.store.real_name(snapshot.paths[file])
    summary = Entry.of(cache_folder(), name, scanner.cache_key, snapshot.status(file)).summary()
    return summary is not None and not summary.damaged


class Finder:
    """`table` has a row for each file, which it fills unless a joined index has them."""

    def __init__(
        self, snapshot: Snapshot, scanner: Scanner, given: Given, trusts_portable: bool
    ) -> None:
        self._snapshot = snapshot
        self._scanner = scanner
        self._trusts_portable = trusts_portable
        self._named_portable = given if isinstance(given, str) else None
        self._idx_paths = given if isinstance(given, list) else []
        self._cache = cache_folder()
        self.real_names = snapshot.store.real_names(snapshot.paths)
        self.table = np.zeros(len(snapshot.paths), joined.ROW)

    @property
    def kind(self) -> str:
        """Tells this way of finding from those that may find something else in the same files."""
        way = "idx" if self._idx_paths else "portable" if self._named_portable else "scan"
        return f"{way} {self._scanner.cache_key}"

    @cached_property
    def idx_versions(self) -> list[str]:
        """For each `.idx` file, a text that changes when it does."""
        store = self._snapshot.store
        paths = self._idx_paths
        pairs = zip(store.real_names(paths), store.statuses(paths), strict=True)
        return [f"{name} {status.size} {status.mtime_ns}" for name, status in pairs]

    def _entry(self, file: int) -> Entry:
        origin = self.idx_versions[file] if self._idx_paths else self._scanner.cache_key
        return Entry.of(self._cache, self.real_names[file], origin, self._snapshot.status(file))

    def lease_entries(self) -> Lease:
        files = np.flatnonzero(self.table["is_portable"] == 0).tolist()
        return Lease(self._entry(file).path for file in files)

    # The portable index.

    def _open_portable(self, files: list[int]) -> portable.Matched | None:
        if self._named_portable:
            return portable.open_named(self._named_portable, self._snapshot, self._scanner)
        if not files or self._idx_paths or not self._trusts_portable:
            return None
        found = portable.find_beside(self._snapshot, files, self._scanner)
        return found if found and found.rows else None

    @cached_property
    def _portable(self) -> portable.Matched | None:
        """The one that some counts came from. A joined index spares opening it."""
        return self._open_portable(np.flatnonzero(self.table["is_portable"]).tolist())

    def _portable_of(self, file: int) -> portable.Matched | None:
        found = self._portable if self.table["is_portable"][file] else None
        return found if found and file in found.rows else None

    def portable_digest(self) -> str:
        """Of the portable index that some counts came from. Empty if none did."""
        return digest([self._portable.index.identity]) if self._portable else ""

    def present_portable_digest(self) -> str | None:
        """Of the portable index that these files would get now, from its header alone."""
        path = self._named_portable or portable.place_beside(self._snapshot.paths)
        if path and self._trusts_portable:
            with suppress(OSError):
                return digest([portable.identity_at(self._snapshot.store, path)])
        return None

    def idx_path(self, file: int) -> str | None:
        """The file that this one's offsets came from, unless they came from a scan."""
        if found := self._portable_of(file):
            return found.index.path
        return self._idx_paths[file] if self._idx_paths else None

    # Counts and offsets.

    def _read(
        self, files: list[int], progress: Callable[[int], object]
    ) -> Iterator[tuple[int, Scanned]]:
        if not self._idx_paths:
            yield from self._scanner.scan(self._snapshot, files, progress)
            return
        for file, scanned in read_each(self._idx_paths, self._snapshot, files):
            yield file, scanned
            progress(int(self._snapshot.sizes[file]))

    def take_known_counts(self) -> list[int]:
        """From the cache and a portable index. Returns the files that neither has."""
        missing = []
        for file in range(len(self.table)):
            if not self._named_portable and (summary := self._entry(file).summary()):
                self.table[file] = (*summary, False)
            else:
                missing.append(file)
        self._portable = self._open_portable(missing)
        if self._portable is None:
            return missing
        for file in self._portable.rows:
            self.table[file] = (*self._portable.summary(file), True)
        return [file for file in missing if file not in self._portable.rows]

    def count(self, files: list[int]) -> None:
        """Read these files, or their `.idx` files, and keep what they hold in the cache."""
        if not files:
            return
        if not self._idx_paths:
            self._scanner.check_download(self._snapshot, files)
        with progress_bar(self._snapshot, files) as bar:
            for file, scanned in self._read(files, bar.update):
                self._entry(file).store(scanned)
                self.table[file] = (*scanned.summary, False)

    def words(self, files: list[int], trusts_cache: bool = True) -> Iterator[tuple[int, Words]]:
        """Each of these files' offsets as the cache keeps them, in any order."""
        in_portable, missing = [], []
        counts: Ints = self.table["records"]
        for file in files:
            if self._portable_of(file):
                in_portable.append(file)
            elif trusts_cache and (words := self._entry(file).words(counts[file])) is not None:
                yield file, words
            else:
                missing.append(file)
        if in_portable and self._portable:
            for file, scanned in self._portable.read(in_portable):
                yield file, words_of(scanned)
        if missing:
            for file, scanned in self._read(missing, lambda _: None):
                yield file, self._entry(file).store(scanned)
