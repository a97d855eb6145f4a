"""Hands items to a DataLoader in the form that costs least, where no other code can see them.

When a loader takes its items straight from a pipe and collates them in torch's default way, nobody
sees a single record. The pipe then yields a `RowRef` for each, and torch's registry of collate
functions leads it back here, where the batch is cut from columns that the engine has already built.
In a worker, a batch that nobody else sees becomes a `Message`. Everyone else gets ordinary values.

A data set may keep the iterator that it gives to a loader, and go on with it later. So the loader
is given a twin of that iterator, and only the twin yields rows and messages.
"""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from itertools import chain, groupby, islice, repeat
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset, default_collate, default_convert, get_worker_info

from uringpipe.columns import BytesColumn, Ragged, is_dense, select
from uringpipe.columns.splitting import split
from uringpipe.loader import message, stack, torch_internals
from uringpipe.loader.heap import all_values
from uringpipe.loader.pass_iterator import PassIterator
from uringpipe.loader.torch_internals import (
    collate,
    collate_functions,
    collate_strings,
    collate_tensors,
)
from uringpipe.machine.torch_threads import one_torch_thread

# Up to this size, torch's team of threads would spin for longer after a copy than the copy takes.
_SMALL_COPY_BYTES = 16 << 20

_RowRange = tuple[Any, int, int]  # a column, and the start and stop of some of its rows


class RowRef(tuple[Any, int]):
    """Some columns, and the number of one of their rows. A list of records is a column too."""

    __slots__ = ()


def rows_of(columns: Any, count: int) -> Iterator[RowRef]:
    return map(RowRef, zip(repeat(columns), range(count)))


def _record_in(row: RowRef) -> Any:
    columns, number = row
    return next(split(select(columns, np.array([number]))))


def _sends_to_parent(fetcher: Any) -> bool:
    """A data set in a worker may run a loader of its own, whose batches stay in that worker."""
    worker = get_worker_info()
    return bool(worker and fetcher and fetcher.dataset is worker.dataset and message.can_send())


def _joined(tensors: list[torch.Tensor], uncopied: bool) -> torch.Tensor:
    if len(tensors) == 1:
        return tensors[0] if uncopied else torch.cat(tensors)
    if sum(tensor.nbytes for tensor in tensors) > _SMALL_COPY_BYTES:
        return torch.cat(tensors)
    with one_torch_thread():
        return torch.cat(tensors)


def _stack(tensors: list[torch.Tensor], *, collate_fn_map: Any) -> Any:
    """As torch's own, which in a worker would put the result into /dev/shm."""
    if not is_dense(tensors[0]):
        return collate_tensors(tensors, collate_fn_map=collate_fn_map)
    return torch.stack(tensors)


def _slices(spans: list[_RowRange]) -> list[Any]:
    return [
        column if stop - start == len(column) else column[start:stop]
        for column, start, stop in spans
    ]


def _field(spans: list[_RowRange], key: object) -> list[_RowRange]:
    return [(columns[key], start, stop) for columns, start, stop in spans]


def _collate_column(spans: list[_RowRange], kind: type, sends: bool) -> Any:
    """What torch gives for these rows as records: a `kind` of them where it can't stack."""
    first = spans[0][0]
    if isinstance(first, dict):
        return {key: _collate_column(_field(spans, key), list, sends) for key in first}
    if isinstance(first, tuple):
        return [_collate_column(_field(spans, key), tuple, sends) for key in range(len(first))]
    parts = _slices(spans)
    # A part of a column is copied, as it would keep all of it alive. A message is a copy itself.
    uncopied = sends or parts[0] is first
    if isinstance(first, torch.Tensor):
        return _joined(parts, uncopied)
    if isinstance(first, BytesColumn):
        return message.ListedBytes(parts, kind) if sends else all_values(parts, kind)
    if isinstance(first, Ragged) and isinstance(first.values, torch.Tensor):
        lengths = np.concatenate([np.diff(part.offsets.numpy()) for part in parts])
        if (lengths == lengths[0]).all():
            values = _joined([part.values for part in parts], uncopied)
            return values.view(len(lengths), lengths[0], *values.shape[1:])
    functions = {**collate_functions, torch.Tensor: _stack} if sends else collate_functions
    return collate(kind(chain(*map(split, parts))), collate_fn_map=functions)


