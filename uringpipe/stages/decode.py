"""The stage that decodes columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol, runtime_checkable

from uringpipe.arrays import Ints
from uringpipe.columns import nested
from uringpipe.engine.tools import Encoded, Tools
from uringpipe.errors import ParseError
from uringpipe.plan.keys import Draw, Words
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
    """A column that a decoder replaces. With a tuple of names, it takes and gives a tuple."""

    name: nested.Name | tuple[nested.Name, ...]
    decoder: Decoder
    as_batch: Callable[[Any], Any] | None = None  # the last step, if the columns stay whole

    def of(self, columns: Any) -> Any:
        if isinstance(self.name, tuple):
            return tuple(nested.get(columns, name) for name in self.name)
        return nested.get(columns, self.name)

    def put_in(self, columns: Any, decoded: Any) -> Any:
        if isinstance(self.name, tuple):
            return nested.updated(columns, dict(zip(self.name, decoded, strict=True)))
        return nested.updated(columns, {self.name: decoded})

    @cached_property
    def sizes(self) -> Callable[[Any], Ints] | None:
        return self.decoder.sizes if isinstance(self.decoder, SizingDecoder) else None


def await_room(rows: Rows, fields: Sequence[Decoded]) -> Work:
    """It comes before any of the fields is decoded, as rows that are cut off start afresh."""
    sizes = [field.sizes(field.of(rows.columns)) for field in fields if field.sizes]
    if sizes:
        yield RowSizes(sum(sizes[1:], sizes[0]))


def decode_column(
    rows: Rows, field: Decoded, keys: Callable[[], Words], means: Means, is_batch: bool = False
) -> Work:
    encoded = Encoded(field.of(rows.columns), keys, rows.files, is_batch)
    result, errors = yield from field.decoder.decode(encoded, means.tools)
    rows.columns = field.put_in(rows.columns, result)
    rows.reject(errors, means.skips)


def finish_batch(rows: Rows, field: Decoded) -> None:
    if field.as_batch:
        try:
            rows.columns = field.put_in(rows.columns, field.as_batch(field.of(rows.columns)))
        except ParseError as error:
            raise ParseError(f"{rows.origins.describe(0)}: {error}") from None


@dataclass(frozen=True)
class Decoding:
    fields: Sequence[Decoded]
    means: Means
    stays_whole: bool  # whether the columns are handed over as a batch, and not taken apart
    name = "decode"

    def work(self, rows: Rows) -> Work:
        yield from await_room(rows, self.fields)
        keys = partial(self.means.keys, rows, Draw.IMAGE)
        for field in self.fields:
            yield from decode_column(rows, field, keys, self.means, self.stays_whole)
        for field in self.fields if self.stays_whole else ():
            finish_batch(rows, field)
