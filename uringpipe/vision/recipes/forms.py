"""The forms in which the libraries hold an image, and the way to each from a [C, H, W] tensor."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from uringpipe.errors import import_extra


@dataclass(frozen=True)
class Form:
    kind: str  # "pillow", "tensor" or "array"
    tensor_class: type[torch.Tensor] = torch.Tensor

    def holding(self, planes: torch.Tensor) -> Any:
        if self.kind == "tensor":
            return planes.as_subclass(self.tensor_class)
        array = np.ascontiguousarray(planes.numpy().transpose(1, 2, 0))
        array = array[..., 0] if len(planes) == 1 else array
        return (
            array if self.kind == "array" else import_extra("PIL.Image", "vision").fromarray(array)
        )


def taken_apart(image: Any) -> tuple[Form, torch.Tensor] | None:
    """None for what is no image."""
    if isinstance(image, torch.Tensor):
        return Form("tensor", type(image)), image.as_subclass(torch.Tensor)
    is_pillow = isinstance(image, import_extra("PIL.Image", "vision").Image)
    if not is_pillow and not (isinstance(image, np.ndarray) and image.ndim in (2, 3)):
        return None
    planes = torch.from_numpy(np.atleast_3d(np.array(image)).transpose(2, 0, 1))
    return Form("pillow" if is_pillow else "array"), planes
