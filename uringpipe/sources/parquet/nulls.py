"""What replaces the nulls in a Parquet column, and the type that the column has then."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from uringpipe.errors import ParseError, printable
from uringpipe.sources.parquet.arrow import (
    arrow,
    is_any_list,
    list_like,
    plain_type,
    unwrapped,
    with_values,
)

if TYPE_CHECKING:
    from pyarrow import Array, DataType, Field

FieldPath = tuple[str, ...]  # a stored column's name, and then names of fields; lists have none


def checked_fill(name: str, value: Any) -> Any:
    """A copy of what a user gave, made of plain Python values."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    if isinstance(value, int | float):
        return value
    if isinstance(value, list | tuple):
        return [checked_fill(name, item) for item in value]
    if isinstance(value, Mapping):
        return {key: checked_fill(name, item) for key, item in value.items()}
    raise TypeError(
        f"fill[{name!r}] must be a number, a bool, str, bytes, or a list or dict of those, "
        f"not {value!r}"
    )


@dataclass(frozen=True)
class Filler:
    """Replaces the nulls in arrays of one plain type."""

    kind: DataType
    value: Any = None  # an array of one row, which takes the place of a null row
    inner: list[Filler] = field(default_factory=list)  # for a list's items or a struct's fields
    asked: bool = False  # whether `fill` has a value for this or for anything in it
    guessed: bool = False  # whether part of `kind` comes from that value, for want of a stored type

    @property
    def value_bytes(self) -> int:
        own = 0 if self.value is None else int(self.value.nbytes)
        return own + sum(filler.value_bytes for filler in self.inner)

    @property
    def _fills(self) -> bool:
        return self.value is not None or any(filler._fills for filler in self.inner)

    def apply(self, array: Array) -> Array:
        """The same array if nothing in it is replaced."""
        pa = arrow()
        if not self._fills:
            return array
        if pa.types.is_struct(self.kind):
            return self._apply_to_fields(array)
        if self.inner:
            items = array.values
            if (filled := self.inner[0].apply(items)) is not items:
                array = with_values(array, filled)
        if self.value is None or not array.null_count:
            return array
        nulls = array.is_null().to_numpy(zero_copy_only=False)
        rows = np.where(nulls, len(array), np.arange(len(array)))
        return pa.concat_arrays([array, self.value]).take(rows)

    def _apply_to_fields(self, array: Array) -> Array:
        fields = array.flatten()  # in which a null struct is a null in every field
        filled = [filler.apply(item) for filler, item in zip(self.inner, fields, strict=True)]
        if all(new is old for new, old in zip(filled, fields, strict=True)):
            return array
        mask = array.is_null() if array.null_count and not self.asked else None
        return arrow().StructArray.from_arrays(filled, fields=list(self.kind), mask=mask)


def _numpy_type(kind: DataType) -> Any:
    """In pyarrow 15, `to_pandas_dtype` would need pandas."""
    return arrow().array([], kind).to_numpy().dtype.type


def _fits(value: Any, kind: DataType) -> bool:
    """Stricter than Arrow, which would cut 1.5 down to 1 and read bytes as a list."""
    types = arrow().types
    if is_any_list(kind):
        return (
            isinstance(value, list)
            and len(value) == getattr(kind, "list_size", len(value))
            and all(_fits(item, kind.value_type) for item in value)
        )
    if types.is_struct(kind):
        return (
            isinstance(value, dict)
            and set(value) == {item.name for item in kind}
            and all(_fits(value[item.name], item.type) for item in kind)
        )
    if types.is_boolean(kind) or isinstance(value, bool):
        return types.is_boolean(kind) and isinstance(value, bool)
    if types.is_integer(kind):
        limits = np.iinfo(_numpy_type(kind))
        return isinstance(value, int) and limits.min <= value <= limits.max
    if types.is_floating(kind):
        most = float(np.finfo(_numpy_type(kind)).max)
        return isinstance(value, int | float) and not most < abs(value) < math.inf
    return isinstance(value, bytes)


def _for_arrow(value: Any, kind: DataType) -> Any:
    if isinstance(value, list):
        return [_for_arrow(item, kind.value_type) for item in value]
    if isinstance(value, dict):
        return {item.name: _for_arrow(value[item.name], item.type) for item in kind}
    return _numpy_type(kind)(value) if arrow().types.is_floating(kind) else value


def _misfit(value: Any, kind: DataType, path: FieldPath) -> ParseError:
    return ParseError(
        f"the fill value {value!r} doesn't fit column {'.'.join(path)!r}, "
        f"which has the type {printable(str(kind))}"
    )


def _one_row(value: Any, kind: DataType, path: FieldPath) -> Array:
    if not _fits(value, kind):
        raise _misfit(value, kind, path)
    return arrow().array([_for_arrow(value, kind)], kind)


