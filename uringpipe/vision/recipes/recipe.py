"""Reads a feature's `transform`, and renders single images by it."""

import operator
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from uringpipe.engine import views
from uringpipe.engine.program import Instruction
from uringpipe.features import ImageFeature
from uringpipe.vision import formats
from uringpipe.vision.albumentations import is_albumentations
from uringpipe.vision.recipes import albumentations, colours, rest
from uringpipe.vision.recipes.draft import Draft, Uncovered
from uringpipe.vision.recipes.forms import Form
from uringpipe.vision.recipes.readers import contents_of, identity, name_of, read
from uringpipe.vision.torchvision import parts_of

_SEQUENCES = (("torchvision", "Compose"), ("albumentations", "Compose"), ("torch", "Sequential"))
_FOR_LABELS = ("BoundingBox", "KeyPoints", "IoUCrop")


def _steps_of(transform: Any) -> Iterator[Any]:
    if identity(transform) in _SEQUENCES and getattr(transform, "p", 1) >= 1:
        for step in getattr(transform, "transforms", transform):
            yield from _steps_of(step)
    else:
        yield transform


def _refuse_labels(transform: Any) -> None:
    for part in parts_of(transform):
        library, name = identity(part)
        is_torchvisions = library == "torchvision" and any(word in name for word in _FOR_LABELS)
        if is_torchvisions or (is_albumentations(part) and part.processors):
            raise ValueError(
                "this transform is for boxes or keypoints, and an ImageFeature would move only the "
                "image. Give the pipe transform=vision.Augment(compose, boxes=..., keypoints=...)"
            )


def _blank(feature: ImageFeature, is_mask: bool) -> Draft:
    draft = Draft(Form("array" if is_albumentations(feature.transform) else "pillow"), is_mask)
    if feature.mode == "gray":
        form, draft.form = draft.form, Form("pillow")  # as that is how any image is made gray
        colours.gray(draft, 1)
        draft.form = form
    return draft


def _read_steps(draft: Draft, steps: Sequence[Any]) -> tuple[int, str]:
    """How many were read, and under what condition the next has no native form."""
    for count, step in enumerate(steps):
        try:
            if draft.form.kind == "array":
                albumentations.check_release()
            read(draft, step)
        except Uncovered as error:
            return count, f"{name_of(step)} {error}".strip()
    return len(steps), ""


class Recipe:
    """What a transform was when it was read: a native program, and perhaps a rest in Python."""

    def __init__(self, feature: ImageFeature) -> None:
        _refuse_labels(feature.transform)
        self.contents = contents_of(feature.transform)
        self.is_mask, planar = feature.target == "mask", feature.layout == "chw"
        steps = list(_steps_of(feature.transform))
        count, self.obstacle = _read_steps(draft := _blank(feature, False), steps)
        if self.is_mask or self.obstacle:
            _, failure = _read_steps(draft := _blank(feature, self.is_mask), steps[:count])
            if failure:
                raise ValueError(f"target='mask' can't follow {failure}: use vision.Augment")
        left = rest.moving(steps[count:]) if self.is_mask else steps[count:]
        # Each step's name, and whether it is native.
        self.steps = [
            (name_of(step), n < count) for n, step in enumerate(steps[: count + len(left)])
        ]
        self.native_steps = count
        self.rest = rest.Rest(left, draft, planar) if left else None
        is_tensor = draft.form.kind == "tensor" and not self.is_mask
        if is_tensor and not planar and not left:
            raise ValueError("this transform gives a [C, H, W] tensor, so layout='hwc' can't apply")
        self._planar = is_tensor if left else planar
        self.view = views.View(draft.finish(self._planar), draft.dtype)
        self.size = None if left else draft.fixed_size

    def finish(self, image: torch.Tensor, key: int) -> Any:
        """From what the native steps gave."""
        if not self.rest:
            return image
        return self.rest(image if self._planar else image.permute(2, 0, 1), key)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a copy of its feature reads the transform again


def render_views(
    recipes: Sequence[Recipe], keys: Sequence[int], data: memoryview
) -> list[torch.Tensor]:
    """The native steps of each recipe, for one image of any format."""
    wanted = [recipe.view for recipe in recipes]
    if (images := views.render(wanted, keys, data)) is None:
        pixels = formats.decode(data, "unchanged" if recipes[0].is_mask else "rgb")
        images = views.render_pixels(wanted, keys, np.ascontiguousarray(pixels))
    return images


def render(data: memoryview, feature: ImageFeature, first_draw: float) -> Any:
    recipe, key = recipe_of(feature), views.key_of(first_draw)
    return recipe.finish(render_views([recipe], [key], data)[0], key)


def recipe_of(feature: ImageFeature) -> Recipe:
    """It is read again if any of its steps or their attributes has been replaced since."""
    kept, now = vars(feature), contents_of(feature.transform)
    recipe: Recipe | None = kept.get("_recipe")
    before = recipe.contents if recipe else []
    if recipe is None or len(now) != len(before) or not all(map(operator.is_, now, before)):
        recipe = Recipe(feature)
        kept["_recipe"] = recipe
        if recipe.rest and not recipe.is_mask and kept.get("_warned_of") != recipe.obstacle:
            kept["_warned_of"] = recipe.obstacle
            warnings.warn(
                f"uringpipe has no native form of the step {recipe.obstacle}. It and the steps "
                "after it run in Python, which is slower. docs/recipes.md lists the native steps.",
                stacklevel=2,
            )
    return recipe


class Moves(NamedTuple):
    """What a recipe does to a mask, as far as can be known."""

    instructions: Sequence[Instruction]
    in_python: Sequence[str]  # the libraries' steps that come after those
    are_random: bool


def moves_of(feature: ImageFeature) -> Moves:
    steps, count = list(_steps_of(feature.transform)), recipe_of(feature).native_steps
    _read_steps(draft := _blank(feature, True), steps[:count])
    instructions, has_draws = draft.finish(True).up_to_last_action()
    in_python = rest.known_to_move(steps[count:])
    return Moves(instructions, in_python, has_draws or bool(in_python))
