"""The stage that decodes columns, and the choice of a decoder for each."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from uringpipe.columns import Flat, nested
from uringpipe.engine.fields import Field
from uringpipe.engine.tools import Tools
from uringpipe.errors import ParseError
from uringpipe.features import ImageFeature
from uringpipe.plan.keys import Draw, Words, hashed
from uringpipe.stages.rows import Rows
from uringpipe.stages.stage import Means
from uringpipe.vision.alignment import aligned
from uringpipe.vision.decoder import Encoded, ImageDecoder
from uringpipe.vision.recipes.masks import images_beside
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
    stored: Hashable = None  # columns that have the same are views of one image, decoded once


def _view_numbers(fields: Sequence[Field], images: Mapping[Any, ImageFeature]) -> dict[str, int]:
    """The fields of one key draw their own numbers, and a recipe's mask draws its image's."""
    numbers: dict[Any, int] = {}
    seen: Counter[Hashable] = Counter()
    beside = images_beside(images)
    for field in sorted(fields, key=lambda field: field.name in beside):
        partners = tuple(beside.get(field.name, ()))
        turn = seen[field.key, partners]
        numbers[field.name] = numbers[partners[turn % len(partners)]] if partners else turn
        seen[field.key, partners] += 1
    return numbers


def decoded_fields(fields: Iterable[Field]) -> list[Decoded]:
    """Each kind of spec that needs a decoder is named here."""
    fields = [field for field in fields if field.image]
    images = aligned({field.name: field.image for field in fields if field.image})
    decoded, numbers = [], _view_numbers(fields, images)
    for field in fields:
        decoder = ImageDecoder(image := images[field.name], f"key {field.key!r}", field.key)
        if recipe := decoder.recipe:
            stacks = bool(recipe.size) and recipe.is_mask
            stored: Hashable = field.key, field.varying, field.sequence, recipe.is_mask
        else:
            stacks, stored = bool(image.size) and not known_shape(image), None
        decoded.append(Decoded(field.name, decoder, numbers[field.name], stacks, stored))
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

    def _decode_views(self, rows: Rows, fields: list[Decoded]) -> Work:
        keys, first = self.means.keys(rows, Draw.IMAGE), fields[0]
        views: list[Any] = [(field.decoder, hashed(keys, field.view)) for field in fields]
        encoded = Encoded(nested.get(rows.columns, first.name), keys, rows.files)
        columns, errors = yield from views[0][0].decode_views(encoded, views, self.means.tools)
        names = (field.name for field in fields)
        rows.columns = nested.updated(rows.columns, dict(zip(names, columns, strict=True)))
        rows.reject(errors, self.means.skips)

    def work(self, rows: Rows) -> Work:
        for field in self.fields:
            if field.stored is None:
                keys = hashed(self.means.keys(rows, Draw.IMAGE), field.view)
                yield from decode_column(rows, field.name, field.decoder, keys, self.means)
            elif field is (views := [f for f in self.fields if f.stored == field.stored])[0]:
                yield from self._decode_views(rows, views)
        for field in self.fields:
            if field.stacks and self.stays_whole:
                _stack(rows, field.name)
