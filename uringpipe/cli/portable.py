"""Writes the portable index for `uringpipe index --portable`."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import numpy as np

from uringpipe.engine.framing import Framing
from uringpipe.engine.library import PLAIN
from uringpipe.errors import CorruptRecordError, printable
from uringpipe.sources.tfrecord.index import portable
from uringpipe.sources.tfrecord.index.index import Index
from uringpipe.sources.tfrecord.index.portable import PortableIndex, Row
from uringpipe.storage.output import exists, written
from uringpipe.storage.remote import FsspecStore

Entries = Iterator[tuple[str, Row, bytes]]


def choose_target(store: FsspecStore, paths: list[str], named: str | None) -> str:
    """It is asked before the scan, which may be long."""
    target = named or portable.place_beside(paths)
    if target is None:
        raise ValueError("these files share no folder to put the index in: give --portable OUT")
    if named and exists(store, named) and not portable.is_portable(store, named):
        raise ValueError(
            f"{printable(named)} exists and is no index, so it is left as it is. Name the files "
            "before --portable, and the index after it"
        )
    return target


def _entries(index: Index, names: list[str]) -> Entries:
    files = list(dict(zip(names, range(len(names)), strict=True)).values())
    for file, crc in zip(files, portable.ends_crcs(index.snapshot, files), strict=True):
        facts = (index.sizes, index.codecs, index.counts, index.damaged)
        size, codec, records, damaged = (int(fact[file]) for fact in facts)
        row = Row(size, crc, codec, records, damaged, 0, 0)
        numbers = np.arange(row.records if row.codec == PLAIN else 0)
        offsets = index.offsets(np.full(len(numbers), file), numbers)
        yield names[file], row, portable.encode_block(offsets)


def _other_entries(store: FsspecStore, target: str, framing: Framing, names: set[str]) -> Entries:
    """A folder has one index, and its splits may be indexed one at a time."""
    with suppress(FileNotFoundError, CorruptRecordError):
        old = PortableIndex(store, target)
        if old.framing is not framing:
            raise ValueError(
                f"{printable(target)} is the index of this folder's {old.framing.noun}s, so it is "
                "left as it is. Name another with --portable OUT, and give that to a pipe as index="
            )
        others = [number for number, name in enumerate(old.names) if name not in names]
        yield from ((old.names[n], old.rows[n], block) for n, block in old.blocks(others))


def write_portable(store: FsspecStore, index: Index, target: str) -> None:
    names = portable.names_of(index.snapshot.paths)
    is_beside = target == portable.place_beside(index.snapshot.paths)
    others = _other_entries(store, target, index.framing, set(names)) if is_beside else ()
    with written(store, target) as file:
        portable.write(file, index.framing, chain(_entries(index, names), others))
