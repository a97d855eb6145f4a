"""Makes a plan's compressed extents start at entry points, and cuts them there into parts, which
the engine inflates side by side. The records and their order stay the same."""

import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from uringpipe.arrays import Ints
from uringpipe.engine.extents import Piece
from uringpipe.engine.library import EXTENT, GAP, PLAIN
from uringpipe.errors import printable
from uringpipe.plan.plans import Plan
from uringpipe.sources.tfrecord.index import inflate_cache
from uringpipe.sources.tfrecord.index.index import Index
from uringpipe.sources.tfrecord.index.inflate_cache import InflateCache, Table

# A piece holds its dictionaries, so it ends at this many bytes or extents.
_PIECE_BYTES = 1 << 20
_PIECE_EXTENTS = 1024
# ISA-L looks further ahead in its input than zlib, which may have made the scan.
_LOOKAHEAD_BYTES = 1024
# Among more files than this, the small ones that are read from their start aren't looked up.
_MANY_FILES = 256
_TOLERATED_BYTES = 64 << 20
_KEPT_TABLES = 256
_TRIED_FILES = 8


class _Part(NamedTuple):
    """An extent's fields, and the bytes that some of them are to point at."""

    fields: dict[str, int]
    attached: dict[str, bytes]


class _Wanted(NamedTuple):
    """An extent's records, by their numbers in the file. A `stop` of -1 is the file's end."""

    start: int
    stop: int
    picks: Ints | None

    @classmethod
    def of(cls, whole: _Part) -> "_Wanted":
        if "picks" in whole.attached:
            picks = np.frombuffer(whole.attached["picks"], "<i8")
            return cls(int(picks[0]), int(picks[-1]) + 1, picks)
        start = whole.fields["skip"]
        count = whole.fields["count"]
        return cls(start, -1 if count < 0 else start + count, None)

    def cut(self, records: Ints) -> list["_Wanted"]:
        """Divided at these record numbers, with no part empty."""
        if self.picks is not None:
            turns = np.flatnonzero(np.diff(np.searchsorted(records, self.picks, "right"))) + 1
            return [_Wanted(int(p[0]), int(p[-1]) + 1, p) for p in np.split(self.picks, turns)]
        inner = records[(records > self.start) & ((records < self.stop) | (self.stop < 0))]
        return [_Wanted(*pair, None) for pair in pairwise([self.start, *inner.tolist(), self.stop])]

    def onward(self, start: int) -> "_Wanted":
        picks = None if self.picks is None else self.picks[self.picks >= start]
        return _Wanted(start, self.stop, picks)


def _taken_apart(piece: Piece) -> Iterator[_Part]:
    names = EXTENT.names or ()
    fed = piece.paths
    for extent in piece.extents:
        fields = dict(zip(names, extent.item(), strict=True))
        attached = {"path": fed[fields["path"] : fed.index(0, fields["path"]) + 1]}
        if fields["picks"]:
            attached["picks"] = fed[fields["picks"] : fields["picks"] + 8 * fields["count"]]
        if fields["gaps"]:
            attached["gaps"] = fed[fields["gaps"] :][: GAP.itemsize * fields["gap_count"]]
        yield _Part(fields, attached)


def _joined(parts: Iterator[_Part]) -> Iterator[Piece]:
    rows: list[Any] = []
    fed = bytearray()
    most_extents = 16  # few at first, for a quick first batch
    for fields, attached in parts:
        # The path comes first, so that nothing else lies at 0, which stands for none.
        for name, data in attached.items():
            fields[name] = len(fed)
            fed += data
        rows.append(tuple(fields.values()))
        if len(fed) >= _PIECE_BYTES or len(rows) >= most_extents:
            yield Piece(np.array(rows, EXTENT), bytes(fed))
            rows = []
            fed = bytearray()
            most_extents = min(2 * most_extents, _PIECE_EXTENTS)
    yield Piece(np.array(rows, EXTENT), bytes(fed))


def _part(
    whole: _Part, wanted: _Wanted, table: Table, entry: tuple[int, bytes] | None, is_last: bool
) -> _Part:
    """`entry` is the number and dictionary of where it starts, or None for the file's start."""
    fields = dict(whole.fields, codec=table.codec)
    attached = dict(whole.attached)
    fields["thorough"] = is_last and (fields["thorough"] or wanted.stop < 0)
    if entry:
        at = table.entries[entry[0]]
        fields["offset"] = int(at["offset"])
        fields["first"] = int(at["record"])
        attached["from_entry"] = at.tobytes() + entry[1]
    end = fields["file_bytes"]
    after = int(np.searchsorted(table.records, wanted.stop))
    if not fields["thorough"] and after < len(table.records):
        end = min(end, int(table.entries[after]["stop_offset"]) + _LOOKAHEAD_BYTES)
        attached["to_entry"] = table.entries[after].tobytes()
    fields["length"] = max(end - fields["offset"], 0)
    if wanted.picks is None:
        fields["skip"] = wanted.start - fields["first"]
        fields["count"] = -1 if wanted.stop < 0 else wanted.stop - wanted.start
    else:
        fields["count"] = len(wanted.picks)
        attached["picks"] = wanted.picks.tobytes()
    return _Part(fields, attached)


