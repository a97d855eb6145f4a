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
from uringpipe.plan.state import damaged
from uringpipe.streams.expand.expander import Expander, Lot, Lots, Origin, Portions, Setup
from uringpipe.streams.expand.pack import documents, fitting
from uringpipe.streams.expand.pack.documents import Documents, Provenance
from uringpipe.streams.expand.pack.extracting import Extractor
from uringpipe.streams.expand.pack.pack import ADDED, Pack
from uringpipe.streams.expand.portions import Arrival


@dataclass(frozen=True)
class PackedRows:
    """Rows as they wait."""

    columns: dict[str, NDArray[Any]]

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __getitem__(self, rows: Any) -> "PackedRows":
        return PackedRows({name: column[rows] for name, column in self.columns.items()})


# Segment ids and positions would take four times the memory of these two columns, which say where
# documents start and how many tokens each row has. They take the names that no field can have.
_STARTS, _FILLED = ADDED


def _origin_of_row(
    origins: Provenance, offsets: Ints, missing: int, length: int, row: int
) -> Origin:
    document = int(offsets.searchsorted(row * length, "right")) - 1
    return origins.of(document, row * length - int(offsets[document]) + missing * (document == 0))


def _origin_in_pile(origins: Provenance, skip: int, row: int) -> Origin:
    return origins.of(0, skip + row)


class ByPacking(Expander):
    """An origin's `skip` counts a document's tokens, or without `split` a pile's rows."""

    is_uneven = False

    def __init__(self, pack: Pack, setup: Setup) -> None:
        super().__init__(setup)
        self._pack, self._extractor = pack, Extractor(pack)

    def sizes(self, arrival: Arrival) -> Ints:
        """Its tokens. A record that has no such field is refused when its turn comes."""
        fields = self._pack.fields
        try:
            tokens = self._extractor.tokens(np.column_stack(list(map(arrival.lengths, fields))))
        except ValueError:
            return np.ones(len(arrival), np.int64)
        sizes: Ints = tokens.sum(axis=1) if self._pack.is_side_by_side else tokens[:, 0]
        return sizes

    def _documents(self, portions: Portions) -> Iterator[Documents | None]:
        for portion in portions:
            for some in [None] if portion is None else self._extractor.documents(portion):
                self._setup.ledger.yields += some is not None
                yield some

    def lots(self, portions: Portions, skip: int) -> Lots:
        make_rows = self._split_rows if self._pack.split else self._whole_rows
        return make_rows(self._documents(portions), skip)

    def _laid(
        self, some: Documents, field: int, order: Any, lengths: Ints, places: Ints, tokens: int
    ) -> NDArray[Any]:
        """One field of the documents in that order, at places that count through all rows."""
        dtype, eos = some.dtypes[field], self._pack.eos and self._pack.eos[self._pack.fields[field]]
        room = max(tokens, int(places[-1] + lengths[-1]))  # the last may go on in a later row
        column = self._setup.pool.empty_bytes((room * dtype.itemsize,)).view(dtype)
        lay(some.addresses[order, field], lengths, places, eos, column)
        return column[:tokens]

    def _packed(self, some: Documents, order: Any, places: Ints, filled: Ints) -> PackedRows:
        length, lengths = self._pack.length, some.lengths[order]
        tokens = len(filled) * length
        columns = {
            name: self._laid(some, field, order, lengths, places, tokens).reshape(-1, length)
            for field, name in enumerate(self._pack.fields)
        }
        starts = np.zeros(tokens, bool)
        starts[places] = True
        return PackedRows({**columns, _STARTS: starts.reshape(-1, length), _FILLED: filled})

    def _cut(self, some: Documents, tokens: int) -> Lot:
        """The first tokens in rows, of which the last may be short."""
        length, offsets = self._pack.length, offsets_of(some.lengths)
        filled = np.minimum(tokens - np.arange(0, tokens, length), length)
        begun = slice(offsets.searchsorted(tokens))
        rows = self._packed(some, begun, offsets[begun], filled)
        return Lot(rows, partial(_origin_of_row, some.origins, offsets, some.missing, length))

    def _rows_of_pile(self, pile: Documents) -> PackedRows:
        length = self._pack.length
        rows = fitting.fit(pile.lengths, length)
        order = rows.argsort(kind="stable")
        filled = np.bincount(rows, pile.lengths).astype(np.int64)
        places = offsets_of(pile.lengths[order])[:-1] + offsets_of(length - filled)[rows[order]]
        return self._packed(pile, order, places, filled)

    def _fitted(self, pile: Documents, skip: int) -> Lot:
        """All the documents in rows, without the first `skip` of those."""
        if skip >= len(rows := self._rows_of_pile(pile)):
            raise damaged()
        return Lot(rows[skip:], partial(_origin_in_pile, pile.origins[:1], skip))

    def _split_rows(self, arriving: Iterator[Documents | None], skip: int) -> Lots:
        length, waiting, tokens = self._pack.length, [], 0
        for some in arriving:
            if some is not None:
                if skip >= some.lengths[0]:
                    raise damaged()
                waiting.append(some.after(skip) if skip else some)
                tokens, skip = tokens + waiting[-1].tokens, 0
            ends = some is None and not self._setup.endless
            if whole := tokens if ends else tokens - tokens % length:
                joined, tokens = documents.join(waiting), tokens - whole
                waiting = [joined.after(whole)] if tokens else []
                yield self._cut(joined, whole)
            if some is None:
                yield None

    def _whole_rows(self, arriving: Iterator[Documents | None], skip: int) -> Lots:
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

    def join(self, parts: list[PackedRows]) -> PackedRows:
        """Always a copy, so that a batch keeps no other rows alive."""
        names = parts[0].columns
        return PackedRows({n: np.concatenate([part.columns[n] for part in parts]) for n in names})

    def pick(self, items: PackedRows, order: Ints) -> PackedRows:
        return items[order]

    def unpack(self, items: PackedRows) -> list[Any]:
        return list(split(self.collate(items)))

    def describe(self, items: PackedRows, index: int) -> str:
        return f"packed row {index} of a batch"

    def collate(self, items: PackedRows) -> dict[str, torch.Tensor]:
        added = zip(ADDED, number(items.columns[_STARTS], items.columns[_FILLED]), strict=True)
        return {
            name: torch.from_numpy(column) for name, column in (items.columns | dict(added)).items()
        }
