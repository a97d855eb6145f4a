"""Builds the pieces of a plan: what the engine reads, in the order that it delivers."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uringpipe.arrays import Ints, offsets_of
from uringpipe.engine.framing import Framing
from uringpipe.engine.library import EXTENT, INFLATE_ENTRY, PLAIN, WHOLE, ffi, lib
from uringpipe.storage.snapshot import Snapshot

DICTIONARY_BYTES: int = lib.UP_DICTIONARY_BYTES


@dataclass(frozen=True)
class Piece:
    """Part of a plan: `up_extent`s, and the NUL-terminated paths that they point into."""

    extents: NDArray[np.void]
    paths: bytes


def _with_paths(extents: NDArray[np.void], paths: Iterable[str], which: Ints | slice) -> Piece:
    encoded = [os.fsencode(path) + b"\0" for path in paths]
    extents["path"] = offsets_of([len(path) for path in encoded])[:-1][which]
    return Piece(extents, b"".join(encoded))


def file_extents(snapshot: Snapshot, framing: Framing, files: Ints, **fields: Any) -> Piece:
    """An extent in each of these files: all of it, but for the `up_extent` fields given."""
    extents = np.zeros(len(files), EXTENT)
    extents["file"] = files
    extents["container"] = framing
    extents["length"] = extents["file_bytes"] = snapshot.sizes[files]
    extents["mtime_ns"] = snapshot.mtimes_ns[files]
    extents["count"] = -1
    for name, values in fields.items():
        extents[name] = values
    distinct, which = np.unique(files, return_inverse=True)
    return _with_paths(extents, (snapshot.paths[file] for file in distinct.tolist()), which)


def loose_extents(paths: list[str], names: Ints, files: Ints) -> Piece:
    """An extent for each whole file. `files` comes back as the number of its record."""
    extents = np.zeros(len(paths), EXTENT)
    extents["file"] = names
    extents["first"] = files
    extents["container"] = WHOLE
    extents["codec"] = PLAIN
    extents["count"] = -1
    return _with_paths(extents, paths, slice(None))


def take_entry_points(
    rows: NDArray[np.void], keep: Callable[[int, bytes, bytes], None]
) -> NDArray[np.void]:
    """A scan's other rows, once `keep` has had each entry point's file, fields and dictionary.

    The batch that the rows came from must still be alive.
    """
    is_entry = rows["container"] == lib.UP_CONTAINER_ENTRY
    if not is_entry.any():
        return rows
    for file, address, size in rows[is_entry][["file", "data", "size"]].tolist():
        data = ffi.buffer(ffi.cast("uint8_t *", address), size)
        keep(file, data[: INFLATE_ENTRY.itemsize], data[INFLATE_ENTRY.itemsize :])
    return np.compress(~is_entry, rows)


def window_order(seed: int, window: int, count: int) -> NDArray[np.uint32]:
    """The order in which the engine gives out the records of a window."""
    order = np.empty(count, np.uint32)
    lib.up_window_order(seed, window, count, ffi.from_buffer("uint32_t[]", order))
    return order
