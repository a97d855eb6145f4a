"""Decodes single images, by a call or as a mapper."""

from typing import Any

import numpy as np
import torch

from uringpipe.columns import nested
from uringpipe.engine.jpeg import DRAWS
from uringpipe.errors import ParseError
from uringpipe.features import ImageFeature
from uringpipe.vision import records
from uringpipe.vision.opencv import require_vision
from uringpipe.vision.render import render

_AS_STORED = ImageFeature()


_DECODED_ADVICE = (
    ". It holds pixels already, so leave Decode out; vision.Augment crops, resizes and flips those"
)


def _encoded(value: Any) -> memoryview:
    if isinstance(value, list | tuple):
        if len(value) != 1:
            raise ParseError(f"the field holds {len(value)} values, not one image")
        value = value[0]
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
    """A mapper that decodes `field`, a dict's key or a tuple's index, as the spec `image` says."""

    def __init__(self, image: ImageFeature = _AS_STORED, *, field: nested.Name = "image") -> None:
        if not isinstance(image, ImageFeature):
            raise TypeError(
                f"image must be an ImageFeature, not {image!r}; name a field with field="
            )
        require_vision()
        self._image, self._field = image, field

    def __call__(self, record: Any, rng: np.random.Generator | None = None) -> Any:
        image = self._image
        random = image.flip or image.crop in ("random", "random_resized")
        draws = records.generator(rng).random(DRAWS).tolist() if random else ()
        try:
            pixels = render(_encoded(nested.get(record, self._field)), image, draws)
        except ParseError as error:
            raise ParseError(f"field {self._field!r}: {error}") from None
        return nested.updated(record, {self._field: torch.from_numpy(pixels)})
