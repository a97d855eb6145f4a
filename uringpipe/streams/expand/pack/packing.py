"""The expander for `Pack`, which makes rows from whole columns."""

from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from uringpipe.arrays import Ints, offsets_of
from uringpipe.columns.operations import Allocate
from uringpipe.engine.packed_rows import lay, number
from uringpipe.plan.keys import hashed
from uringpipe.plan.state import damaged
from uringpipe.streams.expand.each_record import named, numbered_keys
from uringpipe.streams.expand.expander import Expander, Setup
from uringpipe.streams.expand.pack import documents, fitting
from uringpipe.streams.expand.pack.documents import Documents, Provenance
from uringpipe.streams.expand.pack.extracting import Extractor
from uringpipe.streams.expand.pack.settings import ADDED, PackSettings
from uringpipe.streams.gathering import empty
from uringpipe.streams.items import Block, Items, Run, Runs, places_after
from uringpipe.streams.place import Place

Rows = dict[str, NDArray[Any]]

# Segment ids and positions would take four times the memory of these two columns, which say where
# documents start and how many tokens each row has. They take the names that no field can have.
_STARTS, _FILLED = ADDED


def _batch_of(rows: Rows) -> dict[str, torch.Tensor]:
    rows[_STARTS], rows[_FILLED] = number(rows[_STARTS], rows[_FILLED])
    return {name: torch.from_numpy(column) for name, column in rows.items()}


class _PackedRows(Block):
    def span(self, start: int, stop: int, allocate: Allocate | None) -> Any:
        assert self.table is not None
        rows = self.table.columns.items()
        return _batch_of(
            {n: each[start:stop] if n in ADDED else each[start:stop].copy() for n, each in rows}
        )

    def finished(self, columns: Any) -> Any:
        return _batch_of({name: column.numpy() for name, column in columns.items()})


def _place_of_row(origins: Provenance, firsts: Ints, skips: Ints, row: int) -> Place:
    return origins.place(int(firsts[row])).skipping(int(skips[row]))


class ByPacking(Expander):
    """Its `skip` counts a document's tokens, or without `split` a pile's rows."""

    is_uneven = False
    group_records = 2048  # fewer cost more Python for each token, and more leave the CPU's cache
    _BLOCK: ClassVar[type[Block]] = _PackedRows

    def __init__(self, pack: PackSettings, setup: Setup) -> None:
        super().__init__(setup)
        self._pack = pack
        self._extractor = Extractor(pack, needs_keys=not setup.is_last)

    def sizes(self, items: Items) -> Ints:
        """Their tokens. A record that has no such field is refused when its turn comes."""
        fields = self._pack.fields
        try:
            tokens = self._extractor.tokens(np.column_stack(list(map(items.lengths, fields))))
        except ValueError:
            return np.ones(len(items), np.int64)
        sizes: Ints = tokens.sum(axis=1) if self._pack.is_side_by_side else tokens[:, 0]
        return sizes

    def _documents(self, given: Runs) -> Iterator[Documents | None]:
        for run in given:
            if run is None:
                yield None
                continue
            for some in self._extractor.documents(run):
                self.setup.account.note_progress()
                yield some

    def runs(self, given: Runs, skip: int) -> Runs:
        make_rows = self._split_rows if self._pack.split else self._whole_rows
        return make_rows(self._documents(given), skip)

    def _items(self, rows: Rows, keys: Any) -> Items:
        columns = {name: torch.from_numpy(column) for name, column in rows.items()}
        count = len(rows[self._pack.fields[0]])
        return Items.of(self._BLOCK(columns, count, named("a packed row"), keys))

    def _laid(
        self, some: Documents, field: int, order: Any, lengths: Ints, places: Ints, tokens: int
    ) -> NDArray[Any]:
        """One field of the documents in that order, at places that count through all rows."""
        dtype = some.dtypes[field]
        eos = self._pack.eos and self._pack.eos[self._pack.fields[field]]
        room = max(tokens, int(places[-1] + lengths[-1]))  # the last may go on in a later row
        column = empty([room], dtype, self.setup.collator.allocate)
        lay(some.addresses[order, field], lengths, places, eos, column)
        return column[:tokens]

    def _packed(self, some: Documents, order: Any, places: Ints, filled: Ints) -> Rows:
        length = self._pack.length
        lengths = some.lengths[order]
        tokens = len(filled) * length
        columns = {
            name: self._laid(some, field, order, lengths, places, tokens).reshape(-1, length)
            for field, name in enumerate(self._pack.fields)
        }
        starts = empty([tokens], np.dtype(bool), self.setup.collator.allocate)
        starts.fill(False)
        starts[places] = True
        return {**columns, _STARTS: starts.reshape(-1, length), _FILLED: filled}

    def _cut(self, some: Documents, tokens: int) -> Run:
        """The first tokens in rows, of which the last may be short."""
        offsets = offsets_of(some.lengths)
        row_starts = np.arange(0, tokens, self._pack.length)
        begun = slice(offsets.searchsorted(tokens))
        filled = np.minimum(tokens - row_starts, self._pack.length)
        rows = self._packed(some, begun, offsets[begun], filled)
        # Each row's first document, and how many of its tokens are in earlier rows.
        firsts = offsets.searchsorted(row_starts, "right") - 1
        skips = row_starts - offsets[firsts] + np.where(firsts == 0, some.missing, 0)
        items = self._items(rows, partial(hashed, some.origins.keys[firsts], skips))
        return Run(items, partial(_place_of_row, some.origins, firsts, skips))

    def _rows_of_pile(self, pile: Documents) -> Rows:
        length = self._pack.length
        rows = fitting.fit(pile.lengths, length)
        order = rows.argsort(kind="stable")
        filled = np.bincount(rows, pile.lengths).astype(np.int64)
        places = offsets_of(pile.lengths[order])[:-1] + offsets_of(length - filled)[rows[order]]
        return self._packed(pile, order, places, filled)

    def _fitted(self, pile: Documents, skip: int) -> Run:
        """All the documents in rows, without the first `skip` of those."""
        rows = self._rows_of_pile(pile)
        count = len(rows[self._pack.fields[0]])
        if skip >= count:
            raise damaged()
        items = self._items(rows, partial(numbered_keys, int(pile.origins.keys[0]), 0, count))
        return Run(items[skip:], places_after(pile.origins[:1].place, 0, skip))

    def _split_rows(self, arriving: Iterator[Documents | None], skip: int) -> Runs:
        waiting: list[Documents] = []
        tokens = 0
        for some in arriving:
            if some is not None:
                if skip >= some.lengths[0]:
                    raise damaged()
                waiting.append(some.after(skip) if skip else some)
                tokens += waiting[-1].tokens
                skip = 0
            ends = some is None and not self.setup.is_endless
            if whole := tokens if ends else tokens - tokens % self._pack.length:
                joined = documents.join(waiting)
                tokens -= whole
                waiting = [joined.after(whole)] if tokens else []
                yield self._cut(joined, whole)
            if some is None:
                yield None

    def _whole_rows(self, arriving: Iterator[Documents | None], skip: int) -> Runs:
        """A pile is as many documents as could fill its rows, and ends with its epoch."""
        waiting: list[Documents] = []
        tokens = 0
        pile_tokens = self._pack.length * fitting.rows_at_a_time(self._pack.length)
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
