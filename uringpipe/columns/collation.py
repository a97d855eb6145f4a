"""Makes columns from the values of records. Each field is decided by itself."""

from array import array
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from uringpipe.arrays import offsets_of
from uringpipe.columns import nested
from uringpipe.columns.operations import Allocate
from uringpipe.columns.types import BytesColumn, ListColumn, Ragged, as_array

_NUMBERS = int | float | np.number | np.bool_


class _Uneven(ValueError):
    """Values that differ in their shapes or keys."""


def _is_array(value: Any) -> bool:
    is_numeric = isinstance(value, np.ndarray) and value.dtype.kind in "biufc"
    return is_numeric or isinstance(value, torch.Tensor)


def _has_rows(value: Any) -> bool:
    return _is_array(value) and value.ndim > 1


def _values_of(name: str | None) -> str:
    return "the records" if name is None else f"the values of {name!r}"


def _unstackable(values: list[Any], name: str | None) -> _Uneven:
    kinds = sorted({str(tuple(v.shape)) if _is_array(v) else type(v).__name__ for v in values})
    return _Uneven(
        f"{_values_of(name)} can't be stacked, as some are {kinds[0]} and some {kinds[-1]}: "
        "bring them to one shape, or pass collate=list"
    )


def _differ(rows: list[Any]) -> bool:
    return len(set(map(len, rows))) > 1


def _has_untyped_rows(rows: list[Any]) -> bool:
    """Empty lists alone don't tell what they would hold, so `as_column` took them for numbers."""
    arrays = list(filter(_is_array, rows))
    return 0 < len(arrays) < len(rows) and all(row.shape == (0,) for row in arrays)


def _numbers_column(name: str | None, values: list[Any], kinds: set[type]) -> Any:
    numbers = np.array(values)
    are_integers = all(issubclass(kind, int | np.integer) for kind in kinds)
    if are_integers and numbers.dtype.kind not in "bi" and (int in kinds or len(kinds) > 1):
        try:
            numbers = np.array(list(map(int, values)), np.int64)
        except OverflowError:
            raise ValueError(
                f"{_values_of(name)} have an integer that doesn't fit int64: reduce it, or return "
                "an array of dtype uint64"
            ) from None
    return torch.from_numpy(numbers) if _is_array(numbers) else values


def _offsets(rows: Sequence[Any]) -> torch.Tensor:
    return torch.from_numpy(offsets_of(list(map(len, rows))))


