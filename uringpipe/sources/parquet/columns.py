"""Finds the chosen columns in a Parquet file: stored ones, fields of them, and partition keys."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, unquote_to_bytes, urlsplit

import numpy as np

from uringpipe.errors import ParseError, printable
from uringpipe.sources.parquet.arrow import arrow, is_any_list, tensor_shape, unwrapped, with_values
from uringpipe.sources.parquet.nulls import FieldPath, Filler, Fills, checked_fill
from uringpipe.storage.paths import is_url

if TYPE_CHECKING:
    from pyarrow import Array, DataType, RecordBatch, Scalar
    from pyarrow.parquet import ParquetFile

_HIVE_NULL = b"__HIVE_DEFAULT_PARTITION__"


def _folders(path: str) -> Iterator[str]:
    if not is_url(path):
        yield from os.path.abspath(path).split("/")[:-1]
        return
    # In a chain of URLs, the last one is the outermost.
    for url in reversed(path.split("::")):
        if url.startswith(("http://", "https://")):
            yield from map(unquote, urlsplit(url).path.split("/")[:-1])
        else:
            yield from url.split("/")[:-1]


def _partitions(path: str) -> dict[str, bytes | None]:
    """The values in the names of the folders above a file, such as `lang=fr`. The nearest wins."""
    pairs = (folder.split("=", 1) for folder in _folders(path) if "=" in folder)
    found = {unquote(key): unquote_to_bytes(os.fsencode(value)) for key, value in pairs}
    return {key: None if value == _HIVE_NULL else value for key, value in found.items()}


def _find(kind: DataType, name: str) -> FieldPath | None:
    """The way to a field. A stored name that holds dots wins over reading them as steps."""
    kind = unwrapped(kind)
    types = arrow().types
    if is_any_list(kind):
        return _find(kind.value_type, name)
    if types.is_null(kind):
        return tuple(name.split("."))  # other files may have a struct here
    fields = list(kind) if types.is_struct(kind) else []
    for item in sorted(fields, key=lambda item: -len(item.name)):
        if item.name == name:
            return (name,)
        head = f"{item.name}."
        if name.startswith(head) and (rest := _find(item.type, name.removeprefix(head))):
            return (item.name, *rest)
    return None


def _leaves(kind: DataType, steps: FieldPath | None) -> Iterator[bool]:
    """For each Parquet column that stores this type, whether the field at `steps` needs it."""
    if isinstance(kind, arrow().BaseExtensionType):  # Arrow can't read a part of one
        yield from _leaves(kind.storage_type, None if steps is None else ())
    elif not kind.num_fields:
        yield steps is not None
    elif steps and arrow().types.is_struct(kind):
        for item in kind:
            yield from _leaves(item.type, steps[1:] if item.name == steps[0] else None)
    else:
        for i in range(kind.num_fields):
            yield from _leaves(kind.field(i).type, steps)


def _field(array: Array, steps: FieldPath) -> Array:
    """A field of an array of structs, inside the lists that those are in."""
    if not steps or arrow().types.is_null(array.type):
        return array
    if isinstance(array.type, arrow().BaseExtensionType):
        return _field(array.storage, steps)
    if is_any_list(array.type):
        return with_values(array, _field(array.values, steps))
    return _field(array.flatten()[array.type.get_field_index(steps[0])], steps[1:])


def _nested_tensors(tensors: Array) -> Array:
    """Arrow stores each as one flat list, whose axes may be in another order than the tensor's."""
    pa = arrow()
    kind = tensors.type
    lists = tensors.storage
    values = lists.values
    (outer, *inner) = tensor_shape(kind)
    if kind.permutation:
        places = np.arange(len(values)).reshape(-1, *kind.shape)
        values = values.take(places.transpose(0, *(1 + np.array(kind.permutation))).ravel())
    for size in reversed(inner):
        values = pa.FixedSizeListArray.from_arrays(values, size)
    nested = pa.list_(values.type, outer)
    nulls = lists.buffers()[:1]
    return pa.Array.from_buffers(nested, len(lists), nulls, offset=lists.offset, children=[values])


def _with_axes(array: Array) -> Array:
    """With lists of lists for the tensors at any depth."""
    pa = arrow()
    kind = array.type
    if "fixed_shape_tensor" not in str(kind):
        return array
    if isinstance(kind, pa.BaseExtensionType):
        return _nested_tensors(array) if tensor_shape(kind) else _with_axes(array.storage)
    if is_any_list(kind):
        return with_values(array, _with_axes(array.values))
    if not pa.types.is_struct(kind):
        return array
    fields = list(map(_with_axes, array.flatten()))
    names = [item.name for item in kind]
    return pa.StructArray.from_arrays(fields, names, mask=array.is_null())


