"""Renders the deferred images in what a user's code returned, for a whole batch at once."""

from collections.abc import Collection, Mapping
from dataclasses import fields, is_dataclass
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import default_collate

from uringpipe.columns import nested
from uringpipe.engine.rendering import IMAGE, VIEW, Job, Output, listed_view
from uringpipe.engine.tools import Tools
from uringpipe.vision.deferred.holders import holding, is_pillow
from uringpipe.vision.deferred.pending import Deferred, Pending, pending_of, rendered
from uringpipe.vision.stored_image import StoredImage
from uringpipe.work import Work

_MOST_CHANNELS = 4
_NUMBERS = (int, float, np.number, np.bool_)
_NO_HOLDERS = (torch.Tensor, np.ndarray, torch.nn.Module, type, ModuleType, FunctionType)
_DEEPEST = 3  # of objects within objects
_SIMPLE = frozenset({int, float, bool, str, bytes, type(None), torch.Tensor, np.ndarray})


def is_turned(array: Any) -> bool:
    """Whether code that was given [H, W, C] pixels has made this array [C, H, W]."""
    return bool(array.ndim == 3 and array.shape[0] <= _MOST_CHANNELS < array.shape[2])


def laid_out(image: Any, planar: bool) -> torch.Tensor:
    """A Pillow image, or an array of [H, W] or [H, W, C], as a tensor."""
    pixels = np.atleast_3d(np.asarray(image))
    if planar and (is_pillow(image) or not is_turned(pixels)):
        pixels = pixels.transpose(2, 0, 1)
    return torch.from_numpy(np.require(pixels, requirements=["C", "W"]))


def _is_picture(value: Any) -> bool:
    """Arrays within a result may as well be boxes, so only those with channels count."""
    if isinstance(value, np.ndarray):
        return value.ndim == 3 and value.shape[2] <= _MOST_CHANNELS < min(value.shape[:2])
    return is_pillow(value)


def _as_plain(value: Any) -> Any:
    """torchvision's class of images is no use to a batch."""
    is_image = isinstance(value, torch.Tensor) and type(value).__name__ == "Image"
    return value.as_subclass(torch.Tensor) if is_image else value


def _output(pending: Pending, planar: bool) -> Output:
    return pending.values.output(planar or pending.values.form.kind == "tensor")


def rendered_now(result: Any, planar: bool) -> Any:
    """One result with a tensor for each picture, on this thread."""

    def tensor_of(_: Any, value: Any) -> Any:
        if pending := pending_of(value):
            return pending.render(_output(pending, planar).planar)
        value = rendered(value)
        return laid_out(value, planar) if _is_picture(value) else _as_plain(value)

    return nested.map_leaves(tensor_of, result, nested.CONTAINERS)


def holds_deferred(value: Any) -> bool:
    """By the first item of each list."""
    if type(value) is torch.Tensor:  # as most are, and far quicker to test for
        return False
    if isinstance(value, nested.MAPPINGS):
        return any(map(holds_deferred, value.values()))
    if isinstance(value, list | tuple):
        return any(map(holds_deferred, value[:1] if isinstance(value, list) else value))
    return isinstance(value, Deferred)


class _Wanted(NamedTuple):
    row: int
    pending: Pending
    output: Output
    tensor: torch.Tensor
    place: int | None  # in the tensor, if that is for a whole batch
    address: int


