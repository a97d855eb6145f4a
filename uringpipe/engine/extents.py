"""Builds the pieces of a plan: what the engine reads, in the order that it delivers."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uringpipe.arrays import Ints, offsets_of
from uringpipe.engine.library import EXTENT, FRAMES, PLAIN, WHOLE
from uringpipe.storage.snapshot import Snapshot


@dataclass(frozen=True)
class Piece:
    """Part of a plan: `up_extent`s, and the NUL-terminated paths that they point into."""

    extents: NDArray[Any]
    paths: bytes


def _with_paths(extents: NDArray[Any], paths: Iterable[str], which: Ints | slice) -> Piece:
    encoded = [os.fsencode(path) + b"\0" for path in paths]
    extents["path"] = offsets_of([len(path) for path in encoded])[:-1][which]
    return Piece(extents, b"".join(encoded))


def file_extents(snapshot: Snapshot, files: Ints, **fields: Any) -> Piece:
    """An extent in each of these files: all of it, but for the `up_extent` fields given."""
    extents = np.zeros(len(files), EXTENT)
    extents["file"], extents["container"] = files, FRAMES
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
    extents["container"], extents["codec"] = WHOLE, PLAIN
    extents["count"] = -1
    return _with_paths(extents, paths, slice(None))
