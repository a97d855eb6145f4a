"""`Group` and `Batched`, which show a function several consecutive records at a time."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from uringpipe import arguments
from uringpipe.columns import nested
from uringpipe.columns.types import ListColumn
from uringpipe.machine.torch_threads import one_torch_thread
from uringpipe.plan.keys import key_of
from uringpipe.stages.calling import Seeded
from uringpipe.streams.expand.each_record import (
    Call,
    checked_items,
    is_mask,
    named,
    numbered_keys,
    run_of,
)
from uringpipe.streams.expand.expander import TABLE_GROUP_RECORDS, Expander, ReadyMade, Setup
from uringpipe.streams.gathering import Table
from uringpipe.streams.items import UNKNOWN, Block, Items, Run, Runs, places_after
from uringpipe.streams.place import Place


def _check(step: "Group | Batched") -> None:
    vars(step).update(size=arguments.integer("size", step.size, 1))
    if not callable(step.f):
        raise TypeError(f"f must be callable, not {step.f!r}")


@dataclass(frozen=True)
class Group(ReadyMade):
    """An `expand` for `rebatch`: `f(records, rng)` gets a list of `size` consecutive records.

    It returns any number of items. The last list of a pass without `num_batches` may be shorter.
    """

    size: int
    f: Callable[..., Iterable[Any]]

    def __post_init__(self) -> None:
        _check(self)

    def settings(self) -> list[Any]:
        return ["Group", self.size]

    def expander(self, setup: Setup) -> Expander:
        return _ByGroups(self, setup)


@dataclass(frozen=True)
class Batched(ReadyMade):
    """An `expand` for `rebatch`: `f(batch, rng)` gets `size` consecutive records as columns.

    It returns columns with any number of rows, each of which is an item. Lists of numbers, of lists
    and of bytes count as columns. The last batch of a pass without `num_batches` may be smaller.
    """

    f: Callable[..., Any]
    _: KW_ONLY
    size: int = 1024

    def __post_init__(self) -> None:
        _check(self)

    def settings(self) -> list[Any]:
        return ["Batched", self.size]

    def expander(self, setup: Setup) -> Expander:
        return _ByBatches(self, setup)


def _shifted(place: Callable[[int], Place], start: int, index: int) -> Place:
    return place(start + index)


class _SeveralAtATime(Expander):
    """The items of one call are all made again from its first record."""

    def __init__(self, step: Group | Batched, setup: Setup) -> None:
        super().__init__(setup)
        self._size = step.size
        self._function = Seeded(step.f)

    def _runs_of(self, call: Call, skip: int) -> Generator[Run, None, int]:
        """Returns how many items the call gave."""
        raise NotImplementedError

    def _call(self, parts: list[Items], place: Callable[[int], Place]) -> Call:
        records = Items.join(parts) if len(parts) > 1 else parts[0]
        parts.clear()
        first, row = records.at(0)
        return Call(Run(records, place), 0, key_of(self.setup.key, int(first.keys[row])), UNKNOWN)

    def runs(self, given: Runs, skip: int) -> Runs:
        parts: list[Items] = []
        room = self._size
        fruitless = 0  # records since the last item
        for run in given:
            used = 0
            while run is not None and used < len(run.items):
                if not parts:
                    place = partial(_shifted, run.place, used)
                # An epoch that is shorter than a group gives no item, and yet is no error.
                if fruitless < 2 * self._size:
                    self.setup.account.note_progress()
                parts.append(run.items[used : used + room])
                used += len(parts[-1])
                room -= len(parts[-1])
                fruitless += len(parts[-1])
                if not room:
                    if (yield from self._runs_of(self._call(parts, place), skip)):
                        fruitless = 0
                    room = self._size
                    skip = 0
            if run is None:
                if parts and not self.setup.is_endless:
                    yield from self._runs_of(self._call(parts, place), skip)
                yield None


class _ByGroups(_SeveralAtATime):
    def _items(self, records: Items, key: int) -> Iterable[Any]:
        return checked_items(self._function.items(list(records.values()), key))

    def _runs_of(self, call: Call, skip: int) -> Generator[Run, None, int]:
        for part in call.parts(partial(self._items, call.run.items, call.key), skip):
            self.setup.account.note_progress()
            yield run_of([part], Block)
        return call.made


def _indexable(name: nested.Name, column: Any) -> Any:
    return ListColumn(column) if isinstance(column, list) else column


class _ByBatches(_SeveralAtATime):
    is_uneven = False
    group_records = TABLE_GROUP_RECORDS

    def _table(self, returned: Any) -> tuple[Table, int]:
        """What the function returned as columns, and their number of rows."""
        if returned is None:
            raise TypeError("the function of Batched returned None, and must return columns")
        columns = nested.map_leaves(
            self.setup.collator.as_column, nested.as_dicts(returned), (dict, tuple)
        )
        if is_mask(columns):
            raise TypeError(
                "the function of Batched returned a mask, and must return columns. To filter, "
                "return {name: column[mask] for name, column in batch.items()}."
            )
        table = Table(columns)
        names = {len(column): name for name, column in table.columns.items()}
        if len(names) > 1:
            counts = " and ".join(f"{name!r} has {rows:,}" for rows, name in names.items())
            raise ValueError(f"the columns from Batched must have equally many rows, but {counts}")
        return table, max(names, default=0)

    def _runs_of(self, call: Call, skip: int) -> Generator[Run, None, int]:
        records = call.run.items
        try:
            batch = records.batch(self.setup.collator, may_share=True)
            batch = nested.map_leaves(_indexable, batch, (dict, tuple))
            with one_torch_thread():  # this may be the training loop's thread
                returned = self._function(batch, call.key)
            table, made = self._table(returned)
        except Exception as error:
            failure = call.failed(error)
            raise failure from failure.__cause__
        call.check_count(made, skip)
        if not made:
            return 0
        self.setup.account.note_progress()
        # A copy, as a few rows may be views of a large batch, or of memory that `f` uses again.
        columns = table.part(skip, made, self.setup.collator.allocate)
        block = Block(
            columns,
            made - skip,
            named(f"an item that Batched made from {records.describe(0)} or soon after"),
            partial(numbered_keys, call.key, skip, made - skip),
            sources=records.sources()[skip:] if made == len(records) else UNKNOWN,
            is_as_read=not isinstance(columns, list),
        )
        items = Items.of(block)
        if self.setup.takes_apart:
            items.take_apart()
        yield Run(items, places_after(call.run.place, 0, skip))
        return made
