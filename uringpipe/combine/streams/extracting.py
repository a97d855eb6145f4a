"""Takes the fields that `Pack` joins out of a portion's columns, and checks them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from uringpipe.arrays import Ints
from uringpipe.columns import Ragged
from uringpipe.combine.streams.documents import Documents, Origins, Values, gathered
from uringpipe.combine.streams.feed import Portion
from uringpipe.combine.streams.pack import Pack
from uringpipe.combine.streams.reader import Span

_Column = tuple[NDArray[Any], Ints]  # values end to end, and each record's number of them


@dataclass
class _Taken:
    """A span's fields. If a record can't be packed, `sound` counts those before it."""

    values: Values
    lengths: Ints
    sound: int
    error: Exception | None = None

    def fail(self, record: int, error: Exception) -> None:
        if record < self.sound:
            self.sound, self.error = record, error

    def fail_where(self, wrong: NDArray[np.bool_], describe: Any) -> None:
        if wrong.any():
            record = int(wrong.argmax())
            self.fail(record, ValueError(describe(record)))


def _field(fields: Any, name: str) -> Any:
    """Of a record, or of columns."""
    if not isinstance(fields, Mapping):
        raise TypeError(f"Pack joins records that are dicts, not {type(fields).__name__}")
    if name in fields:
        return fields[name]
    outer, _, inner = name.partition("/")
    if isinstance(fields.get(outer), Mapping):
        return _field(fields[outer], inner)
    raise ValueError(f"there is no field {name!r} to pack; the fields are {list(fields)}")


def _numbers(value: Any, name: str, axes: int) -> NDArray[Any]:
    if isinstance(value, torch.Tensor):
        if value.dtype == torch.bfloat16:
            raise TypeError(f"Pack can't join bfloat16: read {name!r} as another dtype")
        value = value.numpy(force=True)
    array = np.asarray(value) if isinstance(value, np.ndarray | list) else None
    if array is None or array.ndim != axes or array.dtype.kind not in "biuf":
        raise TypeError(f"Pack joins 1-D arrays of numbers, and {name!r} is not one")
    return array


def _from_column(column: Any, name: str, span: Span) -> _Column:
    if isinstance(column, Ragged):
        offsets = column.offsets.numpy()[span.start : span.stop + 1]
        return _numbers(column.values, name, 1)[offsets[0] : offsets[-1]], np.diff(offsets)
    rows = _numbers(column, name, 2)[span.start : span.stop]
    return rows.reshape(-1), np.full(len(rows), rows.shape[1])


class Extractor:
    """Makes the documents of one pass."""

    def __init__(self, pack: Pack) -> None:
        self._pack = pack
        self._dtypes: dict[str, Any] = {}

    def _checked(self, values: NDArray[Any], name: str) -> NDArray[Any]:
        if len(values) and name not in self._dtypes:
            eos = self._pack.eos[name] if self._pack.eos else 0
            if values.dtype.kind != "f" and np.array(eos).astype(values.dtype).item() != eos:
                raise ValueError(
                    f"eos={eos} doesn't fit {name!r}, which is {values.dtype}. A dict gives each "
                    "field its own eos."
                )
            self._dtypes[name] = values.dtype
        if len(values) and values.dtype != self._dtypes[name]:
            raise TypeError(
                f"{name!r} is {values.dtype} here and {self._dtypes[name]} in another record: "
                "read it as one dtype from every source"
            )
        return values

    def _from_records(self, records: list[Any], name: str, taken: _Taken) -> _Column:
        """For a source that has taken its columns apart, as one with a transform has."""
        arrays, lengths = [], np.zeros(len(records), np.int64)
        for number, record in enumerate(records):
            try:
                arrays.append(self._checked(_numbers(_field(record, name), name, 1), name))
            except (TypeError, ValueError) as error:
                taken.fail(number, error)
                break
            lengths[number] = len(arrays[-1])
        filled = [array for array in arrays if len(array)] or [np.zeros(0, np.int64)]
        return np.concatenate(filled), lengths

    def _take(self, span: Span) -> _Taken:
        pack, columns, count = self._pack, span.group.rows.columns, span.stop - span.start
        taken = _Taken({}, np.zeros(count, np.int64), count)
        records = None
        for name in pack.fields:
            try:
                column = _field(columns, name) if isinstance(columns, dict) else None
                if isinstance(column, Ragged | torch.Tensor):
                    values, lengths = _from_column(column, name, span)
                else:
                    records = records or list(islice(span.group.records, count))
                    values, lengths = self._from_records(records, name, taken)
                taken.values[name] = self._checked(values, name)
            except (TypeError, ValueError) as error:
                taken.fail(0, error)
                break
            if name == pack.fields[0]:
                taken.lengths = lengths
            else:
                self._compare(taken, lengths, name)
        if not pack.split:
            sizes = taken.lengths + (pack.eos is not None)
            advice = f"can't stay whole in a row of {pack.length:,}: pass split=True, or cut it"
            taken.fail_where(sizes > pack.length, lambda i: f"its {sizes[i]:,} tokens {advice}")
        return taken

    def _compare(self, taken: _Taken, lengths: Ints, name: str) -> None:
        first = self._pack.fields[0]
        taken.fail_where(
            lengths != taken.lengths,
            lambda i: (
                f"{first!r} has {taken.lengths[i]} values and {name!r} has {lengths[i]}, but "
                "fields that are packed together must be equally long"
            ),
        )

    def _joined(self, parts: list[_Taken], name: str) -> NDArray[Any]:
        """Up to each part's first fault."""
        ends = [int(part.lengths[: part.sound].sum()) for part in parts]
        arrays = [part.values[name][:end] for part, end in zip(parts, ends, strict=True) if end]
        if not arrays:
            dtypes = (part.values[name].dtype for part in parts if name in part.values)
            return np.zeros(0, self._dtypes.get(name) or next(dtypes, np.int64))
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

    def documents(self, portion: Portion) -> Iterator[Documents]:
        """Those of the portion, if it has any. Then the error for a record that can't be packed."""
        parts = list(map(self._take, portion.spans))
        count, error = _first_fault(portion, parts)
        values = {name: self._joined(parts, name) for name in self._pack.fields}
        lengths = np.concatenate([part.lengths for part in parts])
        if count and (order := portion.order()) is not None:
            if error:
                lengths *= np.concatenate([np.arange(len(p.lengths)) < p.sound for p in parts])
            values, lengths = gathered(values, lengths, order[:count]), lengths[order]
        lengths = lengths[:count]
        if count and (eos := self._pack.eos):
            ends, lengths = np.cumsum(lengths), lengths + 1
            values = {name: np.insert(column, ends, eos[name]) for name, column in values.items()}
        if len(records := np.flatnonzero(lengths)):
            origins = Origins(np.full(len(records), portion.places, object), records)
            yield Documents(values, lengths[records], origins, int(lengths.sum()))
        if error:
            raise error


def _first_fault(portion: Portion, parts: list[_Taken]) -> tuple[int, Exception | None]:
    """How many of the portion's records come before the first fault, and its error."""
    count, error = sum(len(part.lengths) for part in parts), None
    for span, part in zip(portion.spans, parts, strict=True):
        if part.error:
            record = part.sound
            if portion.choices is not None:
                record = int(np.flatnonzero(portion.choices == span.group.pipe)[record])
            if record < count:
                where = span.group.rows.describe(span.start + part.sound)
                count, error = record, type(part.error)(f"{where}: {part.error}")
    return count, error
