"""A feature's stored values, which are described to the renderer all at once or one by one."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from uringpipe.arrays import Ints
from uringpipe.columns import BytesColumn
from uringpipe.engine import rendering
from uringpipe.engine.jpeg import Pixels
from uringpipe.engine.png import Headers
from uringpipe.engine.program import constant
from uringpipe.engine.rendering import IMAGE, ImageRow, Table, address_of
from uringpipe.errors import ParseError
from uringpipe.features import ImageFeature
from uringpipe.vision import pillow
from uringpipe.vision.stored_image import StoredImage

# The files of entry points, of which any may be None, and each image's index into them.
PointFiles = tuple[list[bytes | None], Ints] | None

_DECODED_ADVICE = (
    ". It holds pixels already, so leave Decode out; vision.Augment crops, resizes and flips those"
)


def unwrapped(value: Any) -> Any:
    """Hugging Face keeps an image as its bytes and a path."""
    if not (isinstance(value, Mapping) and "bytes" in value):
        return value
    if value["bytes"] in (None, b"") and value.get("path"):
        raise ParseError(f"the image has no bytes, only the path {value['path']!r}")
    return value["bytes"]


def _encoded(value: Any) -> bytes:
    value = unwrapped(value)
    if isinstance(value, list | tuple):
        if len(value) != 1:
            raise ParseError(f"the field holds {len(value)} values, not one image")
        value = unwrapped(value[0])
    if isinstance(value, bytes):
        return value
    kind = type(value).__name__
    if isinstance(value, torch.Tensor) and value.dtype == torch.uint8:
        value = value.cpu().numpy()
    try:
        view = memoryview(value)
    except TypeError:
        view = None
    if view is None or view.itemsize != 1 or view.nbytes not in view.shape:  # type: ignore[operator]
        advice = _DECODED_ADVICE if len(getattr(value, "shape", ())) > 1 else ""
        raise TypeError(
            f"an encoded image is bytes, a buffer or a 1-D uint8 tensor, not this {kind}{advice}"
        )
    return view.tobytes()


def _colours(feature: ImageFeature) -> int:
    if feature.mode != "unchanged":
        return constant(f"colours_{feature.mode}")
    is_picked = feature.target == "mask" or feature.interpolation == "nearest"
    is_resized = feature.resize or (feature.size and feature.crop in (None, "random_resized"))
    is_blended = feature.transform is not None or is_resized
    return constant("colours_stored" if is_blended and not is_picked else "colours_labels")


def _has_channels_first(declared: Any, shape: Sequence[int]) -> bool:
    """The channels are the end of three axes that `raw=` gives as at most 4, or the shorter."""
    ends = [declared[0], declared[-1]] if isinstance(declared, tuple) else []
    are_few = [isinstance(size, int) and 0 < size <= 4 for size in ends]
    return are_few[0] if sum(are_few) == 1 else shape[0] < shape[2]


def _raw_pixels(value: memoryview | torch.Tensor, feature: ImageFeature) -> Pixels:
    """[H, W, C]."""
    declared: Any = feature.raw
    if isinstance(value, torch.Tensor):
        pixels = value.numpy()
    else:
        try:
            pixels = np.frombuffer(value, np.uint8).reshape(declared)
        except ValueError:
            raise ParseError(f"its {len(value)} bytes aren't pixels of shape {declared}") from None
    if pixels.ndim not in (2, 3) or not pixels.size:
        raise ParseError(f"pixels of shape {pixels.shape} aren't an image")
    if pixels.ndim == 3 and _has_channels_first(declared, pixels.shape):
        pixels = pixels.transpose(1, 2, 0)
    pixels = np.atleast_3d(pixels)
    if feature.mode == "unchanged":
        return pixels
    if pixels.shape[2] > 4:
        raise ParseError(f"the image has {pixels.shape[2]} bands, so it needs mode='unchanged'")
    return pixels[..., : 3 if pixels.shape[2] > 2 else 1]


class StoredImages:
    """A feature's values in a batch: bytes, or the tensors of raw pixels that a record sizes."""

    def __init__(
        self,
        values: BytesColumn | Sequence[torch.Tensor],
        feature: ImageFeature,
        label: str = "",
        point_files: PointFiles = None,
    ) -> None:
        self._values = values
        self._feature = feature
        self.label = label
        self.colours = _colours(feature)
        self.is_rough = feature.transform is None and not feature.antialias
        self._paths = point_files[0] if point_files else []
        self._path_numbers = point_files[1] if point_files else None
        self._raw: dict[int, StoredImage] = {}

    def __len__(self) -> int:
        return len(self._values)

    def empty(self) -> set[int]:
        if not isinstance(self._values, BytesColumn):
            return set()
        return set(np.flatnonzero(rendering.spans_of(self._values)[1] == 0).tolist())

    @cached_property
    def _headers(self) -> Headers:
        assert isinstance(self._values, BytesColumn)
        return Headers(self._values)

    @cached_property
    def sizes(self) -> Ints:
        """Each image's height and width, or zeros where only decoding it tells."""
        if self._feature.raw is None:
            return self._headers.sizes
        return np.column_stack([self.table["height"], self.table["width"]]).astype(np.int64)

    def size(self, number: int) -> Sequence[int]:
        if self.sizes[number].all():
            return list(self.sizes[number])
        data = self._values.view(number) if isinstance(self._values, BytesColumn) else None
        is_file = data is not None and self._feature.raw is None
        return (data and is_file and pillow.size_of(data)) or self.source(number).size

    @cached_property
    def table(self) -> Table:
        """The rows of `IMAGE`. The renderer takes one that is all zeros for an unknown format."""
        feature, values = self._feature, self._values
        table = np.zeros(len(values), IMAGE)
        if feature.raw is not None:
            self._describe_raw(table)
        else:
            assert isinstance(values, BytesColumn)
            table["data"], table["size"] = rendering.spans_of(values)
            table["is_rough"] = self.is_rough
        table["colours"] = self.colours
        if self._paths:
            addresses = [address_of(path) if path else 0 for path in self._paths]
            table["point_file"] = np.array(addresses)[self._path_numbers]
        return table

    def _describe_raw(self, table: Table) -> None:
        """Images of one length are alike, unless their records give their shapes."""
        values = self._values
        places = np.zeros(len(values), np.int64)
        kinds = np.arange(len(values))
        if isinstance(values, BytesColumn):
            places, kinds = rendering.spans_of(values)
        for kind, first in zip(*np.unique(kinds, return_index=True), strict=True):
            try:
                source = self.source(first)
            except ParseError:
                continue
            is_in_place = not isinstance(values, BytesColumn) or source.nbytes == kind
            if source.channels and is_in_place:
                self._raw[first] = source
                table[kinds == kind] = (*source.row, 0, 0)
                table["data"][kinds == kind] += places[kinds == kind] - places[first]

    @cached_property
    def _rows(self) -> list[tuple[Any, ...]]:
        rows: list[tuple[Any, ...]] = self.table.tolist()
        return rows

    @cached_property
    def _measures(self) -> list[list[int]]:
        """The height, the width and the channels of those that the renderer decodes."""
        headers = self._headers
        are_levels = ~headers.is_indexed & (headers.sample_bytes == 1)
        are_levels &= (headers.channels % 2 == 1) | ~headers.is_png
        channels = np.minimum(headers.channels, 3) * are_levels
        is_measured = are_levels | (self._feature.mode == "unchanged")
        measures: list[list[int]] = np.column_stack([headers.sizes, channels]).tolist()
        for number in np.flatnonzero(~is_measured).tolist():
            measures[number] = [0, 0, 0]
        return measures

    def source(self, number: int) -> StoredImage:
        """An image that the renderer doesn't decode is decoded now."""
        try:
            source = self._source(number)
        except ParseError as error:
            if not self.label:
                raise
            raise ParseError(f"{self.label}: {error}") from error.__cause__
        source.label = self.label
        return source

    def _source(self, number: int) -> StoredImage:
        feature, values = self._feature, self._values
        value = values.view(number) if isinstance(values, BytesColumn) else values[number]
        if feature.raw is not None:
            return StoredImage.of_pixels(_raw_pixels(value, feature), self.colours)
        assert isinstance(value, memoryview)
        source = StoredImage(
            ImageRow._make(self._rows[number][:-2]), value, feature.mode, self._paths
        )
        source.measure(*self._measures[number])
        return source


def source_of(value: Any, feature: ImageFeature) -> StoredImage:
    """For a record's field."""
    return StoredImages(BytesColumn([_encoded(value)]), feature).source(0)
