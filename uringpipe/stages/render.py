"""Renders the deferred images that records hold, for a whole batch at once."""

from collections.abc import Callable
from dataclasses import dataclass

from uringpipe.stages.rows import Rows
from uringpipe.stages.stage import Means
from uringpipe.vision.deferred.batch import Rendering, holds_deferred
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
    is_sure: bool  # that there are any. `rebatch` has to look
    name = "decode"

    def work(self, rows: Rows) -> Work:
        if self.is_sure or holds_deferred(rows.columns):
            self.take_apart(rows)
            yield from render_records(rows, self.means, self.is_batched)
