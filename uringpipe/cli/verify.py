"""Check every CRC, and list each fault with its file and offset.

A folder with a missing shard, or with two generations of shards, has a fault too. With --salvage,
the sound records go to new files. The originals are only read.
"""

import argparse
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import groupby
from typing import Any

import numpy as np

from uringpipe.cli.index import targets_in
from uringpipe.cli.output import BAD_DATA, FILES_HELP, Outcome, counted, progress, size
from uringpipe.engine import faults
from uringpipe.engine.batch import Batch, Fault
from uringpipe.engine.extents import file_extents
from uringpipe.engine.library import COMPRESSIONS
from uringpipe.engine.pool import BufferPool
from uringpipe.engine.reader import Engine
from uringpipe.engine.settings import Settings
from uringpipe.errors import printable
from uringpipe.machine.cores import usable_cores
from uringpipe.options import Options
from uringpipe.storage.file_set import FileSet
from uringpipe.storage.output import exists, written
from uringpipe.storage.paths import absolute, folder_of, is_url, name_in_folder, path_in
from uringpipe.storage.remote import FsspecStore
from uringpipe.storage.rules import TFRECORD, is_note
from uringpipe.storage.shard_names import find_gaps
from uringpipe.storage.snapshot import Snapshot
from uringpipe.writer import RecordWriter

_DEFAULTS = Options()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILES", help=FILES_HELP)
    parser.add_argument(
        "--salvage",
        metavar="DIR",
        help="write each file's sound records to a file of its name in DIR",
    )


def _batches(snapshot: Snapshot) -> Iterator[Batch]:
    """Every file's batches. After a fault that ends a pass, another starts at the next file."""
    first, pool = 0, BufferPool(_DEFAULTS.channel_bytes)
    settings = Settings(
        backend=_DEFAULTS.backend,
        check_payloads=True,
        skip_faults=True,
        queue_depth=_DEFAULTS.queue_depth,
        threads=usable_cores(),
        max_record_bytes=_DEFAULTS.max_record_bytes,
        channel_bytes=_DEFAULTS.channel_bytes,
        batch_records=16384,
        batch_bytes=8 << 20,
    )
    while first < len(snapshot.paths):
        piece = file_extents(snapshot, np.arange(first, len(snapshot.paths)))
        engine = Engine(iter([piece]), pool, settings, snapshot.store)
        first = len(snapshot.paths)
        try:
            while batch := engine.next():
                first = batch.faults[-1].file + 1 if batch.failed else first
                yield batch
        finally:
            engine.close()


class _Salvage(ExitStack):
    def __init__(self, store: FsspecStore, folder: str, paths: list[str]) -> None:
        super().__init__()
        self._targets = targets_in(folder, paths)
        for target in (target for target in self._targets if exists(store, target)):
            raise ValueError(
                f"{target} exists, and salvaging overwrites nothing: name another folder"
            )
        if not is_url(folder):
            os.makedirs(folder, exist_ok=True)
        self._writer: RecordWriter | None = None
        self.written: list[str] = []

    def add(self, batch: Batch) -> None:
        places = batch.places()[["file", "codec"]].tolist()
        for (file, codec), rows in groupby(
            zip(places, batch.take_payloads(), strict=True), lambda r: r[0]
        ):
            if self._writer is None or self.written[-1] != self._targets[file]:
                self.close()
                self.written.append(self._targets[file])
                self._writer = self.enter_context(
                    RecordWriter(self.written[-1], COMPRESSIONS.get(codec))
                )
            for _, payload in rows:
                self._writer.write(payload)


def _describe(fault: Fault, snapshot: Snapshot) -> dict[str, Any]:
    path = snapshot.paths[fault.file]
    message = str(faults.to_error(fault, snapshot.store, path, _DEFAULTS.max_record_bytes))
    place = {"file": path, "offset": fault.offset, "record": fault.number}
    return {**place, "message": message, "bytes_lost": fault.lost_bytes}


def _gaps(store: FsspecStore, names: list[str], paths: list[str]) -> list[dict[str, Any]]:
    """The faults of whole folders. Files that are named one by one are checked as they are."""
    listed = set(paths) - {
        *names,
        *(os.path.join(os.getcwd(), os.path.expanduser(name)) for name in names),
    }
    gaps = find_gaps(sorted(listed), store.siblings)
    return [
        {"file": None, "offset": None, "record": None, "message": gap, "bytes_lost": 0}
        for gap in gaps
    ]


def _copy_notes(store: FsspecStore, names: list[str], paths: list[str], target: str) -> list[str]:
    """What describes the data goes with it: all of that from a folder, and else its class names."""
    whole = {path_in(absolute(name), "") for name in names}
    copied = []
    for folder in dict.fromkeys(path_in(folder_of(absolute(path)), "") for path in paths):
        for source in (
            store.in_folder(folder) if folder in whole else [path_in(folder, "classes.json")]
        ):
            copy = path_in(target, name := name_in_folder(source))
            is_file = is_note(name) and (
                exists(store, source) if is_url(source) else os.path.isfile(source)
            )
            if is_file and not exists(store, copy):
                with store.open(source) as original, written(store, copy) as file:
                    shutil.copyfileobj(original, file, 8 << 20)
                copied.append(copy)
    return copied


def run(arguments: argparse.Namespace) -> Outcome:
    store = FsspecStore()
    with store.at_one_moment():
        snapshot = FileSet.find(store, arguments.files, TFRECORD).snapshot
    starts, total_bytes = np.cumsum(snapshot.sizes) - snapshot.sizes, int(snapshot.sizes.sum())
    salvage = _Salvage(store, arguments.salvage, snapshot.paths) if arguments.salvage else None
    records, found = 0, []
    with salvage or ExitStack(), progress("Verifying", total_bytes, "B") as bar:
        for batch in _batches(snapshot):
            records += batch.rows
            found += [_describe(fault, snapshot) for fault in batch.faults]
            if batch.rows:
                file, offset = batch.places()[["file", "offset"]][-1].item()
                bar.update(int(starts[file] + min(offset, snapshot.sizes[file])) - bar.n)
            if salvage:
                salvage.add(batch)
        bar.update(total_bytes - bar.n)

    bytes_lost = sum(fault["bytes_lost"] for fault in found)
    found += _gaps(store, arguments.files, snapshot.paths)
    copied = (
        _copy_notes(store, arguments.files, snapshot.paths, arguments.salvage) if salvage else []
    )
    lines = [
        printable(fault["message"])
        + f" ({fault['bytes_lost']:,} bytes)" * bool(fault["bytes_lost"])
        for fault in found
    ]
    lines.append(
        f"{counted(records, 'sound record')} and {counted(len(found), 'fault')} in "
        f"{counted(len(snapshot.paths), 'file')} ({size(total_bytes)})."
    )
    if bytes_lost:
        lines.append(
            f"At least {counted(sum(bool(f['bytes_lost']) for f in found), 'record')} and "
            f"{counted(bytes_lost, 'byte')} are lost; damaged neighbours count as one record."
        )
    if salvage:
        lines.append(
            f"Wrote {counted(len(salvage.written + copied), 'file')} to "
            f"{printable(arguments.salvage)}."
        )
    report = {
        "files": len(snapshot.paths),
        "bytes": total_bytes,
        "records": records,
        "faults": found,
        "bytes_lost": bytes_lost,
        "salvaged": salvage.written if salvage else [],
        "copied": copied,
    }
    return Outcome(report, lines, BAD_DATA if found else 0)
