"""The `.idx` text files of DALI and the `tfrecord` package: `offset size` for each record."""

import codecs
import io
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TextIO

import numpy as np

from uringpipe.arrays import Ints
from uringpipe.engine.library import PLAIN
from uringpipe.errors import CorruptRecordError, printable
from uringpipe.sources.tfrecord.index.portable import is_portable
from uringpipe.sources.tfrecord.index.scan import Scanned, Summary
from uringpipe.storage.identity import namesakes
from uringpipe.storage.paths import absolute, is_url, name_in_folder, names_in, not_found, path_in
from uringpipe.storage.remote import FsspecStore
from uringpipe.storage.snapshot import Snapshot
from uringpipe.storage.store import Span, Store

# What `index=` names: an `.idx` file for each data file, a portable index, or nothing.
Given = list[str] | str | None

_SUFFIXES = (".idx", ".index", ".tfindex")
_AT_ONCE = 16
_LINE = re.compile(r"\s*(\d{1,18}\s+\d{1,18}\s*)?", re.ASCII)


def _is_file(store: Store, path: str) -> bool:
    if not is_url(path):
        return os.path.isfile(path)
    with suppress(FileNotFoundError, IsADirectoryError):
        return store.status(path).size >= 0
    return False


def _find_in(store: Store, folder: str, listed: set[str], data_path: str) -> str:
    name = name_in_folder(data_path)
    stems = (name, os.path.splitext(name)[0])
    candidates = [path_in(folder, stem + suffix) for stem in stems for suffix in _SUFFIXES]
    for candidate in [*candidates, path_in(folder, name)]:
        is_there = name_in_folder(candidate) in listed if listed else _is_file(store, candidate)
        if is_there and store.real_name(candidate) != store.real_name(data_path):
            return candidate
    if is_url(folder) and not listed:
        raise not_found(
            printable(folder), f"No such index file, nor a folder with one for {name!r}"
        )
    raise not_found(printable(candidates[0]), f"No index file for {name!r}")


def match_files(store: FsspecStore, index: object, data_paths: list[str]) -> Given:
    """A portable index, or the `.idx` file of each data file from a directory or a list."""
    names = list(map(absolute, names_in(index)))
    if len(names) == 1 and _is_file(store, names[0]):
        if is_portable(store, names[0]):
            return names[0]
    elif len(names) == 1 and (is_url(folder := names[0]) or os.path.isdir(folder)):
        for url in namesakes(data_paths)[:1]:
            raise ValueError(
                f"{printable(url)} differs from another of the files only in its query, so give "
                "index= as a list, with an index file for each"
            )
        there: set[str] = set()
        with suppress(PermissionError):  # then each name is tried
            there.update(map(name_in_folder, store.in_folder(folder) if is_url(folder) else ()))
        return [_find_in(store, folder, there, path) for path in data_paths]
    for name in names:
        if not is_url(name) and not os.path.isfile(name):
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
    offsets, sizes = pairs[:: max(1, len(pairs) // (16 if store.is_local(data_path) else 3))].T
    heads = store.read_all([Span(data_path, offset, 8) for offset in offsets.tolist()])
    lengths = [int.from_bytes(head, "little") for head in heads]
    return sum(length != size - 16 for length, size in zip(lengths, sizes.tolist(), strict=True))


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
    store = snapshot.store
    data_path = snapshot.paths[file]
    pairs = _read_pairs(store, path)
    data_bytes = int(snapshot.sizes[file])
    if cause := _mismatch(pairs, store, data_path, data_bytes):
        advice = ""
        if _lists_some(pairs, store, data_path, data_bytes):
            advice = (
                ". An index must list all of a file's records, in order; to read only some, or in "
                "another order, give their numbers as records="
            )
        raise CorruptRecordError(
            f"the index {printable(path)} doesn't match {printable(data_path)}: {cause}. The "
            f"index is stale, or for another file: make it again, or leave index= out{advice}"
        )
    return Scanned(Summary(PLAIN, len(pairs), 0), pairs[:, 0].copy())


def read_each(
    paths: list[str], snapshot: Snapshot, files: list[int]
) -> Iterator[tuple[int, Scanned]]:
    """Several at a time, where each takes requests."""

    def read(file: int) -> tuple[int, Scanned]:
        return file, read_idx(paths[file], snapshot, file)

    if not any(is_url(paths[file]) or is_url(snapshot.paths[file]) for file in files):
        yield from map(read, files)
        return
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        for first in range(0, len(files), _AT_ONCE):
            yield from pool.map(read, files[first : first + _AT_ONCE])
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def write_idx(file: TextIO, bounds: Iterable[Ints]) -> None:
    """Each array holds the offsets of some records, and then the end of the last."""
    for part in bounds:
        pairs = zip(part[:-1].tolist(), np.diff(part).tolist(), strict=True)
        file.writelines(f"{offset} {size}\n" for offset, size in pairs)
