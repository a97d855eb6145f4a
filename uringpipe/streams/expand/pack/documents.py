"""Records as `Pack` sees them. Their values stay in the source's columns until a row is made."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uringpipe.arrays import Ints
from uringpipe.plan.keys import Words
from uringpipe.streams.place import Place


@dataclass(frozen=True)
class Provenance:
    """Where each of some documents came from. It keeps none of their values alive."""

    places: NDArray[np.object_]  # the `place` of its run
    records: Ints  # its number there
    keys: Words

    def __getitem__(self, part: slice) -> "Provenance":
        return Provenance(self.places[part], self.records[part], self.keys[part])

    def place(self, document: int) -> Place:
        place: Place = self.places[document](int(self.records[document]))
        return place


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
        return Documents(
            self.dtypes,
            self.addresses[part],
            self.owners[part],
            self.lengths[part],
            self.by_field[part],
            self.origins[part],
            0 if part.start else self.missing,
        )

    def after(self, tokens: int) -> "Documents":
        """There must be more tokens than that."""
        ends = np.cumsum(self.lengths)
        first = int(ends.searchsorted(tokens, "right"))
        cut = tokens - int(ends[first] - self.lengths[first])
        rest = self[first:]
        rest = replace(
            rest,
            addresses=rest.addresses.copy(),
            owners=rest.owners.copy(),  # a view would keep those of the earlier documents too
            lengths=rest.lengths.copy(),
            missing=rest.missing + cut,
        )
        rest.addresses[0] += [cut * dtype.itemsize for dtype in self.dtypes]
        rest.lengths[0] -= cut
        return rest


def _joined(parts: Sequence[Any], *names: str) -> list[NDArray[Any]]:
    return [np.concatenate([getattr(part, name) for part in parts]) for name in names]


def join(parts: list[Documents]) -> Documents:
    if len(parts) == 1:
        return parts[0]
    addresses, owners, lengths, by_field = _joined(
        parts, "addresses", "owners", "lengths", "by_field"
    )
    origins = Provenance(*_joined([part.origins for part in parts], "places", "records", "keys"))
    # A field that has been empty so far has no dtype of its own yet.
    dtypes = parts[-1].dtypes
    return Documents(dtypes, addresses, owners, lengths, by_field, origins, parts[0].missing)