@dataclass(frozen=True)
class Collator:
    """Stacks arrays and numbers within mappings and tuples, and lists the rest.

    Arrays that differ only in their first axis become a Ragged. `like` is the column that the
    values were taken from, if there was one. It settles uneven values: those from a list are listed
    again, and with `follows_lists`, lists from a Ragged become one. With `as_read`, it settles even
    values too. `key_lists` names the fields whose records have a list for each of several keys.
    """

    allocate: Allocate
    as_read: bool = False
    follows_lists: bool = False
    key_lists: Collection[str] = ()

    def batch(self, records: list[Any], like: Any = None) -> Any:
        try:
            batch = self._column(records, like, None)
        except _Uneven as error:
            raise ValueError(*error.args) from None
        kept = _kept_ragged(batch, like)
        return nested.updated(batch, {n: self._as_ragged(n, *kept[n]) for n in kept})

    def _column(self, values: list[Any], like: Any, name: str | None, even: bool = False) -> Any:
        """With `even`, what can't be stacked raises."""
        first = values[0]
        is_field = name is not None or isinstance(first, Mapping)
        if isinstance(like, list) and (is_field or self.as_read):
            try:
                return values if self.as_read else self._column(values, None, name, even=True)
            except _Uneven:
                return values
        if isinstance(like, Ragged) and isinstance(like.values, Ragged | list):
            values = self._with_steps_listed(values)
            first = values[0]
        if self.as_read and isinstance(like, Ragged) and _has_untyped_rows(values):
            return self.as_column(name, [row if len(row) else [] for row in values])
        if _is_array(first):
            return self._arrays(values, like, name, even)
        if isinstance(first, Mapping | tuple):
            return self._fields(values, like, name, even)
        if isinstance(like, Ragged) and self._are_rows(values, like, name):
            return self.ragged(values, like.values, name)
        if isinstance(first, bytes):
            return BytesColumn(values)
        return default_collate(values) if isinstance(first, _NUMBERS) else values

    def _fields(self, values: list[Any], like: Any, name: str | None, even: bool) -> Any:
        first = values[0]
        prefix = "" if name is None else f"{name}/"
        if isinstance(first, tuple):
            parts = enumerate(zip(*values, strict=True))
            columns = (self._column(list(part), None, f"{prefix}{i}", even) for i, part in parts)
            return type(first)(*columns) if hasattr(first, "_fields") else tuple(columns)
        if not all(
            isinstance(value, nested.MAPPINGS) and value.keys() == first.keys() for value in values
        ):
            keys = [set(value) if isinstance(value, Mapping) else set() for value in values]
            lacking = sorted(map(repr, set.union(*keys) - set.intersection(*keys)))
            raise _Uneven(
                f"{_values_of(name)} have different keys, as only some have {', '.join(lacking)}: "
                "give them the same keys, or pass collate=list"
            )
        likes = like if isinstance(like, dict) else {}
        return {
            key: self._column([v[key] for v in values], likes.get(key), f"{prefix}{key}", even)
            for key in first
        }

    def _with_steps_listed(self, values: list[Any]) -> list[Any]:
        """A record whose steps are alike has them stacked, where others may have lists."""
        shapes = {value.shape[1:] for value in values if _has_rows(value) and len(value)}
        has_lists = any(isinstance(value, list) for value in values)
        if shapes and (len(shapes) > 1 or has_lists or self.as_read):
            return [list(value) if _has_rows(value) else value for value in values]
        return values

    def _are_rows(self, values: list[Any], like: Ragged, name: str | None) -> bool:
        if all(isinstance(value, Ragged) for value in values):
            return True
        are_lists = all(isinstance(value, list) for value in values)
        if are_lists and name in self.key_lists:
            return _fits(list(chain.from_iterable(values)), like.values)
        return are_lists and (self.as_read or (self.follows_lists and _differ(values)))

    def _arrays(self, values: list[Any], like: Any, name: str | None, even: bool) -> Any:
        if not all(map(_is_array, values)):
            raise _unstackable(values, name)
        is_alike = len({value.shape for value in values}) == 1
        if is_alike and not (self.as_read and isinstance(like, Ragged)):
            return self._joined(values, (len(values), *values[0].shape), np.stack)
        if even:
            raise _unstackable(values, name)
        return self.ragged(values, None, name)

    def _joined(self, values: list[Any], shape: Sequence[int], join: Any) -> torch.Tensor:
        arrays = [value if isinstance(value, np.ndarray) else as_array(value) for value in values]
        first = arrays[0]
        if first is None or not all(a is not None and a.dtype == first.dtype for a in arrays):
            tensors = [torch.as_tensor(v.copy() if type(v) is np.ndarray else v) for v in values]
            return torch.stack(tensors) if join is np.stack else torch.cat(tensors)
        # NumPy copies on this thread, where torch would start a pool of its own for each.
        column = self.allocate(shape, torch.from_numpy(np.empty(0, first.dtype)).dtype)
        join(arrays, out=column.numpy())
        return column

    def ragged(self, rows: list[Any], like: Any, name: str | None) -> Ragged:
        """These arrays, lists or Raggeds end to end. `like` is a column of their items, or None."""
        if all(isinstance(row, Ragged) for row in rows):
            inner_like = like.values if isinstance(like, Ragged) else None
            values = self.ragged([row.values for row in rows], inner_like, name).values
            lengths = np.concatenate([np.diff(row.offsets.cpu().numpy()) for row in rows])
            return Ragged(Ragged(values, torch.from_numpy(offsets_of(lengths))), _offsets(rows))
        if all(_is_array(row) and row.ndim for row in rows):
            # An empty row, such as `torch.tensor([])`, needn't have the others' dtype and shape.
            filled = [row for row in rows if len(row)] or [max(rows, key=lambda row: row.ndim)]
            if len({row.shape[1:] for row in filled}) == 1:
                shape = (sum(map(len, filled)), *filled[0].shape[1:])
                return Ragged(self._joined(filled, shape, np.concatenate), _offsets(rows))
        if not all(isinstance(row, list | Ragged) for row in rows):
            raise _unstackable(rows, name)
        if not (items := [item for row in rows for item in row]):
            empty = torch.empty(0, dtype=torch.int64, device="cpu") if like is None else like[:0]
            return Ragged(empty, _offsets(rows))
        inner = Collator(self.allocate, self.as_read or (like is not None and _fits(items, like)))
        return Ragged(inner._column(items, like, name or ""), _offsets(rows))

    def as_column(self, name: str | None, value: Any) -> Any:
        """A column that a user's function gave, as the kind of column that a pipe would give.

        Unlike in `batch`, rows that are lists or 1-D arrays make a Ragged however alike they are,
        so that a field is of one kind whatever rows it has.
        """
        if isinstance(value, BytesColumn) or (isinstance(value, torch.Tensor) and value.ndim):
            return value
        if isinstance(value, Ragged):
            return Ragged(self.as_column(name, value.values), value.offsets)
        if isinstance(value, np.ndarray) and value.ndim:
            if not _is_array(value):
                return self.as_column(name, value.tolist())
            return torch.from_numpy(np.require(value, requirements=["C", "W"]))
        if not isinstance(value, list):
            raise TypeError(
                f"{_values_of(name)} must be a tensor, an array, a Ragged, a BytesColumn or a "
                f"list, with a value for each row, and not a single {type(value).__name__}"
            )
        if isinstance(value, ListColumn):
            value = list(value)
        if not value or type(value[0]) is int:
            with suppress(TypeError, OverflowError):  # tokens, at a third of what NumPy takes
                return torch.from_numpy(np.array(array("q", value), np.int64))
        kinds = set(map(type, value))
        if all(issubclass(kind, _NUMBERS) for kind in kinds):
            return _numbers_column(name, value, kinds)
        if kinds == {bytes}:
            return BytesColumn(value)
        if kinds <= {list, tuple}:
            return Ragged(self.as_column(name, list(chain.from_iterable(value))), _offsets(value))
        axes = {row.ndim for row in value} if all(map(_is_array, value)) else None
        if axes == {0}:
            return self._column(value, None, name)
        return self.ragged(value, None, name) if axes == {1} else value

    def made_ragged(self, batch: Any, names: Sequence[nested.Name]) -> Any:
        """The batch with these fields, and any inside them, as Raggeds."""
        for name in names:
            try:
                field = nested.get(batch, name)
            except (LookupError, TypeError) as error:
                cause = error.args[0].replace("the record", "the batch")
                raise ValueError(f"ragged={list(names)}: {cause}") from None
            changed = nested.map_leaves(self._as_ragged, field, dict, name)
            batch = nested.updated(batch, {name: changed})
        return batch

    def _as_ragged(self, name: Any, column: Any, like: Any = None) -> Ragged:
        if isinstance(column, Ragged):
            return column
        if isinstance(column, torch.Tensor) and column.ndim > 1:
            offsets = torch.from_numpy(np.arange(len(column) + 1) * column.shape[1])
            return Ragged(column.flatten(0, 1), offsets)
        try:
            return self.ragged(list(column), like, str(name))
        except (_Uneven, TypeError):
            raise ValueError(
                f"ragged= names {name!r}, whose values aren't lists, or arrays that differ only in "
                "their first axis"
            ) from None


