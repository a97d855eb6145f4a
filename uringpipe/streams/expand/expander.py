"""What turns the records of a stream into its items."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from uringpipe.arrays import Ints
from uringpipe.columns.collation import Collator
from uringpipe.engine.pool import BufferPool
from uringpipe.streams.expand.ledger import Ledger
from uringpipe.streams.expand.portions import Arrival, Place, Portion

# Where an expander can begin again: a record's place, and how much of its output to leave out.
Origin = tuple[Place, int]

# None follows the records, or the items, that an epoch completes.
Portions = Iterator[Portion | None]


@dataclass(frozen=True)
class Lot:
    """Consecutive items, in a form of their expander's that has a length and can be sliced."""

    items: Any
    origin: Callable[[int], Origin]  # of each item. It must keep no records alive


Lots = Iterator[Lot | None]


class ReadyMade:
    """An `expand` that this package supplies, with an expander of its own."""

    def _settings(self) -> list[Any]:
        """What a state says of it."""
        raise NotImplementedError


@dataclass(frozen=True)
class Setup:
    """What the expander of one stream is given."""

    key: int  # for its random draws
    endless: bool  # whether the next epoch's records follow this one's
    pool: BufferPool
    ledger: Ledger
    names_records: bool  # whether a later stage may have to say which record an item came from
    follows_lists: bool  # see `Collator`


class Expander:
    """A new kind supplies `lots`, `unpack` and `describe`. By default its items are in lists."""

    is_uneven = True  # see `Assembly`

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self.collator = Collator(setup.pool.empty, follows_lists=setup.follows_lists)

    def sizes(self, arrival: Arrival) -> Ints | None:
        """What each record counts for in a mix. None if the expander tells the ledger itself."""
        return np.ones(len(arrival), np.int64)

    def lots(self, portions: Portions, skip: int) -> Lots:
        """`skip` is that of an origin."""
        raise NotImplementedError

    def join(self, parts: list[Any]) -> Any:
        return list(chain.from_iterable(parts))

    def pick(self, items: Any, order: Ints) -> Any:
        return list(map(items.__getitem__, order.tolist()))

    def unpack(self, items: Any) -> list[Any]:
        """The items as a user's function gets them."""
        raise NotImplementedError

    def describe(self, items: Any, index: int) -> str:
        raise NotImplementedError

    def like(self, items: Any) -> Any:
        """The columns that settle how uneven values are batched."""
        return {}

    def collate(self, items: Any) -> Any:
        """The default batch of the items as they are."""
        return self.collator.batch(self.unpack(items), self.like(items))
