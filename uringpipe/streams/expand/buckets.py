"""`Buckets`, which makes batches of records of similar length within a budget of tokens."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from uringpipe import arguments
from uringpipe.arrays import Ints
from uringpipe.columns import Ragged, nested, select
from uringpipe.plan.keys import hashed
from uringpipe.plan.state import damaged
from uringpipe.streams.expand.each_record import named, numbered_keys
from uringpipe.streams.expand.expander import Expander, ReadyMade, Setup
from uringpipe.streams.items import Block, Items, Run, Runs, places_after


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

    def settings(self) -> list[Any]:
        return ["Buckets", self.max_tokens, list(arguments.field_names("by", self.by)), self.pool]

    def expander(self, setup: Setup) -> Expander:
        return _ByBuckets(self, setup)


class _Batches(Block):
    """A batch waits as its pool's columns and its rows there."""

    def value(self, row: int) -> Any:
        return select(*self.columns[row])


class _Waiting(NamedTuple):
    run: Run
    lengths: Ints  # of all its records
    start: int = 0  # the first that is in no pool yet


def _take(waiting: list[_Waiting], count: int) -> Items:
    parts = []
    while count:
        run, lengths, start = waiting.pop(0)
        parts.append(run.items[start : start + count])
        if start + count < len(lengths):
            waiting.insert(0, _Waiting(run, lengths, start + count))
        count -= len(parts[-1])
    return Items.join(parts)


class _ByBuckets(Expander):
    """Its `skip` counts a pool's batches."""

    def __init__(self, buckets: Buckets, setup: Setup) -> None:
        super().__init__(setup)
        self._budget = buckets.max_tokens
        self._names = arguments.field_names("by", buckets.by)
        self._pool_tokens = buckets.pool * buckets.max_tokens

    def sizes(self, items: Items) -> Ints:
        """An empty record counts as one token, so that a batch of them has an end."""
        lengths: Ints = np.max([items.lengths(name) for name in self._names], axis=0)
        return np.maximum(lengths, 1)

    def runs(self, given: Runs, skip: int) -> Runs:
        """A pool is as many records as have its tokens, and ends with its epoch or at a fault."""
        waiting: list[_Waiting] = []
        tokens = 0
        for run in given:
            if run is not None:
                waiting.append(_Waiting(run, self.sizes(run.items)))
                tokens += int(waiting[-1].lengths.sum())
                self.setup.account.note_progress()
            while tokens > (0 if run is None else self._pool_tokens):
                lengths = self._lengths_in_pool(waiting)
                places = places_after(waiting[0].run.place, waiting[0].start, skip)
                yield Run(self._batches(_take(waiting, len(lengths)), lengths, skip), places)
                tokens -= int(lengths.sum())
                skip = 0
            if run is None:
                yield None

    def _lengths_in_pool(self, waiting: list[_Waiting]) -> Ints:
        lengths: Ints = np.concatenate([each.lengths[each.start :] for each in waiting])
        if lengths[0] > self._budget:
            raise ValueError(
                f"{waiting[0].run.items.describe(waiting[0].start)}: its length of {lengths[0]:,} "
                f"is over max_tokens={self._budget:,}: cut it in the pipe's transform"
            )
        lengths = lengths[: np.cumsum(lengths).searchsorted(self._pool_tokens, "right")]
        return lengths[: int((lengths > self._budget).argmax()) or None]

    def _batches(self, pool: Items, lengths: Ints, skip: int) -> Items:
        longest_first = np.argsort(-lengths, kind="stable")
        ordered = lengths[longest_first]
        edges = [0]
        while edges[-1] < len(ordered):
            edges.append(edges[-1] + self._budget // int(ordered[edges[-1]]))
        rows = np.split(longest_first, edges[1:-1])
        if skip >= len(rows):
            raise damaged()
        first, row = pool.at(0)
        key = int(first.keys[row])
        turns = np.argsort(hashed(self.setup.key, key, np.arange(len(rows))))
        columns = self._columns(pool)
        batches = [(columns, rows[turn]) for turn in turns[skip:].tolist()]
        describe = named(f"a batch of the pool that starts at {pool.describe(0)}")
        keys = partial(numbered_keys, key, skip, len(batches))
        return Items.of(_Batches(batches, len(batches), describe, keys))

    def _columns(self, pool: Items) -> Any:
        collator = self.setup.collator
        if (columns := pool.gathered(collator.allocate)) is not None:
            return pool.at(0)[0].finished(columns)
        columns = collator.batch(list(pool.values()), pool.like())
        return collator.made_ragged(columns, self._lists(columns, pool.like()))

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