def _kept_ragged(batch: Any, like: Any) -> dict[nested.Name, tuple[Any, Any]]:
    """In a batch that has uneven arrays, a Ragged stays one unless it was brought to a new length.

    Programs that read images of many sizes with their boxes rely on that. This gives each such
    field's column, and the values that it was read with.
    """
    if not (isinstance(like, dict) and isinstance(batch, dict)):
        return {}
    fields = dict(nested.leaves(batch, dict))
    read = dict(nested.leaves(like, dict))
    kept = {}
    if not any(
        isinstance(column, Ragged) or (isinstance(column, list) and _is_array(column[0]))
        for column in fields.values()
    ):
        return {}
    for name, column in fields.items():
        are_lists = isinstance(column, list) and all(isinstance(row, list) for row in column)
        if isinstance(was := read.get(name), Ragged) and (
            are_lists or getattr(column, "ndim", 0) > 1
        ):
            lengths = set(np.diff(was.offsets.numpy()).tolist())
            if lengths == {len(column[0])} or (are_lists and _differ(column)):
                kept[name] = column, was.values
    return kept


def _fits(items: list[Any], like: Any) -> bool:
    """Whether the items of a Ragged's rows are still of the kind that it held."""
    return not isinstance(like, Ragged) or all(
        isinstance(item, list) or (_is_array(item) and item.ndim) for item in items
    )


def is_collated(batch: Any) -> bool:
    """Whether taking these columns apart and collating their records would give them again."""
    return all(
        isinstance(column, torch.Tensor | BytesColumn)
        or (isinstance(column, list) and all(isinstance(value, str) for value in column))
        for _, column in nested.leaves(batch, (dict, tuple))
    )
