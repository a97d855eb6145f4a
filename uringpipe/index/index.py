"""A data set's record counts and offsets, from the cache, a portable index or a scan."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from tqdm import tqdm

from uringpipe.arrays import Ints, offsets_of
from uringpipe.engine.extents import Piece, file_extents
from uringpipe.engine.library import PLAIN
from uringpipe.engine.mapped import read_words
from uringpipe.errors import CHANGED, CorruptRecordError, printable
from uringpipe.index import cache, inflate_cache, portable
from uringpipe.index.idx import Given, read_each
from uringpipe.index.scan import Scanned, Scanner
from uringpipe.plan.keys import Words
from uringpipe.plan.order import Runs, cut, pieces
from uringpipe.storage.snapshot import Snapshot

# Well below the kernel's usual limit of 65,530 maps for a process.
_MOST_MAPS = 8192


class _Bar(tqdm):  # type: ignore[type-arg]
    monitor_interval = 0  # tqdm's monitor is a thread that would outlive the scan


class Index:
    def __init__(
        self, snapshot: Snapshot, scanner: Scanner, given: Given, trusts_portable: bool = True
    ) -> None:
        self.snapshot = snapshot
        self._scanner = scanner
        self._idx_paths = given if isinstance(given, list) else None
        self._portable: portable.Matched | None = None
        self._unread: set[int] = set()  # its files whose offsets may not be in the cache
        self._maps: dict[int, Words] = {}
        self._confirmed: dict[int, bool] = {}
        self.sizes = snapshot.sizes
        self._entries = [cache.Entry.of(snapshot, *pair) for pair in enumerate(self._origins())]
        self._summaries = np.zeros((len(self._entries), 3), np.int64)
        self.codecs, self.counts, self.damaged = self._summaries.T
        missing = list(range(len(self._entries)))
        if isinstance(given, str):
            missing = self._take(portable.open_named(given, snapshot, scanner.compression), missing)
        if (missing := self._load(missing)) and not given:
            if trusts_portable:
                found = portable.find_beside(snapshot, missing, scanner.compression)
                missing = self._take(found, missing) if found else missing
            scanner.check_download(snapshot, missing)
        if missing:
            with cache.build_lock(self._entries):
                self._build(self._load(missing))
        self.bounds = offsets_of(self.counts)
        self.total = int(self.bounds[-1])
        self.compressed = bool(((self.codecs != PLAIN) & (self.counts > 0)).any())
        # An earlier release kept no entry points. A portable index has none, and is to spare scans.
        compressed = np.flatnonzero(self.codecs != PLAIN).tolist()
        self.add_entry_points([file for file in compressed if file not in self._unread])

    def add_entry_points(self, files: list[int]) -> None:
        """Scan those of these compressed files whose entry points the cache lacks and can keep."""
        kept = inflate_cache.InflateCache(self.snapshot, self._scanner.compression)
        if not (files := list(filter(kept.lacks, files))) or not inflate_cache.is_writable():
            return
        try:
            self._scanner.check_download(self.snapshot, files)
        except ValueError:
            return
        with cache.build_lock([self._entries[file] for file in files]):
            files = list(filter(kept.lacks, files))
            with self._bar(files) as bar:
                for _ in self._scanner.scan(self.snapshot, files, bar.update):
                    pass

    def idx_path(self, file: int) -> str | None:
        """The file that this one's offsets came from, unless they came from a scan."""
        if self._portable and file in self._portable.rows:
            return self._portable.index.path
        return self._idx_paths[file] if self._idx_paths else None

    def _origins(self) -> list[str]:
        store, paths = self.snapshot.store, self._idx_paths
        if paths is None:
            return [str(self._scanner.compression)] * len(self.sizes)
        pairs = zip(map(store.real_name, paths), store.statuses(paths), strict=True)
        return ["{} {} {}".format(name, *status) for name, status in pairs]

    def _take(self, found: portable.Matched, files: list[int]) -> list[int]:
        """Take counts from a portable index, and return those of these files that it lacks."""
        self._portable, self._unread = found, set(found.rows)
        for file in found.rows:
            self._entries[file] = cache.Entry.of(self.snapshot, file, found.index.identity)
            self._summaries[file] = found.summary(file)
        return [file for file in files if file not in found.rows]

    def _read_portable(self, files: list[int]) -> None:
        """Bring these files' offsets into the cache, with many requests at once."""
        if self._portable and (unread := self._unread.intersection(files)):
            for file, scanned in self._portable.read(self._load(sorted(unread))):
                self._entries[file].store(scanned)
            self._unread -= unread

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
        for file, scanned in read_each(self._idx_paths, self.snapshot, files):
            yield file, scanned
            progress(int(self.sizes[file]))

    def _bar(self, files: list[int]) -> _Bar:
        total = int(self.snapshot.sizes[files].sum())
        return _Bar(total=total, desc="Indexing", unit="B", unit_scale=True, delay=1)

    def _build(self, files: list[int]) -> None:
        with self._bar(files) as bar:
            for file, scanned in self._find(files, bar.update):
                self._entries[file].store(scanned)
                self._summaries[file] = scanned.summary

    def _rebuild(self, file: int) -> Words:
        if self._portable and file in self._portable.rows:
            ((_, scanned),) = self._portable.read([file])
        else:
            ((_, scanned),) = self._find([file], lambda _: None)
        words = self._entries[file].store(scanned)
        if len(words) != self.counts[file]:
            path = printable(self.snapshot.paths[file])
            raise CorruptRecordError(f"{path}: {CHANGED}")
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
        distinct, counts = np.unique(files, return_counts=True)
        self._read_portable(distinct.tolist())
        words = np.empty(len(inner), np.uint64)
        edges = offsets_of(counts)
        for first in range(0, len(distinct), _MOST_MAPS):
            part = slice(first, first + _MOST_MAPS)
            maps = list(map(self._words, distinct[part].tolist()))
            bases = np.repeat([mapped.ctypes.data for mapped in maps], counts[part])
            rows = slice(edges[first], edges[first] + len(bases))
            words[rows] = read_words(bases + 8 * numbers[rows])
        found, damaged = cache.unseal(words, numbers)
        for file in set(files[damaged].tolist()):
            own = files == file
            found[own] = self._mended(file, numbers[own])
        result[inner] = found
        return result

    def bounds_of(self, file: int) -> Iterator[Ints]:
        """A plain file's offsets in pieces, each ending with the end of its last record."""
        for numbers in pieces(0, int(self.counts[file])):
            yield self.offsets(np.full(len(numbers) + 1, file), np.append(numbers, numbers[-1] + 1))

    def extents(self, runs: Runs) -> Piece:
        """A compressed file is read from its start, until `inflating.entered` finds a way in."""
        files, first, counts = cut(runs, self.bounds)
        codecs = self.codecs[files]
        plain = codecs == PLAIN
        begin, end = np.where(plain, first, 0), np.where(plain, first + counts, self.counts[files])
        start, stop = np.split(self.offsets(np.tile(files, 2), np.concatenate([begin, end])), 2)
        return file_extents(
            self.snapshot,
            files,
            codec=codecs,
            offset=start,
            length=stop - start,
            first=begin,
            skip=first - begin,
            count=counts,
            thorough=first + counts == self.counts[files],
        )

    def single_extents(self, numbers: Ints) -> Piece:
        """An extent for each of these records of a data set of plain files."""
        files = np.searchsorted(self.bounds, numbers, "right") - 1
        first = numbers - self.bounds[files]
        edges = self.offsets(np.concatenate([files, files]), np.concatenate([first, first + 1]))
        start, stop = edges.reshape(2, -1)
        return file_extents(
            self.snapshot,
            files,
            codec=PLAIN,
            offset=start,
            length=stop - start,
            first=first,
            count=1,
        )

    def record_bytes(self, numbers: Ints) -> Ints:
        """The size of each of these records, with its framing."""
        sizes: Ints = self.single_extents(numbers).extents["length"].astype(np.int64)
        return sizes
