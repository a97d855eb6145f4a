"""Wraps the steps of torchvision and timm, and the functions that would read a deferred image.

A step that has a native form lists its program in place of running its own Python. A container
lists one program for each run of such steps, and calls the others.
"""

import random
from collections.abc import Callable, Sequence
from functools import partial, wraps
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch.compiler import is_compiling

from uringpipe.columns import nested
from uringpipe.draws import current_draws, is_reseeded, own_draws, wrapping
from uringpipe.vision import steps
from uringpipe.vision.deferred import tensor_kernels
from uringpipe.vision.deferred.for_pillow import listing
from uringpipe.vision.deferred.holders import adopted, holding, is_pillow
from uringpipe.vision.deferred.iou_crop import drawn_crop
from uringpipe.vision.deferred.pending import Deferred, Pending, pending_of, rendered
from uringpipe.vision.deferred.tensor import DeferredTensor
from uringpipe.vision.recipes import colours
from uringpipe.vision.recipes.readers import has_reader
from uringpipe.vision.recipes.segments import is_as_made, segment_of
from uringpipe.vision.recipes.values import PILLOW, cover, levels
from uringpipe.vision.scope import is_deferring, is_paired

Function = Callable[..., Any]

_CHANNELS = {"RGB": 3, "L": 1}
# These move nothing, but may change more of a sample than its image.
_FOR_ANY_VALUE = ("ToImage", "ToPureTensor", "ToPILImage", "ToTensor", "PILToTensor")


def _listed(chosen: list[Any], image: Any) -> tuple[Any, int]:
    """The image after as many of the steps as have a native form, and how many those are."""
    pending = pending_of(image)
    if pending is not None:
        values = pending.values
    elif is_pillow(image) and image.mode in _CHANNELS and all(image.size):
        values = levels(PILLOW, _CHANNELS[image.mode])
    else:
        return image, 0
    segment = segment_of(chosen, values)
    is_in_place = segment.is_in_place and isinstance(image, DeferredTensor)
    if is_in_place and segment.count > 1:  # only the first step is given this very tensor
        return _listed(chosen[:1], image)
    if not segment.count or (is_in_place and len(steps.leaves_of(chosen[0])) > 1):
        return image, 0
    pending = pending or adopted(image, PILLOW)
    draws = current_draws()
    key = draws.next_key() if draws else random.getrandbits(64)
    pending = pending.after(segment, key)
    return image.change_to(pending) if is_in_place else holding(pending, image), segment.count


def _in_order(chosen: list[Any], image: Any) -> Any:
    while chosen:
        count = 0
        if has_reader(type(chosen[0])) and not is_reseeded():
            image, count = _listed(chosen, image)
        if not count:
            image = steps.timed(chosen[0], partial(chosen[0], image))
        chosen = chosen[count or 1 :]
    return image


def _each_with_own_draws(chosen: list[Any], image: Any) -> Any:
    for step in chosen:
        with own_draws(random.getrandbits(64)):
            image = steps.timed(step, partial(step, image))
    return image


def _chosen_by(container: Any) -> list[Any] | None:
    """The steps that a container takes this time. None if it is no container that we know."""
    name = type(container).__name__
    if name not in ("Compose", "RandomApply", "RandomChoice", "RandomOrder"):
        return None
    if not is_as_made(container):
        return None
    all_steps = list(container.transforms)
    if name == "RandomApply":
        return all_steps if random.random() < container.p else []
    if name == "RandomChoice":
        return random.choices(all_steps, container.p)
    if name == "RandomOrder":
        random.shuffle(all_steps)
    return all_steps


def _is_image(value: Any) -> bool:
    return is_pillow(value) or type(value).__name__ in ("Image", "Video", "DeferredTensor")


def _changes_only_images(step: Any) -> bool:
    name = type(step).__name__
    is_by_type = isinstance(vars(step).get("dtype"), dict)
    return name in steps.STILL_NAMES and name not in _FOR_ANY_VALUE and not is_by_type


def _on_sample(step: Any, sample: Any) -> Any:
    """A change of colours for the one image among boxes and masks. None if it isn't that."""
    if not steps.is_second_api(step) or not _changes_only_images(step):
        return None
    values = [value for _, value in nested.leaves(sample, nested.CONTAINERS)]
    images = list(filter(_is_image, values))
    # Of tensors that have no class of torchvision's, it takes the first for the image.
    plain = [each for each in values if type(each).__name__ in ("Tensor", "DeferredTensor")]
    if len(images) != 1 or (
        type(images[0]).__name__ == "DeferredTensor" and plain[0] is not images[0]
    ):
        return None
    changed, count = _listed([step], images[0])
    if not count:
        return None
    return nested.map_leaves(
        lambda _, value: changed if value is images[0] else value, sample, nested.CONTAINERS
    )


