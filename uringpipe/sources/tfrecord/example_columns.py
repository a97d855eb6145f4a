"""Shapes parsed Examples as their specs ask: columns where it can, and records where it must."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import torch

from uringpipe.columns import Flat, Ragged, nest
from uringpipe.columns.splitting import split, split_stacking
from uringpipe.engine import faults
from uringpipe.engine.batch import Batch
from uringpipe.engine.fields import Field, to_field
from uringpipe.engine.framing import Framing
from uringpipe.engine.schema import Schema
from uringpipe.engine.table import FeatureList, take_table
from uringpipe.errors import ParseError
from uringpipe.sources.native import Names, origin_column
from uringpipe.stages.rows import Rows


def to_fields(features: Any) -> list[Field]:
    if not isinstance(features, Mapping):
        raise TypeError(f"features must be a dict of specs, or None, not {type(features).__name__}")
    if not features:
        raise ValueError("features is empty; None reads every feature")
    return [to_field(name, spec, features) for name, spec in features.items()]


def _as_stored(record: dict[str, Any], field: Field) -> Any:
    """The value for a torchdata spec without a shape."""
    if field.key not in record:
        raise ParseError(faults.missing_key(field.key, record))
    value = record[field.key]
    if not isinstance(field.dtype, torch.dtype):
        return list(value) if isinstance(value, FeatureList) else value
    try:
        stored = torch.stack(value) if isinstance(value, FeatureList) else value
        converted = stored.to(field.dtype)
    except (AttributeError, RuntimeError, TypeError):
        raise ParseError(f"key {field.key!r} doesn't hold a tensor's worth of numbers") from None
    if field.dtype.is_floating_point:
        fits = torch.equal(converted.isinf(), stored.isinf())
    else:
        whole = stored.trunc() if stored.is_floating_point() else stored
        fits = torch.equal(converted.to(stored.dtype), whole)
    if not fits:
        raise ParseError(f"key {field.key!r} holds a value which doesn't fit {field.dtype}")
    return converted


def _reshaped(values: Any, shape: tuple[int, ...]) -> Any:
    return values.reshape(shape) if isinstance(values, torch.Tensor) else nest(values, shape)


def _stacked(values: list[Any], field: Field, rows: Rows) -> Any:
    if not all(isinstance(value, torch.Tensor) for value in values):
        return values
    for row, value in enumerate(values):
        if value.shape != values[0].shape:
            cause = (
                f"key {field.key!r} has shape {tuple(value.shape)} here and "
                f"{tuple(values[0].shape)} earlier in the batch; VarLenFeature reads such lists"
            )
            rows.reject({row: ParseError(cause)}, skip=False)
            return None
    return torch.stack(values)


def _check_stacked(column: Any, field: Field, rows: Rows) -> None:
    """Tensors of one shape are left in a list only if their dtypes differ."""
    flat = Flat.of(column)
    if not isinstance(flat.values, list):
        return
    dtypes = [getattr(value, "dtype", "bytes") for value in flat.values]
    for row, dtype in zip(flat.rows.tolist(), dtypes, strict=True):
        if dtype != dtypes[0]:
            cause = (
                f"key {field.key!r} holds a tensor of {dtype} here and one of {dtypes[0]} earlier "
                "in the batch, which can't be stacked; without a shape, TensorFeature lists them"
            )
            rows.reject({row: ParseError(cause)}, skip=False)
            return


class ExampleColumns:
    """`names` is needed for `fill` alone. `single` says that the rows will become records."""

    def __init__(
        self,
        fields: list[Field] | None,
        skip: bool,
        single: bool,
        names: Names | None = None,
        framing: Framing = Framing.TFRECORD,
    ) -> None:
        self._fields = fields
        self._skip = skip
        self._single = single
        self._names = names
        self._framing = framing
        self._origins = {field.name: field.origin for field in fields or () if field.origin}
        self._untyped = [
            field
            for field in fields or ()
            if field.packed and field.packed.is_whole and field.packed.dtype is None
        ]
        self._stored = [field for field in fields or () if field.shape is None]
        self._open = [field for field in fields or () if -1 in (field.shape or ())]

    @cached_property
    def schema(self) -> Schema:
        parsed = [f for f in self._fields or () if f.shape is not None and not f.origin]
        return Schema(
            parsed, self._fields is None or bool(self._stored), self._single, self._framing
        )

    def _take_columns(self, batch: Batch) -> dict[str, Any]:
        columns = self.schema.take_columns(batch)
        if not (self._origins and self._names and self._fields):
            return columns
        for name, what in self._origins.items():
            columns[name] = origin_column(self._names, batch, what)
        return {field.name: columns.get(field.name) for field in self._fields}

    def fill(self, rows: Rows, batch: Batch) -> None:
        if self._fields is not None and not self._stored:
            rows.columns = self._take_columns(batch)
            return
        records: list[Any] = take_table(batch)
        errors: dict[int, Exception] = {}
        for row, record in enumerate(records):
            try:
                records[row] = self._pick(record)
            except ParseError as error:
                errors[row] = error
                records[row] = {}
        if self._fields is None:
            rows.columns = records
        else:
            columns = self._take_columns(batch)
            columns.update(
                {f.name: [record.get(f.name) for record in records] for f in self._stored}
            )
            rows.columns = {field.name: columns[field.name] for field in self._fields}
        rows.reject(errors, self._skip)

    def _pick(self, record: dict[str, Any] | ParseError) -> dict[str, Any]:
        if isinstance(record, ParseError):
            raise record
        if self._fields is None:
            return {k: list(v) if isinstance(v, FeatureList) else v for k, v in record.items()}
        return {field.name: _as_stored(record, field) for field in self._stored}

    def _reshape_open(self, record: dict[str, Any]) -> dict[str, Any]:
        return record | {f.name: _reshaped(record[f.name], f.shape or ()) for f in self._open}

    @property
    def as_records(self) -> Callable[[Any], Iterator[Any]]:
        stacked = [
            field.name
            for field in self._fields or ()
            if field.sequence and field.packed and not (field.packed.is_whole or field.varying)
        ]
        records = partial(split_stacking, stacked) if stacked else split
        if self._open:
            return lambda columns: map(self._reshape_open, records(columns))
        return records

    def _stack_open(self, column: Ragged, field: Field, rows: Rows) -> Any:
        shape = field.shape or ()
        lengths = column.lengths
        if isinstance(column.values, torch.Tensor) and bool((lengths == lengths[0]).all()):
            return column.values.view(len(column), *column[0].reshape(shape).shape)
        return _stacked([_reshaped(row, shape) for row in column], field, rows)

    def as_batch(self, rows: Rows) -> Any:
        for field in self._untyped:
            _check_stacked(rows.columns[field.name], field, rows)
        batch = rows.columns
        if rows.error:
            return batch
        for field in (*self._open, *self._stored):
            column = batch[field.name]
            stack = _stacked if field.shape is None else self._stack_open
            stacked = stack(column, field, rows)
            if rows.error:
                break
            batch[field.name] = stacked
        return batch
