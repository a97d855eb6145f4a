"""A data set's record counts and offsets, from the cache, a portable index or a scan."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from tqdm import tqdm

from uringpipe.arrays import Ints, offsets_of
from uringpipe.cache.eviction import Lease
from uringpipe.cache.file import build_lock
from uringpipe.cache.folder import cache_folder, digest
from uringpipe.engine.library import PLAIN
from uringpipe.engine.mapped import read_words
from uringpipe.errors import CHANGED, CorruptRecordError, printable
from uringpipe.machine.maps import count_word_maps
from uringpipe.plan.keys import Words
from uringpipe.plan.order import pieces
from uringpipe.sources.tfrecord.index import cache, inflate_cache, joined, portable
from uringpipe.sources.tfrecord.index.idx import Given, read_each
from uringpipe.sources.tfrecord.index.joined import Joined
from uringpipe.sources.tfrecord.index.scan import Scanned, Scanner
from uringpipe.storage.snapshot import Snapshot

# A data set with more files than this has a joined index, in place of a map for each file.
_MOST_FILES_APART = 256
# So has one that would take the process past this many. The kernel usually allows 65,530.
_MOST_MAPS = 4096
# A larger joined index is copied as its files are met, so that no rank waits for all of it.
_MOST_WORDS_COPIED_AHEAD = 1 << 25


class _Bar(tqdm):  # type: ignore[type-arg]
    monitor_interval = 0  # tqdm's monitor is a thread that would outlive the scan


def is_known_sound(snapshot: Snapshot, scanner: Scanner, file: int) -> bool:
    """Whether the cache has a scan of this file that found no damage."""
    name = snapshot.store.real_name(snapshot.paths[file])
    entry = cache.Entry.of(cache_folder(), name, scanner.cache_key, snapshot.status(file))
    found = entry.load(with_words=False)
    return found is not None and not found.summary.damaged


class Index:
    def __init__(
        self, snapshot: Snapshot, scanner: Scanner, given: Given, trusts_portable: bool = True
    ) -> None:
        self.snapshot = snapshot
        self._scanner = scanner
        self.framing = scanner.framing
        self._idx_paths = given if isinstance(given, list) else None
        self._given, self._trusts_portable = given, trusts_portable
        self._folder, self._real_names = cache_folder(), snapshot.store.real_names(snapshot.paths)
        self._origins = self._find_origins()
        self._read: set[int] = set()  # the portable index's files that the cache is known to have
        self._maps: dict[int, Words] = {}
        self._joined: Joined | None = None
        self._confirmed: dict[int, bool] = {}
        self._leases: list[Lease] = []
        self.sizes = snapshot.sizes
        self._table = np.zeros((len(self.sizes), joined.COLUMNS), np.int64)
        self._summaries, self._is_portable = self._table[:, :3], self._table[:, 3]
        self.codecs, self.counts, self.damaged = self._summaries.T
        if len(self.sizes) <= _MOST_FILES_APART:
            if missing := self._look_up():
                with build_lock(self._real_names):
                    self._build(self._load(missing))
        elif not self._open_joined():
            with build_lock(self._real_names):
                if not self._open_joined():
                    self._build(self._look_up())
                    self._join()
        self.bounds = offsets_of(self.counts)
        self.total = int(self.bounds[-1])
        self.compressed = bool(((self.codecs != PLAIN) & (self.counts > 0)).any())
        # An earlier release kept no entry points. A portable index has none, and is to spare scans.
        self.add_entry_points(
            np.flatnonzero((self.codecs != PLAIN) & (self._is_portable == 0)).tolist()
        )

    def _look_up(self) -> list[int]:
        """Take the counts that are known, and return the files that need a scan."""
        missing = self._take_known()
        self._leases.append(Lease(self._entry(file).path for file in range(len(self.sizes))))
        return missing

    def _take_known(self) -> list[int]:
        snapshot, scanner = self.snapshot, self._scanner
        missing = list(range(len(self.sizes)))
        if isinstance(self._given, str):
            return self._take(portable.open_named(self._given, snapshot, scanner), missing)
        if (missing := self._load(missing)) and not self._given:
            if self._trusts_portable:
                found = portable.find_beside(snapshot, missing, scanner)
                missing = self._take(found, missing) if found else missing
            self._scanner.check_download(snapshot, missing)
        return missing

    @cached_property
    def _joined_place(self) -> tuple[str, str]:
        """The joined index's path, and the state of the files that it must be for."""
        kind = "idx" if self._idx_paths else "portable" if self._given else "scan"
        path = joined.path_for(self._real_names, f"{kind} {self._scanner.cache_key}")
        statuses = np.array([self.sizes, self.snapshot.mtimes_ns], "<i8")
        state = [hashlib.sha256(statuses.data).hexdigest(), *(self._origins or ())]
        self._leases.append(Lease([path]))
        return path, digest(state)

    def _portable_digest(self) -> str | None:
        """Of the portable index that these files would get now."""
        given = self._given
        path = given if isinstance(given, str) else portable.place_beside(self.snapshot.paths)
        if path and self._trusts_portable:
            with suppress(OSError):
                return digest([portable.identity_at(self.snapshot.store, path)])
        return None

    def _open_joined(self) -> bool:
        found = Joined.open(*self._joined_place, len(self.sizes))
        if found is None or (found.portable and found.portable != self._portable_digest()):
            return False
        self._joined, self._table[:] = found, found.table
        return True

    def _join(self) -> Joined:
        path, state = self._joined_place
        origin = digest([self._portable.index.identity]) if self._portable else ""
        found = Joined.open(path, state, len(self.sizes))
        if not (found and found.portable == origin and np.array_equal(found.table, self._table)):
            found = Joined.create(path, state, self._table, origin)
            if found.is_stored and found.word_count <= _MOST_WORDS_COPIED_AHEAD:
                files = np.flatnonzero((self.codecs == PLAIN) & (self.counts > 1)).tolist()
                # Another rank may open it as it is, so a failure waits until the words are used.
                with suppress(OSError, CorruptRecordError):
                    for _ in found.copying(self._all_words(files)):
                        pass
        self._joined, self._maps = found, {}
        return found

    @cached_property
    def _portable(self) -> portable.Matched | None:
        """The portable index that some counts came from. A joined index spares opening it."""
        if not (files := np.flatnonzero(self._is_portable).tolist()):
            return None
        snapshot, scanner = self.snapshot, self._scanner
        if isinstance(self._given, str):
            return portable.open_named(self._given, snapshot, scanner)
        return portable.find_beside(snapshot, files, scanner)

    def _portable_of(self, file: int) -> portable.Matched | None:
        found = self._portable if self._is_portable[file] else None
        return found if found and file in found.rows else None

    def _entry(self, file: int) -> cache.Entry:
        origin = self._origins[file] if self._origins else self._scanner.cache_key
        if found := self._portable_of(file):
            origin = found.index.identity
        status = self.snapshot.status(file)
        return cache.Entry.of(self._folder, self._real_names[file], origin, status)

    def add_entry_points(self, files: list[int]) -> None:
        """Scan those of these compressed files whose entry points the cache lacks and can keep."""
        kept = inflate_cache.InflateCache(self.snapshot, self._scanner.cache_key)
        if files:
            self._leases.append(Lease(kept.path_of(self._real_names[file]) for file in files))
        if not (files := list(filter(kept.lacks, files))) or not inflate_cache.is_writable():
            return
        try:
            self._scanner.check_download(self.snapshot, files)
        except ValueError:
            return
        with build_lock([self._real_names[file] for file in files]):
            files = list(filter(kept.lacks, files))
            with self._bar(files) as bar:
                for _ in self._scanner.scan(self.snapshot, files, bar.update):
                    pass

    def idx_path(self, file: int) -> str | None:
        """The file that this one's offsets came from, unless they came from a scan."""
        if found := self._portable_of(file):
            return found.index.path
        return self._idx_paths[file] if self._idx_paths else None

    def _find_origins(self) -> list[str] | None:
        store, paths = self.snapshot.store, self._idx_paths
        if paths is None:
            return None
        pairs = zip(store.real_names(paths), store.statuses(paths), strict=True)
        return ["{} {} {}".format(name, *status) for name, status in pairs]

    def _take(self, found: portable.Matched, files: list[int]) -> list[int]:
        """Take counts from a portable index, and return those of these files that it lacks."""
        self._portable = found if found.rows else None
        for file in found.rows:
            self._table[file] = *found.summary(file), True
        return [file for file in files if file not in found.rows]

    def _read_portable(self, files: list[int]) -> None:
        """Bring these files' offsets into the cache, with many requests at once."""
        if self._portable and (unread := (self._portable.rows.keys() & files) - self._read):
            for file, scanned in self._portable.read(self._load(sorted(unread))):
                self._entry(file).store(scanned)
            self._read |= unread

    def _load(self, files: list[int]) -> list[int]:
        """Take the counts of these files from the cache, and return the files that it lacks."""
        missing = []
        for file in files:
            if found := self._entry(file).load(with_words=False):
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
        for file, scanned in read_each(self._idx_paths, self.snapshot, files):
            yield file, scanned
            progress(int(self.sizes[file]))

    def _bar(self, files: list[int]) -> _Bar:
        total = int(self.snapshot.sizes[files].sum())
        return _Bar(total=total, desc="Indexing", unit="B", unit_scale=True, delay=1)

    def _build(self, files: list[int]) -> None:
        with self._bar(files) as bar:
            for file, scanned in self._find(files, bar.update):
                self._entry(file).store(scanned)
                self._summaries[file] = scanned.summary

    def _counted(self, file: int, words: Words) -> Words:
        if len(words) != self.counts[file]:
            path = printable(self.snapshot.paths[file])
            raise CorruptRecordError(f"{path}: {CHANGED}")
        return words

    def _rebuild(self, file: int) -> Words:
        if found := self._portable_of(file):
            ((_, scanned),) = found.read([file])
        else:
            ((_, scanned),) = self._find([file], lambda _: None)
        self._maps[file] = words = self._counted(file, self._entry(file).store(scanned))
        return words

    def _cached_words(self, file: int, mapped: bool) -> Words | None:
        found = self._entry(file).load(with_words=True, mapped=mapped)
        is_whole = found and found.words is not None and len(found.words) == self.counts[file]
        return found.words if found and is_whole else None

    def _words(self, file: int) -> Words:
        if (words := self._maps.get(file)) is None:
            if (words := self._cached_words(file, mapped=True)) is None:
                return self._rebuild(file)
            self._maps[file] = words
        return words

    def _all_words(self, files: list[int], cached: bool = True) -> Iterator[tuple[int, Words]]:
        """Each of these files' words, in any order, with no map and none of them kept."""
        in_portable, missing = [], []
        for file in files:
            if self._portable_of(file):
                in_portable.append(file)
            elif cached and (words := self._cached_words(file, mapped=False)) is not None:
                yield file, words
            else:
                missing.append(file)
        if in_portable and self._portable:
            for file, scanned in self._portable.read(in_portable):
                yield file, self._counted(file, cache.words_of(scanned))
        if missing:
            for file, scanned in self._find(missing, lambda _: None):
                yield file, self._counted(file, self._entry(file).store(scanned))

    def _mended(self, file: int, numbers: Ints) -> Ints:
        """Offsets that were read as damaged, perhaps only for being beside a truncated entry's."""
        self._maps.pop(file, None)
        words = self._words(file)
        found, damaged = cache.unseal(read_words(words.ctypes.data + 8 * numbers), numbers)
        return cache.unseal(self._rebuild(file)[numbers], numbers)[0] if len(damaged) else found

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
            joined = np.count_nonzero(np.diff(places, append=len(own)) != 1)
            self._confirmed[file] = bool(
                np.isin(scanned.offsets, own).all() and joined <= scanned.summary.damaged
            )
        return self._confirmed[file]

    def offsets(self, files: Ints, numbers: Ints) -> Ints:
        """Where these records of plain files start. One past the last stands for the file's end."""
        result = np.where(numbers > 0, self.snapshot.sizes[files], 0)
        inner = np.flatnonzero((numbers > 0) & (numbers < self.counts[files]))
        inner = inner[np.argsort(files[inner], kind="stable")]
        files, numbers = files[inner], numbers[inner]
        whole = self._joined
        if whole is None:
            unmapped = set(np.unique(files).tolist()) - self._maps.keys()
            if unmapped and count_word_maps() + len(unmapped) > _MOST_MAPS:
                whole = self._join()
        result[inner] = (
            self._joined_offsets(whole, files, numbers)
            if whole
            else self._mapped_offsets(files, numbers)
        )
        return result

    def _mapped_offsets(self, files: Ints, numbers: Ints) -> Ints:
        """`files` is sorted."""
        distinct, counts = np.unique(files, return_counts=True)
        self._read_portable(distinct.tolist())
        maps = list(map(self._words, distinct.tolist()))
        bases = np.repeat(np.array([mapped.ctypes.data for mapped in maps], np.int64), counts)
        found, damaged = cache.unseal(read_words(bases + 8 * numbers), numbers)
        for file in set(files[damaged].tolist()):
            own = files == file
            found[own] = self._mended(file, numbers[own])
        return found

    def _joined_offsets(self, whole: Joined, files: Ints, numbers: Ints) -> Ints:
        """`files` is sorted. What is damaged is copied again, and failing that, found again."""
        words = whole.read(files, numbers)
        for cached in (True, False):
            found, damaged = cache.unseal(words, numbers)
            if not len(damaged):
                return found
            lacking = np.unique(files[damaged]).tolist()
            for file, own in whole.copying(self._all_words(lacking, cached)):
                rows = slice(*files.searchsorted((file, file + 1)))
                words[rows] = own[numbers[rows]]
        return cache.unseal(words, numbers)[0]

    def bounds_of(self, file: int) -> Iterator[Ints]:
        """A plain file's offsets in pieces, each ending with the end of its last record."""
        for numbers in pieces(0, int(self.counts[file])):
            yield self.offsets(np.full(len(numbers) + 1, file), np.append(numbers, numbers[-1] + 1))
