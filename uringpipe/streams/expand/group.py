"""`Group`, which shows a function several consecutive records at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from uringpipe import arguments
from uringpipe.stages.calling import with_rng
from uringpipe.streams.expand.each_record import Maker, ValueExpander, checked_items
from uringpipe.streams.expand.expander import Lots, Portions, ReadyMade, Setup


@dataclass(frozen=True)
class Group(ReadyMade):
    """An `expand` for `rebatch`: `f(records, rng)` gets a list of `size` consecutive records.

    It returns any number of items. The last list of a pass without `num_batches` may be shorter.
    """

    size: int
    f: Callable[..., Iterable[Any]]

    def __post_init__(self) -> None:
        vars(self).update(size=arguments.integer("size", self.size, 1))
        if not callable(self.f):
            raise TypeError(f"f must be callable, not {self.f!r}")

    def _settings(self) -> list[Any]:
        return ["Group", self.size]


class ByGroups(ValueExpander):
    """A group's items all have its first record for their origin."""

    def __init__(self, group: Group, setup: Setup) -> None:
        super().__init__(setup)
        self._size, self._function = group.size, with_rng(group.f)

    def _items(self, records: list[Any], first: Maker) -> Iterable[Any]:
        return checked_items(self._function(records, self._rng(*first[:2])))

    def lots(self, portions: Portions, skip: int) -> Lots:
        records: list[Any] = []
        fruitless = 0  # records since the last item
        for portion in portions:
            for number, (arrival, row) in enumerate(portion.origins() if portion else ()):
                assert portion is not None
                if not records:
                    first = arrival, row, portion.places, number
                records.append(next(arrival.records))
                # An epoch that is shorter than a group gives no item, and yet isn't barren.
                fruitless += 1
                self._setup.ledger.yields += fruitless <= 2 * self._size
                if len(records) == self._size:
                    made = yield from self._lots_of(
                        partial(self._items, records, first), first, skip
                    )
                    records, skip, fruitless = [], 0, 0 if made else fruitless
            if portion is None:
                if records and not self._setup.endless:
                    yield from self._lots_of(partial(self._items, records, first), first, skip)
                yield None
