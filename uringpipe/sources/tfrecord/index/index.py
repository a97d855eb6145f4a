"""A data set's record counts and offsets.

They are always looked up in the joined index, which is one file and one memory map for any number
of data files. A `Finder` fills it, and fills again whatever is found damaged in it.
"""

import hashlib
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from uringpipe.arrays import Ints, offsets_of
from uringpipe.cache.folder import digest
from uringpipe.cache.lease import Lease
from uringpipe.cache.locks import build_lock
from uringpipe.engine.library import PLAIN
from uringpipe.errors import CHANGED, CorruptRecordError, printable
from uringpipe.plan.keys import Words
from uringpipe.plan.order import pieces
from uringpipe.sources.tfrecord.index import inflate_cache, joined
from uringpipe.sources.tfrecord.index.cache import unseal
from uringpipe.sources.tfrecord.index.finder import Finder, progress_bar
from uringpipe.sources.tfrecord.index.idx import Given
from uringpipe.sources.tfrecord.index.joined import Joined
from uringpipe.sources.tfrecord.index.scan import Scanner
from uringpipe.storage.snapshot import Snapshot

# A larger joined index is copied as its files are met, so that no rank waits for all of it.
_MOST_WORDS_COPIED_AHEAD = 1 << 25


class Index:
    def __init__(
        self, snapshot: Snapshot, scanner: Scanner, given: Given, trusts_portable: bool = True
    ) -> None:
        self.snapshot = snapshot
        self.sizes = snapshot.sizes
        self.framing = scanner.framing
        self._scanner = scanner
        self._finder = Finder(snapshot, scanner, given, trusts_portable)
        self._confirmed: dict[int, bool] = {}
        self._leases: list[Lease] = []
        table = self._finder.table
        self.codecs: Ints = table["codec"]
        self.counts: Ints = table["records"]
        self.damaged: Ints = table["damaged"]
        self._joined = self._open_or_build()
        self.bounds = offsets_of(self.counts)
        self.total = int(self.bounds[-1])
        is_compressed = self.codecs != PLAIN
        self.compressed = bool((is_compressed & (self.counts > 0)).any())
        # Entry points may have been evicted. A portable index has none, and is to spare scans.
        self.add_entry_points(np.flatnonzero(is_compressed & (table["is_portable"] == 0)).tolist())

    def _open_or_build(self) -> Joined:
        finder = self._finder
        path = joined.path_for(finder.real_names, finder.kind)
        statuses = np.array([self.sizes, self.snapshot.mtimes_ns], "<i8")
        state = digest([hashlib.sha256(statuses.data).hexdigest(), *finder.idx_versions])
        self._leases.append(Lease([path]))
        if found := self._open(path, state):
            return found
        with build_lock(finder.real_names):
            return self._open(path, state) or self._build(path, state)

    def _open(self, path: str, state: str) -> Joined | None:
        finder = self._finder
        found = Joined.open(path, state, len(self.sizes))
        if found is None or (found.portable and found.portable != finder.present_portable_digest()):
            return None
        finder.table[:] = found.table
        if found.word_count > _MOST_WORDS_COPIED_AHEAD:
            self._leases.append(finder.lease_entries())
        return found

    def _build(self, path: str, state: str) -> Joined:
        finder = self._finder
        missing = finder.take_known_counts()
        self._leases.append(finder.lease_entries())
        finder.count(missing)
        made = Joined.create(path, state, finder.table, finder.portable_digest())
        if made.is_stored and made.word_count <= _MOST_WORDS_COPIED_AHEAD:
            files = np.flatnonzero((self.codecs == PLAIN) & (self.counts > 1)).tolist()
            # Another rank may open it as it is, so a failure waits until the words are used.
            with suppress(OSError, CorruptRecordError):
                for _ in made.copying(self._words(files)):
                    pass
        return made

    def _words(self, files: list[int], trusts_cache: bool = True) -> Iterator[tuple[int, Words]]:
        for file, words in self._finder.words(files, trusts_cache):
            if len(words) != self.counts[file]:
                raise CorruptRecordError(f"{printable(self.snapshot.paths[file])}: {CHANGED}")
            yield file, words

    def add_entry_points(self, files: list[int]) -> None:
        """Scan those of these compressed files whose entry points the cache lacks and can keep."""
        if not files:
            return
        names = self._finder.real_names
        kept = inflate_cache.InflateCache(self.snapshot, self._scanner.cache_key)
        self._leases.append(Lease(kept.path_of(names[file]) for file in files))
        files = list(filter(kept.lacks, files))
        if not files or not inflate_cache.is_writable():
            return
        try:
            self._scanner.check_download(self.snapshot, files)
        except ValueError:
            return
        with build_lock([names[file] for file in files]):
            files = list(filter(kept.lacks, files))
            with progress_bar(self.snapshot, files) as bar:
                for _ in self._scanner.scan(self.snapshot, files, bar.update):
                    pass

    def idx_path(self, file: int) -> str | None:
        """The file that this one's offsets came from, unless they came from a scan."""
        return self._finder.idx_path(file)

    def is_right_about(self, file: int) -> bool:
        """Whether the file's records start where this index says, as far as damage lets one see.

        A wrong offset looks like damage, and skipping it would lose sound records. So a file that
        seems damaged is scanned, once.
        """
        if self.codecs[file] != PLAIN or self.damaged[file]:
            return True
        if file not in self._confirmed:
            ((_, scanned),) = self._scanner.scan(self.snapshot, [file], lambda _: None)
            numbers = np.arange(self.counts[file])
            own = self.offsets(np.full(len(numbers), file), numbers)
            places = np.searchsorted(own, scanned.offsets)
            # Damage may stand for several records, and a sound record stands for one.
            merged = np.count_nonzero(np.diff(places, append=len(own)) != 1)
            self._confirmed[file] = bool(
                np.isin(scanned.offsets, own).all() and merged <= scanned.summary.damaged
            )
        return self._confirmed[file]

    def offsets(self, files: Ints, numbers: Ints) -> Ints:
        """Where these records of plain files start. One past the last stands for the file's end."""
        result = np.where(numbers > 0, self.sizes[files], 0)
        inner = np.flatnonzero((numbers > 0) & (numbers < self.counts[files]))
        inner = inner[np.argsort(files[inner], kind="stable")]
        result[inner] = self._look_up(files[inner], numbers[inner])
        return result

    def _look_up(self, files: Ints, numbers: Ints) -> Ints:
        """`files` is sorted. What is damaged is copied again, and failing that, found again."""
        words = self._joined.read(files, numbers)
        for trusts_cache in (True, False):
            found, damaged = unseal(words, numbers)
            if not len(damaged):
                return found
            lacking = np.unique(files[damaged]).tolist()
            for file, own in self._joined.copying(self._words(lacking, trusts_cache)):
                rows = slice(*files.searchsorted((file, file + 1)))
                words[rows] = own[numbers[rows]]
        return unseal(words, numbers)[0]

    def bounds_of(self, file: int) -> Iterator[Ints]:
        """A plain file's offsets in pieces, each ending with the end of its last record."""
        for numbers in pieces(0, int(self.counts[file])):
            yield self.offsets(np.full(len(numbers) + 1, file), np.append(numbers, numbers[-1] + 1))
