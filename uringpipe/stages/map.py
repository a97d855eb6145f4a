"""The stages that run a user's functions: on each record, and on each batch."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from uringpipe.columns import BytesColumn, nested
from uringpipe.columns.collation import is_collated
from uringpipe.plan.keys import Draw
from uringpipe.stages.calling import Seeded
from uringpipe.stages.decode import Decoded, await_room, decode_column, finish_batch
from uringpipe.stages.render import render_records
from uringpipe.stages.rows import Rows, located
from uringpipe.stages.stage import Means
from uringpipe.vision.decoder import ImageDecoder
from uringpipe.vision.deferred.batch import holds_deferred
from uringpipe.vision.deferred.installing import install_wrappers
from uringpipe.vision.mappers import Decode
from uringpipe.vision.scope import Scope
from uringpipe.work import UserCalls, Work


class RecordMap:
    """Transforms each record. `on_none` is the advice if one becomes None; empty allows that."""

    name = "transform"

    def __init__(
        self,
        transform: Callable[[Any, int], Any],
        take_apart: Callable[[Rows], None],
        means: Means,
        on_none: str,
        defers: bool,
        is_batched: bool,
    ) -> None:
        """`transform` takes a record and its key. `defers` is for deferred images."""
        self._defers = defers
        self._is_batched = is_batched
        self._transform = transform
        self.take_apart = take_apart
        self.means = means
        self._on_none = on_none

    def work(self, rows: Rows) -> Work:
        self.take_apart(rows)
        records = rows.columns
        keys = self.means.keys(rows, Draw.TRANSFORM).tolist()
        defers = self._defers or holds_deferred(records)
        has_images = defers
        if defers:
            install_wrappers()

        def apply(row: int) -> object:
            nonlocal has_images
            with Scope(defers) as scope:
                records[row] = self._transform(records[row], keys[row])
            if scope.defers:
                has_images = True
            return records[row]

        errors = yield UserCalls(rows.count, apply, make_rows=True)
        rows.reject(errors, self.means.skips)
        if has_images:
            yield from render_records(rows, self.means, self._is_batched)
        for row, record in enumerate(rows.columns if self._on_none else ()):
            if record is None:
                cause = f"the transform returned None for this record. {self._on_none}"
                raise TypeError(f"{rows.describe(row)}: {cause}")


class ColumnMap:
    """Does to a whole column what a `vision.Decode` would do to each record."""

    name = "decode"

    def __init__(
        self, mapper: Decode, by_record: RecordMap, stored_keys: Mapping[Any, str], collates: bool
    ) -> None:
        """`collates` says that the records would become a batch in the default way."""
        field = self._field = mapper.field
        key = stored_keys.get(field, field)
        decoder = ImageDecoder(mapper.image, f"field {field!r}", key)
        self._decoded = Decoded(field, decoder, decoder.as_batch)
        self._by_record, self._collates = by_record, collates

    def work(self, rows: Rows) -> Work:
        field, means = self._field, self._by_record.means
        is_there = isinstance(rows.columns, dict | tuple) and nested.has(rows.columns, field)
        column = nested.get(rows.columns, field) if is_there else None
        if isinstance(column, dict):  # Hugging Face's bytes and path
            column = column.get("bytes")
        if not isinstance(column, BytesColumn):
            yield from self._by_record.work(rows)
            return
        encoded, rows.columns = rows.columns, nested.updated(rows.columns, {field: column})
        yield from await_room(rows, [self._decoded])
        keys = partial(means.keys, rows, Draw.TRANSFORM)
        is_batch = self._collates and is_collated(rows.columns)
        yield from decode_column(rows, self._decoded, keys, means, is_batch)
        if is_batch and isinstance(self._decoded.of(rows.columns), dict | tuple):
            finish_batch(rows, self._decoded)
        elif not (is_batch and is_collated(rows.columns)):
            self._by_record.take_apart(rows)
            rows.taken_from = encoded


class BatchMap:
    """Runs a `batch_transform`."""

    name = "transform"

    def __init__(self, transform: Callable[..., Any], means: Means, rank: int, least: int) -> None:
        """A batch of fewer than `least` slots is never handed over."""
        self._transform = Seeded(transform)
        self._means = means
        self._rank = rank
        self._least = least

    def work(self, rows: Rows) -> None:
        if not rows.is_wanted or rows.slots < self._least:
            return
        try:
            rows.columns = self._transform(rows.columns, self._means.batch_key(rows, self._rank))
            if rows.columns is None:
                raise TypeError("batch_transform returned None, and must return the batch")
        except Exception as error:
            rows.error = located(error, "transforming the batch that starts at", rows.describe(0))
