"""The expander for `Pack`, which makes rows from whole columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from uringpipe.arrays import Ints, offsets_of
from uringpipe.combine.streams import documents, fitting
from uringpipe.combine.streams.batching import Lot, Origin
from uringpipe.combine.streams.documents import Documents, Origins, Values
from uringpipe.combine.streams.extracting import Extractor
from uringpipe.combine.streams.feed import Feed, Portion
from uringpipe.combine.streams.pack import Pack
from uringpipe.engine.pool import BufferPool
from uringpipe.runtime.collate import collate
from uringpipe.runtime.splitting import split


@dataclass(frozen=True)
class _Packed:
    """Rows as they wait. Their segment ids and positions would take four times the memory."""

    values: Values
    starts: NDArray[np.bool_]  # where a document or the padding starts
    filled: Ints  # the tokens in each row

    def __len__(self) -> int:
        return len(self.filled)

    def __getitem__(self, rows: Any) -> "_Packed":
        values = {name: column[rows] for name, column in self.values.items()}
        return _Packed(values, self.starts[rows], self.filled[rows])


def _packed(values: Values, length: int, starts: Ints, filled: Ints) -> _Packed:
    """From rows that lie end to end, and the places in them where documents start."""
    marks = np.zeros((len(filled), length), bool)
    marks.reshape(-1)[starts] = marks[:, 0] = True
    padded = np.flatnonzero(filled < length)
    marks[padded, filled[padded]] = True
    return _Packed({name: v.reshape(-1, length) for name, v in values.items()}, marks, filled)


def _origin_of_row(origins: Origins, offsets: Ints, missing: int, length: int, row: int) -> Origin:
    document = int(offsets.searchsorted(row * length, "right")) - 1
    return origins.of(document, row * length - int(offsets[document]) + missing * (document == 0))


def _cut_rows(some: Documents, length: int, tokens: int) -> Lot:
    """The first tokens in rows, of which the last may be short."""
    offsets, spare = offsets_of(some.lengths), -tokens % length
    values = {
        name: np.pad(column, (0, spare)) if spare else column[:tokens]
        for name, column in some.values.items()
    }
    filled = np.full((tokens + spare) // length, length)
    filled[-1] -= spare
    rows = _packed(values, length, offsets[offsets < tokens], filled)
    return Lot(rows, partial(_origin_of_row, some.origins, offsets, some.missing, length))


def _origin_in_pile(origins: Origins, skip: int, row: int) -> Origin:
    return origins.of(0, skip + row)


def _fitted_rows(some: Documents, length: int, skip: int) -> Lot:
    """All the documents in rows, without the first `skip` of those."""
    rows = fitting.fit(some.lengths, length)
    filled = np.bincount(rows, some.lengths).astype(np.int64)
    # Each row's padding is one more document, which comes last in it.
    lengths = np.concatenate([some.lengths, length - filled])
    order = np.concatenate([rows, np.arange(len(filled))]).argsort(kind="stable")
    spare = len(filled) * length - some.tokens
    padded = {name: np.pad(column, (0, spare)) for name, column in some.values.items()}
    starts = offsets_of(lengths[order])[:-1][lengths[order] > 0]
    packed = _packed(documents.gathered(padded, lengths, order), length, starts, filled)
    return Lot(packed[skip:], partial(_origin_in_pile, some.origins[:1], skip))


class ByPacking:
    """An origin's `skip` counts a document's tokens, or without `split` a pile's rows."""

    def __init__(self, pack: Pack, endless: bool) -> None:
        self._pack, self._endless = pack, endless
        self._ramp = np.arange(0)

    def _documents(
        self, feed: Feed, portions: Iterator[Portion | None]
    ) -> Iterator[Documents | None]:
        extractor = Extractor(self._pack)
        for portion in portions:
            for some in [None] if portion is None else extractor.documents(portion):
                feed.yields += some is not None
                yield some

    def lots(
        self, feed: Feed, portions: Iterator[Portion | None], skip: int
    ) -> Iterator[Lot | None]:
        make_rows = self._split_rows if self._pack.split else self._whole_rows
        return make_rows(self._documents(feed, portions), skip)

    def _split_rows(self, arriving: Iterator[Documents | None], skip: int) -> Iterator[Lot | None]:
        length, waiting, tokens = self._pack.length, [], 0
        for some in arriving:
            if some is not None:
                waiting.append(some.after(skip) if skip else some)
                tokens, skip = tokens + waiting[-1].tokens, 0
            ends = some is None and not self._endless
            if whole := tokens if ends else tokens - tokens % length:
                joined, tokens = documents.join(waiting), tokens - whole
                waiting = [joined.after(whole)] if tokens else []
                yield _cut_rows(joined, length, whole)
            if some is None:
                yield None

    def _whole_rows(self, arriving: Iterator[Documents | None], skip: int) -> Iterator[Lot | None]:
        """A pile is as many documents as could fill its rows, and ends with its epoch."""
        length, waiting, tokens = self._pack.length, [], 0
        pile_tokens = length * fitting.rows_at_a_time(length)
        for some in arriving:
            if some is not None:
                waiting.append(some)
                tokens += some.tokens
            while tokens > (0 if some is None else pile_tokens):
                joined = documents.join(waiting)
                count = int(np.cumsum(joined.lengths).searchsorted(pile_tokens, "right"))
                pile = joined.first(count)
                tokens -= pile.tokens
                waiting = [joined.after(pile.tokens)] if tokens else []
                yield _fitted_rows(pile, length, skip)
                skip = 0
            if some is None:
                yield None

    def join(self, parts: list[_Packed]) -> _Packed:
        """Always a copy, so that a batch keeps no other rows alive."""
        return _Packed(
            {name: np.concatenate([p.values[name] for p in parts]) for name in self._pack.fields},
            np.concatenate([part.starts for part in parts]),
            np.concatenate([part.filled for part in parts]),
        )

    def pick(self, items: _Packed, order: Ints) -> _Packed:
        return items[order]

    def _batch(self, rows: _Packed) -> dict[str, torch.Tensor]:
        shape, size, length = rows.starts.shape, rows.starts.size, self._pack.length
        if len(ramp := self._ramp) < size:
            ramp = self._ramp = np.arange(size)
        (starts,) = rows.starts.reshape(-1).nonzero()
        sizes = np.concatenate([starts[1:], [size]]) - starts
        row = starts // length
        numbers = ramp[: len(starts)] + 1 - row.searchsorted(row)
        if padded := rows.filled.min() < length:
            numbers *= starts % length < rows.filled[row]
        segment_ids, positions = numbers.repeat(sizes), starts.repeat(sizes)
        np.subtract(ramp[:size], positions, out=positions)
        if padded:
            positions[segment_ids == 0] = 0
        added = {"segment_ids": segment_ids.reshape(shape), "positions": positions.reshape(shape)}
        return {name: torch.from_numpy(column) for name, column in (rows.values | added).items()}

    def unpack(self, items: _Packed) -> list[Any]:
        return list(split(self._batch(items)))

    def describe(self, items: _Packed, index: int) -> str:
        return f"packed row {index} of a batch"

    def collate(self, items: _Packed, changed: list[Any] | None, pool: BufferPool) -> Any:
        return collate(changed, pool, "the items") if changed else self._batch(items)
