"""`Buckets`, which makes batches of records of similar length within a budget of tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from uringpipe import arguments
from uringpipe.arrays import Ints
from uringpipe.columns import Ragged, cut_up, join, nested, select, split
from uringpipe.plan.keys import hashed
from uringpipe.plan.state import damaged
from uringpipe.streams.expand.expander import (
    Expander,
    Lot,
    Lots,
    Origin,
    Portions,
    ReadyMade,
    Setup,
)
from uringpipe.streams.expand.portions import Arrival, Places, Portion


@dataclass(frozen=True)
class Buckets(ReadyMade):
    """An `expand` for `rebatch(pipe, None, ...)`, each of whose items is a batch.

    A batch's records are of similar length, and their number times the greatest length is at most
    `max_tokens`. A record's length is that of the field `by`, or the greatest among a list of
    fields. About `pool` batches' worth of records are sorted at a time, and those batches are
    given in random order.
    """

    max_tokens: int
    by: str | int | Sequence[str | int]
    _: KW_ONLY
    pool: int = 100

    def __post_init__(self) -> None:
        vars(self).update(
            max_tokens=arguments.integer("max_tokens", self.max_tokens, 1, 2**40),
            pool=arguments.integer("pool", self.pool, 1, 2**20),
        )
        if not arguments.field_names("by", self.by):
            raise ValueError("by must name the field whose length counts")

    def _settings(self) -> list[Any]:
        return ["Buckets", self.max_tokens, list(arguments.field_names("by", self.by)), self.pool]


@dataclass(frozen=True)
class _Waiting:
    """The records of a portion from `start` on."""

    portion: Portion
    lengths: Ints  # of all the portion's records
    start: int = 0

    def first_origin(self) -> tuple[Arrival, int]:
        return next(islice(self.portion.origins(), self.start, None))


def _origin(places: Places, record: int, skip: int, index: int) -> Origin:
    return places.before(record), skip + index


class ByBuckets(Expander):
    """An item waits as its pool's columns and its rows there. An origin's `skip` counts batches."""

    def __init__(self, buckets: Buckets, setup: Setup) -> None:
        super().__init__(setup)
        self._budget, self._names = buckets.max_tokens, arguments.field_names("by", buckets.by)
        self._pool_tokens = buckets.pool * buckets.max_tokens

    def sizes(self, arrival: Arrival) -> Ints:
        """An empty record counts as one token, so that a batch of them has an end."""
        lengths: Ints = np.max([arrival.lengths(name) for name in self._names], axis=0)
        return np.maximum(lengths, 1)

    def _lengths(self, portion: Portion) -> Ints:
        parts = [self.sizes(span.arrival)[span.start : span.stop] for span in portion.spans]
        lengths: Ints = np.concatenate(parts)[portion.order()]
        return lengths

    def _refuse_long(self, waiting: _Waiting) -> None:
        """If the first record that waits is too long."""
        if (length := waiting.lengths[waiting.start]) > self._budget:
            arrival, row = waiting.first_origin()
            raise ValueError(
                f"{arrival.rows.describe(row)}: its length of {length:,} is over "
                f"max_tokens={self._budget:,}: cut it in the pipe's transform"
            )

    def lots(self, portions: Portions, skip: int) -> Lots:
        """A pool is as many records as have its tokens, and ends with its epoch or at a fault."""
        waiting: list[_Waiting] = []
        tokens = 0
        for portion in portions:
            if portion is not None:
                waiting.append(_Waiting(portion, self._lengths(portion)))
                tokens += int(waiting[-1].lengths.sum())
                self._setup.ledger.yields += 1
            while tokens > (0 if portion is None else self._pool_tokens):
                lengths = np.concatenate([each.lengths[each.start :] for each in waiting])
                lengths = lengths[: np.cumsum(lengths).searchsorted(self._pool_tokens, "right")]
                self._refuse_long(waiting[0])
                lengths = lengths[: int((lengths > self._budget).argmax()) or None]
                yield self._pool(waiting, lengths, skip)
                tokens, skip = tokens - int(lengths.sum()), 0
            if portion is None:
                yield None

    def _pool(self, waiting: list[_Waiting], lengths: Ints, skip: int) -> Lot:
        """Takes the first records, which have these lengths, out of those that are waiting."""
        first = waiting[0]
        arrival, row = first.first_origin()
        columns, order = self._columns(_taken(waiting, len(lengths)), arrival.kind.form)
        longest_first = np.argsort(-lengths, kind="stable")
        edges, ordered = [0], lengths[longest_first]
        while edges[-1] < len(ordered):
            edges.append(edges[-1] + self._budget // int(ordered[edges[-1]]))
        rows = np.split(order[longest_first], edges[1:-1])
        if skip >= len(rows):
            raise damaged()
        turns = np.argsort(hashed(self._setup.key, int(arrival.keys[row]), np.arange(len(rows))))
        name = f"a batch of the pool that starts at {arrival.rows.describe(row)}"
        items = [(columns, rows[turn], name) for turn in turns[skip:].tolist()]
        return Lot(items, partial(_origin, first.portion.places, first.start, skip))

    def _columns(self, taken: Iterator[tuple[Portion, int, int]], form: Any) -> tuple[Any, Ints]:
        """The records in one set of columns, and each one's row there. `form` is the first's."""
        parts, orders, count = [], [], 0
        for portion, start, stop in taken:
            for span, (low, high) in zip(portion.spans, portion.rows_of(start, stop), strict=True):
                parts += cut_up(span.arrival.rows.columns, [low, high]) if low < high else []
            orders.append(count + np.argsort(np.argsort(portion.order()[start:stop])))
            count += stop - start
        collator = self.collator
        if not any(isinstance(part, list) for part in parts):
            return join(parts, self._setup.pool.empty), np.concatenate(orders)
        like = {} if form is None or isinstance(form, list) else form
        # A tokenizer's result is a mapping but no dict, which the collator would only list.
        records = [nested.as_dicts(record) for part in parts for record in split(part)]
        columns = collator.batch(records, like)
        return collator.made_ragged(columns, self._lists(columns, like)), np.concatenate(orders)

    def _lists(self, columns: Any, like: Any) -> list[nested.Name]:
        """The fields of transformed records that must be Ragged, however alike they are here."""
        read = dict(nested.leaves(like, dict))
        return [
            name
            for name, column in nested.leaves(columns, (dict, tuple))
            if (isinstance(column, list) and isinstance(column[0], list))
            or (
                getattr(column, "ndim", 0) > 1
                and (name in self._names or isinstance(read.get(name), Ragged))
            )
        ]

    def unpack(self, items: list[Any]) -> list[Any]:
        return [select(columns, rows) for columns, rows, _ in items]

    def describe(self, items: list[Any], index: int) -> str:
        return str(items[index][2])


def _taken(waiting: list[_Waiting], count: int) -> Iterator[tuple[Portion, int, int]]:
    while count:
        first = waiting.pop(0)
        stop = min(len(first.lengths), first.start + count)
        if stop < len(first.lengths):
            waiting.insert(0, _Waiting(first.portion, first.lengths, stop))
        count -= stop - first.start
        yield first.portion, first.start, stop
