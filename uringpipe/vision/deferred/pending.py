"""A stored image and the actions that are yet to be carried out on it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import torch

from uringpipe.engine.program import Listing
from uringpipe.engine.rendering import TABLE_BYTES
from uringpipe.errors import ParseError
from uringpipe.vision.recipes.draft import Draft
from uringpipe.vision.recipes.segments import Segment, remembered
from uringpipe.vision.recipes.values import Form, Values, cover, levels
from uringpipe.vision.stored_image import StoredImage

_conversions: dict[Hashable, Values] = {}


@dataclass(slots=True, eq=False)
class Pending:
    """It is never changed, so several images may hold one."""

    source: StoredImage
    values: Values
    height: int
    width: int
    actions: bytes = b""
    tables: bytes = b""

    @classmethod
    def of(cls, source: StoredImage, form: Form, mode: str = "unchanged") -> "Pending":
        channels = {"rgb": 3, "gray": 1}.get(mode, source.channels)
        return cls(source, levels(form, channels), source.height, source.width)

    def after(self, segment: Segment, key: int) -> "Pending":
        try:
            actions, height, width = segment.program.run(key, self.height, self.width)
        except ParseError as error:
            raise self.source.named(error) from None
        actions = self.actions + actions
        return Pending(self.source, segment.values, height, width, actions, self.tables)

    def changed(self, change: Callable[[Draft], None]) -> "Pending":
        """After plain steps that draw nothing. They may raise `Uncovered`."""
        listing = Listing(self.actions)
        draft = Draft(self.values, listing, (self.height, self.width))
        change(draft)
        size = draft.fixed_size
        cover(size, "when it leaves no pixels")
        assert size
        return Pending(self.source, draft.values, *size, listing.actions, self.tables)

    def looked_up(self, table: bytes) -> "Pending":
        """The table has what each level becomes, for one channel after another."""
        number = len(self.tables) // TABLE_BYTES + 1
        cover(self.values.is_plain, "on converted values")
        pending = self.changed(lambda d: d.recolour("table", sources=(0, 1, 2), number=number))
        pending.tables += table * (TABLE_BYTES // len(table))
        return pending

    def with_values(self, values: Values) -> "Pending":
        return Pending(self.source, values, self.height, self.width, self.actions, self.tables)

    def held_as(self, form: Form) -> "Pending":
        return self.with_values(self.values.held_as(form))

    def converted(self, function: Callable[[Any], Any], name: Hashable) -> "Pending":
        """As `Values.converted`. Functions with one `name` do the same."""
        key = self.values, name, torch.get_default_dtype()
        values = _conversions.get(key)
        if values is None:
            values = remembered(_conversions, key, self.values.converted(function))
        return self.with_values(values)

    def render(self, planar: bool) -> torch.Tensor:
        """Its pixels now, on this thread."""
        self.source.expect_reading()
        return self.source.render(self.actions, self.tables, self.values.output(planar))


class Deferred:
    """A Pillow image, a tensor or an array whose pixels are `pending`, until that is None."""

    pending: Pending | None = None

    def rendered(self) -> Any:
        """The same with its pixels, in its library's own class."""
        raise NotImplementedError


def pending_of(value: Any) -> Pending | None:
    return value.pending if isinstance(value, Deferred) else None


def rendered(value: Any) -> Any:
    return value.rendered() if isinstance(value, Deferred) else value
