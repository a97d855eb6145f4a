"""Finds the recipes of a pipe, and lists their steps."""

from collections.abc import Iterable, Iterator
from typing import Any

from uringpipe.pipes.base import Pipe
from uringpipe.pipes.reading import ReadingPipe
from uringpipe.streams.pipe import _Rebatch
from uringpipe.vision.decoder import ViewsDecoder
from uringpipe.vision.mappers import Decode
from uringpipe.vision.recipes import Recipe, recipe_of


def _images_of(pipe: Pipe) -> Iterator[tuple[Any, Any]]:
    """Each field that may have a recipe, with its `ImageFeature`."""
    transform = None
    if isinstance(pipe, ReadingPipe):
        transform = pipe.options.transform
        for field in pipe._source.form.decoded:
            if isinstance(field.decoder, ViewsDecoder):
                names = field.name, *field.others
                for name, (view, _) in zip(names, field.decoder.views, strict=True):
                    yield name, view.feature
    elif isinstance(pipe, _Rebatch):
        transform = pipe._recipe.transform
        yield from (pipe._recipe.decode or {}).items()
    if isinstance(transform, Decode):
        yield transform._field, transform._image


def recipes_of(pipes: Iterable[Pipe]) -> list[tuple[Any, Recipe]]:
    """Each with the name of the first field that has such steps."""
    found: dict[Any, tuple[Any, Recipe]] = {}
    for pipe in pipes:
        for name, image in _images_of(pipe):
            if image.transform is not None:
                recipe = recipe_of(image)
                found.setdefault(tuple(recipe.steps), (name, recipe))
    return list(found.values())


def step_lines(name: Any, recipe: Recipe) -> Iterator[str]:
    yield f"The recipe of {name!r}:"
    for step, is_native in recipe.steps:
        yield f"  {'native' if is_native else 'Python'}  {step}"
    yield ""
