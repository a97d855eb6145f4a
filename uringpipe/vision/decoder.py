"""Turns columns of stored images into columns of pixels.

Features that have a native program cost no Python for an image: the renderer's threads run the
program. For the others the user's code runs on deferred images, and the renderer then carries out
what that listed. Views of one image are decoded once for all.
"""

import time
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from uringpipe.arrays import Ints
from uringpipe.columns import Flat, nested
from uringpipe.engine.jpeg import MAX_PIXELS
from uringpipe.engine.png import Headers
from uringpipe.engine.rendering import VIEW, Job
from uringpipe.engine.tools import Encoded, Tools
from uringpipe.errors import ParseError
from uringpipe.features import ImageFeature
from uringpipe.plan.keys import Words, hashed
from uringpipe.vision import recipe
from uringpipe.vision.augment import Augment
from uringpipe.vision.deferred.batch import Rendering, rendered_now
from uringpipe.vision.deferred.holders import holding, opened
from uringpipe.vision.deferred.installing import install_wrappers
from uringpipe.vision.deferred.pending import Pending
from uringpipe.vision.entry_points import PointFiles
from uringpipe.vision.masks import View, check_features, needs_equal_sizes, places
from uringpipe.vision.recipes.segments import Segment
from uringpipe.vision.recipes.values import TENSOR
from uringpipe.vision.scope import Scope
from uringpipe.vision.sources import Source, Sources
from uringpipe.work import Work

__all__ = ["ImageDecoder", "ViewsDecoder", "check_features"]

Errors = dict[int, Exception]

_NO_SHAPE = "an empty value gives zeros only if the ImageFeature fixes a size and a mode"
_TIMED_EVERY = 4  # reading a thread's clock is a system call
_BLANK_SIZES = ((900, 1200), (1300, 1000))  # what code is shown, to tell if it fixes a shape


@dataclass
class _Column:
    """One view's work on a batch."""

    view: View
    flat: Flat
    sources: Sources
    keys: Words  # for each image
    segment: Segment | None
    empty: set[int]  # the images that are to be zeros
    values: Any = None

    @property
    def feature(self) -> ImageFeature:
        return self.view.feature


