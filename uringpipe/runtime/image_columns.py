"""Decodes the image columns of a batch, an image at a time on the pipe's threads."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from uringpipe.columns import BytesColumn, Ragged
from uringpipe.engine.fields import Field
from uringpipe.errors import ParseError
from uringpipe.plan.keys import Draw, hashed, uniform
from uringpipe.runtime.context import Context
from uringpipe.runtime.rows import Rows, Work
from uringpipe.vision import geometry
from uringpipe.vision.render import known_shape, render


class _Column:
    """One image field of one batch. `view` counts the earlier fields with the same stored key."""

    def __init__(self, field: Field, view: int, rows: Rows, context: Context) -> None:
        assert field.image is not None
        self._field, self._feature = field, field.image
        self._levels: list[torch.Tensor] = []
        column = rows.columns[field.name]
        self.rows = np.arange(rows.count)
        while isinstance(column, Ragged):
            self._levels.append(column.offsets)
            self.rows = np.repeat(self.rows, column.lengths.numpy())
            column = column.values
        self._encoded: BytesColumn = column
        # An image and its mask draw the same numbers, and two views of one image draw their own.
        keys = hashed(context.record_keys(rows, Draw.IMAGE), view)
        self._draws = uniform(hashed(keys[:, None], np.arange(geometry.DRAWS)))
        shape = known_shape(self._feature)
        self._batch = context.pool.empty((len(column), *shape), torch.uint8) if shape else None
        self._arrays: Any = [None] * len(column) if self._batch is None else self._batch.numpy()

    def decode(self, item: int) -> None:
        draws = self._draws[self.rows[item]].tolist()
        try:
            if self._batch is None:
                self._arrays[item] = render(self._encoded.view(item), self._feature, draws)
            else:
                render(self._encoded.view(item), self._feature, draws, self._arrays[item])
        except ParseError as error:
            raise ParseError(f"key {self._field.key!r}: {error}") from error.__cause__

    def result(self) -> Any:
        column: Any = self._batch
        if column is None:
            column = [None if array is None else torch.from_numpy(array) for array in self._arrays]
        for offsets in reversed(self._levels):
            column = Ragged(column, offsets)
        return column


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
            views.append((field, seen[field.key]))
            seen[field.key] += 1

    def decode(rows: Rows, context: Context) -> Work:
        options = context.options
        for field, view in views:
            column = _Column(field, view, rows, context)
            errors = yield len(column.rows), column.decode
            rows.columns[field.name] = column.result()
            first_errors = {int(column.rows[i]): errors[i] for i in sorted(errors, reverse=True)}
            rows.reject(first_errors, context.skips)
            whole_batch = options.batch_size and not (options.transform or options.collate)
            if whole_batch and field.image and field.image.size and not known_shape(field.image):
                rows.columns[field.name] = _stack_unchanged(rows.columns[field.name], field, rows)

    return decode if views else None
