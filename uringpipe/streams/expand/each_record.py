"""The expanders that make items from one record at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice, repeat
from typing import Any

import numpy as np

from uringpipe.arrays import Ints
from uringpipe.columns.collation import Collator
from uringpipe.plan.keys import hashed
from uringpipe.stages.calling import with_rng
from uringpipe.stages.rows import located
from uringpipe.streams.expand.expander import Expander, Lot, Lots, Origin, Portions, Setup
from uringpipe.streams.expand.portions import Arrival, Kind, Places

_LOT_ITEMS = 256  # so that a generator's items needn't all exist at once

# An item, the kind of its record's columns, and that record's name if a stage may need it.
Entry = tuple[Any, Kind, str]

# The record that some items come from: its arrival and row, and its portion's places and number.
Maker = tuple[Arrival, int, Places, int]


def _origin(places: Places, record: int, first: int, index: int) -> Origin:
    return places.before(record), first + index


def checked_items(items: Any) -> Iterable[Any]:
    if isinstance(items, Mapping | str | bytes) or not isinstance(items, Iterable):
        raise TypeError(
            f"expand must return a list or another iterable, not {type(items).__name__}: "
            "[record] keeps a record, and [] drops it"
        )
    return items


class ValueExpander(Expander):
    """Its items are values that Python code made, one after another."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._seeds: dict[int, tuple[Any, list[int]]] = {}  # for each pipe's latest arrival

    def _rng(self, arrival: Arrival, row: int) -> np.random.Generator:
        keys, seeds = self._seeds.get(arrival.pipe, (None, []))
        if keys is not arrival.keys:
            seeds = hashed(self._setup.key, arrival.keys).tolist()
            self._seeds[arrival.pipe] = arrival.keys, seeds
        return np.random.default_rng(seeds[row])

    def _lists(self, make: Callable[[], Iterable[Any]], maker: Maker) -> Iterator[list[Any]]:
        try:
            items = iter(make())
            while some := list(islice(items, _LOT_ITEMS)):
                yield some
        except Exception as error:
            named = located(error, "expanding", maker[0].rows.describe(maker[1]))
            raise named from named.__cause__

    def _lots_of(self, make: Callable[[], Iterable[Any]], maker: Maker, skip: int) -> Any:
        """Yields the lots of what `make` gives, and returns how many items that was."""
        (arrival, row, places, record), made = maker, 0
        for items in self._lists(make, maker):
            self._setup.ledger.yields += 1
            first, made = max(made, skip), made + len(items)
            if first < made:
                name = arrival.rows.describe(row) if self._setup.names_records else ""
                entries = zip(items[first - made :], repeat(arrival.kind), repeat(name))
                yield Lot(list(entries), partial(_origin, places, record, first))
        if skip and made <= skip:
            raise ValueError(
                f"{arrival.rows.describe(row)}: expand gave fewer items for this record than "
                "when the state was saved. It must depend only on the record and on rng."
            )
        return made

    def unpack(self, items: list[Entry]) -> list[Any]:
        return [value for value, _, _ in items]

    def describe(self, items: list[Entry], index: int) -> str:
        return items[index][2]

    def like(self, items: list[Entry]) -> Any:
        form = items[0][1].form
        return {} if form is None or isinstance(form, list) else form


class EachRecord(ValueExpander):
    """A kind of it supplies the `_items` of one record."""

    def sizes(self, arrival: Arrival) -> Ints | None:
        return None

    def _items(self, arrival: Arrival, row: int) -> Iterable[Any]:
        raise NotImplementedError

    def lots(self, portions: Portions, skip: int) -> Lots:
        for portion in portions:
            if portion is None:
                yield None
                continue
            for record, (arrival, row) in enumerate(portion.origins()):
                make, maker = (
                    partial(self._items, arrival, row),
                    (arrival, row, portion.places, record),
                )
                self._setup.ledger.count(
                    arrival.pipe, (yield from self._lots_of(make, maker, skip))
                )
                skip = 0


class AsTheyAre(ValueExpander):
    """Every record is one item."""

    def lots(self, portions: Portions, skip: int) -> Lots:
        names = self._setup.names_records
        for portion in portions:
            if portion is None:
                yield None
                continue
            self._setup.ledger.yields += 1
            origins = portion.origins()
            for first in range(0, len(portion), _LOT_ITEMS):
                entries = [
                    (
                        next(arrival.records),
                        arrival.kind,
                        arrival.rows.describe(row) if names else "",
                    )
                    for arrival, row in islice(origins, _LOT_ITEMS)
                ]
                yield Lot(entries, partial(_own_origin, portion.places, first))

    def collate(self, items: list[Entry]) -> Any:
        if any(kind.changed for _, kind, _ in items):
            return super().collate(items)
        collator = Collator(self._setup.pool.empty, as_read=True)
        return collator.batch(self.unpack(items), items[0][1].form)


def _own_origin(places: Places, first: int, index: int) -> Origin:
    return places.before(first + index), 0


class ByFunction(EachRecord):
    def __init__(self, function: Callable[..., Any], setup: Setup) -> None:
        super().__init__(setup)
        self._function = with_rng(function)

    def _items(self, arrival: Arrival, row: int) -> Iterable[Any]:
        return checked_items(self._function(next(arrival.records), self._rng(arrival, row)))
