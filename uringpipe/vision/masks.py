"""Decides which features draw alike, and refuses masks and boxes that would leave their image."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from uringpipe.features import ImageFeature
from uringpipe.vision import recipe, steps
from uringpipe.vision.recipes.draft import Move
from uringpipe.vision.recipes.segments import segment_of

Moves = tuple[Move, ...]

# The fields that should move with an image, by the argument of Augment that takes them.
MOVING_FIELDS = {
    "mask": re.compile(r"(.*[/_])?(masks?|segmentation)", re.DOTALL),
    "boxes": re.compile(r"(.*[/_])?b?box(es)?(/[xy]m(in|ax))?", re.DOTALL),
    "keypoints": re.compile(r"(.*[/_])?(keypoints?|landmarks)(/[xy])?", re.DOTALL),
}


@dataclass(frozen=True)
class View:
    """One feature's result. Views with one `number` get the same draws."""

    name: Any
    feature: ImageFeature
    stored: Hashable  # equal for views of the same images
    number: int = 0
    image: Any = None  # for a mask, the name of the view that it follows


def _in_sequence(transform: Any) -> Iterator[Any]:
    is_sequence = steps.identity(transform)[1] in ("Compose", "Sequential")
    if is_sequence and not steps.is_wrapper(transform) and getattr(transform, "p", 1) >= 1:
        for step in getattr(transform, "transforms", transform):
            yield from _in_sequence(step)
    else:
        yield transform


def moves_of(feature: ImageFeature, beside: ImageFeature | None = None) -> Moves | None:
    """None if a step that runs in Python may move pixels."""
    if segment := recipe.native(feature, beside):
        return segment.moves
    listed = list(_in_sequence(feature.transform))
    start = segment_of(listed, recipe.first_values(beside or feature))
    return start.moves if all(map(steps.is_still, listed[start.count :])) else None


def places(moves: Moves | None) -> Moves | None:
    """The moves less those that only stretch the result, which a mask needn't share."""
    if moves is None:
        return None
    end = len(moves)
    while end and moves[end - 1].kernel in ("resize", "mirror"):
        end -= 1
    return (*moves[:end], *(move for move in moves[end:] if move.kernel == "mirror"))


def needs_equal_sizes(moves: Moves) -> bool:
    """Whether a mask of another size than its image's would be moved in another way."""
    kernels = {move.kernel for move in moves}
    return bool(kernels) and not ("resize" in kernels and kernels <= {"resize", "mirror"})


def _is_drawn(moves: Moves | None) -> bool:
    return moves is None or any(move.is_drawn for move in moves)


def is_known_to_move(feature: ImageFeature) -> bool:
    """Whether it does more than stretch. A user's function may well return where it cropped."""
    moves = places(moves_of(feature))
    if moves is not None or steps.is_wrapper(feature.transform):
        return bool(moves)
    leaves = steps.leaves_of(feature.transform)
    own = [leaf for leaf in leaves if steps.identity(leaf)[0] in steps.LIBRARIES]
    names = [steps.identity(leaf)[1] for leaf in own if not steps.is_still(leaf)]
    return any(
        re.search("Crop|Flip|Pad|Rotat|Affine|Transpose|Perspective", name) for name in names
    )


def _is_mask(view: View) -> bool:
    feature = view.feature
    is_named_so = bool(MOVING_FIELDS["mask"].fullmatch(str(view.name)))
    picks = feature.mode == "unchanged" and feature.interpolation == "nearest"
    return feature.target == "mask" or (feature.transform is None and (picks or is_named_so))


def _rounding_alike(mask: ImageFeature, images: Iterable[ImageFeature]) -> ImageFeature:
    """`antialias` also chooses how sizes are rounded, and which pixel is the nearest."""
    if mask.transform is None and mask.interpolation == "nearest":
        for image in images:
            if image.transform is None and (image.resize, image.crop) == (mask.resize, mask.crop):
                return replace(mask, antialias=image.antialias)
    return mask


def _check_takes_masks(name: Any, transform: Any) -> None:
    parts = list(steps.parts_of(transform))
    if any(map(steps.is_albumentations, parts)) or steps.takes_two(transform):
        return
    for leaf in steps.leaves_of(transform):
        is_v2 = any(".transforms.v2" in kind.__module__ for kind in type(leaf).__mro__)
        if not is_v2 and not steps.takes_two(leaf):
            raise TypeError(
                f"the mask {name!r} can't follow the step {steps.name_of(leaf)}, which takes only "
                "an image. Use the steps of torchvision.transforms.v2 or of albumentations, or a "
                "transform that takes an image and its mask and returns both"
            )


