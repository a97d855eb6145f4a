"""The pictures that `Augment` is given, in each of the types and layouts that they may have."""

import math
import warnings
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from uringpipe.columns import nested
from uringpipe.columns.nested import Name
from uringpipe.features import ImageFeature

ARRAYS = (torch.Tensor, np.ndarray)

_MOST_PLAIN_CHANNELS = 4


def as_array(value: Any) -> NDArray[Any]:
    return value.numpy() if isinstance(value, torch.Tensor) else np.asarray(value)


def like(original: Any, value: Any) -> Any:
    """A tensor for a tensor or for encoded bytes, and an array for an array."""
    if isinstance(value, torch.Tensor):
        return value
    array = np.ascontiguousarray(value)
    return array if isinstance(original, np.ndarray) else torch.from_numpy(array)


def stacked(frames: list[Any]) -> Any:
    return (torch.stack if isinstance(frames[0], torch.Tensor) else np.stack)(frames)


def holds_pixels(value: Any) -> bool:
    """Whether it is a decoded picture, or a list of such frames."""
    first = value[0] if isinstance(value, list | tuple) and value else value
    return isinstance(first, ARRAYS) and first.ndim > 1


def plain_layout(value: Any) -> str | None:
    """The layout of a picture with at most four channels. None for any other."""
    first, _, last = value.shape[-3:]
    if min(first, last) > _MOST_PLAIN_CHANNELS:
        return None
    if max(first, last) > _MOST_PLAIN_CHANNELS:
        return "chw" if first < last else "hwc"
    return "chw" if isinstance(value, torch.Tensor) else "hwc"


def _guessed_layout(value: Any, name: Name) -> str:
    """Many bands are taken in their type's usual layout, if that is at least likely."""
    if layout := plain_layout(value):
        return layout
    layout = "chw" if isinstance(value, torch.Tensor) else "hwc"
    bands, *sides = value.shape[-3:] if layout == "chw" else value.shape[:-4:-1]
    choices = "layout='chw' if the channels come first, or layout='hwc' if they come last"
    if not (2 * bands <= min(sides) or sides[0] == sides[1] > bands):
        raise ValueError(
            f"field {name!r} has the shape {tuple(value.shape)}, which doesn't show its layout: "
            f"give vision.Augment {choices}"
        )
    warnings.warn(
        f"Field {name!r} has more than four channels, and its layout is guessed to be {layout!r}. "
        f"Give vision.Augment {choices}.",
        stacklevel=2,
    )
    return layout


class Picture:
    """An image, a mask or a clip of either, as the libraries take it and back.

    `beside` is the record's first image, whose size tells the layout of the other pictures.
    """

    def __init__(
        self, value: Any, name: Name, layout: str | None, beside: "Picture | None" = None
    ) -> None:
        self._is_list = isinstance(value, list | tuple)
        self._is_flat = (value[0] if self._is_list else value).ndim == 2
        if self._is_list:
            if len(shapes := sorted({tuple(frame.shape) for frame in value})) > 1:
                raise ValueError(f"field {name!r} has frames of {shapes[0]} and of {shapes[-1]}")
            value = stacked(list(value))
        self._value = value[..., None, :, :] if self._is_flat else value
        known = "chw" if self._is_flat else beside and beside._layout_beside(value)
        self.layout: str = known or layout or _guessed_layout(value, name)
        self.axes: int = self._value.ndim
        self.frame_shape = tuple(self._value.shape[-3:])
        self.size = self.frame_shape[1:] if self.layout == "chw" else self.frame_shape[:2]
        self.count = math.prod(self._value.shape[:-3])  # of its frames

    @property
    def is_uint16(self) -> bool:
        return str(self._value.dtype).endswith("uint16")

    @classmethod
    def of(
        cls, record: Any, name: Name, mode: str, layout: str | None, beside: "Picture | None" = None
    ) -> "Picture":
        """A field, which is decoded in this `mode` if it is still encoded."""
        # Decode runs recipes, which in turn use the libraries' modules that import this one.
        from uringpipe.vision.mappers import Decode

        if not holds_pixels(value := nested.get(record, name)):
            layout, beside = layout or "chw", None
            decode = Decode(ImageFeature(mode=mode, layout=layout), field=name)
            value = nested.get(decode(record), name)
        return cls(value, name, layout, beside)

    def _layout_beside(self, other: Any) -> str | None:
        sizes = {"chw": tuple(other.shape[-2:]), "hwc": tuple(other.shape[-3:-1])}
        fitting = [layout for layout, size in sizes.items() if size == self.size]
        return self.layout if self.layout in fitting else next(iter(fitting), None)

    def frames(self) -> list[NDArray[Any]]:
        """Each as [H, W, C], or as [H, W] if it came without channels."""
        pixels = as_array(self._value)
        frames = pixels.reshape(self.count, *self.frame_shape)
        if self._is_flat:
            frames = frames[:, 0]
        elif self.layout == "chw":
            frames = frames.transpose(0, 2, 3, 1)
        frames = np.ascontiguousarray(frames)
        return [frames[number] for number in range(self.count)]

    def joined(self, frames: list[Any]) -> Any:
        """One value for a result for each of the `frames`."""
        if self.axes == 3:
            return frames[0]
        if not isinstance(frames[0], ARRAYS):
            return frames
        return stacked(frames).reshape(*self._value.shape[:-3], *frames[0].shape)

    def _restored_frame(self, pixels: Any) -> Any:
        if isinstance(pixels, np.ndarray) and not self._is_flat:
            pixels = pixels[..., None] if pixels.ndim == 2 else pixels
            pixels = pixels.transpose(2, 0, 1) if self.layout == "chw" else pixels
        return like(self._value, pixels)

    def restore(self, frames: list[Any]) -> Any:
        """What became of the `frames`, in the form that the picture came in."""
        frames = list(map(self._restored_frame, frames))
        return frames if self._is_list else self.joined(frames)

    def as_planes(self) -> torch.Tensor:
        """[..., C, H, W]."""
        value = self._value
        if isinstance(value, np.ndarray):
            value = torch.from_numpy(value.copy())
        elif self.layout == "hwc":
            value = value.clone()
        planes: torch.Tensor = value if self.layout == "chw" else value.movedim(-1, -3)
        return planes

    def restore_planes(self, planes: Any) -> Any:
        """What became of `as_planes`, in the form that the picture came in."""
        if not isinstance(planes, torch.Tensor):
            return planes
        planes = planes.as_subclass(torch.Tensor)
        planes = planes[None] if planes.ndim == 2 else planes
        if self._is_flat and planes.shape[-3:-2] == (1,):
            planes = planes[..., 0, :, :]
        elif (self._is_flat or self.layout == "hwc") and planes.ndim > 2:
            planes = planes.movedim(-3, -1)
        planes = planes.contiguous()
        planes = planes.numpy() if isinstance(self._value, np.ndarray) else planes
        return list(planes) if self._is_list else planes
