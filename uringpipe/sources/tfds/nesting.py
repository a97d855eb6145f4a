"""Makes TFDS's nested dicts and sequences from the flat columns that the parser fills."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch

from uringpipe.arrays import offsets_of
from uringpipe.columns import Ragged, nest
from uringpipe.columns.nested import from_paths
from uringpipe.columns.splitting import owned_rows, stacked_if_alike
from uringpipe.errors import ParseError
from uringpipe.sources.tfds.outputs import Output
from uringpipe.stages.rows import Rows


def _row_length_faults(output: Output, columns: dict[str, Any]) -> dict[int, str]:
    """The lengths at each level must add up to the number of items at the next."""
    faults: dict[int, str] = {}
    fields = (*output.row_lengths, output.field)
    for outer, inner in pairwise(fields):
        lengths, bounds = columns[outer.name].values.numpy(), columns[outer.name].offsets.numpy()
        items = np.diff(columns[inner.name].offsets.numpy())
        # A length that can't be right is made one too large, so that no sum wraps around.
        most = int(items.max(initial=0))
        sums = offsets_of(np.where((lengths < 0) | (lengths > most), most + 1, lengths))[bounds]
        for row in np.flatnonzero(np.diff(sums) != items).tolist():
            faults[row] = (
                f"the lengths under key {outer.key!r} don't add up to the {items[row]} items under "
                f"key {inner.key!r}"
            )
    return faults


def check_lengths(output: Output, rows: Rows, skip: bool) -> None:
    if not output.lengths or (output.lengths == (-1,)):
        return
    faults = _row_length_faults(output, rows.columns)
    if (declared := output.lengths[0]) >= 0:
        outermost = (*output.row_lengths, output.field)[0]
        found = np.diff(rows.columns[outermost.name].offsets.numpy())
        for row in np.flatnonzero(found != declared).tolist():
            faults[row] = (
                f"key {outermost.key!r} holds {found[row]} items, but its sequence has the length "
                f"{declared}"
            )
    rows.reject({row: ParseError(cause) for row, cause in faults.items()}, skip)


def _stacked_steps(items: Any, output: Output) -> Any:
    """For the steps of one record, where nothing declares that they have one shape."""
    steps = list(owned_rows(items)) if isinstance(items, Ragged) else items
    if not steps and (leaf := output.leaf) and isinstance(leaf.dtype, torch.dtype):
        shape = (leaf.shape[2], *leaf.shape[:2]) if output.is_picture else leaf.shape
        return torch.empty([0, *(max(size, 0) for size in shape)], dtype=leaf.dtype, device="cpu")
    return stacked_if_alike(steps)


def _sequence(column: Ragged, output: Output, single: bool) -> Any:
    items, field = column.values, output.field
    holds_images = bool(field.image) or output.is_picture
    if not isinstance(items, torch.Tensor):
        if not (holds_images or field.packed):
            return column
        bounds = pairwise(column.offsets.tolist())
        return [_stacked_steps(items[start:stop], output) for start, stop in bounds]
    if output.lengths[0] >= 0:
        return items.view(len(column), output.lengths[0], *items.shape[1:])
    if single and holds_images:
        # Large episodes come one at a time, and then need no copy to have memory of their own.
        return [items] if len(column) == 1 else list(owned_rows(column))
    return column


def _reshaped(values: Any, shape: tuple[int, ...]) -> Any:
    sizes = [len(values) if size < 0 else size for size in shape]
    if isinstance(values, torch.Tensor):
        return values.view(sizes)
    return nest([value for item in values for value in item], sizes)


def _column(output: Output, columns: dict[str, Any], single: bool) -> Any:
    column = columns[output.field.name]
    if output.open_shape:
        return [_reshaped(row, output.open_shape) for row in list(owned_rows(column))]
    if not output.row_lengths:
        return _sequence(column, output, single) if output.lengths else column
    for field in reversed(output.row_lengths):
        lengths = columns[field.name]
        inner = Ragged(column.values, torch.from_numpy(offsets_of(lengths.values.numpy())))
        column = Ragged(inner, lengths.offsets)
    return list(owned_rows(column))


def nested(outputs: list[Output], columns: dict[str, Any], single: bool) -> dict[str, Any]:
    """`single` says that the rows will become records."""
    return from_paths((output.path, _column(output, columns, single)) for output in outputs)