class Rendering:
    """Gives tensors in place of deferred images. They are filled when `finish` has been done.

    `planar` says how a Pillow image or an array is laid out.
    """

    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._wanted: dict[StoredImage, list[_Wanted]] = {}

    def tensor(self, pending: Pending, row: int, planar: bool) -> torch.Tensor:
        output = _output(pending, planar)
        tensor = self._tools.pool.empty(output.shape(pending.height, pending.width), output.dtype)
        wanted = _Wanted(row, pending, output, tensor, None, tensor.data_ptr())
        self._wanted.setdefault(pending.source, []).append(wanted)
        return tensor

    def result(self, value: Any, row: int, planar: bool) -> Any:
        """What an ImageFeature's transform gave for one image."""
        if isinstance(value, nested.CONTAINERS):
            items = value.values() if isinstance(value, Mapping) else value
            return nested.rebuilt(value, [self.result(each, row, planar) for each in items])
        if pending := pending_of(value):
            return self.tensor(pending, row, planar)
        self._enter(value, row, _DEEPEST)
        return rendered_now(value, planar)

    def _enter(self, value: Any, row: int, depth: int) -> None:
        """An object of the user's, such as a dataclass, gets the tensors in its own attributes."""
        if not depth or isinstance(value, _NO_HOLDERS) or is_pillow(value):
            return
        names = [each.name for each in fields(value)] if is_dataclass(value) else []
        for name in dict.fromkeys([*names, *getattr(value, "__dict__", ())]):
            held = getattr(value, name, None)
            if (changed := self.record(held, row, True, depth - 1)) is not held:
                object.__setattr__(value, name, changed)

    def record(self, value: Any, row: int, keeps_images: bool, depth: int = _DEEPEST) -> Any:
        """What a pipe's transform gave. Pillow images become tensors, unless it `keeps_images`."""
        if type(value) in _SIMPLE:
            return value
        if isinstance(value, nested.CONTAINERS):
            items = list(value.values() if isinstance(value, Mapping) else value)
            changed = [self.record(each, row, keeps_images, depth) for each in items]
            is_same = all(new is old for new, old in zip(changed, items, strict=True))
            return value if is_same else nested.rebuilt(value, changed)
        if pending := pending_of(value):
            form = pending.values.form
            if form.kind == "pillow" and keeps_images:
                pixels = self.tensor(pending, row, False).numpy()
                value.info = value.info  # so that it lets go of the whole batch of files
                return holding(Pending.of(StoredImage.of_pixels(pixels), form), value)
            tensor = self.tensor(pending, row, True)
            return tensor if form.tensor_class is torch.Tensor else form.holding(tensor)
        self._enter(value, row, depth)
        return laid_out(value, True) if is_pillow(value) and not keeps_images else rendered(value)

    def column(
        self, results: list[Any], missing: Collection[int], planar: bool, opens: bool
    ) -> Any:
        """Each image's result, as one tensor if they are alike and else as a list.

        With `opens`, containers that are alike become a dict or a tuple of such columns. The
        `missing` rows hold another's result, and get zeros in a tensor.
        """
        first = results[0]
        if isinstance(first, nested.CONTAINERS):
            if opens and (parts := _transposed(results)):
                columns = [self.column(part, missing, planar, opens) for part in parts]
                is_list = isinstance(first, list)
                return tuple(columns) if is_list else nested.rebuilt(first, columns)
        elif opens and all(isinstance(each, _NUMBERS) for each in results):
            numbers = [
                type(each)(0) if row in missing else each for row, each in enumerate(results)
            ]
            return default_collate(numbers)
        else:
            results = [each if pending_of(each) else rendered_now(each, planar) for each in results]
            if (block := self._block(results, missing, planar)) is not None:
                return block
        return [
            None if row in missing else self.result(each, row, planar)
            for row, each in enumerate(results)
        ]

    def _block(
        self, results: list[Any], missing: Collection[int], planar: bool
    ) -> torch.Tensor | None:
        kinds = {_kind_of(each, planar) for each in results}
        if len(kinds) > 1 or (kind := kinds.pop()) is None:
            return None
        block = self._tools.pool.empty((len(results), *kind[0]), kind[1])
        start, step = block.data_ptr(), block.nbytes // len(results)
        for row, each in enumerate(results):
            if row in missing:
                block[row] = 0
            elif isinstance(each, Deferred) and (pending := each.pending):
                output = _output(pending, planar)
                wanted = _Wanted(row, pending, output, block, row, start + row * step)
                self._wanted.setdefault(pending.source, []).append(wanted)
            else:
                _copy(each, block, row)
        return block

    def finish(self) -> Work:
        """Returns the errors, by row."""
        if not self._wanted:
            return {}
        images = []
        views: list[tuple[int, ...]] = []
        for source, its in self._wanted.items():
            images.append((*source.row, len(views), len(its)))
            for each in its:
                pending = each.pending
                size = pending.height, pending.width
                views.append(
                    listed_view(pending.actions, pending.tables, each.output, each.address, size)
                )
        tables = np.array(images, IMAGE), np.array(views, VIEW)
        job = Job(self._tools.renderer(), *tables, self._wanted)
        by_image = list(self._wanted.values())
        left = [each for n in (yield from job.finish(self._tools.clock)) for each in by_image[n]]

        def render_here(turn: int) -> None:
            each = left[turn]
            _copy(each.pending.render(each.output.planar), each.tensor, each.place)

        errors = (yield len(left), render_here) if left else {}
        return {left[turn].row: errors[turn] for turn in sorted(errors, reverse=True)}


def _copy(value: Any, tensor: torch.Tensor, index: int | None) -> None:
    """NumPy copies on this thread, where torch would start a pool of its own."""
    place = ... if index is None else index
    if tensor.dtype == torch.bfloat16:
        tensor[place] = value
    else:
        tensor.numpy()[place] = value.detach().numpy() if isinstance(value, torch.Tensor) else value


def _kind_of(value: Any, planar: bool) -> tuple[tuple[int, ...], torch.dtype] | None:
    if pending := pending_of(value):
        output = _output(pending, planar)
        return output.shape(pending.height, pending.width), output.dtype
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return value.shape, getattr(torch, value.dtype.name)
    is_plain = isinstance(value, torch.Tensor) and value.is_cpu
    return (tuple(value.shape), value.dtype) if is_plain else None


def _transposed(results: list[Any]) -> list[list[Any]] | None:
    """For each key or place, its values. None unless all results have the same ones."""
    first = results[0]
    if isinstance(first, Mapping):
        if all(isinstance(each, Mapping) and each.keys() == first.keys() for each in results):
            return [[each[key] for each in results] for key in first]
    elif all(isinstance(each, list | tuple) and len(each) == len(first) for each in results):
        return list(map(list, zip(*results, strict=True)))
    return None
