"""Gives each `ImageFeature` its decoder, and the number of its draws."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from uringpipe.engine.fields import Field
from uringpipe.features import ImageFeature
from uringpipe.stages.decode import Decoded
from uringpipe.vision.alignment import aligned
from uringpipe.vision.decoder import ImageDecoder, ViewsDecoder
from uringpipe.vision.recipes.masks import images_beside
from uringpipe.vision.render import known_shape


def _view_numbers(fields: Sequence[Field], images: Mapping[Any, ImageFeature]) -> dict[str, int]:
    """The fields of one key draw their own numbers, and a recipe's mask draws its image's."""
    numbers: dict[Any, int] = {}
    seen: Counter[Hashable] = Counter()
    beside = images_beside(images)
    for field in sorted(fields, key=lambda field: field.name in beside):
        partners = tuple(beside.get(field.name, ()))
        turn = seen[field.key, partners]
        numbers[field.name] = numbers[partners[turn % len(partners)]] if partners else turn
        seen[field.key, partners] += 1
    return numbers


def _decoder(field: Field, image: ImageFeature, of_items: bool) -> ImageDecoder:
    if of_items:
        return ImageDecoder(image, f"field {field.key!r}", empty_is_zeros=True)
    return ImageDecoder(image, f"key {field.key!r}", field.key)


def _stacks(decoder: ImageDecoder) -> bool:
    if recipe := decoder.recipe:
        return bool(recipe.size) and recipe.is_mask
    return bool(decoder.feature.size) and not known_shape(decoder.feature)


def decoded_images(fields: Sequence[Field], of_items: bool) -> list[Decoded]:
    """Recipes that read the same images are views of them, which are decoded once for all."""
    images = aligned({field.name: field.image for field in fields if field.image})
    numbers = _view_numbers(fields, images)
    together: dict[Hashable, dict[str, ImageDecoder]] = {}
    for field in fields:
        decoder = _decoder(field, images[field.name], of_items)
        stored = field.key, field.varying, field.sequence, decoder.recipe and decoder.recipe.is_mask
        together.setdefault(stored if decoder.recipe else field.name, {})[field.name] = decoder
    decoded = []
    for decoders in together.values():
        name, *others = decoders
        stacks = [each for each, decoder in decoders.items() if _stacks(decoder)]
        if decoders[name].recipe:
            views = ViewsDecoder([(decoder, numbers[each]) for each, decoder in decoders.items()])
            decoded.append(Decoded(name, views, None, others, stacks))
        else:
            decoded.append(Decoded(name, decoders[name], numbers[name], stacks=stacks))
    return decoded