def _collate_rows(rows: list[RowRef], *, collate_fn_map: Any) -> Any:
    spans = []
    at = 0
    # A pipe gives the rows of its columns in order, so a span ends where the columns change.
    for _, neighbours in groupby(map(id, map(itemgetter(0), rows))):
        columns, start = rows[at]
        count = len(list(neighbours))
        spans.append((columns, start, start + count))
        at += count
    sends = False
    if get_worker_info():
        sends = _sends_to_parent(torch_internals.innermost_fetcher(stack.calls(), or_map=True))
    batch = _collate_column(spans, list, sends)
    return message.Message(batch) if sends else batch


collate_functions[RowRef] = _collate_rows
# A record's sequence of sequences is listed, as strings are.
collate_functions[Ragged] = collate_strings


def _collates_as_usual(fetcher: Any) -> bool:
    """Users may register their own functions for the types that records are made of."""
    functions = collate_functions
    return (
        fetcher.collate_fn is default_collate
        and functions.get(torch.Tensor) is collate_tensors
        and functions.get(bytes) is collate_strings
        and not any(issubclass(dict, kinds) or issubclass(tuple, kinds) for kinds in functions)
    )


@dataclass
class Delivery:
    collates: bool = False  # a loader collates the items, unseen
    sends: bool = False  # a worker sends each item on, unseen
    may_send: bool = False  # a worker may send parts of an item on, after other code has had it
    _is_seen: bool = False  # other code than that loader's is taking the next item

    def choose(self) -> None:
        """Look at who takes the items, as the `PassIterator` with this delivery makes its first."""
        fetcher = torch_internals.innermost_fetcher(stack.calls())
        iterator = torch_internals.iterator_of(fetcher)
        unseen = type(iterator) is PassIterator and iterator.delivery is self
        if fetcher and fetcher.auto_collation:
            self.collates = unseen and _collates_as_usual(fetcher)
        else:
            converts = unseen and fetcher.collate_fn is default_convert
            self.sends = converts and _sends_to_parent(fetcher)
            self.may_send = not self.sends and message.can_send()
        if self.collates or self.sends:
            torch_internals.replace_iterator(fetcher, iterator.twin(self._seen))

    @classmethod
    def for_map(cls) -> "Delivery":
        """For the `__getitems__` of a map-style data set, which calls this."""
        callers = islice(stack.calls(), 2, None)
        caller = next((call for call in callers if not call.runs(Subset.__getitems__)), None)
        fetcher = caller and torch_internals.fetcher_in(caller)
        return cls(collates=fetcher is not None and _collates_as_usual(fetcher))

    def wrap(self, items: Generator[Any, None, None]) -> Generator[Any, None, None]:
        if self.collates:
            return self._as_rows(items)
        if self.sends:
            return _each(self._as_message, items)
        return _each(message.mark_for_sending, items) if self.may_send else items

    def _seen(self, items: Iterator[Any]) -> Iterator[Any]:
        """The wrapped items, as ordinary values."""
        while True:
            try:
                self._is_seen = True
                item = next(items)
            except StopIteration:
                return
            finally:
                self._is_seen = False
            yield _record_in(item) if type(item) is RowRef else item

    def _as_rows(self, items: Generator[Any, None, None]) -> Generator[Any, None, None]:
        try:
            for item in items:
                yield item if type(item) is RowRef or self._is_seen else RowRef(([item], 0))
        finally:
            items.close()

    def _as_message(self, item: Any) -> Any:
        return item if self._is_seen else message.Message(default_convert(item))  # type: ignore[no-untyped-call]


def _each(
    change: Callable[[Any], Any], items: Generator[Any, None, None]
) -> Generator[Any, None, None]:
    try:
        yield from map(change, items)
    finally:
        items.close()
