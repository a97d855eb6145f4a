"""Columns, which hold one field of a batch, and all that is done to them.

A column is a tensor, a `BytesColumn`, a `Ragged` or a list. A batch is a column, or dicts and
tuples of them. `nested` walks those, and `collation` makes them from records.
"""

from uringpipe.columns.operations import (
    Flat,
    copied,
    empty_like,
    lengths_of,
    nest,
    select,
)
from uringpipe.columns.sizes import nbytes
from uringpipe.columns.splitting import cut_up, split
from uringpipe.columns.types import (
    BytesColumn,
    Ragged,
    as_array,
    bytes_over,
    is_dense,
    map_tensors,
    take,
)

# Saved batches from releases in which this was one module ask for the function here.
from uringpipe.columns.types import _unpack_bytes as _unpack_bytes

__all__ = [
    "BytesColumn",
    "Flat",
    "Ragged",
    "as_array",
    "bytes_over",
    "copied",
    "cut_up",
    "empty_like",
    "is_dense",
    "lengths_of",
    "map_tensors",
    "nbytes",
    "nest",
    "select",
    "split",
    "take",
]
