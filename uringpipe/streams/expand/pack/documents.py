"""Records as `Pack` sees them. Their values stay in the source's columns until a row is made."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uringpipe.arrays import Ints
from uringpipe.streams.expand.expander import Origin


@dataclass(frozen=True)
class Provenance:
    """Where each of some documents came from. It keeps none of their values alive."""

    places: NDArray[Any]  # the `Places` of its portion
    records: Ints  # its number there

    def __getitem__(self, part: slice) -> "Provenance":
        return Provenance(self.places[part], self.records[part])

    def of(self, document: int, skip: int) -> Origin:
        return self.places[document].before(int(self.records[document])), skip


@dataclass(frozen=True)
class Documents:
    """Each has at least one token, which is a value of each field. An eos counts as one."""

    dtypes: list[np.dtype[Any]]  # by field
    addresses: Ints  # by document, and then by field
    owners: NDArray[Any]  # by document: what keeps the memory at its addresses alive
    lengths: Ints  # where fields differ, the room that the fullest takes, scaled to the longest row
    by_field: Ints  # the tokens of each field of each whole document
    origins: Provenance
    missing: int = 0  # tokens from the start of the first, which are in earlier rows

    @property
    def tokens(self) -> int:
        return int(self.lengths.sum())

    def __getitem__(self, part: slice) -> "Documents":
        columns = self.addresses[part], self.owners[part], self.lengths[part], self.by_field[part]
        return Documents(
            self.dtypes, *columns, self.origins[part], 0 if part.start else self.missing
        )

    def after(self, tokens: int) -> "Documents":
        """There must be more tokens than that."""
        ends = np.cumsum(self.lengths)
        first = int(ends.searchsorted(tokens, "right"))
        rest, cut = self[first:], tokens - int(ends[first] - self.lengths[first])
        addresses, lengths = rest.addresses.copy(), rest.lengths.copy()
        addresses[0] += [cut * dtype.itemsize for dtype in self.dtypes]
        lengths[0] -= cut
        # A view of the owners would keep those of the earlier documents too.
        columns = addresses, rest.owners.copy(), lengths, rest.by_field, rest.origins
        return Documents(self.dtypes, *columns, rest.missing + cut)


def join(parts: list[Documents]) -> Documents:
    if len(parts) == 1:
        return parts[0]
    columns = (
        (p.addresses, p.owners, p.lengths, p.by_field, p.origins.places, p.origins.records)
        for p in parts
    )
    addresses, owners, lengths, by_field, places, records = map(
        np.concatenate, zip(*columns, strict=True)
    )
    origins = Provenance(places, records)
    # A field that has been empty so far has no dtype of its own yet.
    return Documents(
        parts[-1].dtypes, addresses, owners, lengths, by_field, origins, parts[0].missing
    )
