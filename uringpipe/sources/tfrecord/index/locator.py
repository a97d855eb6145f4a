"""Turns record numbers into extents, by an index or by declared counts, and around damage."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from uringpipe.arrays import Ints, offsets_of
from uringpipe.engine import faults
from uringpipe.engine.extents import Piece, file_extents, window_order
from uringpipe.engine.library import CODECS, PLAIN, RECORD_OVERHEAD_BYTES
from uringpipe.errors import CHANGED, CorruptRecordError, printable
from uringpipe.plan.order import Runs, cut
from uringpipe.plan.subsets import Picks
from uringpipe.sources.tfrecord.index.declared import Declared
from uringpipe.sources.tfrecord.index.gaps import Numbering
from uringpipe.sources.tfrecord.index.index import Index
from uringpipe.sources.tfrecord.index.scan import Scanner
from uringpipe.storage.snapshot import Snapshot


class Locator:
    """For one pass. It has an index, declared counts, or both.

    Without an index each file is read from its start. `needs_numbers` says whether it matters which
    record of a range has which number.
    """

    window_order = staticmethod(window_order)

    def __init__(
        self,
        snapshot: Snapshot,
        scanner: Scanner,
        index: Index | None,
        declared: Declared | None,
        needs_numbers: Callable[[int, int], bool],
    ) -> None:
        self.index = index
        self.declared = declared
        self.snapshot = snapshot
        self._scanner = scanner
        self._needs_numbers = needs_numbers
        self._numberings: dict[int, Numbering] = {}
        self.sizes = snapshot.sizes
        self.compressed = index is None or index.compressed
        self._codecs = (
            index.codecs if index else np.full(len(self.sizes), CODECS[scanner.compression])
        )
        if declared:
            self.counts = np.array(declared.counts, np.int64)
            self._is_numbered = np.ones(len(self.sizes), bool)
        else:
            assert index is not None
            self.counts = index.counts
            self._is_numbered = index.damaged == 0
        self.bounds = offsets_of(self.counts)
        self.total = int(self.bounds[-1])
        for file in np.flatnonzero(index.damaged).tolist() if index and declared else ():
            self.renumber(file)

    def renumber(self, file: int) -> bool:
        """Read a damaged file to number its records. False if that tells nothing new."""
        index = self.index
        count = int(self.counts[file])
        first = int(self.bounds[file])
        if index and not index.is_right_about(file):
            return False
        survey = self._scanner.survey(self.snapshot, file)
        before = self._numberings.get(file)
        found: Numbering | None
        if index and index.codecs[file] == PLAIN and not index.damaged[file]:
            found = survey.by_offsets(index.offsets(np.full(count, file), np.arange(count)))
        else:
            found = survey.by_count(count, lambda a, b: self._needs_numbers(first + a, first + b))
        if found is None:
            path = self.snapshot.paths[file]
            if self.declared:
                raise self.declared.mismatch(path, file, f"{len(survey.offsets):,}")
            raise CorruptRecordError(f"{printable(path)}: {CHANGED}")
        self._numberings[file] = found
        return before is None or not np.array_equal(before.gaps, found.gaps)

    def first_unsure(self) -> tuple[int, str] | None:
        """The number and place of the first damage in the index that may hide several records."""
        for file in np.flatnonzero(self.index.damaged).tolist() if self.index else ():
            survey = self._scanner.survey(self.snapshot, file)
            if len(survey.unsure):
                item = int(survey.unsure[0])
                path = self.snapshot.paths[file]
                codec = int(self._codecs[file])
                place = faults.place(path, survey.framing, codec, item, int(survey.offsets[item]))
                return int(self.bounds[file]) + item, place
        return None

    def offsets(self, files: Ints, numbers: Ints) -> Ints:
        """Where these records of indexed plain files start. One past the last is the file's end."""
        assert self.index is not None
        if not self._numberings:
            return self.index.offsets(files, numbers)
        is_sound = ~np.isin(files, list(self._numberings))
        offsets = self.index.offsets(files, np.where(is_sound, numbers, 0))
        for file in np.unique(files[~is_sound]).tolist():
            offsets[files == file] = self._numberings[file].offsets[numbers[files == file]]
        return offsets

    def _spans(self, files: Ints, first: Ints, counts: Ints | int) -> tuple[Ints, Ints]:
        """The offset and the length of these records."""
        edges = self.offsets(
            np.concatenate([files, files]), np.concatenate([first, first + counts])
        )
        return edges[: len(files)], edges[len(files) :] - edges[: len(files)]

    def _with_gaps(self, piece: Piece) -> Piece:
        extents = piece.extents
        fed = piece.paths
        for file, (gaps, _) in self._numberings.items():
            if (own := extents["file"] == file).any():
                extents["gaps"][own] = len(fed)
                extents["gap_count"][own] = len(gaps)
                fed += gaps.tobytes()
        return replace(piece, paths=fed)

    def _run_extents(self, runs: Runs) -> Piece:
        files, first, counts = cut(runs, self.bounds)
        codecs = self._codecs[files]
        offset = np.zeros_like(first)
        length = self.sizes[files]
        begin = np.zeros_like(first)
        if self.index:
            plain = np.flatnonzero(codecs == PLAIN)
            offset[plain], length[plain] = self._spans(files[plain], first[plain], counts[plain])
            begin[plain] = first[plain]
        piece = file_extents(
            self.snapshot,
            self._scanner.framing,
            files,
            codec=codecs,
            offset=offset,
            length=length,
            first=begin,
            skip=first - begin,
            count=counts,
            thorough=first + counts == self.counts[files],
            open_ended=self.index is None,
            # Damage to the only record of an extent can't shift another.
            numbered=self._is_numbered[files] & (first + counts - begin > 1),
        )
        return self._with_gaps(piece)

    def extents(self, wanted: Runs | Picks) -> Piece:
        """A compressed file is read from its start, until `inflating.entered` finds a way in."""
        if isinstance(wanted, Runs):
            return self._run_extents(wanted)
        piece = self._run_extents(wanted.runs)
        extents = piece.extents
        within_files = wanted.numbers - np.repeat(self.bounds[extents["file"]], wanted.counts)
        extents["skip"] = 0
        extents["count"] = wanted.counts
        extents["picks"] = len(piece.paths) + 8 * offsets_of(wanted.counts)[:-1]
        return replace(piece, paths=piece.paths + within_files.astype("<u8").tobytes())

    def _in_files(self, numbers: Ints) -> tuple[Ints, Ints]:
        files = np.searchsorted(self.bounds, numbers, "right") - 1
        return files, numbers - self.bounds[files]

    def single_extents(self, numbers: Ints) -> Piece:
        """An extent for each of these records of indexed plain files."""
        files, first = self._in_files(numbers)
        offset, length = self._spans(files, first, 1)
        piece = file_extents(
            self.snapshot,
            self._scanner.framing,
            files,
            codec=PLAIN,
            offset=offset,
            length=length,
            first=first,
            count=1,
        )
        return self._with_gaps(piece)

    def record_bytes(self, numbers: Ints) -> Ints:
        """The size of each of these records, with its framing."""
        return self._spans(*self._in_files(numbers), 1)[1]

    def record_costs(self, numbers: Ints) -> Ints:
        """What the engine counts each of these records as. One that is lost has no payload."""
        files, within = self._in_files(numbers)
        payloads = self.record_bytes(numbers) - self._scanner.framing.frame_bytes
        payloads[payloads > self._scanner.max_record_bytes] = 0
        for file in self._numberings.keys() & set(np.unique(files).tolist()):
            for first, stop in self._numberings[file].gaps[["first", "stop"]].tolist():
                payloads[(files == file) & (within >= first) & (within < stop)] = 0
        return payloads + RECORD_OVERHEAD_BYTES
