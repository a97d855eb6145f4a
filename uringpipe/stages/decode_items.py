"""The stage for `rebatch(decode=...)`, which decodes fields after all else is done to them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from uringpipe.arrays import offsets_of
from uringpipe.columns import BytesColumn, Flat, Ragged, nested, select, split
from uringpipe.engine.fields import to_field
from uringpipe.features import EncodedFeature
from uringpipe.stages.decode import Decoding
from uringpipe.stages.decoders import decoded_fields
from uringpipe.stages.rows import Rows
from uringpipe.stages.stage import Means
from uringpipe.work import Work


def _encoded(values: Any, name: str) -> Any:
    """As a BytesColumn, inside a Ragged for each level of lists."""
    if isinstance(Flat.of(values).values if isinstance(values, Ragged) else values, BytesColumn):
        return values
    if not isinstance(values, torch.Tensor | dict):
        values = list(values)
        if all(isinstance(value, bytes | bytearray | memoryview) for value in values):
            return BytesColumn(values)
        if all(isinstance(value, list | tuple | BytesColumn) for value in values):
            offsets = torch.from_numpy(offsets_of(list(map(len, values))))
            return Ragged(_encoded([frame for row in values for frame in row], name), offsets)
    raise TypeError(
        f"decode= needs {name!r} to hold one encoded image for each item, or a list of them. Read "
        'it as bytes, with FixedLenFeature((), bytes), and give a missing image as b"".'
    )


def _stacked(column: Any) -> Any:
    """Lists of equally many frames become an axis."""
    if not isinstance(column, Ragged):
        return column
    values = _stacked(column.values)
    lengths = np.diff(column.offsets.numpy())
    if isinstance(values, torch.Tensor) and len(lengths) and (lengths == lengths[0]).all():
        return values.view(len(lengths), int(lengths[0]), *values.shape[1:])
    return Ragged(values, column.offsets)


def _with_fields(record: Any, fields: dict[str, Any]) -> Any:
    """A feature with a `key` of its own may add a field."""
    added = {name: fields.pop(name) for name in list(fields) if not nested.has(record, name)}
    return {**nested.updated(record, fields), **added}


class ItemDecoding:
    """It takes a collated batch, or records where no default collation follows."""

    name = "decode"

    def __init__(self, features: Mapping[str, EncodedFeature], means: Means, stacks: bool) -> None:
        fields = [to_field(name, feature) for name, feature in features.items()]
        self._keys = {field.name: field.key for field in fields}
        self._decoding = Decoding(decoded_fields(fields, of_items=True), means, stacks)

    def work(self, rows: Rows) -> Work:
        if not rows.is_wanted:
            return
        held = rows.columns
        are_records = rows.taken_from is not None or type(held) is list
        slots = np.array(rows.row_slots())
        given = {
            key: [nested.get(each, key) for each in held] if are_records else nested.get(held, key)
            for key in self._keys.values()
        }
        encoded = {key: _encoded(values, key) for key, values in given.items()}
        rows.columns = {name: encoded[key] for name, key in self._keys.items()}
        yield from self._decoding.work(rows)
        if not rows.is_wanted:
            return
        if rows.count < len(slots):  # some items had an image that was skipped
            held = select(held, slots.searchsorted(rows.row_slots()))
        if are_records:
            rows.columns = list(map(_with_fields, held, split(rows.columns)))
            return
        fields = {
            name: column if isinstance(given[self._keys[name]], Ragged) else _stacked(column)
            for name, column in rows.columns.items()
        }
        rows.columns = _with_fields(held, fields)
