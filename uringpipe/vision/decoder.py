"""Turns columns of stored images into columns of pixels.

Features that have a native program cost no Python for an image: the renderer's threads run the
program. For the others the user's code runs on deferred images, and the renderer then carries out
what that listed. Views of one image are decoded once for all.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import torch

from uringpipe.arrays import Ints
from uringpipe.columns import Flat, lengths_of, nested
from uringpipe.engine.jpeg import MAX_PIXELS
from uringpipe.engine.png import Headers
from uringpipe.engine.tools import Encoded, Tools
from uringpipe.errors import ParseError
from uringpipe.features import ImageFeature
from uringpipe.plan.keys import hashed
from uringpipe.vision import pillow, recipe
from uringpipe.vision.by_code import by_code, left_deferred
from uringpipe.vision.by_programs import by_programs, of_other_sizes
from uringpipe.vision.column import Errors, ImageColumn
from uringpipe.vision.entry_points import PointFiles
from uringpipe.vision.masks import View, check_features, may_draw_apart
from uringpipe.vision.recipes.segments import Segment
from uringpipe.vision.stored_images import StoredImages
from uringpipe.work import Work

__all__ = ["ImageDecoder", "ViewsDecoder", "as_default_collate", "check_features"]

_AS_STORED = (ImageFeature(mode="rgb"), ImageFeature(mode="gray"))


def as_default_collate(column: Any) -> Any:
    if isinstance(column, dict):
        return nested.rebuilt(column, map(as_default_collate, column.values()))
    if not isinstance(column, tuple):
        return column
    parts = list(map(as_default_collate, column))
    return parts if type(column) is tuple else nested.rebuilt(column, parts)


@dataclass(frozen=True)
class ViewsDecoder:
    """Decodes all the images of a stage. It takes and gives a tuple of a column for each view."""

    views: Sequence[View]
    labels: Sequence[str]  # that name their columns in errors
    cache_keys: Sequence[Any] = ()  # under which entry points into their JPEGs may be cached
    empty_is_zeros: bool = False
    deferred: Collection[Any] = ()  # the views that are left as deferred tensors

    @property
    def defers(self) -> bool:
        return bool(self.deferred) or any(each.feature.layout == "pillow" for each in self.views)

    def for_one_pass(self, deferred: Collection[Any] = ()) -> "ViewsDecoder":
        """One that looks for entry points anew, and defers those of the views that it can."""
        wanted = [view for view in self.views if view.name in deferred]
        plain = [v.name for v in wanted if replace(v.feature, key=None, raw=None) in _AS_STORED]
        return replace(self, deferred=plain)

    @cached_property
    def _point_files(self) -> list[PointFiles | None]:
        keys = self.cache_keys or [None] * len(self.views)
        features = [view.feature for view in self.views]
        return [
            PointFiles(key)
            if isinstance(key, str) and (each.crop or each.transform is not None or self.defers)
            else None
            for key, each in zip(keys, features, strict=True)
        ]

    @cached_property
    def _joint(self) -> set[Hashable]:
        """The code whose images must go through it in one call, if it runs in Python.

        Masks must, and so must images of which some may have no deferred form.
        """
        counts = Counter(map(_code_of, self.views))
        stored = (view for view in self.views if view.feature.mode == "unchanged")
        return {_code_of(view) for view in stored if counts[_code_of(view)] > 1}

    @cached_property
    def _pairs(self) -> list[tuple[View, View]]:
        return [pair for pair in combinations(self.views, 2) if may_draw_apart(*pair)]

    def _segments(self) -> list[Segment | None]:
        """Views that must move alike all have a program, or none has."""
        features = {view.name: view.feature for view in self.views}
        found = {v.name: recipe.native(v.feature, features.get(v.image)) for v in self.views}
        for one, other in self._pairs:
            if not (found[one.name] and found[other.name]):
                found[one.name] = found[other.name] = None
        in_python = {_code_of(view) for view in self.views if not found[view.name]} & self._joint
        return [None if _code_of(view) in in_python else found[view.name] for view in self.views]

    def _columns(self, encoded: Encoded) -> list[ImageColumn]:
        columns: list[ImageColumn] = []
        features = {view.name: view.feature for view in self.views}
        record_keys = None
        for place, (view, segment) in enumerate(zip(self.views, self._segments(), strict=True)):
            flat = Flat.of(encoded.column[place])
            points = None
            if (point_files := self._point_files[place]) and (found := encoded.files()):
                points = point_files.of(found[0][flat.rows], found[1])
            sources = StoredImages(flat.values, view.feature, self.labels[place], points)
            keys = np.zeros(len(sources), np.uint64)
            if view.feature.transform is not None or view.feature.crop or view.feature.flip:
                record_keys = encoded.keys() if record_keys is None else record_keys
                keys = hashed(record_keys, view.number)[flat.rows]
                keys = recipe.own_keys(features.get(view.image, view.feature), keys)
            empty = sources.empty() if self.empty_is_zeros else set()
            is_paired = any(view is each for pair in self._pairs for each in pair)
            columns.append(ImageColumn(view, flat, sources, keys, segment, empty, is_paired))
        return columns

    def _groups(self, columns: list[ImageColumn]) -> dict[tuple[Any, ...], list[ImageColumn]]:
        """The columns that are decoded together, after the way in which they are."""
        groups: dict[tuple[Any, ...], list[ImageColumn]] = {}
        for column in columns:
            view, feature = column.view, column.feature
            group: tuple[Any, ...] = ("programs", view.stored, column.sources.colours, feature.raw)
            if feature.layout == "pillow" or view.name in self.deferred:
                group = ("opened", view.name)
            elif not column.segment:
                if _code_of(view) in self._joint:
                    group = ("together", _code_of(view))
                else:
                    group = ("apart", view.stored, feature.mode, feature.raw)
            elif column.sources.is_rough:
                group = ("programs", view.name)
            groups.setdefault(group, []).append(column)
        return groups

    def decode(self, encoded: Encoded, tools: Tools) -> Work:
        columns = self._columns(encoded)
        errors: Errors = {}
        for (way, *_), group in self._groups(columns).items():
            if way == "programs":
                found = yield from by_programs(group, tools)
            elif way == "opened":
                found = yield from left_deferred(group[0], group[0].view.name in self.deferred)
            else:
                found = yield from by_code(group, way == "together", encoded.is_batch, tools)
            errors = group[0].flat.by_row(found) | errors
        by_name = {column.view.name: column for column in columns}
        for mask in columns:
            if mask.view.image is not None and mask.segment:
                errors = mask.flat.by_row(of_other_sizes(mask, by_name[mask.view.image])) | errors
        return tuple(column.flat.column(column.values) for column in columns), errors

    def as_batch(self, columns: Sequence[Any]) -> tuple[Any, ...]:
        """The decoded columns, less any rows that were skipped, as the user gets them."""
        batch = []
        for view, segment, column in zip(self.views, self._segments(), columns, strict=True):
            if isinstance(column, dict | tuple):
                column = as_default_collate(column)
            elif segment and segment.size and isinstance((flat := Flat.of(column)).values, list):
                column = flat.column(_stacked(flat.values, view.name))
            batch.append(column)
        return tuple(batch)

    def sizes(self, columns: Sequence[Any]) -> Ints:
        """The bytes of each row once it is decoded, or of its images as they are stored."""
        total = np.zeros(len(columns[0]), np.int64)
        for view, segment, column in zip(self.views, self._segments(), columns, strict=True):
            flat = Flat.of(column)
            sizes: Any = 0
            if segment and segment.size:
                sizes = np.prod(segment.size) * segment.values.channels
                sizes *= segment.values.dtype.itemsize
            elif view.feature.raw is None:
                headers = Headers(flat.values)
                for number in np.flatnonzero(headers.sizes[:, 0] == 0).tolist():
                    headers.sizes[number] = pillow.size_of(flat.values.view(number)) or 0
                pixels = np.minimum(headers.sizes.prod(axis=1), MAX_PIXELS)
                sizes = pixels * np.maximum(headers.channels * headers.sample_bytes, 3)
                sizes = np.where(pixels, sizes, lengths_of(flat.values))  # as for a TIFF
            np.add.at(total, flat.rows, sizes)
        return total


def _code_of(view: View) -> Hashable:
    return id(view.feature.transform), view.number


def _stacked(images: list[torch.Tensor], name: Any) -> Any:
    kinds = sorted({f"{image.dtype} {tuple(image.shape)}" for image in images})
    if len(kinds) > 1:
        raise ParseError(
            f"feature {name!r}: the batch that starts here holds {kinds[0]} and {kinds[-1]} "
            "images, which can't be stacked; use mode='rgb' or 'gray'"
        )
    return torch.from_numpy(np.stack([image.numpy() for image in images])) if images else images


class ImageDecoder:
    """The same for one feature, which takes and gives one column."""

    def __init__(self, feature: ImageFeature, label: str, cache_key: Any = None) -> None:
        self._decoder = ViewsDecoder([View("", feature, "")], [label], [cache_key])

    def as_batch(self, column: Any) -> Any:
        return self._decoder.as_batch([column])[0]

    def sizes(self, column: Any) -> Ints:
        return self._decoder.sizes([column])

    def decode(self, encoded: Encoded, tools: Tools) -> Work:
        each = replace(encoded, column=[encoded.column])
        (column,), errors = yield from self._decoder.decode(each, tools)
        return column, errors
