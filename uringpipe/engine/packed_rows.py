"""Lays documents into rows, and numbers their tokens."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from uringpipe.arrays import Ints
from uringpipe.engine.library import ffi, lib


def _words(array: Ints) -> Any:
    return ffi.from_buffer("int64_t[]", np.ascontiguousarray(array, np.int64))


def lay(addresses: Ints, lengths: Ints, places: Ints, eos: Any, rows: NDArray[Any]) -> None:
    """Put each document at its place in the 1-D `rows`, and zeros between them.

    The caller keeps the memory at the addresses alive. If `eos` isn't None, it ends each document,
    and is counted in its length.
    """
    ends = places + lengths
    least = int(eos is not None)
    if not len(addresses) == len(lengths) > 0 or lengths.min() < least or places[0] < 0:
        raise ValueError("these are not the places of documents")
    if (ends[:-1] > places[1:]).any() or ends[-1] > len(rows):
        raise ValueError("the documents overlap, or lie outside the rows")
    end = ffi.NULL if eos is None else ffi.from_buffer("uint8_t[]", np.array([eos], rows.dtype))
    columns = _words(addresses), _words(lengths), _words(places)
    job = ffi.new("up_pack_job *", (*columns, len(lengths), rows.itemsize, end))
    lib.up_pack_values(job, ffi.from_buffer("uint8_t[]", rows), rows.nbytes)


def number(starts: NDArray[np.bool_], filled: Ints) -> tuple[Ints, Ints]:
    """The segment ids and positions of rows that have `filled` tokens each."""
    segment_ids = np.empty(starts.shape, np.int64)
    positions = np.empty(starts.shape, np.int64)
    marks = ffi.from_buffer("uint8_t[]", starts)
    lib.up_pack_number(marks, _words(filled), *starts.shape, _words(segment_ids), _words(positions))
    return segment_ids, positions
