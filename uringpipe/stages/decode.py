"""The stage that decodes columns, and the choice of a decoder for each."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch

from uringpipe.columns import Flat, nested
from uringpipe.engine.fields import Field
from uringpipe.engine.tools import Tools
from uringpipe.errors import ParseError
from uringpipe.plan.keys import Draw, Words, hashed
from uringpipe.stages.rows import Rows
from uringpipe.stages.stage import Means
from uringpipe.vision.alignment import aligned
from uringpipe.vision.decoder import Encoded, ImageDecoder
from uringpipe.vision.render import known_shape
from uringpipe.work import Work


class Decoder(Protocol):
    def decode(self, encoded: Encoded, tools: Tools) -> Work:
        """Returns the decoded column, and the first error of each row that has one."""


@dataclass(frozen=True)
class Decoded:
    """A column that a decoder replaces."""

    name: nested.Name
    decoder: Decoder
    view: int = 0  # columns with the same number get the same draws, as an image and its mask must
    stacks: bool = False  # a batch is one tensor, though its shape is known only once it is decoded


def decoded_fields(fields: Iterable[Field]) -> list[Decoded]:
    """Each kind of spec that needs a decoder is named here."""
    views: Counter[str] = Counter()
    decoded, fields = [], list(fields)
    images = aligned({field.name: field.image for field in fields if field.image})
    for field in fields:
        if image := images.get(field.name):
            decoder = ImageDecoder(image, f"key {field.key!r}", field.key)
            stacks = bool(image.size) and not known_shape(image)
            decoded.append(Decoded(field.name, decoder, views[field.key], stacks))
            views[field.key] += 1
    return decoded


def decode_column(
    rows: Rows, name: nested.Name, decoder: Decoder, keys: Words, means: Means
) -> Work:
    encoded = Encoded(nested.get(rows.columns, name), keys, rows.files)
    column, errors = yield from decoder.decode(encoded, means.tools)
    rows.columns = nested.updated(rows.columns, {name: column})
    rows.reject(errors, means.skips)


def _stack(rows: Rows, name: nested.Name) -> None:
    flat = Flat.of(nested.get(rows.columns, name))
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

    def work(self, rows: Rows) -> Work:
        for field in self.fields:
            keys = hashed(self.means.keys(rows, Draw.IMAGE), field.view)
            yield from decode_column(rows, field.name, field.decoder, keys, self.means)
        for field in self.fields:
            if field.stacks and self.stays_whole:
                _stack(rows, field.name)
