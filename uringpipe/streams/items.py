"""The items of a stream, and the records that they are made from.

An item is a row of a block. So items are cut, joined and shuffled without touching their data, and
a batch is gathered from the blocks' columns with no Python code for each item.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uringpipe.arrays import Ints, offsets_of
from uringpipe.columns import (
    BytesColumn,
    Ragged,
    empty_like,
    lengths_of,
    nbytes,
    nested,
    select,
    split,
)
from uringpipe.columns.collation import Collator
from uringpipe.columns.operations import Allocate
from uringpipe.plan.keys import Words
from uringpipe.streams.gathering import Pick, Table, are_consecutive, gather
from uringpipe.streams.place import Place

UNKNOWN = -1  # in place of a pipe's number, for an item that may come from several

_MERGED_BYTES = 64 << 20  # the most that is held twice while blocks are merged
_LARGE_VALUE_BYTES = 4096  # copying such a value costs more than the Python call that does it


@dataclass(eq=False)
class Block:
    """Items that were read or made together. A subclass holds them in a form of its own."""

    columns: Any  # or a list of the items
    size: int
    describe: Callable[[int], str]  # names a row. Like `make_keys`, it keeps no data alive
    make_keys: Callable[[], Words]  # a word for each row, which seeds what is drawn for it
    sources: int | Ints = UNKNOWN  # the pipe of a mix that all rows, or each, came from
    taken_from: Any = None  # for a list of items: the columns that they were in, emptied
    is_as_read: bool = False  # whether a batch of these items has the columns that they were in

    def __post_init__(self) -> None:
        self.table = None if isinstance(self.columns, list) else Table(self.columns)

    @cached_property
    def keys(self) -> Words:
        return self.make_keys()

    @cached_property
    def like(self) -> Any:
        """See `Collator`."""
        if self.taken_from is None and self.is_as_read:
            return empty_like(self.columns)
        return self.taken_from

    @cached_property
    def fields(self) -> Any:
        """Its columns if those hold the items' own fields, and else a list of the items."""
        return self.columns if type(self) is Block else list(self.values(np.arange(self.size)))

    @cached_property
    def data_sizes(self) -> Ints:
        if isinstance(self.fields, list):
            return np.array(list(map(nbytes, self.fields)), np.int64)
        sizes = np.zeros(self.size, np.int64)
        for _, column in nested.leaves(self.fields, (dict, tuple)):
            if isinstance(column, Ragged | BytesColumn):
                sizes += lengths_of(column)[: self.size]
            elif isinstance(column, list):
                sizes += list(map(nbytes, column[: self.size]))
        return sizes

    @cached_property
    def _lengths(self) -> dict[nested.Name, Ints]:
        return {}

    def lengths(self, name: nested.Name) -> Ints:
        """That of this field in each item."""
        if name not in self._lengths:
            try:
                if isinstance(self.fields, list):
                    column = [nested.get(item, name) for item in self.fields]
                else:
                    column = nested.get(self.fields, name)
                self._lengths[name] = lengths_of(column)
            except (LookupError, TypeError) as error:
                cause = f"the length of {name!r} is needed, but {error.args[0]}"
                raise ValueError(f"{self.describe(0)} or soon after: {cause}") from None
        return self._lengths[name]

    def values(self, rows: Ints, copies_bytes: bool = True) -> Iterator[Any]:
        """These items as a user's function gets them. See `split`."""
        if self.table is None:
            return map(self.value, rows.tolist())
        if are_consecutive(rows):
            return split(self.span(int(rows[0]), int(rows[-1]) + 1, None), copies_bytes)
        return split(self.finished(select(self.columns, rows)), copies_bytes)

    def span(self, start: int, stop: int, allocate: Allocate | None) -> Any:
        """For columns: a batch of these rows. Without `allocate` it may share their memory."""
        assert self.table is not None
        return self.table.part(start, stop, allocate)

    def value(self, row: int) -> Any:
        """For a list: one item as a user's function gets it."""
        return self.columns[row]

    def value_to_collate(self, row: int) -> Any:
        """The same, where only the default collation will see it."""
        return self.value(row)

    def source(self, row: int) -> int:
        return self.sources if isinstance(self.sources, int) else int(self.sources[row])

    def finished(self, columns: Any) -> Any:
        """The batch that rows which were gathered from its columns stand for."""
        return columns