def _field_of(value: Any, steps: FieldPath) -> Any:
    if steps and isinstance(value, list):
        return [_field_of(item, steps) for item in value]
    if steps and isinstance(value, dict) and steps[0] in value:
        return _field_of(value[steps[0]], steps[1:])
    return value


def _is_media(kind: DataType) -> bool:
    """Hugging Face stores an image or a sound as its bytes and a path, which is mostly null."""
    return sorted(item.name for item in kind) == ["bytes", "path"]


@dataclass(frozen=True)
class Fills:
    """The `fill` option, with its names looked up in one file.

    In the methods, `path` leads to the stored type `kind`, and `steps` from there to the field that
    is read. `value` is the nearest fill value on the way. `known` is the plain type that another
    file has in this place, if any.
    """

    values: dict[FieldPath, Any]

    def filler(self, kind: DataType, path: FieldPath, known: DataType) -> Filler:
        """For the field at `path`, in a stored column of this type."""
        return self._of(kind, path[:1], path[1:], self.values.get(path[:1]), known)

    def _of(
        self, kind: DataType, path: FieldPath, steps: FieldPath, value: Any, known: DataType
    ) -> Filler:
        kind = unwrapped(kind)
        types = arrow().types
        if types.is_null(kind):
            return self._of_null(path, steps, value, known)
        if is_any_list(kind):
            return self._of_list(kind, path, steps, value, known)
        if types.is_struct(kind):
            return self._of_struct(kind, path, steps, value, known)
        plain = plain_type(kind, ".".join(path))
        if value is None:
            return Filler(plain)
        return Filler(plain, _one_row(value, plain, path), asked=True)

    def _of_null(self, path: FieldPath, steps: FieldPath, value: Any, known: DataType) -> Filler:
        for step in steps:
            path += (step,)
            value = self.values.get(path, _field_of(value, (step,)))
        if known is not None:
            return self._of(known, path, (), value, None)
        try:
            kind = arrow().scalar(value).type
        except (arrow().ArrowException, OverflowError):
            raise _misfit(value, "null", path) from None
        if arrow().types.is_null(kind):
            raise ParseError(
                f"column {'.'.join(path)!r} has the type null, so it holds no values; give it "
                "one with fill, or leave it out of columns"
            )
        filler = self._of(kind, path, (), value, None)
        return Filler(filler.kind, filler.value, filler.inner, asked=True, guessed=True)

    def _of_list(
        self, kind: DataType, path: FieldPath, steps: FieldPath, value: Any, known: DataType
    ) -> Filler:
        whole, value = (_field_of(value, steps), None) if isinstance(value, list) else (None, value)
        known = known.value_type if known is not None and is_any_list(known) else None
        untyped = whole is not None and known is None and arrow().types.is_null(kind.value_type)
        if untyped:
            # Nothing in the file or in an empty list tells what the items would be.
            known = self._of_null(path, (), whole[0] if whole else 0, None).kind
        items = self._of(kind.value_type, path, steps, value, known)
        plain = list_like(kind, items.kind)
        if whole is None and items.asked:
            # A list of a fixed size can't be empty, so it is made of filled items.
            filled = items.apply(arrow().nulls(getattr(kind, "list_size", 0), items.kind))
            whole = filled.to_pylist() if _fits(filled.to_pylist(), plain) else None
        row = None if whole is None else _one_row(whole, plain, path)
        return Filler(plain, row, [items], items.asked or row is not None, items.guessed or untyped)

    def _of_struct(
        self, kind: DataType, path: FieldPath, steps: FieldPath, value: Any, known: DataType
    ) -> Filler:
        pa = arrow()
        if isinstance(value, dict) and not set(value) <= {item.name for item in kind}:
            raise _misfit(value, kind, path)

        def of_field(item: Field, known: DataType) -> Filler:
            inherited = value.get(item.name) if isinstance(value, dict) else value
            own = self.values.get((*path, item.name), inherited)
            if item.name == "path" and _is_media(kind):
                text = pa.large_binary()
                if pa.types.is_null(item.type) or plain_type(item.type, ".".join(path)) == text:
                    row = _one_row(b"" if own is None else own, text, (*path, "path"))
                    return Filler(text, row, asked=own is not None)
            return self._of(item.type, (*path, item.name), steps[1:], own, known)

        if steps:
            return of_field(kind.field(steps[0]), known)
        others = list(known) if known is not None and pa.types.is_struct(known) else []
        kinds = {item.name: item.type for item in others}
        inner = [of_field(item, kinds.get(item.name)) for item in kind]
        plain = pa.struct([(item.name, f.kind) for item, f in zip(kind, inner, strict=True)])
        return Filler(
            plain, None, inner, any(f.asked for f in inner), any(f.guessed for f in inner)
        )
