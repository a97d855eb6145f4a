"""The stage that decodes columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol, runtime_checkable

import torch

from uringpipe.arrays import Ints
from uringpipe.columns import Flat, nested
from uringpipe.engine.tools import Encoded, Tools
from uringpipe.errors import ParseError
from uringpipe.plan.keys import Draw, Words, hashed
from uringpipe.stages.rows import Rows
from uringpipe.stages.stage import Means
from uringpipe.work import RowSizes, Work


class Decoder(Protocol):
    def decode(self, encoded: Encoded, tools: Tools) -> Work:
        """Returns the decoded column, and the first error of each row that has one."""


@runtime_checkable
class SizingDecoder(Protocol):
    """A decoder that can tell what it will make, so that the executor first finds room for that."""

    def sizes(self, column: Any) -> Ints:
        """The bytes of each row once it is decoded, or a number that grows as they do."""


@dataclass(frozen=True)
class Decoded:
    """A column that a decoder replaces."""

    name: nested.Name
    decoder: Decoder
    # Columns with the same number get the same draws, as an image and its mask must. With None, the
    # decoder numbers the views itself, and returns a column for `name` and each of the `others`.
    view: int | None = 0
    others: Sequence[nested.Name] = ()
    stacks: Sequence[nested.Name] = ()  # one tensor in a batch, of a shape that only decoding tells

    @cached_property
    def sizes(self) -> Callable[[Any], Ints] | None:
        return self.decoder.sizes if isinstance(self.decoder, SizingDecoder) else None


def await_room(rows: Rows, fields: Sequence[Decoded]) -> Work:
    """It comes before any of the fields is decoded, as rows that are cut off start afresh."""
    sizes = [field.sizes(nested.get(rows.columns, field.name)) for field in fields if field.sizes]
    if sizes:
        yield RowSizes(sum(sizes[1:], sizes[0]))


def decode_column(rows: Rows, field: Decoded, keys: Callable[[], Words], means: Means) -> Work:
    encoded = Encoded(nested.get(rows.columns, field.name), keys, rows.files)
    result, errors = yield from field.decoder.decode(encoded, means.tools)
    columns = zip(
        (field.name, *field.others), result if field.view is None else [result], strict=True
    )
    rows.columns = nested.updated(rows.columns, dict(columns))
    rows.reject(errors, means.skips)


def _stack(rows: Rows, name: nested.Name) -> None:
    flat = Flat.of(nested.get(rows.columns, name))
    if isinstance(flat.values, torch.Tensor):
        return
    kinds = sorted({f"{image.dtype} {tuple(image.shape)}" for image in flat.values})
    if len(kinds) > 1:
        raise ParseError(
            f"{rows.origins.describe(0)}: feature {name!r}: the batch that starts here holds "
            f"{kinds[0]} and {kinds[-1]} images, which can't be stacked; use mode='rgb' or 'gray'"
        )
    if kinds:
        rows.columns = nested.updated(rows.columns, {name: flat.column(torch.stack(flat.values))})


@dataclass(frozen=True)
class Decoding:
    fields: Sequence[Decoded]
    means: Means
    stays_whole: bool  # whether the columns are handed over as a batch, and not taken apart
    name = "decode"

    def _keys(self, rows: Rows, view: int | None) -> Words:
        keys = self.means.keys(rows, Draw.IMAGE)
        return keys if view is None else hashed(keys, view)

    def work(self, rows: Rows) -> Work:
        yield from await_room(rows, self.fields)
        for field in self.fields:
            yield from decode_column(rows, field, partial(self._keys, rows, field.view), self.means)
        for field in self.fields if self.stays_whole else ():
            for name in field.stacks:
                _stack(rows, name)