def _as_it_expects(step: Any, inputs: tuple[Any, ...]) -> Any:
    """A `fill` or a `dtype` may be given for each class, and a deferred one's isn't among those."""
    tables = [vars(step).get(name) for name in ("fill", "dtype")]
    if not any(isinstance(table, dict) for table in tables):
        return inputs
    kinds = tuple(k for t in tables if isinstance(t, dict) for k in t if isinstance(k, type))

    def exact(_: Any, value: Any) -> Any:
        return (
            rendered(value) if isinstance(value, Deferred) and isinstance(value, kinds) else value
        )

    return nested.map_leaves(exact, inputs, nested.CONTAINERS)


def _natively(step: Any, inputs: tuple[Any, ...]) -> Any:
    """None if the step has to run its own Python."""
    # Code that seeds a generator counts on the library's own draws, as for an image and its mask.
    if not inputs or not has_reader(type(step)) or is_reseeded():
        return None
    image = inputs[0]
    if is_paired():
        chosen = _chosen_by(step) if len(inputs) == 1 else None
        return None if chosen is None else _each_with_own_draws(chosen, image)
    if len(inputs) > 1:
        return _on_sample(step, inputs)
    if not isinstance(image, Deferred) and not is_pillow(image):
        return _on_sample(step, image) if isinstance(image, nested.CONTAINERS) else None
    if (chosen := _chosen_by(step)) is not None:
        return _in_order(chosen, image)
    image, count = _listed([step], image)
    return image if count else None


def _wrap_step(kind: type) -> None:
    own = vars(kind).get("__call__")

    def make(original: Function) -> Function:
        @wraps(original)
        def call(step: Any, *inputs: Any, **named: Any) -> Any:
            if not is_compiling() and is_deferring() and not named:
                if (result := _natively(step, inputs)) is not None:
                    return result
                inputs = _as_it_expects(step, inputs)
            if own is None:  # tools replace the call of nn.Module for a while
                return super(kind, step).__call__(*inputs, **named)  # type: ignore[arg-type]
            return own(step, *inputs, **named)

        return call

    wrapping.wrap(kind, "__call__", make)


def _wrap_steps_in(*modules: str) -> None:
    for name in modules:
        for kind in list(vars(import_module(name)).values()):
            if isinstance(kind, type) and kind.__module__ == name and has_reader(kind):
                _wrap_step(kind)


def _converting(original: Function) -> Function:
    def native(pending: Pending, image: Any, *args: Any, **kwargs: Any) -> Pending:
        given = [*args, *kwargs.values()]
        cover(not any(isinstance(each, torch.Tensor | np.ndarray) for each in given), "by tensors")
        parts = (tuple(each) if isinstance(each, Sequence) else each for each in given)
        name = original, *kwargs, *parts
        result = pending.converted(lambda values: original(values, *args, **kwargs), name)
        if kwargs.get("inplace") or args[2:] == (True,):  # which only `normalize` has
            image.change_to(result)
        return result

    return listing(original, native)


def _hue(pending: Pending, _: Any, hue_factor: float) -> Pending:
    cover(-0.5 <= hue_factor <= 0.5, "with such a factor")
    return pending.changed(lambda draft: colours.hue(draft, float(hue_factor)))


def _searching_quickly(original: Function) -> Function:
    @wraps(original)
    def make_params(step: Any, flat_inputs: list[Any]) -> Any:
        is_its_own = steps.identity(step) == ("torchvision", "RandomIoUCrop")
        is_ours = is_its_own and is_deferring() and not is_reseeded()
        params = drawn_crop(step, flat_inputs) if is_ours else None
        return original(step, flat_inputs) if params is None else params

    return make_params


def install_first_api() -> None:
    _wrap_steps_in("torchvision.transforms.transforms", "torchvision.transforms.autoaugment")
    functions = import_module("torchvision.transforms.functional")
    names = ("to_tensor", "pil_to_tensor", "convert_image_dtype", "normalize")
    pairs = [(f, _converting(f)) for f in (getattr(functions, name) for name in names)]
    pairs.append((functions.adjust_hue, listing(functions.adjust_hue, _hue)))
    wrapping.replace_functions(pairs)


def install_second_api() -> None:
    v2 = import_module("torchvision.transforms.v2")
    _wrap_step(v2.Transform)
    tensor_kernels.register()
    # Its other functions are keys to tables of kernels, and so must stay as they are.
    wrapping.replace_functions([(v2.functional.to_image, _converting(v2.functional.to_image))])
    if "make_params" in vars(v2.RandomIoUCrop):
        wrapping.wrap(v2.RandomIoUCrop, "make_params", _searching_quickly)


def install_timm() -> None:
    modules = ("transforms", "auto_augment", "random_erasing")
    _wrap_steps_in(*(f"timm.data.{name}" for name in modules))
