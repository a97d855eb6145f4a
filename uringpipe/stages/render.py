"""Renders the deferred images that records hold, for a whole batch at once."""

from collections.abc import Callable
from dataclasses import dataclass

from uringpipe.columns import nested
from uringpipe.stages.rows import Rows
from uringpipe.stages.stage import Means
from uringpipe.vision.deferred.batch import Rendering, holds_deferred, rendered_now
from uringpipe.vision.deferred.pending import Deferred
from uringpipe.work import Work


def render_records(rows: Rows, means: Means, is_batched: bool) -> Work:
    """In a batch, Pillow images become tensors."""
    rendering = Rendering(means.tools)
    rows.columns = [
        rendering.record(record, row, keeps_images=not is_batched)
        for row, record in enumerate(rows.columns)
    ]
    rows.reject((yield from rendering.finish()), means.skips)


@dataclass(frozen=True)
class RecordRendering:
    """The stage for images of the layout "pillow" that no transform is given."""

    take_apart: Callable[[Rows], None]
    means: Means
    is_batched: bool
    name = "decode"

    def work(self, rows: Rows) -> Work:
        self.take_apart(rows)
        yield from render_records(rows, self.means, self.is_batched)


def images_as_tensors(rows: Rows) -> None:
    """For a batch of `rebatch`, whose source has rendered its images and left them Pillow's."""

    def tensor_of(_: object, value: object) -> object:
        return rendered_now(value, True) if isinstance(value, Deferred) else value

    if rows.is_wanted and holds_deferred(rows.columns):
        rows.columns = nested.map_leaves(tensor_of, rows.columns, nested.CONTAINERS)