def _following(mask: ImageFeature, image: ImageFeature) -> ImageFeature | None:
    """The feature with which the mask moves as this image does, if there is one."""
    if mask.transform is not None and mask.transform is image.transform:
        return mask
    own, its = moves_of(mask, image), moves_of(image)
    # A program's draws aren't those of code that runs in Python.
    draws_alike = recipe.native(image) or not _is_drawn(own)
    if recipe.native(mask, image) and places(own) == places(its) and draws_alike:
        return mask
    are_recipes = mask.transform is not None and image.transform is not None
    is_equal = own == its and (own is not None or repr(mask.transform) == repr(image.transform))
    return replace(mask, transform=image.transform) if are_recipes and is_equal else None


def needs_its_image(feature: ImageFeature) -> bool:
    return feature.target == "mask" and (not recipe.native(feature) or _is_drawn(moves_of(feature)))


def without_its_image(name: Any) -> ValueError:
    return ValueError(
        f"the mask {name!r} would be moved without its image, by draws of its own. Give both "
        "features to one pipe or one decode=, or move both with vision.Augment"
    )


def _paired(mask: View, images: list[View], turns: Counter[Hashable]) -> View:
    """Several masks of one key take the images that suit them in turn."""
    feature = _rounding_alike(mask.feature, (image.feature for image in images))
    is_declared = feature.target == "mask"
    same = [each for each in images if each.feature.transform is feature.transform is not None]
    suited = [(each, _following(feature, each.feature)) for each in same or images]
    found = [(image, its) for image, its in suited if its is not None]
    if found:
        group = mask.stored, found[0][0].name
        image, feature = found[turns[group] % len(found)]
        turns[group] += 1
        are_native = recipe.native(feature, image.feature) and recipe.native(image.feature)
        if not are_native and feature.transform is image.feature.transform:
            _check_takes_masks(mask.name, feature.transform)
        return replace(mask, feature=feature, number=image.number, image=image.name)
    if images and (is_declared or any(is_known_to_move(each.feature) for each in images)):
        raise ValueError(
            f"the mask {mask.name!r} wouldn't move with any of the images "
            f"{[each.name for each in images]}. Give it the image's transform and target='mask', "
            "or the image's size, resize, crop and flip"
        )
    if needs_its_image(feature):
        raise without_its_image(mask.name)
    return mask


def _numbered(views: list[View]) -> list[View]:
    """Views of one stored image draw apart, and those of others that move alike draw alike."""
    groups: dict[Hashable, list[View]] = {}
    turns: Counter[Hashable] = Counter()
    for view in views:
        moves = places(moves_of(view.feature))
        if view.feature.transform is not None or _is_drawn(moves):
            kind = id(view.feature.transform) if moves is None else moves
            groups.setdefault((kind, turns[kind, view.stored]), []).append(view)
            turns[kind, view.stored] += 1
    numbers: dict[Any, int] = {}
    taken: set[tuple[Hashable, int]] = set()
    for group in sorted(groups.values(), key=len, reverse=True):
        number = next(n for n in count() if all((each.stored, n) not in taken for each in group))
        taken.update((each.stored, number) for each in group)
        numbers.update((each.name, number) for each in group)
    return [replace(view, number=numbers.get(view.name, 0)) for view in views]


def planned(views: list[View]) -> list[View]:
    """The views of one stage, with their numbers, and each mask with its image."""
    for view in views:
        recipe.check_transform(view.feature)
    images = [view for view in views if not _is_mask(view)]
    if not images:
        images = [view for view in views if view.feature.target == "image"]
    images = _numbered(images)
    done = {view.name: view for view in images}
    turns: Counter[Hashable] = Counter()
    return [done.get(view.name) or _paired(view, images, turns) for view in views]


def may_draw_apart(one: View, other: View) -> bool:
    """Whether they are a stereo pair that one key wouldn't keep aligned, if either runs in Python.

    How many numbers a step draws may depend on the channels, and in albumentations on the pixels.
    """
    features = one.feature, other.feature
    if one.number != other.number or any(
        f.transform is None or f.target == "mask" for f in features
    ):
        return False
    are_albumentations = all(steps.is_albumentations(each.transform) for each in features)
    if one.feature.transform is other.feature.transform:
        return are_albumentations or one.feature.mode != other.feature.mode
    if not are_albumentations:
        return False
    moves, others = (places(moves_of(each)) for each in features)
    return moves is not None and moves == others and _is_drawn(moves)


def check_features(features: Mapping[Any, ImageFeature]) -> None:
    """Raises now, for what would otherwise show only in a pass, or in each worker."""
    planned([View(name, each, each.key or name) for name, each in features.items()])


def check_none_stays(images: Iterable[ImageFeature], names: Iterable[Any]) -> None:
    """`names` are of fields that no feature moves, and that hold places in the images."""
    staying = list(names)
    if staying and all(map(is_known_to_move, images)):
        raise ValueError(
            f"the image is cropped or flipped as it is decoded, and {staying} would stay behind. "
            "Read it with a plain ImageFeature() and move them together with vision.Augment. If "
            "they aren't of this image, leave them out or read them under other names, with key="
        )
