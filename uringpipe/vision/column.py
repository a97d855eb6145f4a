"""What one ImageFeature works on in a batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from uringpipe.columns import Flat
from uringpipe.errors import ParseError
from uringpipe.features import ImageFeature
from uringpipe.plan.keys import Words
from uringpipe.vision.masks import View
from uringpipe.vision.recipes.segments import Segment
from uringpipe.vision.stored_images import StoredImages

Errors = dict[int, Exception]

NO_SHAPE = "an empty value gives zeros only if the ImageFeature fixes a size and a mode"


@dataclass
class ImageColumn:
    """One view's work on a batch."""

    view: View
    flat: Flat
    sources: StoredImages
    keys: Words  # for each image
    segment: Segment | None
    empty: set[int]  # the images that are to be zeros
    is_paired: bool  # as in a Scope
    values: Any = None

    @property
    def feature(self) -> ImageFeature:
        return self.view.feature


def check_size(label: str, mask: Sequence[int], image: Sequence[int]) -> None:
    if tuple(mask) != tuple(image):
        raise ParseError(
            f"{label}: the mask has the size {mask[1]}x{mask[0]} and its image "
            f"{image[1]}x{image[0]}, so it can't be moved with it: store both at one size"
        )
