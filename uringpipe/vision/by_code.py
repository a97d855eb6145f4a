"""Runs the user's code on deferred images, and has the renderer carry out what that listed."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from uringpipe.columns import nested
from uringpipe.engine.tools import Tools
from uringpipe.errors import ParseError
from uringpipe.vision import recipe
from uringpipe.vision.augment import Augment
from uringpipe.vision.column import NO_SHAPE, ImageColumn, check_size
from uringpipe.vision.deferred.batch import Rendering, rendered_now
from uringpipe.vision.deferred.holders import holding, opened
from uringpipe.vision.deferred.installing import install_wrappers
from uringpipe.vision.deferred.pending import Pending
from uringpipe.vision.recipes.values import TENSOR
from uringpipe.vision.scope import Scope
from uringpipe.vision.stored_image import StoredImage
from uringpipe.work import UserCalls, Work

_TIMED_EVERY = 4  # reading a thread's clock is a system call
_BLANK_SIZES = ((900, 1200), (1300, 1000))  # what code is shown, to tell if it fixes a shape


def left_deferred(column: ImageColumn, as_tensor: bool) -> Work:
    """Leaves each image deferred, for the pipe's transform. Returns the errors, by image."""
    install_wrappers()
    mode = column.feature.mode
    column.values = [None] * len(column.sources)

    def open_one(number: int) -> None:
        source = column.sources.source(number)
        image = holding(Pending.of(source, TENSOR, mode)) if as_tensor else opened(source, mode)
        column.values[number] = image

    return (yield len(column.values), open_one)


def _apart(columns: list[ImageColumn]) -> Callable[[list[StoredImage], int], list[Any]]:
    """For views of one image, each with its own code and key."""
    functions = [recipe.as_code(column.feature, column.is_paired) for column in columns]
    keys = [column.keys.tolist() for column in columns]

    def run(sources: list[StoredImage], number: int) -> list[Any]:
        return [f(sources[0], own[number]) for f, own in zip(functions, keys, strict=True)]

    return run


def _together(columns: list[ImageColumn]) -> Callable[[list[StoredImage], int], list[Any]]:
    """For images and their masks, which go through their transform in one call."""
    features = dict(enumerate(column.feature for column in columns))
    images = [n for n, each in features.items() if each.target == "image"]
    masks = [n for n in features if n not in images]
    augment = Augment(features[0].transform, image=images, mask=masks, layout="chw")
    keys = columns[images[0]].keys.tolist()

    def run(sources: list[StoredImage], number: int) -> list[Any]:
        record = []
        for source, feature in zip(sources, features.values(), strict=True):
            if feature.target == "image":
                record.append(opened(source, feature.mode))
            else:
                check_size(source.label, source.size, sources[images[0]].size)
                planes = source.whole().transpose(2, 0, 1).copy()
                record.append(torch.from_numpy(planes[0] if len(planes) == 1 else planes))
        with Scope(defers=True):
            moved = list(augment(tuple(record), np.random.default_rng(keys[number])))
        for n, feature in features.items():
            if n in masks:
                moved[n] = _mask_planes(moved[n], sources[n].whole().shape[2])
            if feature.layout == "hwc":
                moved[n] = rendered_now(moved[n], True).permute(1, 2, 0).contiguous()
        return moved

    return run


def _mask_planes(mask: torch.Tensor, channels: int) -> torch.Tensor:
    """albumentations' ToTensorV2 leaves a mask's channels last."""
    if mask.ndim == 2:
        return mask[None]
    return mask if len(mask) == channels else mask.permute(2, 0, 1).contiguous()


def _shapes(result: Any) -> list[Any]:
    leaves = nested.leaves(rendered_now(result, True), nested.CONTAINERS)
    return [getattr(value, "shape", None) for _, value in leaves]


def _blank(size: Sequence[int]) -> StoredImage:
    return StoredImage.of_pixels(np.zeros((*size, 1), np.uint8))


def _sources(columns: list[ImageColumn], number: int) -> list[StoredImage]:
    """A blank image stands in for an empty value, so that the others can go through the code."""
    found = [None if number in each.empty else each.sources.source(number) for each in columns]
    return [source or _blank(next(filter(None, found)).size) for source in found]


def by_code(columns: list[ImageColumn], is_joint: bool, opens: bool, tools: Tools) -> Work:
    """Returns the errors, by image. `opens` makes a batch of the containers that code returns."""
    run = _together(columns) if is_joint else _apart(columns)
    stored = columns if is_joint else columns[:1]
    count = len(columns[0].sources)
    empty = set().union(*(column.empty for column in stored))
    all_empty = empty.intersection(*(column.empty for column in stored))
    results: list[Any] = [None] * count

    def run_one(number: int) -> None:
        if number in all_empty:
            return
        sources = _sources(stored, number)
        if number % _TIMED_EVERY:
            results[number] = run(sources, number)
            return
        start = time.thread_time()
        results[number] = run(sources, number)
        # The stage that this runs in counts all its time as decoding.
        spent = (time.thread_time() - start) * min(_TIMED_EVERY, count - number)
        tools.clock.add("augment", spent)
        tools.clock.add("decode", -spent)

    errors = yield UserCalls(count, run_one)
    incomplete = empty | errors.keys()
    present = next((results[n] for n in range(count) if n not in incomplete), None)
    if present is None and empty:
        one, other = (run([_blank(size)] * len(stored), 0) for size in _BLANK_SIZES)
        present = one if _shapes(one) == _shapes(other) else None
    rendering = Rendering(tools)
    for place, column in enumerate(columns):
        column.values = [None] * count
        missing = column.empty | errors.keys()
        if present is not None:
            rows = (n for n in range(count) if n not in missing)
            filler = next((results[n] for n in rows), present)
            own = [(filler if n in missing else results[n])[place] for n in range(count)]
            planar = column.feature.layout == "chw"
            column.values = rendering.column(own, missing, planar, opens and not column.flat.levels)
        if empty and isinstance(column.values, list):
            errors[min(empty)] = ParseError(f"{column.sources.label}: {NO_SHAPE}")
    return (yield from rendering.finish()) | errors
