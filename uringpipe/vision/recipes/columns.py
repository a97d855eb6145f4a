"""Makes columns by recipes. Several recipes for one column of images are its views."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from uringpipe.columns import BytesColumn
from uringpipe.columns.collation import Collator
from uringpipe.engine import views
from uringpipe.engine.tools import Tools
from uringpipe.errors import ParseError
from uringpipe.plan.keys import Words
from uringpipe.vision.recipes.recipe import Recipe, render_views
from uringpipe.work import Work


@dataclass
class _Column:
    recipe: Recipe
    keys: Words
    values: Any  # a tensor if the native steps fix a shape, and else a list

    def finish(self, number: int) -> Any:
        return self.recipe.finish(self.values[number], int(self.keys[number]))


def are_alike(values: Sequence[Any]) -> bool:
    are_tensors = all(isinstance(value, torch.Tensor) for value in values)
    return are_tensors and len({(value.shape, value.dtype) for value in values}) == 1


def _stacked(values: list[Any], missing: set[int], tools: Tools) -> Any:
    """One tensor if they are alike, with zeros for the missing. Else the list."""
    present = [value for number, value in enumerate(values) if number not in missing]
    if not are_alike(present):
        return values
    zeros = torch.zeros_like(present[0]) if missing else None
    filled = [zeros if number in missing else value for number, value in enumerate(values)]
    return Collator(tools.pool.empty).batch(filled)


class Rendering:
    """The work on one column of encoded images."""

    def __init__(self, images: BytesColumn, label: str, tools: Tools) -> None:
        self._images, self._label, self._tools = images, label, tools
        self._columns: list[_Column] = []

    def add_view(self, recipe: Recipe, keys: Words) -> None:
        count, shape = len(self._images), recipe.view.shape
        values = (
            self._tools.pool.empty((count, *shape), recipe.view.dtype) if shape else [None] * count
        )
        self._columns.append(_Column(recipe, keys, values))

    def _by_renderer(self, points: Any) -> Work:
        """Returns the images that are left."""
        wanted = [(each.recipe.view, each.keys, each.values) for each in self._columns]
        job = views.Job(self._tools.renderer(), self._images, wanted, points)
        left = yield from job.finish(self._tools.clock)
        job.fill_lists()
        return left

    def _render_one(self, number: int) -> None:
        recipes = [column.recipe for column in self._columns]
        keys = [int(column.keys[number]) for column in self._columns]
        try:
            images = render_views(recipes, keys, self._images.view(number))
        except ParseError as error:
            raise ParseError(f"{self._label}: {error}") from error.__cause__
        for column, image in zip(self._columns, images, strict=True):
            column.values[number] = image

    def _by_python(self, column: _Column, numbers: Sequence[int]) -> Work:
        values: list[Any] = [None] * len(self._images)
        clock = self._tools.clock

        def finish(turn: int) -> None:
            start = time.thread_time()
            values[numbers[turn]] = column.finish(numbers[turn])
            # The stage that this runs in counts all its time as decoding.
            clock.add("augment", spent := time.thread_time() - start)
            clock.add("decode", -spent)

        errors = yield len(numbers), finish
        column.values = values
        return {numbers[turn]: error for turn, error in errors.items()}

    def work(self, points: Any, empty_is_zeros: bool) -> Work:
        """Returns each view's values, and the errors by image."""
        left = yield from self._by_renderer(points)
        empty = {number for number in left if empty_is_zeros and not self._images.view(number)}
        left = sorted({*left} - empty)
        failures = yield len(left), lambda turn: self._render_one(left[turn])
        errors = {left[turn]: error for turn, error in failures.items()}
        for column in self._columns:
            if column.recipe.rest:
                sound = sorted({*range(len(self._images))} - empty - {*errors})
                errors |= yield from self._by_python(column, sound)
            if isinstance(column.values, list) and (column.recipe.rest or column.recipe.size):
                column.values = _stacked(column.values, empty | {*errors}, self._tools)
            if empty and isinstance(column.values, list):
                cause = "an empty value gives zeros only if the transform fixes a shape"
                errors[min(empty)] = ParseError(f"{self._label}: {cause}")
            elif empty:
                column.values.view(torch.uint8).numpy()[sorted(empty)] = 0
        return [column.values for column in self._columns], errors
