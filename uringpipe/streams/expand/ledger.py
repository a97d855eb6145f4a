"""Counts what the records of each source have given."""

from dataclasses import dataclass

import numpy as np

from uringpipe.arrays import Ints

# Sources are very different if their records give this many times more, beyond sampling error.
_RATIO, _DEVIATIONS = 1.5, 3.5


@dataclass
class Account:
    records: int = 0
    items: int = 0
    squares: float = 0.0  # of each record's items
    credit: int = 0  # the items since the mix's epoch began, which is part of a place


class Ledger:
    """An expander adds to `yields` whenever records give it something, to show a barren epoch."""

    def __init__(self, sources: int) -> None:
        self.yields = 0
        self.accounts = [Account() for _ in range(sources)]

    def count(self, source: int, items: int) -> None:
        """Note one record."""
        self._add(source, 1, items, items * items)

    def count_all(self, source: int, sizes: Ints) -> None:
        self._add(source, len(sizes), int(sizes.sum()), float(np.square(sizes, dtype=float).sum()))

    def _add(self, source: int, records: int, items: int, squares: float) -> None:
        account = self.accounts[source]
        account.records += records
        account.items += items
        account.squares += squares
        account.credit += items

    def uneven_means(self, sources: list[int]) -> list[float] | None:
        """The items for a record of each of these, if some surely give many more than others."""
        counts = [(a.records, a.items, a.squares) for a in map(self.accounts.__getitem__, sources)]
        records, items, squares = np.array(counts, float).T
        if not records.all():
            return None
        means = np.maximum(items, 0.5) / records
        # The variance of each mean's logarithm. A few equal records don't prove that all are.
        spreads = squares / records / means**2 - 1
        errors = np.maximum(np.maximum(spreads, spreads.mean()), 2 / records) / records
        margins = np.log(_RATIO) + _DEVIATIONS * np.sqrt(errors[:, None] + errors)
        differ = (np.log(means[:, None] / means) > margins).any()
        return list((items / records).tolist()) if differ else None
