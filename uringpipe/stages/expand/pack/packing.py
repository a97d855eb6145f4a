"""The expander for `Pack`, which makes rows from whole columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from uringpipe.arrays import Ints, offsets_of
from uringpipe.columns.splitting import split
from uringpipe.engine.packed_rows import lay, number
from uringpipe.engine.pool import BufferPool
from uringpipe.plan.state import damaged
from uringpipe.stages.expand.expander import Lot, Origin, Yields
from uringpipe.stages.expand.pack import documents, fitting
from uringpipe.stages.expand.pack.documents import Documents, Origins
from uringpipe.stages.expand.pack.extracting import Extractor
from uringpipe.stages.expand.pack.pack import ADDED, Pack
from uringpipe.stages.expand.portions import Portion


@dataclass(frozen=True)
class _Packed:
    """Rows as they wait. Their segment ids and positions would take four times the memory."""

    values: dict[str, NDArray[Any]]
    starts: NDArray[np.bool_]  # where a document starts
    filled: Ints  # the tokens in each row

    def __len__(self) -> int:
        return len(self.filled)

    def __getitem__(self, rows: Any) -> "_Packed":
        values = {name: column[rows] for name, column in self.values.items()}
        return _Packed(values, self.starts[rows], self.filled[rows])


def _origin_of_row(origins: Origins, offsets: Ints, missing: int, length: int, row: int) -> Origin:
    document = int(offsets.searchsorted(row * length, "right")) - 1
    return origins.of(document, row * length - int(offsets[document]) + missing * (document == 0))


def _origin_in_pile(origins: Origins, skip: int, row: int) -> Origin:
    return origins.of(0, skip + row)


class ByPacking:
    """An origin's `skip` counts a document's tokens, or without `split` a pile's rows."""

    def __init__(self, pack: Pack, endless: bool, pool: BufferPool) -> None:
        self._pack, self._endless, self._pool = pack, endless, pool

    def _documents(
        self, feed: Yields, portions: Iterator[Portion | None]
    ) -> Iterator[Documents | None]:
        extractor = Extractor(self._pack)
        for portion in portions:
            for some in [None] if portion is None else extractor.documents(portion):
                feed.yields += some is not None
                yield some

    def lots(
        self, feed: Yields, portions: Iterator[Portion | None], skip: int
    ) -> Iterator[Lot | None]:
        make_rows = self._split_rows if self._pack.split else self._whole_rows
        return make_rows(self._documents(feed, portions), skip)

    def _packed(self, some: Documents, order: Any, places: Ints, filled: Ints) -> _Packed:
        """With the documents in that order at those places, counted through all the rows."""
        pack, lengths, values = self._pack, some.lengths[order], {}
        tokens = len(filled) * pack.length
        room = max(tokens, int(places[-1] + lengths[-1]))  # the last may go on in a later row
        for field, (name, dtype) in enumerate(zip(pack.fields, some.dtypes, strict=True)):
            column = self._pool.empty((room * dtype.itemsize,), torch.uint8).numpy().view(dtype)
            lay(some.addresses[order, field], lengths, places, pack.eos and pack.eos[name], column)
            values[name] = column[:tokens].reshape(-1, pack.length)
        starts = np.zeros(tokens, bool)
        starts[places] = True
        return _Packed(values, starts.reshape(-1, pack.length), filled)

    def _cut(self, some: Documents, tokens: int) -> Lot:
        """The first tokens in rows, of which the last may be short."""
        length, offsets = self._pack.length, offsets_of(some.lengths)
        filled = np.minimum(tokens - np.arange(0, tokens, length), length)
        begun = slice(offsets.searchsorted(tokens))
        rows = self._packed(some, begun, offsets[begun], filled)
        return Lot(rows, partial(_origin_of_row, some.origins, offsets, some.missing, length))

    def _fitted(self, pile: Documents, skip: int) -> Lot:
        """All the documents in rows, without the first `skip` of those."""
        length = self._pack.length
        rows = fitting.fit(pile.lengths, length)
        order, filled = (
            rows.argsort(kind="stable"),
            np.bincount(rows, pile.lengths).astype(np.int64),
        )
        places = offsets_of(pile.lengths[order])[:-1] + offsets_of(length - filled)[rows[order]]
        if skip >= len(filled):
            raise damaged()
        packed = self._packed(pile, order, places, filled)
        return Lot(packed[skip:], partial(_origin_in_pile, pile.origins[:1], skip))

    def _split_rows(self, arriving: Iterator[Documents | None], skip: int) -> Iterator[Lot | None]:
        length, waiting, tokens = self._pack.length, [], 0
        for some in arriving:
            if some is not None:
                if skip >= some.lengths[0]:
                    raise damaged()
                waiting.append(some.after(skip) if skip else some)
                tokens, skip = tokens + waiting[-1].tokens, 0
            ends = some is None and not self._endless
            if whole := tokens if ends else tokens - tokens % length:
                joined, tokens = documents.join(waiting), tokens - whole
                waiting = [joined.after(whole)] if tokens else []
                yield self._cut(joined, whole)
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
                pile = joined[:count]
                tokens -= pile.tokens
                waiting = [joined.after(pile.tokens)] if tokens else []
                yield self._fitted(pile, skip)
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
        added = dict(zip(ADDED, number(rows.starts, rows.filled), strict=True))
        return {name: torch.from_numpy(column) for name, column in (rows.values | added).items()}

    def unpack(self, items: _Packed) -> list[Any]:
        return list(split(self._batch(items)))

    def describe(self, items: _Packed, index: int) -> str:
        return f"packed row {index} of a batch"

    def like(self, items: _Packed) -> Any:
        return {}

    def collate(self, items: _Packed, pool: BufferPool) -> Any:
        return self._batch(items)
