"""Renders images by recipes: one at a time, or a column on the renderer's threads."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from uringpipe.columns import BytesColumn
from uringpipe.engine import jpeg
from uringpipe.engine.library import ffi, lib
from uringpipe.engine.pool import tensor_over
from uringpipe.engine.program import Compiled
from uringpipe.errors import ParseError

Keys = NDArray[np.uint64]

_STORED = {1: torch.uint8, 2: torch.uint16}  # what a PNG's or a JPEG's samples are, by their bytes


@dataclass(frozen=True)
class View:
    """A recipe's native steps. A mask's `dtype` is whatever it is stored in."""

    program: Compiled
    dtype: torch.dtype

    @property
    def is_mask(self) -> bool:
        return not self.program.pointer.channels

    def shape_of(self, sizes: Any) -> tuple[int, int, int]:
        channels, height, width = sizes.channels, sizes.height, sizes.width
        return (
            (channels, height, width) if self.program.pointer.planar else (height, width, channels)
        )

    @cached_property
    def shape(self) -> tuple[int, int, int] | None:
        """Of every result, if it doesn't depend on the image."""
        return self.shape_of(self.program.pointer) if self.program.pointer.height else None

    def take(self, result: Any, stored: torch.dtype | None = None) -> torch.Tensor:
        dtype = (stored or _STORED[result.sample_bytes]) if self.is_mask else self.dtype
        return tensor_over(jpeg.take_memory(result, dtype.itemsize), dtype, self.shape_of(result))


def keys_of(record_keys: Keys, by_numpy: bool) -> Keys:
    """A recipe's key is the first of the draws that a record's key gives, as an integer."""
    record_keys, keys = np.ascontiguousarray(record_keys), np.empty(len(record_keys), np.uint64)
    pointers = (ffi.from_buffer("uint64_t[]", array) for array in (record_keys, keys))
    lib.up_recipe_keys(jpeg.way_of(by_numpy), len(keys), *pointers)
    return keys


def key_of(first_draw: float) -> int:
    return int(first_draw * 2**53)


def _render(
    views: Sequence[View], keys: Sequence[int], source: Any, raster: Any, stored: torch.dtype | None
) -> list[torch.Tensor] | None:
    words, results = ffi.new("uint64_t[]", keys), ffi.new("up_image_result[]", len(views))
    table = ffi.new(
        "up_image_view[]", [(v.program.pointer, words + n) for n, v in enumerate(views)]
    )
    error = ffi.new("char[]", lib.UP_IMAGE_ERROR_BYTES)
    lib.up_recipe_render(table, len(views), source, len(source), raster, results, error)
    pairs = list(zip(views, results, strict=True))
    images = [view.take(result, stored) for view, result in pairs if result.pixels]
    if results[0].outcome == lib.UP_IMAGE_REFUSED:
        view, result = max(pairs, key=lambda pair: pair[1].refusal)
        size = f"{result.width}x{result.height}"
        raise ParseError(f"{view.program.refusals[result.refusal]}, which is {size} at that step")
    jpeg.check_result(max(results, key=lambda each: each.height * each.width), error)
    return None if results[0].outcome == lib.UP_IMAGE_FOREIGN else images


def render(
    views: Sequence[View], keys: Sequence[int], data: memoryview
) -> list[torch.Tensor] | None:
    """One image, without the GIL. None unless it is a JPEG or a PNG that this build decodes."""
    return _render(views, keys, jpeg.source_of(data), ffi.NULL, None)


def render_pixels(
    views: Sequence[View], keys: Sequence[int], pixels: jpeg.Pixels
) -> list[torch.Tensor]:
    """The same for contiguous [H, W, C] pixels."""
    (height, width, channels), dtype = pixels.shape, pixels.dtype
    if channels * dtype.itemsize > 4 or dtype == np.float16:
        raise ParseError(
            f"target='mask' can't move pixels of {channels} x {dtype}, but only those of at most "
            "four bytes: use vision.Augment"
        )
    source = ffi.from_buffer("uint8_t[]", pixels.view(np.uint8))
    raster = ffi.new(
        "up_raster *", (source, height, width, channels, dtype.itemsize, dtype.kind == "f")
    )
    images = _render(views, keys, source, raster, torch.from_numpy(np.empty(0, dtype)).dtype)
    assert images is not None
    return images


class Job(jpeg.Job):
    """Each view comes with its keys, and a tensor or a list for its results."""

    def __init__(
        self,
        renderer: jpeg.Renderer,
        images: BytesColumn,
        views: Sequence[tuple[View, Keys, Any]],
        point_files: jpeg.PointFiles,
    ) -> None:
        self._views = views
        entries = [
            (
                view.program.pointer,
                ffi.cast("uint64_t *", keys.ctypes.data),
                ffi.cast("uint8_t *", values.data_ptr() if view.shape else 0),
            )
            for view, keys, values in views
        ]
        order = {"views": ffi.new("up_image_view[]", entries), "view_count": len(views)}
        hidden = np.empty(1, object)  # from the collector, as the base class explains
        hidden[0] = views, order
        super().__init__(renderer, images, order, point_files, [hidden])

    def fill_lists(self) -> None:
        results = self.results()
        for place, (view, _, values) in enumerate(self._views):
            for number in range(0 if view.shape else len(values)):
                if (result := results[number * len(self._views) + place]).pixels:
                    values[number] = view.take(result)
