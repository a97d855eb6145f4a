"""What turns the records of a stream into its items."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from uringpipe.arrays import Ints
from uringpipe.engine.pool import BufferPool
from uringpipe.stages.expand.portions import Place, Portion

# Where an expander can begin again: a record's place, and how much of its output to leave out.
Origin = tuple[Place, int]


@dataclass(frozen=True)
class Lot:
    """Consecutive items, in a form of their expander's that has a length and can be sliced."""

    items: Any
    origin: Callable[[int], Origin]  # of each item. It must keep no records alive


class Yields(Protocol):
    """An expander adds to it whenever records give it something, so a barren epoch is noticed."""

    yields: int


class Expander(Protocol):
    """Turns records into items. One serves one pass."""

    def lots(
        self, feed: Yields, portions: Iterator[Portion | None], skip: int
    ) -> Iterator[Lot | None]:
        """None follows the items that an epoch completes. `skip` is that of an origin."""

    def join(self, parts: list[Any]) -> Any: ...

    def pick(self, items: Any, order: Ints) -> Any: ...

    def unpack(self, items: Any) -> list[Any]:
        """The items as a user's function gets them."""

    def describe(self, items: Any, index: int) -> str: ...

    def like(self, items: Any) -> Any:
        """The columns that settle how uneven values are batched, once a transform has had them."""

    def collate(self, items: Any, pool: BufferPool) -> Any:
        """The default batch of the items as they are."""
