"""Decodes single images, by a call or as a mapper."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from uringpipe.columns import BytesColumn, nested
from uringpipe.engine.jpeg import DRAWS
from uringpipe.errors import ParseError
from uringpipe.features import ImageFeature
from uringpipe.vision import records
from uringpipe.vision.decoder import check_features
from uringpipe.vision.recipes import recipe
from uringpipe.vision.recipes.columns import are_alike
from uringpipe.vision.render import render

_AS_STORED = ImageFeature()


_DECODED_ADVICE = (
    ". It holds pixels already, so leave Decode out; vision.Augment crops, resizes and flips those"
)


def _stored(value: Any) -> Any:
    """Hugging Face keeps an image as its bytes and a path."""
    if not (isinstance(value, Mapping) and "bytes" in value):
        return value
    if value["bytes"] in (None, b"") and value.get("path"):
        raise ParseError(f"the image has no bytes, only the path {value['path']!r}")
    return value["bytes"]


def _encoded(value: Any) -> memoryview:
    value = _stored(value)
    if isinstance(value, list | tuple):
        if len(value) != 1:
            raise ParseError(f"the field holds {len(value)} values, not one image")
        value = _stored(value[0])
    kind = type(value).__name__
    if isinstance(value, torch.Tensor) and value.dtype == torch.uint8:
        value = value.cpu().contiguous().numpy()
    try:
        view = memoryview(value)
    except TypeError:
        view = None
    if view is None or view.itemsize != 1 or view.nbytes not in view.shape:  # type: ignore[operator]
        raise TypeError(
            "an encoded image is bytes, a buffer or a 1-D uint8 tensor, "
            f"not this {kind}{_DECODED_ADVICE if len(getattr(value, 'shape', ())) > 1 else ''}"
        )
    return view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())


def decode_image(data: Any, *, mode: str = "rgb", layout: str = "chw") -> torch.Tensor:
    """The image in `data`, of any format. `mode` and `layout` are as in ImageFeature."""
    return torch.from_numpy(render(_encoded(data), ImageFeature(mode=mode, layout=layout), ()))


class Decode:
    """A mapper that decodes `field`, a name or a tuple's index, as the spec `image` says.

    A list of frames shares one crop and flip, and becomes one tensor if they are alike.
    """

    def __init__(self, image: ImageFeature = _AS_STORED, *, field: nested.Name = "image") -> None:
        if not isinstance(image, ImageFeature):
            raise TypeError(
                f"image must be an ImageFeature, not {image!r}; name a field with field="
            )
        check_features({field: image})
        self._image, self._field = image, field

    def _decoded(self, record: Any, draws: Any) -> Any:
        def one(value: Any) -> Any:
            if self._image.transform is not None:
                return recipe.render(_encoded(value), self._image, draws[0])
            return torch.from_numpy(render(_encoded(value), self._image, draws))

        value = _stored(nested.get(record, self._field))
        if not isinstance(value, list | tuple | BytesColumn) or not len(value):
            return one(value)
        # An Example stores one image as a list of one. An episode of one step is still a clip.
        is_nested = isinstance(record, Mapping) and record.get(self._field) is not value
        if len(value) == 1 and not is_nested:
            return one(value[0])
        frames = list(map(one, value))
        return torch.stack(frames) if are_alike(frames) else frames

    def __call__(self, record: Any, rng: np.random.Generator | None = None) -> Any:
        image = self._image
        random = image.flip or image.crop in ("random", "random_resized")
        random = random or image.transform is not None
        draws = records.generator(rng).random(DRAWS).tolist() if random else ()
        try:
            return nested.updated(record, {self._field: self._decoded(record, draws)})
        except ParseError as error:
            raise ParseError(f"field {self._field!r}: {error}") from None
