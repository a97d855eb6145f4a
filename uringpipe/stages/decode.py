"""Decodes the image columns of a batch: JPEGs on native threads, and the rest on the pipe's."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch

from uringpipe.arrays import Ints
from uringpipe.columns import BytesColumn, Ragged
from uringpipe.engine import jpeg
from uringpipe.engine.fields import Field
from uringpipe.errors import ParseError
from uringpipe.features import ImageFeature
from uringpipe.plan.keys import Draw, Words, hashed
from uringpipe.sources.native import NativeOrigins
from uringpipe.stages.context import Context
from uringpipe.stages.rows import Rows, Work
from uringpipe.vision.entry_points import PointFiles
from uringpipe.vision.mappers import Decode
from uringpipe.vision.render import known_shape, render


class _Images:
    """How one column is decoded in each batch of a pass."""

    def __init__(self, feature: ImageFeature, key: Any, label: str, by_numpy: bool) -> None:
        self.feature, self._key, self._label, self._by_numpy = feature, key, label, by_numpy

    @cached_property
    def _point_files(self) -> PointFiles | None:
        crops = self.feature.crop and isinstance(self._key, str)
        return PointFiles(self._key) if crops else None

    def _points(self, rows: Rows, row_of: Ints) -> Any:
        if not (self._point_files and isinstance(rows.origins, NativeOrigins)):
            return None
        files, real_name = rows.origins.files()
        return self._point_files.of(rows.of_kept(files)[row_of], real_name)

    def _decode(self, order: jpeg.Order, context: Context) -> Work:
        """Returns the images, unless they are in `order.pixels`, and the errors by image."""
        count = len(order.images)
        arrays: list[Any] = [None] * count
        left_over = list(range(count))
        if jpeg.AVAILABLE and count:
            job = context.renderer.submit(order)
            if errors := (yield 1, lambda _: job.wait()):
                raise errors[0]
            left_over = job.left_over()
            arrays = job.take_images() if order.pixels is None else arrays

        def decode_one(turn: int) -> None:
            item = left_over[turn]
            draws = jpeg.draws_of(int(order.keys[item]), self._by_numpy)
            out = None if order.pixels is None else order.pixels[item]
            try:
                arrays[item] = render(order.images.view(item), self.feature, draws, out)
            except ParseError as error:
                raise ParseError(f"{self._label}: {error}") from error.__cause__

        errors = yield len(left_over), decode_one
        return arrays, {left_over[turn]: error for turn, error in errors.items()}

    def decode(self, column: Any, keys: Words, rows: Rows, context: Context) -> Work:
        """Returns the decoded column, and the first error of each row that has one."""
        levels, row_of = [], np.arange(rows.count)
        while isinstance(column, Ragged):
            levels.append(column.offsets)
            row_of = np.repeat(row_of, np.diff(column.offsets.numpy()))
            column = column.values
        shape = known_shape(self.feature)
        pixels = context.pool.empty_bytes((len(column), *shape)) if shape else None
        points = self._points(rows, row_of)
        keys = keys[row_of] if levels else keys
        order = jpeg.Order(self.feature, column, keys, self._by_numpy, pixels, points)
        arrays, errors = yield from self._decode(order, context)
        if pixels is None:
            column = [None if array is None else torch.from_numpy(array) for array in arrays]
        else:
            column = torch.from_numpy(pixels)
        for offsets in reversed(levels):
            column = Ragged(column, offsets)
        return column, {int(row_of[i]): errors[i] for i in sorted(errors, reverse=True)}


def _stack_unchanged(column: Any, field: Field, rows: Rows) -> Any:
    """The channels of mode="unchanged" are known only once the images are decoded."""
    if isinstance(column, Ragged):
        return Ragged(_stack_unchanged(column.values, field, rows), column.offsets)
    kinds = sorted({f"{image.dtype} {tuple(image.shape)}" for image in column})
    if len(kinds) > 1:
        raise ParseError(
            f"{rows.origins.describe(0)}: key {field.key!r}: the batch that starts here holds "
            f"{kinds[0]} and {kinds[-1]} images, which can't be stacked; use mode='rgb' or 'gray'"
        )
    return torch.stack(column) if column else column


def image_decoder(fields: list[Field]) -> Callable[[Rows, Context], Work] | None:
    seen: Counter[str] = Counter()
    views = []
    for field in fields:
        if field.image:
            images = _Images(field.image, field.key, f"key {field.key!r}", by_numpy=False)
            views.append((field, seen[field.key], images))
            seen[field.key] += 1

    def decode(rows: Rows, context: Context) -> Work:
        options = context.options
        for field, view, images in views:
            # An image and its mask draw the same numbers, and two views of an image draw their own.
            keys = hashed(context.record_keys(rows, Draw.IMAGE), view)
            column = rows.columns[field.name]
            rows.columns[field.name], errors = yield from images.decode(column, keys, rows, context)
            rows.reject(errors, context.skips)
            whole_batch = options.batch_size and not (options.transform or options.collate)
            if whole_batch and images.feature.size and not known_shape(images.feature):
                rows.columns[field.name] = _stack_unchanged(rows.columns[field.name], field, rows)

    return decode if views else None


class ColumnDecode:
    """Does to a whole column what a `vision.Decode` would do to each record."""

    def __init__(self, mapper: Decode, stored_keys: Mapping[Any, str]) -> None:
        field = self._field = mapper._field
        self._images = _Images(
            mapper._image, stored_keys.get(field, field), f"field {field!r}", by_numpy=True
        )

    def applies_to(self, columns: Any) -> bool:
        if isinstance(columns, tuple):
            columns = dict(enumerate(columns)) | dict(enumerate(columns, -len(columns)))
        return isinstance(columns, dict) and isinstance(columns.get(self._field), BytesColumn)

    def decode(self, rows: Rows, context: Context) -> Work:
        keys, columns = context.record_keys(rows, Draw.TRANSFORM), rows.columns
        changed: Any = list(columns) if isinstance(columns, tuple) else dict(columns)
        column = changed[self._field]
        changed[self._field], errors = yield from self._images.decode(column, keys, rows, context)
        rows.columns = type(columns)(changed)
        rows.reject(errors, context.skips)
