"""Renders features that have a native program, with no Python for an image."""

import numpy as np
import torch

from uringpipe.engine.rendering import VIEW, Job
from uringpipe.engine.tools import Tools
from uringpipe.errors import ParseError
from uringpipe.vision import recipe
from uringpipe.vision.column import NO_SHAPE, Errors, ImageColumn, check_size
from uringpipe.vision.masks import needs_equal_sizes, places
from uringpipe.work import Work


def by_programs(columns: list[ImageColumn], tools: Tools) -> Work:
    """The columns are views of the same images. Returns the errors, by image."""
    sources, empty = columns[0].sources, columns[0].empty
    segments = [column.segment for column in columns if column.segment]
    outputs = [recipe.output_of(c.feature, s) for c, s in zip(columns, segments, strict=True)]
    count = len(sources)
    images = sources.table.copy()
    images["first_view"] = np.arange(count) * len(columns)
    images["view_count"] = len(columns)
    views = np.zeros((count, len(columns)), VIEW)
    for column, segment, output, own in zip(columns, segments, outputs, views.T, strict=True):
        own["program"] = segment.program.address
        own["key"] = column.keys.view(np.int64)
        own["output"] = output.address
        column.values = [None] * count
        if segment.size and output.channels:
            block = tools.pool.empty((count, *output.shape(*segment.size)), output.dtype)
            own["pixels"] = block.data_ptr() + np.arange(count) * (block.nbytes // max(count, 1))
            own["height"], own["width"] = segment.size
            column.values = block
    blocks = [column.values for column in columns]
    job = Job(tools.renderer(), images, views.ravel(), (sources, segments, outputs, blocks))
    left = sorted({*(yield from job.finish(tools.clock))} - empty)
    results = job.results()
    for place, (column, output) in enumerate(zip(columns, outputs, strict=True)):
        for number in range(count if isinstance(column.values, list) else 0):
            if (result := results[number * len(columns) + place]).pixels:
                column.values[number] = output.take(result)

    def render_here(turn: int) -> None:
        number = left[turn]
        source = sources.source(number)
        for column, segment, output in zip(columns, segments, outputs, strict=True):
            key = int(column.keys[number])
            column.values[number] = recipe.by_program(source, segment, output, key)

    failures = (yield len(left), render_here) if left else {}
    errors = {left[turn]: error for turn, error in failures.items()}
    for column in columns if empty else ():
        if isinstance(column.values, list):
            errors[min(empty)] = ParseError(f"{sources.label}: {NO_SHAPE}")
        else:
            column.values.view(torch.uint8).numpy()[sorted(empty)] = 0
    return errors


def of_other_sizes(mask: ImageColumn, image: ImageColumn) -> Errors:
    """The masks that a program has moved in another way than their images."""
    assert mask.segment
    if image.segment and places(mask.segment.moves) != places(image.segment.moves):
        raise ValueError(f"the mask {mask.view.name!r} no longer has the steps of its image")
    if not needs_equal_sizes(mask.segment.moves) or len(mask.sources) != len(image.sources):
        return {}
    sizes, its_sizes = mask.sources.sizes, image.sources.sizes
    errors: Errors = {}
    may_differ = ((sizes != its_sizes) | (sizes == 0)).any(axis=1)
    for number in np.flatnonzero(may_differ).tolist():
        if number not in mask.empty | image.empty:
            try:
                check_size(
                    mask.sources.label, mask.sources.size(number), image.sources.size(number)
                )
            except ParseError as error:
                errors[number] = error
    return errors
