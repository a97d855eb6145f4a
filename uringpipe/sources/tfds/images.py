"""Holds the images of a leaf to the size, the channels and the dtype that it declares."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from uringpipe.arrays import Ints
from uringpipe.columns import BytesColumn, Flat, bytes_over
from uringpipe.engine.png import Headers
from uringpipe.engine.tools import Encoded, Tools
from uringpipe.errors import ParseError
from uringpipe.features import ImageFeature
from uringpipe.sources.tfds.conversion import convert, is_colour_png
from uringpipe.sources.tfds.leaves import Leaf
from uringpipe.vision import png
from uringpipe.vision.decoder import ImageDecoder
from uringpipe.work import Work


def _wrong_sizes(sizes: Ints, leaf: Leaf) -> dict[int, Exception]:
    """An image that wasn't measured has zeros, and passes."""
    declared = np.array(leaf.shape[:2])
    wrong = ((sizes != declared) & (declared >= 0) & (sizes > 0)).any(axis=1)
    return {
        item: ParseError(
            f"key {leaf.name!r} holds an image {sizes[item, 0]} high and {sizes[item, 1]} wide, "
            f"but its declared shape is {leaf.shape}; the spec ImageFeature() decodes any size"
        )
        for item in np.flatnonzero(wrong).tolist()
    }


def _is_as_declared(headers: Headers, leaf: Leaf) -> bool:
    channels = 4 if leaf.dtype == torch.float32 else leaf.shape[2]
    fitting = headers.sample_bytes == (2 if leaf.dtype == torch.uint16 else 1)
    fitting &= (headers.channels == channels) | (channels < 0)
    return bool((png.stored_as(headers, "unchanged") & ~headers.is_indexed & fitting).all())


def _suits_a_feature(values: BytesColumn, leaf: Leaf) -> bool:
    """Whether an ImageFeature converts these images as TensorFlow does."""
    if leaf.dtype != torch.uint8 or leaf.shape[2] not in (1, 3):
        return False
    return leaf.shape[2] == 3 or not any(map(is_colour_png, values._views()))


@dataclass(frozen=True)
class LeafDecoder:
    """The images become one tensor if the leaf's shape is whole, and otherwise a list."""

    leaf: Leaf
    label: str

    def decode(self, encoded: Encoded, tools: Tools) -> Work:
        flat = Flat.of(encoded.column)
        values: BytesColumn = flat.values
        headers = Headers(values)
        if refused := _wrong_sizes(headers.sizes, self.leaf):  # emptied, so they take no memory
            ends = values._ends.copy()
            ends[list(refused)] = values._starts[list(refused)]
            values = bytes_over(values._data, values._starts, ends)
            headers = Headers(values)
        each = replace(encoded, column=values, keys=lambda: encoded.keys()[flat.rows])
        if _is_as_declared(headers, self.leaf):
            images, errors = yield from self._as_stored(each, headers, tools)
        elif _suits_a_feature(values, self.leaf):
            images, errors = yield from self._converted(each, headers, tools)
        else:
            images = [None] * len(values)
            errors = yield len(images), lambda number: self._rare(values, images, number)
        if isinstance(images, list):
            images, errors = self._checked(images, errors, tools)
        return flat.column(images), flat.by_row(errors | refused)

    def _block(self, count: int, tools: Tools) -> torch.Tensor | None:
        (height, width, channels), dtype = self.leaf.shape, self.leaf.dtype
        assert isinstance(dtype, torch.dtype)
        is_whole = -1 not in self.leaf.shape
        return tools.pool.empty((count, channels, height, width), dtype) if is_whole else None

    def _as_stored(self, each: Encoded, headers: Headers, tools: Tools) -> Work:
        """A float is stored as the four channels of a pixel."""
        floats, block = self.leaf.dtype == torch.float32, self._block(len(each.column), tools)
        if block is not None:
            unsound = yield from png.decode_into(headers, not floats, block.numpy(), tools.pool)
            if not unsound:
                return block, {}
        feature = ImageFeature(mode="unchanged", layout="hwc" if floats else "chw")
        images, errors = yield from ImageDecoder(feature, self.label).decode(each, tools)
        if floats:
            images = [i if i is None else i.view(torch.float32)[None, ..., 0] for i in images]
        return images, errors

    def _converted(self, each: Encoded, headers: Headers, tools: Tools) -> Work:
        height, width, channels = self.leaf.shape
        # An ImageFeature with a size would stretch an image that hasn't been measured.
        is_sized = headers.sizes.all() and 0 < min(height, width) <= max(height, width) <= 2**15
        mode = "rgb" if channels == 3 else "gray"
        # Without `antialias`, a JPEG gives its stored gray, as in TensorFlow.
        feature = ImageFeature((height, width) if is_sized else None, mode=mode, antialias=False)
        return ImageDecoder(feature, self.label).decode(each, tools)

    def _rare(self, values: BytesColumn, images: list[Any], number: int) -> None:
        try:
            images[number] = convert(values[number], self.leaf)
        except ParseError as error:
            raise ParseError(f"{self.label}: {error}") from error.__cause__

    def _checked(
        self, images: list[Any], errors: dict[int, Exception], tools: Tools
    ) -> tuple[Any, dict[int, Exception]]:
        shapes = [(0, 0) if n in errors else image.shape[1:] for n, image in enumerate(images)]
        errors = _wrong_sizes(np.array(shapes, np.int64).reshape(-1, 2), self.leaf) | errors
        if (block := self._block(len(images), tools)) is None:
            return images, errors
        for number, place in enumerate(block.numpy()):
            if number not in errors:
                place[...] = images[number].numpy()
        return block, errors
