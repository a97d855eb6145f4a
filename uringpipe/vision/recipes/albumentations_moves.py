"""Moves an image by the parameters that albumentations drew, as it does for boxes and masks."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from uringpipe.vision.recipes import geometry
from uringpipe.vision.recipes.albumentations import border_of, interpolation_of, resize_to
from uringpipe.vision.recipes.draft import Draft
from uringpipe.vision.recipes.values import cover

Params = Mapping[str, Any]


def _size(draft: Draft) -> tuple[int, int]:
    assert draft.fixed_size
    return draft.fixed_size


def _pad(draft: Draft, step: Any, params: Params) -> None:
    top, bottom, left, right = (
        int(params[f"pad_{side}"]) for side in ("top", "bottom", "left", "right")
    )
    height, width = _size(draft)
    size = height + top + bottom, width + left + right
    if size != (height, width):
        draft.crop((-top, -left), size, *border_of(draft, step))


def _crop(draft: Draft, step: Any, params: Params) -> None:
    if params.get("pad_params"):
        _pad(draft, step, params["pad_params"])
    left, top, right, bottom = map(int, params["crop_coords"])
    height, width = _size(draft)
    cover(0 <= left < right <= width and 0 <= top < bottom <= height, "beyond the image")
    draft.crop((top, left), (bottom - top, right - left))


def _resized_crop(draft: Draft, step: Any, params: Params) -> None:
    _crop(draft, step, params)
    resize_to(draft, step, list(map(int, step.size)))


def _resized_safe_crop(draft: Draft, step: Any, params: Params) -> None:
    _crop(draft, step, params)
    draft.resize((step.height, step.width), interpolation_of(draft, step), False)


def _scale(draft: Draft, step: Any, params: Params) -> None:
    resize_to(draft, step, [max(1, round(side * params["scale"])) for side in _size(draft)])


def _scale_at_random(draft: Draft, step: Any, params: Params) -> None:
    cover(not step.area_for_downscale, "with area_for_downscale")
    resize_to(draft, step, [int(side * params["scale"]) for side in _size(draft)])


def _warp(draft: Draft, step: Any, params: Params) -> None:
    cover(not getattr(step, "crop_border", False), "with crop_border")
    forward = np.vstack([params["matrix"][:2], (0, 0, 1)])
    cover(abs(np.linalg.det(forward)) > 1e-6, "when it leaves nothing")
    if np.allclose(forward, np.eye(3)):
        return
    size = [round(float(side)) for side in params.get("output_shape", _size(draft))[:2]]
    interpolation = interpolation_of(draft, step).replace("area", "linear")  # as OpenCV takes it
    matrix = np.linalg.inv(forward)[:2].ravel().tolist()
    draft.warp(matrix, interpolation, *border_of(draft, step), size)


# These steps draw from the image's shape alone. Each function may raise `Uncovered`.
MOVES: dict[str, Callable[[Draft, Any, Params], None]] = {
    **dict.fromkeys(("RandomCrop", "CenterCrop", "Crop", "CropNonEmptyMaskIfExists"), _crop),
    **dict.fromkeys(("BBoxSafeRandomCrop", "AtLeastOneBBoxRandomCrop"), _crop),
    **dict.fromkeys(("RandomResizedCrop", "RandomSizedCrop"), _resized_crop),
    **dict.fromkeys(("LongestMaxSize", "SmallestMaxSize"), _scale),
    **dict.fromkeys(("Pad", "PadIfNeeded"), _pad),
    **dict.fromkeys(("Affine", "ShiftScaleRotate", "Rotate"), _warp),
    "RandomSizedBBoxSafeCrop": _resized_safe_crop,
    "RandomScale": _scale_at_random,
    "Resize": lambda draft, step, _: resize_to(draft, step, (step.height, step.width)),
    "HorizontalFlip": lambda draft, *_: draft.mirror(),
    "VerticalFlip": lambda draft, *_: geometry.flip_rows(draft),
    "Transpose": lambda draft, *_: geometry.transpose(draft),
    "RandomRotate90": lambda draft, _, params: geometry.quarter_turn(draft, params["factor"]),
}