@dataclass(frozen=True)
class _Moved:
    """Names the rows of a block that was made from others."""

    describers: list[Callable[[int], str]]
    keys: list[Callable[[], Words]]
    blocks: Ints  # the number of each row's former block
    rows: Ints

    def describe(self, row: int) -> str:
        return self.describers[int(self.blocks[row])](int(self.rows[row]))

    def make_keys(self) -> Words:
        keys = [make() for make in self.keys]
        firsts = offsets_of(list(map(len, keys)))
        own: Words = np.concatenate(keys)[firsts[self.blocks] + self.rows]
        return own


class Items:
    """A sequence of items: the block of each, and its row there."""

    def __init__(self, blocks: NDArray[np.object_], rows: Ints, is_span: bool = False) -> None:
        self._blocks = blocks
        self._rows = rows
        self._is_span = is_span  # known to be consecutive rows of one block, as is most common
        self._picks: list[tuple[Block, Pick]] | None = None

    @staticmethod
    def of(block: Block) -> "Items":
        blocks = np.empty(block.size, object)
        blocks.fill(block)
        return Items(blocks, np.arange(block.size), is_span=True)

    @staticmethod
    def join(parts: "list[Items]") -> "Items":
        """A copy, which keeps no other block of the parts' arrays alive."""
        blocks = np.concatenate([part._blocks for part in parts])
        return Items(blocks, np.concatenate([part._rows for part in parts]))

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: slice | Ints) -> "Items":
        is_span = self._is_span and isinstance(index, slice)
        return Items(self._blocks[index], self._rows[index], is_span)

    def at(self, index: int) -> tuple[Block, int]:
        return self._blocks[index], int(self._rows[index])

    def __iter__(self) -> Iterator[tuple[Block, int]]:
        return zip(self._blocks.tolist(), self._rows.tolist(), strict=True)

    def describe(self, index: int) -> str:
        block, row = self.at(index)
        return block.describe(row)

    def by_block(self) -> list[tuple[Block, Pick]]:
        """Each block with its rows, and their places among these items."""
        if self._picks is None:
            blocks = self._blocks.tolist()
            if blocks[0] is blocks[-1] and blocks.count(blocks[0]) == len(blocks):
                self._picks = [(blocks[0], Pick(self._rows.copy(), np.arange(len(blocks))))]
            else:
                ids = np.fromiter(map(id, blocks), np.int64, len(blocks))
                order = ids.argsort(kind="stable")
                edges = [0, *(np.flatnonzero(np.diff(ids[order])) + 1).tolist(), len(self)]
                parts = [order[start:stop] for start, stop in pairwise(edges)]
                parts.sort(key=lambda places: places[0])
                self._picks = [(blocks[at[0]], Pick(self._rows[at], at)) for at in parts]
        return self._picks

    def _numbers(self, of_rows: Callable[[Block], Any], dtype: type = np.int64) -> NDArray[Any]:
        """A number for each item. `of_rows` gives one for each row of a block, or one for all."""
        numbers: NDArray[Any] = np.empty(len(self), dtype)
        for block, pick in self.by_block():
            own = of_rows(block)
            numbers[pick.places] = own if isinstance(own, int) else own[pick.rows]
        return numbers

    def keys(self) -> Words:
        return self._numbers(lambda block: block.keys, np.uint64)

    def sources(self) -> Ints:
        return self._numbers(lambda block: block.sources)

    def lengths(self, name: nested.Name) -> Ints:
        return self._numbers(lambda block: block.lengths(name))

    def data_sizes(self) -> Ints:
        """Roughly how much each holds, going by its fields of varying length."""
        return self._numbers(lambda block: block.data_sizes)

    def _are_listed(self) -> bool:
        return not any(block.table for block in set(self._blocks.tolist()))

    def values(self) -> Iterator[Any]:
        """The items as a user's function gets them."""
        if self._are_listed():
            return (block.value(row) for block, row in self)
        values = {block: block.values(pick.rows) for block, pick in self.by_block()}
        return map(next, map(values.__getitem__, self._blocks))

    def like(self) -> Any:
        """The columns that settle how uneven values are batched."""
        like = self._blocks[0].like
        return {} if like is None or isinstance(like, list) else like

    def _tables(self) -> list[Table] | None:
        """Those of its blocks, if all are in columns of one layout."""
        if (first := self._blocks[0].table) is None:
            return None
        tables = [first]
        for block, _ in self.by_block()[1:]:
            if block.table is None or block.table.layout != first.layout:
                return None
            tables.append(block.table)
        return tables

    def gathered(self, allocate: Allocate) -> Any:
        """Their columns in memory of their own, or None if they can't be taken as columns."""
        tables = self._tables()
        return gather(tables, [pick for _, pick in self.by_block()], allocate) if tables else None

    def batch(self, collator: Collator, may_share: bool = False) -> Any:
        """The default batch of these items. Only with `may_share` can it keep others alive."""
        first: Block = self._blocks[0]
        if self._is_span and first.table:
            start = int(self._rows[0])
            allocate = None if may_share else collator.allocate
            return first.span(start, start + len(self._rows), allocate)
        if (columns := self.gathered(collator.allocate)) is not None:
            return first.finished(columns)
        if self._are_listed():
            values = [block.value_to_collate(row) for block, row in self]
        else:
            values = list(self.values())
        if all(block.is_as_read for block in self._blocks):
            return Collator(collator.allocate, as_read=True).batch(values, first.like)
        return collator.batch(values, self.like())

    def _moved_to(self, columns: Any) -> Block:
        """One block that holds these items in those columns, in place of their own blocks."""
        blocks = [block for block, _ in self.by_block()]
        numbers = self._numbers({block: number for number, block in enumerate(blocks)}.get)
        describers = [block.describe for block in blocks]
        names = _Moved(
            describers, [block.make_keys for block in blocks], numbers, self._rows.copy()
        )
        return replace(
            blocks[0],
            columns=columns,
            size=len(self),
            describe=names.describe,
            make_keys=names.make_keys,
            sources=self.sources(),
            taken_from=blocks[0].like if isinstance(columns, list) else None,
        )

    def _put(self, places: Ints | slice, block: Block) -> None:
        self._blocks[places] = block
        self._rows[places] = np.arange(block.size)
        self._is_span = block.size == len(self)
        self._picks = None

    def take_apart(self) -> None:
        """Replace columns by the items' own values, which is far cheaper for many than for one."""
        for block, (rows, places) in self.by_block():
            if block.table:
                self._put(places, self[places]._moved_to(list(block.values(rows))))

    def copy_out(self, allocate: Allocate) -> None:
        """Let go of the memory that the items were read in, which may hold far more than them."""
        parts = [np.arange(len(self))] if self._tables() else [p.places for _, p in self.by_block()]
        for places in parts:
            part = self if len(parts) == 1 else self[places]
            if (columns := part.gathered(allocate)) is not None:
                self._put(places, part._moved_to(columns))

    def merge_blocks(self, allocate: Allocate) -> None:
        """For items that will be batched a few from each block, which costs a call for each."""
        first: Block = self._blocks[0]
        if first.table is None:
            return
        item_bytes = nbytes(first.columns) // first.size + 1
        if item_bytes > _LARGE_VALUE_BYTES * len(first.table.columns):
            return
        del first
        step = _MERGED_BYTES // item_bytes + 1
        for start in range(0, len(self), step):
            part = self[start : start + step]
            if len(part.by_block()) > 1 and (columns := part.gathered(allocate)) is not None:
                self._put(slice(start, start + step), part._moved_to(columns))


class Run(NamedTuple):
    """Consecutive items. Nothing that is made from them may depend on how many there are."""

    items: Items
    place: Callable[[int], Place]  # of each item. It must keep no data alive


# None follows the items that an epoch of the source completes.
Runs = Iterator[Run | None]


def places_after(place: Callable[[int], Place], first: int, skip: int) -> Callable[[int], Place]:
    """For items that are all made again from item `first` of a run, after `skip` others."""
    return lambda index: place(first).skipping(skip + index)
