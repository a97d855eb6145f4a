"""A batch on its way from a source to the user, with the faults met in it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from uringpipe.arrays import Ints
from uringpipe.columns import select
from uringpipe.errors import UringpipeError
from uringpipe.plan.keys import Words
from uringpipe.plan.lanes import Bookmark
from uringpipe.stages.stats import Stats

Number = TypeVar("Number", bound=np.generic)


class Origins(Protocol):
    """Where the rows of a batch came from, as the source made it."""

    def slots(self) -> Ints:
        """Each row's place in the batch, counting skipped records."""

    def keys(self) -> Words:
        """A word for each row that names its record, however the data set is read."""

    def describe(self, row: int) -> str: ...

    def detached(self) -> "Origins":
        """Origins that keep none of the batch's data alive, and can still `describe` its rows."""
        return self

    def files(self) -> tuple[Ints, Callable[[int], str]] | None:
        """Each row's file, and what gives a file's name as the cache knows it."""
        return None


def located(error: Exception, doing: str, where: str) -> Exception:
    """The error with a record's name: in its message if it is ours, and else in a note."""
    if isinstance(error, UringpipeError):
        named = type(error)(f"{where}: {error}")
        named.__cause__ = error.__cause__
        return named
    # What add_note does from Python 3.11 on.
    error.__notes__ = [*getattr(error, "__notes__", ()), f"while {doing} {where}"]
    return error


@dataclass
class Rows:
    columns: Any
    count: int
    slots: int
    origins: Origins
    skipped: list[tuple[int, Exception]] = field(default_factory=list)  # by slot
    error: Exception | None = None  # ends the pass after these rows
    kept: Ints | None = None  # of the source's rows, once some were rejected or cut off
    first_slot: int = 0  # of the source's slots, once some were cut off
    lost_bytes: dict[int, int] = field(default_factory=dict)  # to damage, by slot
    bookmark: Bookmark | None = None  # from which a pass can go on to any of these rows
    taken_from: Any = None  # once `columns` is a list of records: the columns that they were in

    @property
    def is_wanted(self) -> bool:
        """Whether these rows will be handed over as a batch."""
        return bool(self.count) and not self.error

    def files(self) -> tuple[Ints, Callable[[int], str]] | None:
        found = self.origins.files()
        return found and (self.of_kept(found[0]), found[1])

    def of_kept(self, values: NDArray[Number]) -> NDArray[Number]:
        return values if self.kept is None else values[self.kept]

    def row_slots(self) -> list[int]:
        return list((self.of_kept(self.origins.slots()) - self.first_slot).tolist())

    def keys(self) -> Words:
        return self.of_kept(self.origins.keys())

    def describe(self, row: int) -> str:
        return self.origins.describe(row if self.kept is None else int(self.kept[row]))

    def detached(self) -> "Rows":
        """These rows without their data, to `describe` them by for a long time."""
        return replace(self, columns=None, origins=self.origins.detached(), taken_from=None)

    def give_away(self) -> Any:
        """The columns, which these rows then let go of: hundreds of pipes may be paused here."""
        columns = self.columns
        self.columns = None
        del self.origins
        return columns

    def split_off(self, count: int) -> "Rows":
        """Keep the first rows, and return the others with any error that follows them."""
        edge = self.row_slots()[count]
        rest = replace(
            self,
            slots=self.slots - edge,
            first_slot=self.first_slot + edge,
            skipped=[(slot - edge, error) for slot, error in self.skipped if slot >= edge],
            lost_bytes={slot - edge: size for slot, size in self.lost_bytes.items()},
        )
        rest._keep(np.arange(count, self.count))
        self._keep(np.arange(count))
        self.slots = edge
        self.error = None
        self.skipped = [pair for pair in self.skipped if pair[0] < edge]
        return rest

    def end_at(self, slot: int, error: Exception) -> None:
        """End the pass with this error, unless one comes before that slot."""
        rows = np.flatnonzero(np.array(self.row_slots(), np.int64) < slot)
        self.skipped = [pair for pair in self.skipped if pair[0] < slot]
        if len(rows) + len(self.skipped) == slot:
            self.error = error
            self._keep(rows)

    def _keep(self, rows: Ints) -> None:
        self.columns = select(self.columns, rows)
        self.count = len(rows)
        self.kept = rows if self.kept is None else self.kept[rows]

    def reject(self, errors: Mapping[int, Exception], skip: bool) -> None:
        """Leave out these rows if they may be skipped, else end the pass at the first."""
        if not errors:
            return
        keep = np.ones(self.count, bool)
        slots = self.row_slots()
        for row, error in sorted(errors.items()):
            named = located(error, "transforming", self.describe(row))
            if not (skip and isinstance(error, UringpipeError)):
                keep[row:] = False
                self.error = named
                self.skipped = [pair for pair in self.skipped if pair[0] < slots[row]]
                break
            keep[row] = False
            self.skipped.append((slots[row], named))
        self.skipped.sort(key=lambda pair: pair[0])
        self._keep(np.flatnonzero(keep))


class Reading(Protocol):
    """One pass over a source."""

    limit: int | None  # the slots to hand over; further ones are read only for their errors

    def next(self) -> Rows | None: ...

    def stats(self) -> Stats: ...

    def close(self) -> None:
        """Any thread may call this, any number of times."""
