"""The steps of a recipe from the first that has no native form, which run in Python."""

import copy
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from uringpipe.columns import nested
from uringpipe.vision import albumentations, torchvision
from uringpipe.vision.global_draws import DrawWatch
from uringpipe.vision.recipes.draft import Draft
from uringpipe.vision.recipes.forms import taken_apart
from uringpipe.vision.recipes.readers import identity, name_of
from uringpipe.vision.torch_draws import OwnDraws

_LIBRARIES = ("torchvision", "timm", "albumentations")

# Their classes that move no pixel.
_STILL = """
    ColorJitter Grayscale RandomGrayscale RGB RandomChannelPermutation RandomPhotometricDistort
    GaussianBlur GaussianNoise JPEG RandomInvert RandomPosterize RandomSolarize RandomEqualize
    RandomAutocontrast RandomAdjustSharpness RandomErasing Normalize Identity ToDtype
    ConvertImageDtype ToTensor PILToTensor ToImage ToPureTensor ToPILImage MaybeToTensor
    MaybePILToTensor ToNumpy ToTensorV2
"""


def _is_still(step: Any) -> bool:
    library, name = identity(step)
    if any(kind.__name__ == "ImageOnlyTransform" for kind in type(step).__mro__):
        return True
    return library in _LIBRARIES and name in _STILL.split()


def known_to_move(steps: Sequence[Any]) -> list[str]:
    leaves = (leaf for step in steps for leaf in torchvision.steps_of(step))
    known = (leaf for leaf in leaves if torchvision.library_of(leaf) in _LIBRARIES)
    return [name_of(leaf) for leaf in known if not _is_still(leaf)]


def moving(steps: Sequence[Any]) -> Sequence[Any]:
    """The steps up to the last that may move a mask. Each must be one that takes a mask."""
    while steps and all(map(_is_still, torchvision.steps_of(steps[-1]))):
        steps = steps[:-1]
    for part in (part for step in steps for part in torchvision.parts_of(step)):
        is_torchvisions = torchvision.is_second_api(part) and torchvision.library_of(part)
        if not (is_torchvisions or albumentations.is_albumentations(part)):
            raise TypeError(
                f"target='mask' can't tell how the step {name_of(part)} moves an image, as it runs "
                "in Python. Give the mask a recipe without it if it moves nothing, and use "
                "vision.Augment if it does"
            )
    return steps


class Rest:
    def __init__(self, steps: Sequence[Any], draft: Draft, planar: bool) -> None:
        self._steps, self._draft, self._planar = steps, draft, planar
        self._runner = None
        if draft.form.kind == "array":
            compose = sys.modules["albumentations"].Compose(copy.deepcopy(list(steps)))
            self._runner = albumentations.Runner(compose)
        for step in steps:
            torchvision.check_seedable(step)
        self._watch = DrawWatch(*steps)

    def _by_library(self, rng: np.random.Generator, *sample: Any) -> Any:
        """Gives what becomes of the last of an image and its mask."""
        if self._runner:
            targets = dict(zip(("image", "mask"), sample, strict=False))
            return self._runner.seeded_copy(rng)(**targets)[[*targets][-1]]
        result = sample if self._draft.is_mask else sample[0]
        with OwnDraws(rng):
            for step in self._steps:
                result = step(result)
        return result[1] if self._draft.is_mask else result

    def _image(self, planes: torch.Tensor, rng: np.random.Generator) -> Any:
        result = self._by_library(rng, self._draft.form.holding(planes))
        if identity(self._steps[-1]) == ("timm", "ToNumpy"):
            return torch.from_numpy(np.ascontiguousarray(result))
        return nested.map_leaves(self._as_tensor, result, nested.CONTAINERS)

    def _as_tensor(self, _: Any, value: Any) -> Any:
        if not (parts := taken_apart(value)):
            return value
        form, planes = parts
        return planes if form.kind == "tensor" else self._laid_out(planes)

    def _laid_out(self, planes: torch.Tensor) -> torch.Tensor:
        return (planes if self._planar else planes.permute(1, 2, 0)).contiguous()

    def _mask(self, planes: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
        """A blank image goes with it, so that the steps draw what they draw for the real one."""
        draft = self._draft
        blank = torch.zeros(draft.channels, *planes.shape[1:], dtype=draft.dtype, device="cpu")
        if self._runner:
            mask = draft.form.holding(planes)
        else:
            wide = (
                planes.int() if planes.dtype == torch.uint16 else planes
            )  # which torch can't move
            mask = sys.modules["torchvision.tv_tensors"].Mask(wide)
        parts = taken_apart(self._by_library(rng, draft.form.holding(blank), mask))
        assert parts
        return self._laid_out(parts[1].to(planes.dtype))

    def __call__(self, planes: torch.Tensor, key: int) -> Any:
        function = self._mask if self._draft.is_mask else self._image
        return self._watch.call(function, planes, np.random.default_rng(key))
