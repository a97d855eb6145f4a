"""Finds the recipes of a pipe, and says which of their steps run in Python."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from uringpipe.features import ImageFeature
from uringpipe.pipes.base import Pipe
from uringpipe.pipes.reading import ReadingPipe
from uringpipe.streams.pipe import Rebatch
from uringpipe.vision import recipe, steps
from uringpipe.vision.augment import Augment
from uringpipe.vision.decoder import ViewsDecoder
from uringpipe.vision.mappers import Decode
from uringpipe.vision.recipes.segments import read_segment
from uringpipe.vision.recipes.values import Values


@dataclass(frozen=True)
class Recipe:
    """Each step that holds no others, with its module, and whether it has a native form."""

    steps: tuple[tuple[str, bool], ...]
    obstacle: str | None  # the step that has taken the most time in Python

    @classmethod
    def of(cls, feature: ImageFeature) -> "Recipe":
        found = []
        in_python = []
        values: Values = recipe.first_values(feature)
        for leaf in steps.leaves_of(feature.transform):
            segment = read_segment([leaf], values, forced=True)
            if not segment.count:  # it may be the first of another view
                segment = read_segment([leaf], recipe.first_values(feature), forced=True)
            if segment.count:
                values = segment.values
                found.append((steps.name_of(leaf), True))
            else:
                found.append((steps.full_name(leaf), False))
                in_python.append(leaf)
        slowest = max(
            in_python, key=lambda leaf: steps.python_s[steps.timed_as(leaf)], default=None
        )
        return cls(tuple(found), None if slowest is None else steps.full_name(slowest))


def _images_of(pipe: Pipe) -> Iterator[tuple[Any, Any]]:
    """Each field that may have a recipe, with its `ImageFeature`."""
    transform = None
    if isinstance(pipe, ReadingPipe):
        transform = pipe.options.transform
        for field in pipe.producer.source.form.decoded:
            if isinstance(field.decoder, ViewsDecoder):
                yield from ((view.name, view.feature) for view in field.decoder.views)
    elif isinstance(pipe.producer, Rebatch):
        transform = pipe.producer.arguments.transform
        yield from (pipe.producer.arguments.decode or {}).items()
    if isinstance(transform, Decode):
        yield transform.field, transform.image
    elif isinstance(transform, Augment):
        yield transform.names.images[0], ImageFeature(transform=transform.compose)


def recipes_of(pipes: Iterable[Pipe]) -> list[tuple[Any, Recipe]]:
    """Each with the name of the first field that has such steps."""
    found: dict[Any, tuple[Any, Recipe]] = {}
    for pipe in pipes:
        for name, image in _images_of(pipe):
            if isinstance(image, ImageFeature) and image.transform is not None:
                its = Recipe.of(image)
                found.setdefault(its, (name, its))
    return list(found.values())


def step_lines(name: Any, its: Recipe) -> Iterator[str]:
    yield f"The recipe of {name!r}:"
    for step, is_native in its.steps:
        yield f"  {'native' if is_native else 'Python'}  {step}"
    yield ""
