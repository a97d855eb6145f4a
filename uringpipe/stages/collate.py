"""The stage that makes a batch of the records that an earlier stage took apart."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from uringpipe.columns import Ragged, nested
from uringpipe.columns.collation import Collator
from uringpipe.draws import own_draws
from uringpipe.stages.rows import Rows

_APART = 1 << 96  # keeps the draws of `collate` from those of `batch_transform`


class TypeWatch:
    """Warns of a field that is a Ragged in some batches and not in others. A pipe has one."""

    def __init__(self, is_news: Callable[[str], bool]) -> None:
        self._is_news = is_news
        self._was_ragged: dict[Any, bool | None] = {}

    def note(self, rows: Rows) -> None:
        for name, column in nested.leaves(rows.columns, (dict, tuple)) if rows.is_wanted else ():
            is_ragged = isinstance(column, Ragged)
            if self._was_ragged.setdefault(name, is_ragged) not in (is_ragged, None):
                self._was_ragged[name] = None
                if self._is_news(f"changing type of {name}"):
                    self._warn(name)

    def _warn(self, name: Any) -> None:
        what = "The batch" if name is None else f"The field {name!r}"
        how = (
            "Return a dict, and name its field in ragged="
            if name is None
            else f"Pass ragged=[{name!r}]"
        )
        warnings.warn(
            f"{what} is a Ragged where its values differ in length, and is stacked where they "
            f"happen to be alike. {how} to get a Ragged in every batch.",
            stacklevel=2,
        )


@dataclass(frozen=True)
class Collating:
    collate: Callable[[list[Any]], Any] | None  # the user's
    ragged: Sequence[nested.Name]
    collator: Collator
    as_batch: Callable[[Rows], Any]  # for rows that are still in their columns
    batch_key: Callable[[Rows], int]
    name = "collate"

    def work(self, rows: Rows) -> None:
        if not rows.is_wanted:
            return
        like = rows.taken_from
        rows.taken_from = None
        if like is None:
            batch = self.as_batch(rows)
        elif self.collate:
            with own_draws(self.batch_key(rows) + _APART):
                batch = self.collate(rows.columns)
        else:  # records without features are listed if they are uneven, but a list has no fields
            is_listed = isinstance(like, list) and self.ragged
            batch = self.collator.batch(rows.columns, None if is_listed else like)
        if rows.error:
            return
        rows.columns = self.collator.made_ragged(batch, self.ragged) if self.ragged else batch
