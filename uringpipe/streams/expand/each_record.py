"""The expanders that make items from one record at a time."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch

from uringpipe.arrays import Ints
from uringpipe.plan.keys import Words, hashed
from uringpipe.stages.calling import Seeded
from uringpipe.stages.rows import located
from uringpipe.streams.expand.expander import TABLE_GROUP_RECORDS, Expander, Setup
from uringpipe.streams.items import Block, Items, Run, Runs
from uringpipe.streams.place import Place

_RUN_ITEMS = 256  # so that a generator's items needn't all exist at once
_RUNS_IN_WINDOW = 16  # at least, so that little is made before a window has room for it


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


class Part(NamedTuple):
    """Consecutive items of one call."""

    call: "Call"
    first: int
    values: list[Any]


@dataclass
class Call:
    """One call of a function that gives items, for item `index` of a run and any that follow."""

    run: Run
    index: int
    key: int  # seeds its draws
    source: int
    made: int = 0  # the items that `parts` has taken from it

    def failed(self, error: Exception) -> Exception:
        return located(error, "expanding", self.run.items.describe(self.index))

    def check_count(self, made: int, skip: int) -> None:
        if skip and made <= skip:
            raise ValueError(
                f"{self.run.items.describe(self.index)}: expand gave fewer items for this record "
                "than when the state was saved. It must depend only on the record and on rng."
            )

    def parts(self, make: Callable[[], Iterable[Any]], skip: int) -> Iterator[Part]:
        """What `make` gives, but for the first `skip`."""
        try:
            items = iter(make())
            while values := list(islice(items, _RUN_ITEMS)):
                first = self.made
                self.made += len(values)
                if first >= skip:
                    yield Part(self, first, values)
                elif self.made > skip:
                    yield Part(self, skip, values[skip - first :])
        except Exception as error:
            failure = self.failed(error)
            raise failure from failure.__cause__
        self.check_count(self.made, skip)


class _Origin(NamedTuple):
    """Where a part came from."""

    record: int  # in its run
    row: int  # in its block
    key: int
    first: int


@dataclass
class _Origins:
    """Those of the parts in one block. It keeps no data alive."""

    of_parts: list[_Origin]
    offsets: list[int]  # of each part's items, and after the last
    place_of_record: Callable[[int], Place]
    describe_record: Callable[[int], str]

    def place(self, item: int) -> Place:
        part = bisect_right(self.offsets, item) - 1
        origin = self.of_parts[part]
        skip = origin.first + item - self.offsets[part]
        return self.place_of_record(origin.record).skipping(skip)

    def describe(self, item: int) -> str:
        return self.describe_record(self.of_parts[bisect_right(self.offsets, item) - 1].row)

    def make_keys(self) -> Words:
        counts = np.diff(self.offsets)
        keys = np.array([origin.key for origin in self.of_parts], np.uint64)
        shifts = np.array([origin.first for origin in self.of_parts]) - self.offsets[:-1]
        return hashed(keys.repeat(counts), np.arange(self.offsets[-1]) + shifts.repeat(counts))


def run_of(parts: list[Part], kind: type[Block]) -> Run:
    """Their records must be in one run and one block, and from one pipe."""
    run = parts[0].call.run
    origins = []
    offsets = [0]
    values = []
    for call, first, own in parts:
        records, row = run.items.at(call.index)
        origins.append(_Origin(call.index, row, call.key, first))
        values += own
        offsets.append(len(values))
    names = _Origins(origins, offsets, run.place, records.describe)
    block = kind(values, len(values), names.describe, names.make_keys, call.source, records.like)
    return Run(Items.of(block), names.place)


def named(name: str) -> Callable[[int], str]:
    """Describes every row of a block alike."""
    return lambda row: name


class _End(Enum):
    """Parts that have one of these between them can't be in one run."""

    OF_RUN = auto()
    OF_EPOCH = auto()


class EachRecord(Expander):
    """A kind of it supplies the `items` of one record."""

    block: type[Block] = Block  # holds what `items` gives
    copies_bytes = True  # see `split`

    def sizes(self, items: Items) -> Ints | None:
        return None

    def items(self, record: Any, key: int) -> Iterable[Any]:
        raise NotImplementedError

    def _parts(self, given: Runs, skip: int) -> Iterator[Part | _End]:
        # Of each block that is partly used: its next records, and the keys of all its rows. A mix
        # may give one record in a run, and taking columns apart is far cheaper for many.
        begun: dict[Block, tuple[Iterator[Any], list[int]]] = {}
        account = self.setup.account
        for run in given:
            if run is None:
                begun.clear()
                yield _End.OF_EPOCH
                continue
            former = None
            for index, (block, row) in enumerate(run.items):
                if block not in begun:
                    records = block.values(np.arange(row, block.size), self.copies_bytes)
                    begun[block] = records, hashed(self.setup.key, block.keys).tolist()
                records, keys = begun[block] if row + 1 < block.size else begun.pop(block)
                call = Call(run, index, keys[row], block.source(row))
                if former != (block, call.source):
                    former = block, call.source
                    yield _End.OF_RUN
                for part in call.parts(partial(self.items, next(records), call.key), skip):
                    account.note_progress()
                    yield part
                account.count(call.source, call.made)
                skip = 0
            yield _End.OF_RUN

    def runs(self, given: Runs, skip: int) -> Runs:
        """Items that will wait in a window anyway are made for several records at a time."""
        wanted = self.setup.shuffle // _RUNS_IN_WINDOW if self.setup.is_last else 0
        wanted = min(wanted, _RUN_ITEMS)
        parts: list[Part] = []
        count = 0
        try:
            for part in self._parts(given, skip):
                if isinstance(part, Part):
                    parts.append(part)
                    count += len(part.values)
                    if count < wanted:
                        continue
                if parts:
                    yield run_of(parts, self.block)
                    parts.clear()
                    count = 0
                if part is _End.OF_EPOCH:
                    yield None
        except Exception:
            if parts:  # an error waits for its turn
                yield run_of(parts, self.block)
            raise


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
            elif self.setup.shuffle > 1:
                run.items.copy_out(self.setup.collator.allocate)
            elif len(run.items) > 4 * self.setup.batch_size:
                run.items.merge_blocks(self.setup.collator.allocate)
            yield Run(run.items, partial(_own_place, run.place))
