"""The expanders that make items from one record at a time."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch

from uringpipe.arrays import Ints
from uringpipe.plan.keys import Words, hashed
from uringpipe.stages.calling import Seeded
from uringpipe.stages.rows import located
from uringpipe.streams.expand.expander import TABLE_GROUP_RECORDS, Expander, Setup
from uringpipe.streams.items import Block, Items, Run, Runs, places_after
from uringpipe.streams.place import Place

_RUN_ITEMS = 256  # so that a generator's items needn't all exist at once


def is_mask(value: Any) -> bool:
    """Whether a function gave what a predicate would, in place of the items that it keeps."""
    if isinstance(value, np.ndarray):
        return bool(value.dtype == bool)
    return isinstance(value, torch.Tensor) and value.dtype == torch.bool


def checked_items(items: Any) -> Iterable[Any]:
    if type(items) is list:
        return items
    is_one_value = isinstance(items, Mapping | str | bytes) or getattr(items, "ndim", None) == 0
    if is_one_value or is_mask(items) or not isinstance(items, Iterable):
        raise TypeError(
            f"expand must return a list or another iterable of items, not {type(items).__name__}. "
            "To filter, return [record] if keep else []."
        )
    return items


def numbered_keys(key: int, first: int, count: int) -> Words:
    """For the items that one call gives, from its item `first` on."""
    return hashed(key, np.arange(first, first + count))


@dataclass
class Call:
    """One call of a function that gives items, for item `index` of a run and any that follow."""

    run: Run
    index: int
    key: int  # seeds its draws
    source: int

    def failed(self, error: Exception) -> Exception:
        return located(error, "expanding", self.run.items.describe(self.index))

    def check_count(self, made: int, skip: int) -> None:
        if skip and made <= skip:
            raise ValueError(
                f"{self.run.items.describe(self.index)}: expand gave fewer items for this record "
                "than when the state was saved. It must depend only on the record and on rng."
            )

    def _lists(self, make: Callable[[], Iterable[Any]]) -> Iterator[list[Any]]:
        try:
            items = iter(make())
            while some := list(islice(items, _RUN_ITEMS)):
                yield some
        except Exception as error:
            failure = self.failed(error)
            raise failure from failure.__cause__

    def runs(
        self, make: Callable[[], Iterable[Any]], skip: int, setup: Setup, kind: type[Block] = Block
    ) -> Generator[Run, None, int]:
        """Yields what `make` gives but for the first `skip`, and returns how many it gave."""
        record, row = self.run.items.at(self.index)
        made = 0
        for values in self._lists(make):
            setup.account.note_progress()
            kept = values[max(skip - made, 0) :]
            made += len(values)
            if kept:
                first = made - len(kept)
                name = record.describe(row) if setup.names_records else ""
                keys = partial(numbered_keys, self.key, first, len(kept))
                block = kind(kept, len(kept), named(name), keys, self.source, record.like)
                yield Run(Items.of(block), places_after(self.run.place, self.index, first))
        self.check_count(made, skip)
        return made


def named(name: str) -> Callable[[int], str]:
    """Describes every row of a block alike."""
    return lambda row: name


class EachRecord(Expander):
    """A kind of it supplies the `items` of one record."""

    block: type[Block] = Block  # holds what `items` gives
    copies_bytes = True  # see `split`

    def sizes(self, items: Items) -> Ints | None:
        return None

    def items(self, record: Any, key: int) -> Iterable[Any]:
        raise NotImplementedError

    def runs(self, given: Runs, skip: int) -> Runs:
        # Of each block that is partly used: its next records, and the keys of all its rows. A mix
        # may give one record in a run, and taking columns apart is far cheaper for many.
        begun: dict[Block, tuple[Iterator[Any], list[int]]] = {}
        for run in given:
            if run is None:
                begun.clear()
                yield None
                continue
            for index, (block, row) in enumerate(run.items):
                if block not in begun:
                    records = block.values(np.arange(row, block.size), self.copies_bytes)
                    begun[block] = records, hashed(self.setup.key, block.keys).tolist()
                records, keys = begun[block] if row + 1 < block.size else begun.pop(block)
                call = Call(run, index, keys[row], block.source(row))
                make = partial(self.items, next(records), call.key)
                made = yield from call.runs(make, skip, self.setup, self.block)
                self.setup.account.count(call.source, made)
                skip = 0


class ByFunction(EachRecord):
    def __init__(self, function: Callable[..., Any], setup: Setup) -> None:
        super().__init__(setup)
        self._function = Seeded(function)

    def items(self, record: Any, key: int) -> Iterable[Any]:
        return checked_items(self._function.items(record, key))


def _own_place(place: Callable[[int], Place], index: int) -> Place:
    return place(index).skipping(0)


class AsTheyAre(Expander):
    """Every record is one item."""

    group_records = TABLE_GROUP_RECORDS

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.is_uneven = not setup.collator.follows_lists  # that is, if a source has a transform

    def runs(self, given: Runs, skip: int) -> Runs:
        for run in given:
            if run is None:
                yield None
                continue
            self.setup.account.note_progress()
            if self.setup.takes_apart:
                run.items.take_apart()
            elif self.setup.shuffles:
                run.items.copy_out(self.setup.collator.allocate)
            elif len(run.items) > 4 * self.setup.batch_size:
                run.items.merge_blocks(self.setup.collator.allocate)
            yield Run(run.items, partial(_own_place, run.place))
