"""Takes the fields that `Pack` joins out of a portion's columns, and checks them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from uringpipe.arrays import Ints, offsets_of
from uringpipe.columns import Ragged, nested
from uringpipe.streams.expand.pack.documents import Documents, Provenance
from uringpipe.streams.expand.pack.pack import Pack
from uringpipe.streams.expand.portions import Portion, Stretch

_Column = tuple[NDArray[Any], Ints]  # values end to end, and each record's number of them


@dataclass
class _Taken:
    """A span's fields. If a record can't be packed, `sound` counts those before it."""

    arrays: list[NDArray[Any]]  # by field
    addresses: Ints  # by record, and then by field
    lengths: Ints  # likewise
    sound: int
    error: Exception | None = None

    def fail(self, record: int, error: Exception) -> None:
        if record < self.sound:
            self.sound, self.error = record, error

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


def _from_column(column: Any, name: str, span: Stretch) -> _Column:
    if isinstance(column, Ragged):
        offsets = column.offsets.numpy()[span.start : span.stop + 1]
        return _numbers(column.values, name, 1)[offsets[0] : offsets[-1]], np.diff(offsets)
    rows = _numbers(column, name, 2)[span.start : span.stop]
    return rows.reshape(-1), np.full(len(rows), rows.shape[1])


class Extractor:
    """Makes the documents of one pass."""

    def __init__(self, pack: Pack) -> None:
        self._pack, self._row_lengths = pack, np.array(list(pack.lengths.values()))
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
        arrays, lengths = [], np.zeros(len(records), np.int64)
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
        return np.concatenate(filled), lengths

    def _take(self, span: Stretch) -> _Taken:
        pack, columns, count = self._pack, span.arrival.rows.columns, span.stop - span.start
        shape = count, len(pack.fields)
        taken = _Taken([], np.zeros(shape, np.int64), np.zeros(shape, np.int64), count)
        records = None
        for number, name in enumerate(pack.fields):
            try:
                column = _field(columns, name) if isinstance(columns, dict) else None
                if isinstance(column, Ragged | torch.Tensor):
                    values, lengths = _from_column(column, name, span)
                    self._check_dtype(values.dtype, name)
                else:
                    records = records or list(islice(span.arrival.records, count))
                    values, lengths = self._from_records(records, name, taken)
                taken.arrays.append(values)
            except (TypeError, ValueError) as error:
                taken.fail(0, error)
                break
            starts = offsets_of(lengths)[:-1] * values.itemsize
            taken.addresses[:, number] = values.ctypes.data + starts
            taken.lengths[:, number] = lengths
            if number and not pack.is_side_by_side:
                self._compare(taken, lengths, name)
        if not (pack.split or pack.truncate):
            for number, name in enumerate(pack.fields):
                self._check_room(taken, taken.lengths[:, number], name)
        return taken

    def _check_room(self, taken: _Taken, lengths: Ints, name: str) -> None:
        pack = self._pack
        sizes, room = lengths + (pack.eos is not None), pack.lengths[name]
        what, way = (f" of {name!r}", "") if pack.is_side_by_side else ("", "split=True or ")
        advice = f"can't stay whole in a row of {room:,}: pass {way}truncate=True"
        taken.fail_where(sizes > room, lambda i: f"its {sizes[i]:,} tokens{what} {advice}")

    def _compare(self, taken: _Taken, lengths: Ints, name: str) -> None:
        first, firsts = self._pack.fields[0], taken.lengths[:, 0]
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

    def documents(self, portion: Portion) -> Iterator[Documents]:
        """Those of the portion, if it has any. Then the error for a record that can't be packed."""
        pack, parts = self._pack, list(map(self._take, portion.spans))
        count, error = _first_fault(portion, parts)
        order = portion.order()[:count]
        by_field = self.tokens(np.concatenate([part.lengths for part in parts])[order])
        lengths = by_field[:, 0]
        if pack.is_side_by_side:
            lengths = (-(-by_field * pack.length // self._row_lengths)).max(axis=1)
        if len(records := np.flatnonzero(lengths)):
            # Where only an eos has been seen so far, it stands in for the dtype.
            dtypes = [
                self._dtypes.get(name, np.array((pack.eos or {}).get(name, 0)).dtype)
                for name in pack.fields
            ]
            addresses = np.concatenate([part.addresses for part in parts])[order[records]]
            owners = np.array(parts, object).repeat([len(part.lengths) for part in parts])
            origins = Provenance(np.full(len(records), portion.places, object), records)
            columns = addresses, owners[order[records]], lengths[records], by_field[records]
            yield Documents(dtypes, *columns, origins)
        if error:
            raise error


def _first_fault(portion: Portion, parts: list[_Taken]) -> tuple[int, Exception | None]:
    """How many of the portion's records come before the first fault, and its error."""
    count, error = sum(len(part.lengths) for part in parts), None
    for span, part in zip(portion.spans, parts, strict=True):
        if part.error:
            record = part.sound
            if portion.choices is not None:
                record = int(np.flatnonzero(portion.choices == span.arrival.pipe)[record])
            if record < count:
                where = span.arrival.rows.describe(span.start + part.sound)
                count, error = record, type(part.error)(f"{where}: {part.error}")
    return count, error
