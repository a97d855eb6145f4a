"""The fields that `Augment` is given, in each of the types and layouts that they may have."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from uringpipe.vision.mappers import decode_image


def as_array(value: Any) -> NDArray[Any]:
    return value.numpy() if isinstance(value, torch.Tensor) else np.asarray(value)


def like(original: Any, value: Any) -> Any:
    """A tensor for a tensor or for encoded bytes, and an array for an array."""
    if isinstance(value, torch.Tensor):
        return value
    array = np.ascontiguousarray(value)
    return array if isinstance(original, np.ndarray) else torch.from_numpy(array)


def _is_planar(image: Any) -> bool:
    """Arrays are [H, W, C]. Tensors are [C, H, W], unless only the last size fits channels."""
    if not isinstance(image, torch.Tensor) or image.ndim != 3:
        return False
    return not image.shape[2] <= 4 < image.shape[0]


class Picture:
    """An image or a mask, as [H, W, C] or [H, W] and back."""

    def __init__(self, value: Any, mode: str) -> None:
        encoded = not isinstance(value, torch.Tensor | np.ndarray) or value.ndim == 1
        self._value = decode_image(value, mode=mode) if encoded else value
        self._planar = _is_planar(self._value)

    @cached_property
    def pixels(self) -> NDArray[Any]:
        pixels = as_array(self._value)
        return np.ascontiguousarray(pixels.transpose(1, 2, 0) if self._planar else pixels)

    @property
    def size(self) -> tuple[int, ...]:
        return tuple(
            self._value.shape[-2:]
            if self._planar or self._value.ndim > 3
            else self._value.shape[:2]
        )

    def restore(self, pixels: Any) -> Any:
        if isinstance(pixels, np.ndarray):
            pixels = pixels[..., None] if pixels.ndim < self.pixels.ndim else pixels
            pixels = pixels.transpose(2, 0, 1) if self._planar else pixels
        return like(self._value, pixels)

    def as_planes(self) -> torch.Tensor:
        """[C, H, W], or [H, W]."""
        if self._planar:
            return self._value
        pixels = torch.from_numpy(self.pixels.copy())
        return pixels.permute(2, 0, 1) if pixels.ndim == 3 else pixels

    def restore_planes(self, planes: Any) -> Any:
        if not isinstance(planes, torch.Tensor):
            return planes
        planes = planes.as_subclass(torch.Tensor)
        if planes.dtype == torch.int32 and as_array(self._value).dtype == np.uint16:
            planes = planes.to(torch.uint16)
        if self._value.ndim == 2:
            planes = planes[0] if planes.shape[:-2] == (1,) else planes
        elif planes.ndim == 2:
            planes = planes[None]
        if not self._planar and planes.ndim == 3:
            planes = planes.permute(1, 2, 0)
        planes = planes.contiguous()
        return planes.numpy() if isinstance(self._value, np.ndarray) else planes