class _Entering:
    def __init__(
        self, cache: InflateCache, index: Index | None, is_sound: Callable[[int], bool]
    ) -> None:
        self._index = index
        self._is_sound = is_sound
        self._load = lru_cache(_KEPT_TABLES)(cache.load)
        self._tried: set[int] = set()

    def _table(self, file: int, start: int) -> Table | None:
        """Entry points that are missing are made now, if they would spare this pass much."""
        index = self._index
        if (table := self._load(file)) or index is None or file in self._tried:
            return table
        passed = int(index.sizes[file]) * start // max(int(index.counts[file]), 1)
        if passed < inflate_cache.INTERVAL_BYTES // 4:
            return None
        self._tried.add(file)
        index.add_entry_points([file])
        self._load.cache_clear()
        if not (table := self._load(file)) and passed > _TOLERATED_BYTES:
            warnings.warn(
                f"{printable(index.snapshot.paths[file])} is inflated from its start, as the "
                "index cache has no entry points into it. To make them, run `uringpipe index` on "
                "the files, with a URINGPIPE_CACHE that can be written.",
                stacklevel=2,
            )
        return table

    def _may_miscount(self, whole: _Part) -> bool:
        """Entry points have a scan's numbers, which damage before them makes too low."""
        fields = whole.fields
        is_unchecked = fields["numbered"] and not self._index
        return bool(fields["gap_count"] or (is_unchecked and not self._is_sound(fields["file"])))

    def _parts(self, whole: _Part, cuts: bool) -> Iterator[_Part]:
        file = whole.fields["file"]
        wanted = _Wanted.of(whole)
        table = self._table(file, wanted.start)
        if table is None or not len(table.records) or self._may_miscount(whole):
            yield whole
            return
        parts = wanted.cut(table.records) if cuts else [wanted]
        entry = None
        for part in parts:
            number = int(np.searchsorted(table.records, part.start, "right")) - 1
            if number >= 0:
                if (dictionary := table.dictionary(number)) is None:
                    self._load.cache_clear()
                    yield _part(whole, wanted.onward(part.start), table, entry, True)
                    return
                entry = number, dictionary
            yield _part(whole, part, table, entry, part is parts[-1])

    def _seem_scanned(self, files: Ints) -> bool:
        """With no index they may all be plain, and looking each one up would slow the pass."""
        tried = files[:: -(-len(files) // _TRIED_FILES)].tolist()
        return os.path.isdir(inflate_cache.folder()) and any(map(self._load, tried))

    def pieces(self, piece: Piece, cuts: bool) -> Iterator[Piece]:
        extents = piece.extents
        midway = (extents["skip"] > 0) | (extents["picks"] > 0)
        least = np.where(
            midway | (len(extents) <= _MANY_FILES),
            inflate_cache.least_file_bytes(),
            inflate_cache.INTERVAL_BYTES // 2,
        )
        chosen = (extents["codec"] != PLAIN) & (extents["file_bytes"] >= least)
        if not chosen.any() or not (self._index or self._seem_scanned(extents["file"][chosen])):
            return iter([piece])
        pairs = zip(_taken_apart(piece), chosen.tolist(), strict=True)
        return _joined(
            chain.from_iterable(self._parts(part, cuts) if ok else [part] for part, ok in pairs)
        )


def entered(
    plan: Plan[Piece], cache: InflateCache, index: Index | None, is_sound: Callable[[int], bool]
) -> Plan[Piece]:
    """A plan that was made with no index uses what the cache has, and causes no scan. Then
    `is_sound` says whether the scan that left a file's entry points met no damage.

    Parts that took turns would give another order, so extents in lanes are entered but not cut.
    """
    if plan.arrangement.lanes > 1:
        first = list(islice(plan.pieces, 2))
        plan = replace(plan, pieces=chain(first, plan.pieces))
        if [len(piece.extents) for piece in first] == [1]:  # it has none to take turns with
            plan = replace(plan, arrangement=replace(plan.arrangement, lanes=1))
    entering = _Entering(cache, index, is_sound)
    cuts = plan.arrangement.lanes == 1
    return plan.expand(lambda piece: entering.pieces(piece, cuts))
