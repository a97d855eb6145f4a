"""Turns a column of encoded images into a column of pixels, on native threads where it can.

JPEGs go to the renderer. PNGs that are wanted as they are stored are decoded many in one call.
`render` takes each image that is left, and says what is wrong with a damaged one. A feature
with a recipe takes the way in recipes/columns.py.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from uringpipe.arrays import Ints
from uringpipe.columns import BytesColumn, Flat, take
from uringpipe.engine import jpeg, views
from uringpipe.engine.png import Headers, may_be_png
from uringpipe.engine.tools import Encoded, Tools
from uringpipe.errors import ParseError
from uringpipe.features import ImageFeature
from uringpipe.plan.keys import Words, hashed
from uringpipe.vision import png
from uringpipe.vision.entry_points import PointFiles
from uringpipe.vision.opencv import require_vision
from uringpipe.vision.recipes import Recipe, recipe_of
from uringpipe.vision.recipes.columns import Rendering
from uringpipe.vision.recipes.masks import images_beside
from uringpipe.vision.render import known_shape, render
from uringpipe.work import Work


def check_features(features: Mapping[Any, ImageFeature]) -> None:
    """Raises and warns now, of what would otherwise show only in a pass, or in each worker."""
    if features:
        require_vision()
        images_beside(features)


@dataclass(frozen=True)
class ImageDecoder:
    """Serves one pass. The result is a tensor if the feature fixes a shape, and else a list."""

    feature: ImageFeature
    label: str  # names the column in errors
    stored_key: Any = None  # under which entry points into its JPEGs may be cached
    by_numpy: bool = False  # whether a key seeds a NumPy generator, as a transform's does
    empty_is_zeros: bool = False

    @cached_property
    def recipe(self) -> Recipe | None:
        return None if self.feature.transform is None else recipe_of(self.feature)

    @cached_property
    def _point_files(self) -> PointFiles | None:
        crops = (self.feature.crop or self.recipe) and isinstance(self.stored_key, str)
        return PointFiles(self.stored_key) if crops else None

    def _points(self, encoded: Encoded, rows: Ints) -> Any:
        if not (self._point_files and (found := encoded.files())):
            return None
        return self._point_files.of(found[0][rows], found[1])

    def decode(self, encoded: Encoded, tools: Tools) -> Work:
        """Returns the decoded column, and the first error of each row that has one."""
        if self.recipe:
            (column,), errors = yield from self._decode_views(
                encoded, [(self, encoded.keys())], tools
            )
            return column, errors
        flat = Flat.of(encoded.column)
        shape = known_shape(self.feature)
        block = tools.pool.empty_bytes((len(flat.values), *shape)) if shape else None
        keys, points = encoded.keys()[flat.rows], self._points(encoded, flat.rows)
        order = jpeg.ImageOrder(self.feature, flat.values, keys, self.by_numpy, block, points)
        arrays: list[Any] = [None] * len(flat.values)
        left = yield from self._jpegs(order, arrays, tools)
        left = yield from self._pngs(order, left, arrays, tools)
        errors = yield from self._others(order, left, arrays)
        if block is not None:
            return flat.column(torch.from_numpy(block)), flat.by_row(errors)
        images = [None if array is None else torch.from_numpy(array) for array in arrays]
        return flat.column(images), flat.by_row(errors)

    def _decode_views(
        self, encoded: Encoded, others: Sequence[tuple["ImageDecoder", Words]], tools: Tools
    ) -> Work:
        """As `decode`, with a column for each of these decoders and its keys. All have recipes."""
        flat = Flat.of(encoded.column)
        rendering = Rendering(flat.values, self.label, tools)
        for decoder, keys in others:
            assert decoder.recipe
            rendering.add_view(decoder.recipe, views.keys_of(keys, self.by_numpy)[flat.rows])
        points = self._points(encoded, flat.rows)
        columns, errors = yield from rendering.work(points, self.empty_is_zeros)
        return list(map(flat.column, columns)), flat.by_row(errors)

    # Each of these fills `order.pixels`, or without those `arrays`, and returns what is left.

    def _jpegs(self, order: jpeg.ImageOrder, arrays: list[Any], tools: Tools) -> Work:
        if not jpeg.AVAILABLE or may_be_png(order.images).all():
            return list(range(len(arrays)))
        job = jpeg.FeatureJob(tools.renderer(), order)
        left = yield from job.finish(tools.clock)
        if order.pixels is None:
            arrays[:] = job.take_images()
        return left

    def _are_as_stored(self, images: BytesColumn) -> tuple[Headers, Any]:
        feature, headers = self.feature, Headers(images)
        fits = png.stored_as(headers, feature.mode)
        return headers, fits & (headers.sizes == feature.size).all(axis=1) if feature.size else fits

    def _pngs(
        self, order: jpeg.ImageOrder, left: list[int], arrays: list[Any], tools: Tools
    ) -> Work:
        feature, planar, numbers = self.feature, self.feature.layout == "chw", np.array(left)
        if not left or feature.resize or feature.flip or feature.crop == "random_resized":
            return left
        headers, fits = self._are_as_stored(take(order.images, numbers))
        if not len(chosen := numbers[fits]):
            return left
        if not fits.all():
            headers = Headers(take(order.images, chosen))
        images: Any = order.pixels
        if images is None:
            images = png.empty_images(headers, planar)
            for number, image in zip(chosen.tolist(), images, strict=True):
                arrays[number] = image
        elif len(chosen) < len(images):
            images = [images[number] for number in chosen.tolist()]
        unsound = yield from png.decode_into(headers, planar, images, tools.pool)
        return [*numbers[~fits].tolist(), *chosen[unsound].tolist()]

    def _others(self, order: jpeg.ImageOrder, left: list[int], arrays: list[Any]) -> Work:
        """Returns the errors, by image."""
        empty = [n for n in left if self.empty_is_zeros and not order.images.view(n)]
        left = sorted({*left} - {*empty})

        def decode_one(turn: int) -> None:
            number = left[turn]
            draws = jpeg.draws_of(int(order.keys[number]), self.by_numpy)
            out = None if order.pixels is None else order.pixels[number]
            try:
                arrays[number] = render(order.images.view(number), self.feature, draws, out)
            except ParseError as error:
                raise ParseError(f"{self.label}: {error}") from error.__cause__

        errors = {left[turn]: error for turn, error in (yield len(left), decode_one).items()}
        if empty and order.pixels is not None:
            order.pixels[empty] = 0
        elif empty:
            cause = "an empty value gives zeros only if the ImageFeature fixes a size and a mode"
            errors[empty[0]] = ParseError(f"{self.label}: {cause}")
        return errors


@dataclass(frozen=True)
class ViewsDecoder:
    """Decodes each image once for several recipes, each of which has the number of its draws."""

    views: Sequence[tuple[ImageDecoder, int]]

    def decode(self, encoded: Encoded, tools: Tools) -> Work:
        keys = encoded.keys()
        keyed = [(decoder, hashed(keys, number)) for decoder, number in self.views]
        return self.views[0][0]._decode_views(encoded, keyed, tools)
