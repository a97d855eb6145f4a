"""Gives a stage's `ImageFeature`s their decoder, and fits that to the pipe's transform."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from uringpipe.columns import nested
from uringpipe.engine.fields import Field
from uringpipe.plan.keys import key_of
from uringpipe.stages.decode import Decoded
from uringpipe.stages.rows import Rows
from uringpipe.vision import steps
from uringpipe.vision.augment import Augment
from uringpipe.vision.decoder import ViewsDecoder, as_default_collate
from uringpipe.vision.mappers import Decode
from uringpipe.vision.masks import MOVING_FIELDS, View, check_none_stays, planned, without_its_image


def _holds_places(field: Field) -> bool:
    """By its name. A mask of numbers is more likely one of tokens."""
    kinds = [kind for kind, names in MOVING_FIELDS.items() if names.fullmatch(field.name)]
    is_of_numbers = isinstance(field.dtype, torch.dtype)
    return not field.image and bool(kinds) and not (kinds == ["mask"] and is_of_numbers)


def decoded_images(fields: Sequence[Field], of_items: bool) -> list[Decoded]:
    """`fields` are all that are read, of which some are images."""
    own = [(field, field.image) for field in fields if field.image]
    views = []
    for field, image in own:
        if of_items:
            image.check_needs_no_record("decode=")
        if of_items and image.layout == "pillow":  # nothing comes after it
            image = replace(image, layout="chw")
        views.append(View(field.name, image, (field.key, field.varying, field.sequence)))
    images = [view.feature for view in views if view.feature.target == "image"]
    if images:
        check_none_stays(images, (field.name for field in fields if _holds_places(field)))
    labels = [f"{'field' if of_items else 'key'} {field.key!r}" for field, _ in own]
    cache_keys = [] if of_items else [field.key for field, _ in own]
    decoder = ViewsDecoder(planned(views), labels, cache_keys, empty_is_zeros=of_items)
    return [Decoded(tuple(view.name for view in views), decoder, decoder.as_batch)]


def decode_record(mapper: Decode, collates: bool, record: Any, key: int) -> Any:
    """With the draws that the record gets when its whole column is decoded, as the first view."""
    return mapper.with_key(record, key_of(key, 0), collates)


def list_views(mapper: Decode, rows: Rows) -> None:
    """Gives a batch of such records the form that the whole column would have."""
    if rows.is_wanted and isinstance(rows.columns, dict | tuple):
        views = as_default_collate(nested.get(rows.columns, mapper.field))
        rows.columns = nested.updated(rows.columns, {mapper.field: views})


def _check_targets(views: Sequence[View], transform: Any) -> None:
    """A mapper's masks and boxes are of the image as it is stored."""
    if isinstance(transform, Decode):
        masks = [view.name for view in views if view.feature.target == "mask"]
        check_none_stays([transform.image], masks)
    if isinstance(transform, Augment):
        names = transform.names
        images = [view.feature for view in views if view.name in names.images]
        decoded = {view.name for view in views}
        staying = [n for n in (*names.dense, *names.masks) if n not in decoded]
        if images:
            check_none_stays(images, (*staying, *names.boxes, *names.keypoints))


def for_transform(decoded: Sequence[Decoded], transform: Any) -> tuple[list[Decoded], bool]:
    """The same for one pass, and whether the transform is then given deferred images.

    The images that an Augment takes stay deferred, so that only what it keeps is decoded.
    """
    if isinstance(transform, Decode) and transform.needs_its_image:
        raise without_its_image(transform.field)
    wanted: Sequence[Any] = ()
    if isinstance(transform, Augment):
        wanted = transform.names.images
    elif steps.is_albumentations(transform) or steps.is_torchvision(transform):
        wanted = ["image"]
    fitted, defers = [], False
    for each in decoded:
        if isinstance(each.decoder, ViewsDecoder):
            _check_targets(each.decoder.views, transform)
            decoder = each.decoder.for_one_pass(wanted)
            defers = defers or decoder.defers
            each = replace(each, decoder=decoder)
        fitted.append(each)
    return fitted, defers
