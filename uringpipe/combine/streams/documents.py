"""Records as `Pack` sees them: the values of a few fields, end to end."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uringpipe.arrays import Ints, offsets_of
from uringpipe.combine.streams.batching import Origin

Values = dict[str, NDArray[Any]]


def gathered(values: Values, lengths: Ints, order: Ints) -> Values:
    """Sequences of these lengths, which lie end to end, in another order."""
    offsets = offsets_of(lengths)
    spans = list(map(slice, offsets[order].tolist(), offsets[order + 1].tolist()))
    return {name: np.concatenate(list(map(v.__getitem__, spans))) for name, v in values.items()}


@dataclass(frozen=True)
class Origins:
    """Where each of some documents came from."""

    places: NDArray[Any]  # the `Places` of its portion
    records: Ints  # its number there

    def __getitem__(self, part: Any) -> "Origins":
        return Origins(self.places[part], self.records[part])

    def of(self, document: int, skip: int) -> Origin:
        return self.places[document].before(int(self.records[document])), skip


@dataclass(frozen=True)
class Documents:
    """Each has at least one token, which is a value of each field. An eos counts as one."""

    values: Values
    lengths: Ints
    origins: Origins
    tokens: int
    missing: int = 0  # tokens from the start of the first, which are in earlier rows

    def after(self, tokens: int) -> "Documents":
        ends = np.cumsum(self.lengths)
        first = int(np.searchsorted(ends, tokens, "right"))
        lengths = self.lengths[first:].copy()
        lengths[:1] = ends[first : first + 1] - tokens
        missing = int((self.lengths[first : first + 1] - lengths[:1]).sum())
        values = {name: column[tokens:] for name, column in self.values.items()}
        missing += 0 if first else self.missing
        return Documents(values, lengths, self.origins[first:], self.tokens - tokens, missing)

    def first(self, count: int) -> "Documents":
        tokens = int(self.lengths[:count].sum())
        values = {name: column[:tokens] for name, column in self.values.items()}
        return Documents(values, self.lengths[:count], self.origins[:count], tokens, self.missing)


def join(parts: list[Documents]) -> Documents:
    if len(parts) == 1:
        return parts[0]
    return Documents(
        {name: np.concatenate([part.values[name] for part in parts]) for name in parts[0].values},
        np.concatenate([part.lengths for part in parts]),
        Origins(
            np.concatenate([part.origins.places for part in parts]),
            np.concatenate([part.origins.records for part in parts]),
        ),
        sum(part.tokens for part in parts),
        parts[0].missing,
    )
