"""Takes the fields that `Pack` joins out of a run's columns, and checks them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from uringpipe.arrays import Ints, offsets_of
from uringpipe.columns import Ragged, nested
from uringpipe.streams.expand.pack.documents import Documents, Provenance
from uringpipe.streams.expand.pack.settings import PackSettings
from uringpipe.streams.items import Block, Run

_Column = tuple[NDArray[Any], Ints, Ints]  # values, and each record's start and length there


@dataclass
class _Taken:
    """Some records' fields. If one can't be packed, `sound` counts those before it."""

    arrays: list[NDArray[Any]]  # by field
    addresses: Ints  # by record, and then by field
    lengths: Ints  # likewise
    sound: int
    error: Exception | None = None

    def fail(self, record: int, error: Exception) -> None:
        if record < self.sound:
            self.sound = record
            self.error = error

    def fail_where(self, wrong: NDArray[np.bool_], describe: Callable[[int], str]) -> None:
        if wrong.any():
            record = int(wrong.argmax())
            self.fail(record, ValueError(describe(record)))


def _field(fields: Any, name: str) -> Any:
    """Of a record, or of columns."""
    if not isinstance(fields, Mapping):
        raise TypeError(f"Pack joins records that are dicts, not {type(fields).__name__}")
    if not nested.has(fields, name):
        raise ValueError(f"there is no field {name!r} to pack; the fields are {list(fields)}")
    return nested.get(fields, name)


def _numbers(value: Any, name: str, axes: int) -> NDArray[Any]:
    if isinstance(value, torch.Tensor):
        if value.dtype == torch.bfloat16:
            raise TypeError(f"Pack can't join bfloat16: read {name!r} as another dtype")
        value = value.numpy(force=True)
    array = np.asarray(value) if isinstance(value, np.ndarray | list) else None
    if array is None or array.ndim != axes or array.dtype.kind not in "biuf":
        raise TypeError(f"Pack joins 1-D arrays of numbers, and {name!r} is not one")
    return np.ascontiguousarray(array)


def _from_column(column: Any, name: str, rows: Ints) -> _Column:
    if isinstance(column, Ragged):
        offsets = column.offsets.numpy()
        return _numbers(column.values, name, 1), offsets[rows], offsets[rows + 1] - offsets[rows]
    values = _numbers(column, name, 2)
    return values.reshape(-1), rows * values.shape[1], np.full(len(rows), values.shape[1])


class Extractor:
    """Makes the documents of one stream. Only an expander that follows `needs_keys`."""

    def __init__(self, pack: PackSettings, needs_keys: bool) -> None:
        self._pack = pack
        self._needs_keys = needs_keys
        self._row_lengths = np.array(list(pack.lengths.values()))
        self._dtypes: dict[str, Any] = {}

    def _check_dtype(self, dtype: np.dtype[Any], name: str) -> None:
        if name not in self._dtypes:
            eos = self._pack.eos[name] if self._pack.eos else 0
            if dtype.kind != "f" and np.array(eos).astype(dtype).item() != eos:
                raise ValueError(
                    f"eos={eos} doesn't fit {name!r}, which is {dtype}. A dict gives each field "
                    "its own eos."
                )
            self._dtypes[name] = dtype
        if dtype != self._dtypes[name]:
            raise TypeError(
                f"{name!r} is {dtype} here and {self._dtypes[name]} in another record: read it as "
                "one dtype from every source"
            )

    def _from_records(self, records: list[Any], name: str, taken: _Taken) -> _Column:
        """For a source that has taken its columns apart, as one with a transform has."""
        arrays = []
        lengths = np.zeros(len(records), np.int64)
        for number, record in enumerate(records):
            try:
                value = _field(record, name)
                arrays.append(_numbers(value, name, 1))
                if len(arrays[-1]):  # a tokenizer's empty result is of floats
                    self._check_dtype(arrays[-1].dtype, name)
            except (TypeError, ValueError) as error:
                taken.fail(number, error)
                break
            lengths[number] = len(arrays[-1])
        filled = [array for array in arrays[: taken.sound] if len(array)] or [np.zeros(0, np.int64)]
        return np.concatenate(filled), offsets_of(lengths)[:-1], lengths

    def _take(self, block: Block, rows: Ints) -> _Taken:
        pack = self._pack
        count = len(rows)
        shape = count, len(pack.fields)
        taken = _Taken([], np.zeros(shape, np.int64), np.zeros(shape, np.int64), count)
        records = None
        for number, name in enumerate(pack.fields):
            try:
                column = _field(block.fields, name) if isinstance(block.fields, dict) else None
                if isinstance(column, Ragged | torch.Tensor):
                    values, starts, lengths = _from_column(column, name, rows)
                    self._check_dtype(values.dtype, name)
                else:
                    records = records or list(block.values(rows))
                    values, starts, lengths = self._from_records(records, name, taken)
                taken.arrays.append(values)
            except (TypeError, ValueError) as error:
                taken.fail(0, error)
                break
            taken.addresses[:, number] = values.ctypes.data + starts * values.itemsize
            taken.lengths[:, number] = lengths
            if number and not pack.is_side_by_side:
                self._compare(taken, lengths, name)
        if not (pack.split or pack.truncate):
            for number, name in enumerate(pack.fields):
                self._check_room(taken, taken.lengths[:, number], name)
        return taken

    def _check_room(self, taken: _Taken, lengths: Ints, name: str) -> None:
        pack = self._pack
        sizes = lengths + (pack.eos is not None)
        room = pack.lengths[name]
        what = f"tokens of {name!r}" if pack.is_side_by_side else "tokens"
        way = "truncate=True" if pack.is_side_by_side else "split=True or truncate=True"
        advice = f"can't stay whole in a row of {room:,}: pass {way}"
        taken.fail_where(sizes > room, lambda i: f"its {sizes[i]:,} {what} {advice}")

    def _compare(self, taken: _Taken, lengths: Ints, name: str) -> None:
        first = self._pack.fields[0]
        firsts = taken.lengths[:, 0]
        taken.fail_where(
            lengths != firsts,
            lambda i: (
                f"{first!r} has {firsts[i]} values and {name!r} has {lengths[i]}, but fields that "
                "are packed together must be equally long, unless length is a dict"
            ),
        )

    def tokens(self, lengths: Ints) -> Ints:
        """What values of these lengths take in a row, by record and then by field."""
        pack = self._pack
        tokens = lengths + (pack.eos is not None)
        return np.minimum(tokens, self._row_lengths) if pack.truncate else tokens

    def documents(self, run: Run) -> Iterator[Documents]:
        """Those of the run, if it has any. Then the error for a record that can't be packed."""
        pack = self._pack
        count = len(run.items)
        addresses = np.empty((count, len(pack.fields)), np.int64)
        by_field = np.empty_like(addresses)
        owners = np.empty(count, object)
        error = None
        for block, (rows, places) in run.items.by_block():
            owners[places] = taken = self._take(block, rows)
            addresses[places] = taken.addresses
            by_field[places] = self.tokens(taken.lengths)
            if taken.error and places[taken.sound] < count:
                count = int(places[taken.sound])
                error = type(taken.error)(f"{run.items.describe(count)}: {taken.error}")
        lengths = by_field[:, 0]
        if pack.is_side_by_side:
            lengths = (-(-by_field * pack.length // self._row_lengths)).max(axis=1)
        if len(kept := np.flatnonzero(lengths[:count])):
            # Where only an eos has been seen so far, it stands in for the dtype.
            dtypes = [
                self._dtypes.get(name, np.array((pack.eos or {}).get(name, 0)).dtype)
                for name in pack.fields
            ]
            keys = run.items.keys()[kept] if self._needs_keys else np.zeros(len(kept), np.uint64)
            origins = Provenance(np.full(len(kept), run.place, object), kept, keys)
            yield Documents(
                dtypes, addresses[kept], owners[kept], lengths[kept], by_field[kept], origins
            )
        if error:
            raise error