def _by_programs(columns: list[_Column], tools: Tools) -> Work:
    """The columns are views of the same images. Returns the errors, by image."""
    sources, empty = columns[0].sources, columns[0].empty
    segments = [column.segment for column in columns if column.segment]
    outputs = [recipe.output_of(c.feature, s) for c, s in zip(columns, segments, strict=True)]
    count = len(sources)
    images = sources.table.copy()
    images["first_view"] = np.arange(count) * len(columns)
    images["view_count"] = len(columns)
    views = np.zeros((count, len(columns)), VIEW)
    for column, segment, output, own in zip(columns, segments, outputs, views.T, strict=True):
        own["program"] = segment.program.address
        own["key"] = column.keys.view(np.int64)
        own["output"] = output.address
        column.values = [None] * count
        if segment.size and output.channels:
            block = tools.pool.empty((count, *output.shape(*segment.size)), output.dtype)
            own["pixels"] = block.data_ptr() + np.arange(count) * (block.nbytes // max(count, 1))
            own["height"], own["width"] = segment.size
            column.values = block
    blocks = [column.values for column in columns]
    job = Job(tools.renderer(), images, views.ravel(), (sources, segments, outputs, blocks))
    left = sorted({*(yield from job.finish(tools.clock))} - empty)
    results = job.results()
    for place, (column, output) in enumerate(zip(columns, outputs, strict=True)):
        for number in range(count if isinstance(column.values, list) else 0):
            if (result := results[number * len(columns) + place]).pixels:
                column.values[number] = output.take(result)

    def render_here(turn: int) -> None:
        number = left[turn]
        source = sources.source(number)
        for column, segment, output in zip(columns, segments, outputs, strict=True):
            key = int(column.keys[number])
            column.values[number] = recipe.by_program(source, segment, output, key)

    failures = (yield len(left), render_here) if left else {}
    errors = {left[turn]: error for turn, error in failures.items()}
    for column in columns if empty else ():
        if isinstance(column.values, list):
            errors[min(empty)] = ParseError(f"{sources.label}: {_NO_SHAPE}")
        else:
            column.values.view(torch.uint8).numpy()[sorted(empty)] = 0
    return errors


def _opened(column: _Column, as_tensor: bool) -> Work:
    """Leaves each image deferred, for the pipe's transform. Returns the errors, by image."""
    install_wrappers()
    mode = column.feature.mode
    column.values = [None] * len(column.sources)

    def open_one(number: int) -> None:
        source = column.sources.source(number)
        image = holding(Pending.of(source, TENSOR, mode)) if as_tensor else opened(source, mode)
        column.values[number] = image

    return (yield len(column.values), open_one)


def _apart(columns: list[_Column]) -> Callable[[list[Source], int], list[Any]]:
    """For views of one image, each with its own code and key."""
    functions = [recipe.as_code(column.feature) for column in columns]
    keys = [column.keys.tolist() for column in columns]

    def run(sources: list[Source], number: int) -> list[Any]:
        return [f(sources[0], own[number]) for f, own in zip(functions, keys, strict=True)]

    return run


def _together(columns: list[_Column]) -> Callable[[list[Source], int], list[Any]]:
    """For images and their masks, which go through their transform in one call."""
    features = dict(enumerate(column.feature for column in columns))
    images = [n for n, each in features.items() if each.target == "image"]
    masks = [n for n in features if n not in images]
    augment = Augment(features[0].transform, image=images, mask=masks, layout="chw")
    keys = columns[images[0]].keys.tolist()

    def run(sources: list[Source], number: int) -> list[Any]:
        record = []
        for source, feature in zip(sources, features.values(), strict=True):
            if feature.target == "image":
                record.append(opened(source, feature.mode))
            else:
                _check_size(source.label, source.size, sources[images[0]].size)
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


def _check_size(label: str, mask: Sequence[int], image: Sequence[int]) -> None:
    if tuple(mask) != tuple(image):
        raise ParseError(
            f"{label}: the mask has the size {mask[1]}x{mask[0]} and its image "
            f"{image[1]}x{image[0]}, so it can't be moved with it: store both at one size"
        )


def _shapes(result: Any) -> list[Any]:
    leaves = nested.leaves(rendered_now(result, True), nested.CONTAINERS)
    return [getattr(value, "shape", None) for _, value in leaves]


def _by_code(columns: list[_Column], is_joint: bool, opens: bool, tools: Tools) -> Work:
    """Returns the errors, by image. `opens` makes a batch of the containers that code returns."""
    run = _together(columns) if is_joint else _apart(columns)
    stored = columns if is_joint else columns[:1]
    count = len(columns[0].sources)
    empty = set().union(*(column.empty for column in stored))
    results: list[Any] = [None] * count

    def run_one(number: int) -> None:
        if number in empty:
            return
        sources = [column.sources.source(number) for column in stored]
        if number % _TIMED_EVERY:
            results[number] = run(sources, number)
            return
        start = time.thread_time()
        results[number] = run(sources, number)
        # The stage that this runs in counts all its time as decoding.
        spent = (time.thread_time() - start) * min(_TIMED_EVERY, count - number)
        tools.clock.add("augment", spent)
        tools.clock.add("decode", -spent)

    errors = yield count, run_one
    missing = empty | errors.keys()
    present = next((results[n] for n in range(count) if n not in missing), None)
    if present is None and empty:
        blanks = (Source.of_pixels(np.zeros((*size, 1), np.uint8)) for size in _BLANK_SIZES)
        one, other = (run([blank] * len(stored), 0) for blank in blanks)
        present = one if _shapes(one) == _shapes(other) else None
    rendering = Rendering(tools)
    for place, column in enumerate(columns):
        column.values = [None] * count
        if present is not None:
            own = [(present if n in missing else results[n])[place] for n in range(count)]
            planar = column.feature.layout == "chw"
            column.values = rendering.column(own, missing, planar, opens and not column.flat.levels)
        if empty and isinstance(column.values, list):
            errors[min(empty)] = ParseError(f"{column.sources.label}: {_NO_SHAPE}")
    return (yield from rendering.finish()) | errors


def _of_other_sizes(mask: _Column, image: _Column) -> Errors:
    """The masks that a program has moved in another way than their images."""
    assert mask.segment
    if image.segment and places(mask.segment.moves) != places(image.segment.moves):
        raise ValueError(f"the mask {mask.view.name!r} no longer has the steps of its image")
    if not needs_equal_sizes(mask.segment.moves) or len(mask.sources) != len(image.sources):
        return {}
    sizes, its_sizes = mask.sources.sizes, image.sources.sizes
    errors: Errors = {}
    may_differ = ((sizes != its_sizes) | (sizes == 0)).any(axis=1)
    for number in np.flatnonzero(may_differ).tolist():
        if number not in mask.empty | image.empty:
            try:
                _check_size(
                    mask.sources.label, mask.sources.size(number), image.sources.size(number)
                )
            except ParseError as error:
                errors[number] = error
    return errors


def _as_default_collate(column: Any) -> Any:
    if isinstance(column, dict):
        return nested.rebuilt(column, map(_as_default_collate, column.values()))
    if not isinstance(column, tuple):
        return column
    parts = list(map(_as_default_collate, column))
    return parts if type(column) is tuple else nested.rebuilt(column, parts)


@dataclass(frozen=True)
class ViewsDecoder:
    """Decodes all the images of a stage. It takes and gives a tuple of a column for each view."""

    views: Sequence[View]
    labels: Sequence[str]  # that name their columns in errors
    cache_keys: Sequence[Any] = ()  # under which entry points into their JPEGs may be cached
    empty_is_zeros: bool = False
    deferred: Collection[Any] = ()  # the views that are left as deferred tensors

    @property
    def defers(self) -> bool:
        return bool(self.deferred) or any(each.feature.layout == "pillow" for each in self.views)

    def for_one_pass(self, deferred: Collection[Any] = ()) -> "ViewsDecoder":
        """One that looks for entry points anew, and defers those of the views that it can."""
        as_stored = {ImageFeature(mode=mode) for mode in ("rgb", "gray")}
        plain = [v.name for v in self.views if replace(v.feature, key=None, raw=None) in as_stored]
        return replace(self, deferred=[name for name in plain if name in deferred])

    @cached_property
    def _point_files(self) -> list[PointFiles | None]:
        keys = self.cache_keys or [None] * len(self.views)
        features = [view.feature for view in self.views]
        return [
            PointFiles(key)
            if isinstance(key, str) and (each.crop or each.transform is not None or self.defers)
            else None
            for key, each in zip(keys, features, strict=True)
        ]

    @cached_property
    def _joint(self) -> set[Hashable]:
        """The code whose images must go through it in one call, if it runs in Python.

        Masks must, and so must images of which some may have no deferred form.
        """
        counts = Counter(map(_code_of, self.views))
        stored = (view for view in self.views if view.feature.mode == "unchanged")
        return {_code_of(view) for view in stored if counts[_code_of(view)] > 1}

    def _segments(self) -> list[Segment | None]:
        """An image and its masks with one transform all have a program, or none has."""
        features = {view.name: view.feature for view in self.views}
        segments = [recipe.native(v.feature, features.get(v.image)) for v in self.views]
        pairs = list(zip(self.views, segments, strict=True))
        in_python = {_code_of(view) for view, segment in pairs if not segment} & self._joint
        return [None if _code_of(view) in in_python else segment for view, segment in pairs]

    def _columns(self, encoded: Encoded) -> list[_Column]:
        columns: list[_Column] = []
        features = {view.name: view.feature for view in self.views}
        record_keys = None
        for place, (view, segment) in enumerate(zip(self.views, self._segments(), strict=True)):
            flat = Flat.of(encoded.column[place])
            points = None
            if (point_files := self._point_files[place]) and (found := encoded.files()):
                points = point_files.of(found[0][flat.rows], found[1])
            sources = Sources(flat.values, view.feature, self.labels[place], points)
            keys = np.zeros(len(sources), np.uint64)
            if view.feature.transform is not None or view.feature.crop or view.feature.flip:
                record_keys = encoded.keys() if record_keys is None else record_keys
                keys = hashed(record_keys, view.number)[flat.rows]
                keys = recipe.own_keys(features.get(view.image, view.feature), keys)
            empty = sources.empty() if self.empty_is_zeros else set()
            columns.append(_Column(view, flat, sources, keys, segment, empty))
        return columns

    def _groups(self, columns: list[_Column]) -> dict[tuple[Any, ...], list[_Column]]:
        """The columns that are decoded together, after the way in which they are."""
        groups: dict[tuple[Any, ...], list[_Column]] = {}
        for column in columns:
            view, feature = column.view, column.feature
            group: tuple[Any, ...] = ("programs", view.stored, column.sources.colours)
            if feature.layout == "pillow" or view.name in self.deferred:
                group = ("opened", view.name)
            elif not column.segment:
                is_joint = _code_of(view) in self._joint
                group = (
                    ("together", _code_of(view))
                    if is_joint
                    else ("apart", view.stored, feature.mode)
                )
            elif column.sources.is_rough:
                group = ("programs", view.name)
            groups.setdefault((*group, feature.raw), []).append(column)
        return groups

    def decode(self, encoded: Encoded, tools: Tools) -> Work:
        columns = self._columns(encoded)
        errors: Errors = {}
        for (way, *_), group in self._groups(columns).items():
            if way == "programs":
                found = yield from _by_programs(group, tools)
            elif way == "opened":
                found = yield from _opened(group[0], group[0].view.name in self.deferred)
            else:
                found = yield from _by_code(group, way == "together", encoded.is_batch, tools)
            errors = group[0].flat.by_row(found) | errors
        by_name = {column.view.name: column for column in columns}
        for mask in columns:
            if mask.view.image is not None and mask.segment:
                errors = mask.flat.by_row(_of_other_sizes(mask, by_name[mask.view.image])) | errors
        return tuple(column.flat.column(column.values) for column in columns), errors

    def as_batch(self, columns: Sequence[Any]) -> tuple[Any, ...]:
        """The decoded columns, less any rows that were skipped, as the user gets them."""
        batch = []
        for view, segment, column in zip(self.views, self._segments(), columns, strict=True):
            if isinstance(column, dict | tuple):
                column = _as_default_collate(column)
            elif segment and segment.size and isinstance((flat := Flat.of(column)).values, list):
                column = flat.column(_stacked(flat.values, view.name))
            batch.append(column)
        return tuple(batch)

    def sizes(self, columns: Sequence[Any]) -> Ints:
        """The bytes of each row once it is decoded, or of its images as they are stored."""
        total = np.zeros(len(columns[0]), np.int64)
        for view, segment, column in zip(self.views, self._segments(), columns, strict=True):
            flat = Flat.of(column)
            sizes: Any = 0
            if segment and segment.size:
                sizes = np.prod(segment.size) * segment.values.channels
                sizes *= segment.values.dtype.itemsize
            elif view.feature.raw is None:
                headers = Headers(flat.values)
                pixels = np.minimum(headers.sizes.prod(axis=1), MAX_PIXELS)
                sizes = pixels * np.maximum(headers.channels * headers.sample_bytes, 3)
            np.add.at(total, flat.rows, sizes)
        return total


def _code_of(view: View) -> Hashable:
    return id(view.feature.transform), view.number


def _stacked(images: list[torch.Tensor], name: Any) -> Any:
    kinds = sorted({f"{image.dtype} {tuple(image.shape)}" for image in images})
    if len(kinds) > 1:
        raise ParseError(
            f"feature {name!r}: the batch that starts here holds {kinds[0]} and {kinds[-1]} "
            "images, which can't be stacked; use mode='rgb' or 'gray'"
        )
    return torch.from_numpy(np.stack([image.numpy() for image in images])) if images else images


class ImageDecoder:
    """The same for one feature, which takes and gives one column."""

    def __init__(self, feature: ImageFeature, label: str, cache_key: Any = None) -> None:
        self._decoder = ViewsDecoder([View("", feature, "")], [label], [cache_key])

    def as_batch(self, column: Any) -> Any:
        return self._decoder.as_batch([column])[0]

    def sizes(self, column: Any) -> Ints:
        return self._decoder.sizes([column])

    def decode(self, encoded: Encoded, tools: Tools) -> Work:
        each = replace(encoded, column=[encoded.column])
        (column,), errors = yield from self._decoder.decode(each, tools)
        return column, errors
