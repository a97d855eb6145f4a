"""The `.idx` text files of DALI and the `tfrecord` package: `offset size` for each record."""

import codecs
import io
import os
import re
import warnings
from collections.abc import Iterable
from typing import Any, TextIO

import numpy as np

from uringpipe.arrays import Ints
from uringpipe.engine.library import PLAIN
from uringpipe.errors import CorruptRecordError, printable
from uringpipe.index.scan import Scanned, Summary
from uringpipe.storage.paths import names_in, not_found
from uringpipe.storage.snapshot import Snapshot
from uringpipe.storage.store import Store

_SUFFIXES = (".idx", ".index", ".tfindex")
_LINE = re.compile(r"\s*(\d{1,18}\s+\d{1,18}\s*)?", re.ASCII)


def _find_in(folder: str, data_path: str) -> str:
    name = os.path.basename(data_path)
    stems = (name, os.path.splitext(name)[0])
    candidates = [os.path.join(folder, stem + suffix) for stem in stems for suffix in _SUFFIXES]
    for candidate in [*candidates, os.path.join(folder, name)]:
        if os.path.isfile(candidate) and not os.path.samefile(candidate, data_path):
            return candidate
    raise not_found(candidates[0], f"No index file for {name!r}")


def match_files(index: Any, data_paths: list[str]) -> list[str]:
    """The `.idx` file of each data file, from a directory or a list."""
    names = [os.path.abspath(os.path.expanduser(name)) for name in names_in(index)]
    if len(names) == 1 and os.path.isdir(names[0]):
        return [_find_in(names[0], path) for path in data_paths]
    for name in names:
        if not os.path.isfile(name):
            raise not_found(name, "No such index file or directory")
    if len(names) != len(data_paths):
        raise ValueError(f"index lists {len(names)} files for {len(data_paths)} data files")
    return names


def _read_pairs(store: Store, path: str) -> Ints:
    with store.open(path) as file:
        data = file.read()
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if wide else "utf-8-sig", "replace")
    if not text.strip():
        return np.zeros((0, 2), np.int64)
    try:
        # Older NumPy only warns of a number that isn't an integer.
        with warnings.catch_warnings():
            warnings.simplefilter("error", DeprecationWarning)
            pairs = np.loadtxt(io.StringIO(text, newline=None), np.int64, comments=None, ndmin=2)
        if pairs.shape[1] == 2:
            return pairs
    except (ValueError, OverflowError, DeprecationWarning):
        pass
    lines = enumerate(text.splitlines(), 1)
    number, line = next((pair for pair in lines if not _LINE.fullmatch(pair[1])), (1, text))
    raise CorruptRecordError(
        f"{printable(path)}: line {number} of this index is {line[:40]!r}, not `offset size`"
    )


def _misses(pairs: Ints, store: Store, data_path: str) -> int:
    """How many of a few entries don't lead to a record of their size."""
    return sum(
        int.from_bytes(store.read(data_path, offset, 8), "little") != size - 16
        for offset, size in pairs[:: max(1, len(pairs) // 16)].tolist()
    )


def _mismatch(pairs: Ints, store: Store, data_path: str, data_bytes: int) -> str | None:
    offsets, sizes = pairs.T
    expected = np.cumsum(sizes) - sizes
    if len(wrong := np.flatnonzero((offsets != expected) | (sizes < 16))):
        return f"its entry {wrong[0] + 1} doesn't follow the one before it"
    if (covered := int(sizes.sum())) != data_bytes:
        return f"it covers {covered} bytes, and the file has {data_bytes} (or is compressed)"
    # One wrong length may be a damaged record, which reading will report or skip.
    return "the records don't start where it says" if _misses(pairs, store, data_path) > 1 else None


def _lists_some(pairs: Ints, store: Store, data_path: str, data_bytes: int) -> bool:
    """Whether entries that don't cover the file in order are records of it all the same."""
    offsets, sizes = pairs.T
    in_order = np.array_equal(offsets, np.cumsum(sizes) - sizes)
    if (in_order and sizes.sum() >= data_bytes) or (offsets < 0).any():
        return False
    return bool((offsets + sizes <= data_bytes).all()) and not _misses(pairs, store, data_path)


def read_idx(path: str, snapshot: Snapshot, file: int) -> Scanned:
    store, data_path = snapshot.store, snapshot.paths[file]
    pairs = _read_pairs(store, path)
    data_bytes = int(snapshot.sizes[file])
    if cause := _mismatch(pairs, store, data_path, data_bytes):
        advice = (
            ". An index must list all of a file's records, in order; to read only some, or in "
            "another order, give their numbers as records="
        ) * _lists_some(pairs, store, data_path, data_bytes)
        raise CorruptRecordError(
            f"the index {printable(path)} doesn't match {printable(data_path)}: {cause}. The "
            f"index is stale, or for another file: make it again, or leave index= out{advice}"
        )
    return Scanned(Summary(PLAIN, len(pairs), 0), pairs[:, 0].copy())


def write_idx(file: TextIO, bounds: Iterable[Ints]) -> None:
    """Each array holds the offsets of some records, and then the end of the last."""
    for part in bounds:
        pairs = zip(part[:-1].tolist(), np.diff(part).tolist(), strict=True)
        file.writelines(f"{offset} {size}\n" for offset, size in pairs)
