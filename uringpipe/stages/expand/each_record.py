"""The expanders that make items from one record at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, islice, repeat
from typing import Any

import numpy as np

from uringpipe.arrays import Ints
from uringpipe.columns.collation import Collator
from uringpipe.engine.pool import BufferPool
from uringpipe.plan.keys import hashed
from uringpipe.stages.calling import with_rng
from uringpipe.stages.expand.expander import Lot, Origin, Yields
from uringpipe.stages.expand.portions import Arrival, Kind, Places, Portion
from uringpipe.stages.expand.windows import Windows
from uringpipe.stages.rows import located

_LOT_ITEMS = 256  # so that a generator's items needn't all exist at once

# An item, the kind of its record's columns, and that record's name if a transform may need it.
_Entry = tuple[Any, Kind, str]


def _origin(places: Places, record: int, first: int, index: int) -> Origin:
    return places.before(record), first + index


class EachRecord:
    """Gives every record as one item. Its subclasses give any number."""

    _AS_READ = True

    def __init__(self, names_records: bool) -> None:
        self._names_records = names_records

    def _items(self, record: Any, group: Arrival, row: int) -> Iterable[Any]:
        return (record,)

    def _lists(self, group: Arrival, row: int) -> Iterator[list[Any]]:
        record = next(group.records)
        try:
            items = iter(self._items(record, group, row))
            while some := list(islice(items, _LOT_ITEMS)):
                yield some
        except Exception as error:
            named = located(error, "expanding", group.rows.describe(row))
            raise named from named.__cause__

    def lots(
        self, feed: Yields, portions: Iterator[Portion | None], skip: int
    ) -> Iterator[Lot | None]:
        for portion in portions:
            if portion is None:
                yield None
                continue
            for record, (group, row) in enumerate(portion.origins()):
                made = 0
                for items in self._lists(group, row):
                    feed.yields += 1
                    first, made = max(made, skip), made + len(items)
                    if first < made:
                        name = group.rows.describe(row) if self._names_records else ""
                        entries = zip(items[first - made :], repeat(group.kind), repeat(name))
                        yield Lot(list(entries), partial(_origin, portion.places, record, first))
                if skip and made <= skip:
                    raise ValueError(
                        f"{group.rows.describe(row)}: expand gave fewer items for this record than "
                        "when the state was saved. It must depend only on the record and on rng."
                    )
                skip = 0

    def join(self, parts: list[list[_Entry]]) -> list[_Entry]:
        return list(chain.from_iterable(parts))

    def pick(self, items: list[_Entry], order: Ints) -> list[_Entry]:
        return list(map(items.__getitem__, order.tolist()))

    def _values(self, items: list[_Entry]) -> list[Any]:
        return [value for value, _, _ in items]

    def unpack(self, items: list[_Entry]) -> list[Any]:
        return self._values(items)

    def describe(self, items: list[_Entry], index: int) -> str:
        return items[index][2]

    def like(self, items: list[_Entry]) -> Any:
        form = items[0][1].form
        return {} if form is None or isinstance(form, list) else form

    def collate(self, items: list[_Entry], pool: BufferPool) -> Any:
        kind = items[0][1]
        if self._AS_READ and not kind.changed:
            return Collator(pool.empty, as_read=True).batch(self._values(items), kind.form)
        return Collator(pool.empty).batch(self._values(items), self.like(items))


class ByFunction(EachRecord):
    _AS_READ = False

    def __init__(self, function: Callable[..., Any], key: int, names_records: bool) -> None:
        super().__init__(names_records)
        self._function, self._key = with_rng(function), key
        self._seeds: dict[int, tuple[Any, list[int]]] = {}  # for each pipe's latest group

    def _seed(self, group: Arrival, row: int) -> int:
        keys, seeds = self._seeds.get(group.pipe, (None, []))
        if keys is not group.keys:
            seeds = hashed(self._key, group.keys).tolist()
            self._seeds[group.pipe] = group.keys, seeds
        return seeds[row]

    def _items(self, record: Any, group: Arrival, row: int) -> Iterable[Any]:
        items = self._function(record, np.random.default_rng(self._seed(group, row)))
        if isinstance(items, Mapping | str | bytes) or not isinstance(items, Iterable):
            raise TypeError(
                f"expand must return a list or another iterable, not {type(items).__name__}: "
                "[record] keeps a record, and [] drops it"
            )
        return items


class ByWindows(EachRecord):
    """An item waits as its record and its first step, so no frame is held twice."""

    _AS_READ = False

    def __init__(self, windows: Windows, names_records: bool) -> None:
        super().__init__(names_records)
        self._windows = windows

    def _items(self, record: Any, group: Arrival, row: int) -> Iterable[Any]:
        return zip(repeat(record), self._windows._starts(record))

    def _values(self, items: list[_Entry]) -> list[Any]:
        return [self._windows._cut(record, start, copies=False) for (record, start), _, _ in items]

    def unpack(self, items: list[_Entry]) -> list[Any]:
        # Windows overlap, so a change in place to one would reach its neighbours.
        return [self._windows._cut(record, start, copies=True) for (record, start), _, _ in items]