@dataclass(frozen=True)
class Column:
    path: FieldPath
    filler: Filler
    partition: Scalar | None = None  # the scalar that a partition key has in this file

    def array(self, stored: RecordBatch, rows: int) -> Array:
        if self.partition is not None:
            return self.filler.apply(arrow().repeat(self.partition, rows))
        array = _field(stored.column(self.path[0]), self.path[1:])
        kind = self.filler.kind
        if arrow().types.is_null(array.type):
            array = arrow().nulls(rows, kind)
        return self.filler.apply(array if array.type == kind else _with_axes(array).cast(kind))


@dataclass(frozen=True)
class FileColumns:
    """The chosen columns, as one file has them."""

    columns: dict[str, Column]
    leaves: list[int]  # the numbers of the Parquet columns to decode

    @property
    def kinds(self) -> dict[str, DataType]:
        return {name: column.filler.kind for name, column in self.columns.items()}

    @property
    def guessed(self) -> set[str]:
        """The columns whose types come from a fill value."""
        return {name for name, column in self.columns.items() if column.filler.guessed}

    @property
    def added_row_bytes(self) -> int:
        """What fill values and partition keys may add to a row."""
        keys = [c.partition for c in self.columns.values() if c.partition is not None]
        fills = sum(column.filler.value_bytes for column in self.columns.values())
        return fills + sum(8 + len(key.as_py() or b"") for key in keys)


def _overlap(one: str, other: str) -> bool:
    return f"{one}.".startswith(f"{other}.") or f"{other}.".startswith(f"{one}.")


@dataclass(frozen=True)
class Selection:
    """The options `columns` and `fill`."""

    names: tuple[str, ...] | None
    fill: dict[str, Any]

    @classmethod
    def checked(cls, columns: Sequence[str] | None, fill: Mapping[str, Any] | None) -> Selection:
        if isinstance(columns, Mapping):
            raise TypeError(
                "columns must be a list of names, not a dict: Parquet has types of its own, and "
                "specs such as IdFeature are for ExamplePipe"
            )
        names = (
            None if columns is None else (columns,) if isinstance(columns, str) else tuple(columns)
        )
        if not all(isinstance(name, str) for name in names or ()):
            raise TypeError(f"columns must be a list of names, not {columns!r}")
        if names is not None and (not names or len(set(names)) < len(names)):
            raise ValueError("columns must name at least one column, and each only once")
        fill = {} if fill is None else fill
        if not isinstance(fill, Mapping) or not all(isinstance(name, str) for name in fill):
            raise TypeError(f"fill must be a dict from column names to values, not {fill!r}")
        for name in fill:
            if names and not any(_overlap(name, chosen) for chosen in names):
                raise ValueError(f"fill names {name!r}, which isn't in columns {list(names)}")
        return cls(names, {name: checked_fill(name, value) for name, value in fill.items()})

    def in_file(self, file: ParquetFile, path: str, known: Mapping[str, DataType]) -> FileColumns:
        """`known` has other files' types, for the columns that hold only nulls in this one."""
        try:
            return self._columns(arrow().struct(list(file.schema_arrow)), _partitions(path), known)
        except ParseError as error:
            raise ParseError(f"{printable(path)}: {error}") from None

    def _columns(
        self, stored: DataType, partitions: dict[str, bytes | None], known: Mapping[str, DataType]
    ) -> FileColumns:
        pa = arrow()
        names = [item.name for item in stored]
        keys = [key for key in partitions if _find(stored, key) is None]

        def find(name: str, what: str, keys: list[str]) -> FieldPath:
            if path := (name,) if name in keys or name in names else _find(stored, name):
                return path
            choices = f"the columns are {names}"
            for item in stored:
                if name.startswith(f"{item.name}."):
                    choices = f"{item.name!r} has the type {printable(str(item.type))}"
            choices += f", and the partition keys are {keys}" if keys else ""
            raise ParseError(f"{what} is missing; {choices}")

        paths = {name: find(name, f"column {name!r}", keys) for name in self.names or names}
        named_keys = [key for key in keys if key in paths]
        fills = Fills(
            {find(n, f"column {n!r} of fill", named_keys): v for n, v in self.fill.items()}
        )
        columns: dict[str, Column] = {}
        roots: dict[str, list[FieldPath | None]] = {}
        for name, path in paths.items():
            if name in keys:
                value = pa.scalar(partitions[name], pa.large_binary())
                columns[name] = Column(path, fills.filler(value.type, path, None), value)
                continue
            if stored.get_field_index(path[0]) < 0:
                raise ParseError(f"more than one column has the name {path[0]!r}")
            kind = stored.field(path[0]).type
            columns[name] = Column(path, fills.filler(kind, path, known.get(name)))
            roots.setdefault(path[0], []).append(path[1:])
        needed = [
            any(uses)
            for item in stored
            for uses in zip(
                *(_leaves(item.type, steps) for steps in roots.get(item.name, [None])), strict=True
            )
        ]
        return FileColumns(columns, [leaf for leaf, need in enumerate(needed) if need])
