"""Finds where each record starts, in many files at once."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from uringpipe.arrays import Ints
from uringpipe.engine import faults
from uringpipe.engine.extents import file_extents, take_entry_points
from uringpipe.engine.framing import Framing
from uringpipe.engine.library import CODECS, PLAIN
from uringpipe.engine.pool import BufferPool
from uringpipe.engine.reader import Engine
from uringpipe.engine.settings import Settings
from uringpipe.errors import printable
from uringpipe.plan.plans import Arrangement
from uringpipe.sources.tfrecord.index import inflate_cache
from uringpipe.sources.tfrecord.index.gaps import Survey
from uringpipe.sources.tfrecord.index.inflate_cache import InflateCache, Recorder
from uringpipe.storage.snapshot import Snapshot

_GROUP_FILES = 128
_CHANNEL_BYTES = 64 << 20
_UNASKED_DOWNLOAD_BYTES = 2 << 30


class Summary(NamedTuple):
    codec: int
    records: int
    damaged: int  # how many of those are damage between two sound records


class Scanned(NamedTuple):
    summary: Summary
    offsets: Ints  # empty for a compressed file


@dataclass(frozen=True)
class Scanner:
    framing: Framing
    compression: str | None
    max_record_bytes: int
    backend: str
    queue_depth: int
    threads: int
    # How much may be downloaded, besides the usual allowance: what the cache will keep.
    kept_bytes: float = 0

    @property
    def cache_key(self) -> str:
        """Tells what it finds in a file from what other scanners would."""
        if self.framing is Framing.TFRECORD:
            return str(self.compression)
        return f"{self.framing.name} {self.compression}"

    def check_download(self, snapshot: Snapshot, files: list[int]) -> None:
        """Refuse to scan files whose download would come as a surprise."""
        remote = [file for file in files if not snapshot.store.is_local(snapshot.paths[file])]
        if (total := int(snapshot.sizes[remote].sum())) > max(
            _UNASKED_DOWNLOAD_BYTES, self.kept_bytes
        ):
            more = f" and {len(remote) - 1:,} more files" if len(remote) > 1 else ""
            idx = " or pass their .idx files as index=;" if self.framing is Framing.TFRECORD else ""
            raise ValueError(
                f"Counting the records of {printable(snapshot.paths[remote[0]])}"
                f"{more} would download {total / 1e9:,.1f} GB. Make a portable index once, with "
                f"`uringpipe index FILES --portable`;{idx} or pass a "
                "cache_bytes that holds them all; or pass index=False, which has no len() and "
                "gives each rank whole files"
            )

    def _rows(
        self, snapshot: Snapshot, files: list[int], thorough: bool, recorder: Recorder | None
    ) -> Iterator[NDArray[np.void]]:
        """Arrays of `up_record`s, each from one file."""
        # Hopping through a remote file would take a request for each record.
        whole = [thorough or not snapshot.store.is_local(snapshot.paths[file]) for file in files]
        piece = file_extents(
            snapshot,
            self.framing,
            np.array(files, np.int64),
            codec=CODECS[self.compression],
            thorough=whole,
        )
        settings = Settings(
            backend=self.backend,
            arrangement=Arrangement(lanes=self.queue_depth),
            scan=True,
            entry_interval_bytes=inflate_cache.INTERVAL_BYTES if recorder else 0,
            queue_depth=self.queue_depth,
            threads=self.threads,
            max_record_bytes=self.max_record_bytes,
            channel_bytes=_CHANNEL_BYTES,
            batch_records=16384,
            batch_bytes=_CHANNEL_BYTES // 16,
        )
        engine = Engine(iter([piece]), BufferPool(_CHANNEL_BYTES), settings, snapshot.store)
        try:
            while batch := engine.next():
                if batch.failed:
                    fault = batch.faults[-1]
                    path = snapshot.paths[fault.file]
                    raise faults.to_error(fault, snapshot.store, path, self.max_record_bytes)
                rows = batch.places()
                if recorder and not len(rows := take_entry_points(rows, recorder.add)):
                    continue
                rows = rows[np.argsort(rows["file"], kind="stable")]
                yield from np.split(rows, np.flatnonzero(np.diff(rows["file"])) + 1)
        finally:
            engine.close()

    def _scan_group(
        self,
        snapshot: Snapshot,
        files: list[int],
        thorough: bool,
        advance: Callable[[int, int], None],
    ) -> dict[int, Scanned]:
        offsets = {file: [np.zeros(0, np.int64)] for file in files}
        summaries = dict.fromkeys(files, Summary(PLAIN, 0, 0))
        with closing(Recorder(InflateCache(snapshot, self.cache_key))) as recorder:
            for rows in self._rows(snapshot, files, thorough, recorder):
                file = int(rows["file"][0])
                codec = int(rows["codec"][0])
                _, count, damaged = summaries[file]
                damaged += int(np.count_nonzero(rows["fault"]))
                summaries[file] = Summary(codec, count + len(rows), damaged)
                advance(file, int(rows["offset"][-1]))
                if codec == PLAIN:
                    offsets[file].append(rows["offset"].copy())
            for file, summary in summaries.items():
                recorder.finish(file, summary.codec)
        found = {f: Scanned(summaries[f], np.concatenate(offsets.pop(f))) for f in files}
        # Hopping from header to header stops at damage. Such a file is read as a pipe reads it.
        again = [f for f in files if summaries[f].damaged and summaries[f].codec == PLAIN]
        again = [f for f in again if snapshot.store.is_local(snapshot.paths[f])]
        if again and not thorough:
            found.update(self._scan_group(snapshot, again, True, advance))
        return found

    def survey(self, snapshot: Snapshot, file: int) -> Survey:
        """All that a pass would find in a file that isn't empty. It leaves the cache alone."""
        offsets, damage = [], []
        for rows in self._rows(snapshot, [file], True, None):
            offsets.append(rows["offset"].copy())
            damage.append(rows[rows["fault"] != 0])
        size = int(snapshot.sizes[file]) if rows["codec"][0] == PLAIN else None
        return Survey(np.concatenate(offsets), np.concatenate(damage), size, self.framing)

    def scan(
        self, snapshot: Snapshot, files: list[int], progress: Callable[[int], object]
    ) -> Iterator[tuple[int, Scanned]]:
        """Each file's result, while `progress` is told of further bytes passed."""
        passed = dict.fromkeys(files, 0)

        def advance(file: int, offset: int) -> None:
            offset = max(passed[file], min(offset, int(snapshot.sizes[file])))
            progress(offset - passed[file])
            passed[file] = offset

        for start in range(0, len(files), _GROUP_FILES):
            group = self._scan_group(snapshot, files[start : start + _GROUP_FILES], False, advance)
            for file, scanned in group.items():
                advance(file, int(snapshot.sizes[file]))
                yield file, scanned
