"""The pictures that `Augment` is given, in each of the types and layouts that they may have."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from uringpipe.columns import BytesColumn, nested
from uringpipe.columns.nested import Name
from uringpipe.errors import ParseError
from uringpipe.features import ImageFeature
from uringpipe.vision import pillow
from uringpipe.vision.deferred.batch import is_turned, laid_out
from uringpipe.vision.deferred.holders import adopted, holding, is_pillow
from uringpipe.vision.deferred.pending import Pending, pending_of, rendered
from uringpipe.vision.recipes.values import ARRAY, PILLOW, TENSOR
from uringpipe.vision.stored_images import source_of, unwrapped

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
    return is_pillow(first) or (isinstance(first, ARRAYS) and first.ndim > 1)


def plain_layout(value: Any) -> str | None:
    """The layout of a picture with at most four channels. None for any other."""
    first, _, last = value.shape[-3:]
    if min(first, last) > _MOST_PLAIN_CHANNELS:
        return None
    if max(first, last) > _MOST_PLAIN_CHANNELS:
        return "chw" if first < last else "hwc"
    return "chw" if isinstance(value, torch.Tensor) else "hwc"


def _guessed_layout(value: Any, name: Name) -> str:
    """Many bands are taken in their type's usual layout, where no other is plausible."""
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
    return layout


def _planes(image: Any) -> Any:
    """A Pillow image as a [C, H, W] tensor, which is deferred if it is."""
    pending = pending_of(image)
    return holding(pending.held_as(TENSOR)) if pending else laid_out(image, True)


def _decoded(value: Any, mode: str, layout: str) -> Any:
    source = source_of(value, ImageFeature(mode=mode))
    if mode == "rgb" and layout == "chw":
        return holding(Pending.of(source, TENSOR, mode))
    pixels = source.whole()
    pixels = pixels.repeat(3, axis=2) if mode == "rgb" and pixels.shape[2] == 1 else pixels
    return torch.from_numpy(
        np.array(pixels.transpose(2, 0, 1) if layout == "chw" else pixels, order="C")
    )


class Picture:
    """An image, a mask or a clip of either, as the libraries take it and back.

    `beside` is the record's first image, whose size tells the layout of the other pictures.
    """

    def __init__(
        self, value: Any, name: Name, layout: str | None, beside: "Picture | None" = None
    ) -> None:
        self._is_list = isinstance(value, list | tuple)
        self.came_as_pillow = is_pillow(value[0] if self._is_list else value)
        self._pillow = value if is_pillow(value) else None
        if self.came_as_pillow:
            value = list(map(_planes, value)) if self._is_list else _planes(value)
            layout, beside = "chw", None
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
    def dtype(self) -> Any:
        return self._value.dtype

    @property
    def has_levels(self) -> bool:
        """Whether it is one frame of gray or of RGB, which can be deferred."""
        channels = self.frame_shape[0 if self.layout == "chw" else 2]
        is_frame = self.axes == 3 and not self._is_list and all(self.size)
        return is_frame and channels in (1, 3) and str(self.dtype).endswith("uint8")

    def _pending(self) -> Pending:
        if (pending := pending_of(self._value)) and pending.values.is_plain:
            return pending
        pixels = as_array(self._value)
        return adopted(pixels.transpose(1, 2, 0) if self.layout == "chw" else pixels, ARRAY)

    @classmethod
    def of(
        cls, record: Any, name: Name, mode: str, layout: str | None, beside: "Picture | None" = None
    ) -> "Picture":
        """A field, which is decoded in this `mode` if it is still encoded."""
        if not holds_pixels(value := unwrapped(nested.get(record, name))):
            layout, beside = layout or "chw", None
            is_list = isinstance(value, list | tuple | BytesColumn) and len(value) > 0
            # An Example stores one image as a list of one. An episode of one step is still a clip.
            is_nested = isinstance(record, dict) and name not in record
            try:
                frames = [_decoded(each, mode, layout) for each in (value if is_list else [value])]
            except ParseError as error:
                raise ParseError(f"field {name!r}: {error}") from None
            is_clip = is_list and (len(frames) > 1 or is_nested)
            are_alike = len({frame.shape for frame in frames}) == 1
            value = frames[0] if not is_clip else stacked(frames) if are_alike else frames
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

    def as_deferred_array(self) -> Any:
        """For a picture that `has_levels`."""
        return holding(self._pending().held_as(ARRAY))

    def as_pillow(self) -> list[Any]:
        """Each frame."""
        if self._pillow is not None:
            return [self._pillow.copy()]
        if self.has_levels:
            return [holding(self._pending().held_as(PILLOW))]
        frames = [pillow.from_pixels(np.atleast_3d(frame)) for frame in self.frames()]
        if any(frame is None for frame in frames):
            raise ValueError(
                f"the transform wants a Pillow image, which can't hold {self.frame_shape} values "
                f"of {self.dtype}: use steps for tensors, such as v2.ToDtype in place of ToTensor"
            )
        return frames

    def as_tensor(self) -> torch.Tensor:
        """As `as_planes`, and deferred if it can be."""
        return holding(self._pending().held_as(TENSOR)) if self.has_levels else self.as_planes()

    def joined(self, frames: list[Any]) -> Any:
        """One value for a result for each of the `frames`."""
        if self.axes == 3:
            return frames[0]
        if not isinstance(frames[0], ARRAYS):
            return frames
        return stacked(frames).reshape(*self._value.shape[:-3], *frames[0].shape)

    def _restored_frame(self, pixels: Any) -> Any:
        pending = pending_of(pixels)
        is_planar = self.layout == "chw" and isinstance(self._value, torch.Tensor)
        if pending and is_planar and not self._is_flat:
            return holding(pending.held_as(TENSOR))
        pixels = rendered(pixels)
        is_left = isinstance(pixels, np.ndarray) and is_turned(pixels) and max(self.size) > 4
        is_left = is_left and pixels.shape[2] != self.frame_shape[0 if self.layout == "chw" else 2]
        if isinstance(pixels, np.ndarray) and not self._is_flat and not is_left:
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

    def restore_pillow(self, frames: list[Any]) -> Any:
        """The Pillow images that a transform gave, in the form that the picture came in."""
        if self.came_as_pillow:
            return frames if self._is_list else frames[0]
        return self.restore_planes(self.joined(list(map(_planes, frames))))

    def restore_planes(self, planes: Any, keeps_layout: bool = False) -> Any:
        """What became of `as_planes`, in the form that the picture came in.

        A transform that made the tensor itself has chosen its layout, and `keeps_layout`.
        """
        if not isinstance(planes, torch.Tensor):
            return planes
        planes = planes.as_subclass(torch.Tensor)
        if keeps_layout:
            return list(planes) if self._is_list else planes
        planes = planes[None] if planes.ndim == 2 else planes
        if self._is_flat and planes.shape[-3:-2] == (1,):
            planes = planes[..., 0, :, :]
        elif (self._is_flat or self.layout == "hwc") and planes.ndim > 2:
            planes = planes.movedim(-3, -1)
        planes = planes.contiguous()
        planes = planes.numpy() if isinstance(self._value, np.ndarray) else planes
        return list(planes) if self._is_list else planes
