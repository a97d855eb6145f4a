"""Check every CRC, and list each fault with its file and offset.

With --salvage, the sound records go to new files. The originals are only read.
"""

import argparse
import os
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import groupby
from typing import Any

import numpy as np

from uringpipe.cli.index import targets_in
from uringpipe.cli.output import BAD_DATA, FILES_HELP, Outcome, counted, progress, size
from uringpipe.engine import faults
from uringpipe.engine.batch import Batch, Fault
from uringpipe.engine.library import COMPRESSIONS
from uringpipe.engine.pool import Pool
from uringpipe.engine.reader import Engine
from uringpipe.errors import printable
from uringpipe.pipes.machine import usable_cores
from uringpipe.pipes.options import Options
from uringpipe.pipes.record_pipe import RecordPipe
from uringpipe.plan.extents import file_extents
from uringpipe.plan.files import Snapshot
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
    first, pool = 0, Pool(_DEFAULTS.channel_bytes)
    while first < len(snapshot.paths):
        engine = Engine(
            iter([file_extents(snapshot, np.arange(first, len(snapshot.paths)))]),
            pool,
            _DEFAULTS.backend,
            check_payloads=True,
            skip_faults=True,
            queue_depth=_DEFAULTS.queue_depth,
            threads=usable_cores(),
            max_record_bytes=_DEFAULTS.max_record_bytes,
            channel_bytes=_DEFAULTS.channel_bytes,
            batch_records=16384,
            batch_bytes=8 << 20,
        )
        first = len(snapshot.paths)
        try:
            while batch := engine.next():
                first = batch.faults[-1].file + 1 if batch.failed else first
                yield batch
        finally:
            engine.close()


class _Salvage(ExitStack):
    def __init__(self, folder: str, paths: list[str]) -> None:
        super().__init__()
        self._targets = targets_in(folder, paths)
        for target in filter(os.path.lexists, self._targets):
            raise ValueError(
                f"{target} exists, and salvaging overwrites nothing: name another folder"
            )
        os.makedirs(folder, exist_ok=True)
        self._writer: RecordWriter | None = None
        self.written: list[str] = []

    def add(self, batch: Batch) -> None:
        places = batch.places()[["file", "format"]].tolist()
        for (file, format), rows in groupby(
            zip(places, batch.take_payloads(), strict=True), lambda r: r[0]
        ):
            if self._writer is None or self.written[-1] != self._targets[file]:
                self.close()
                self.written.append(self._targets[file])
                self._writer = self.enter_context(
                    RecordWriter(self.written[-1], COMPRESSIONS.get(format))
                )
            for _, payload in rows:
                self._writer.write(payload)


def _describe(fault: Fault, snapshot: Snapshot) -> dict[str, Any]:
    path = snapshot.paths[fault.file]
    message = str(faults.to_error(fault, path, _DEFAULTS.max_record_bytes))
    return {"file": path, "offset": fault.offset, "record": fault.number, "message": message}


def run(arguments: argparse.Namespace) -> Outcome:
    snapshot = RecordPipe(arguments.files)._snapshot()
    starts, total_bytes = np.cumsum(snapshot.sizes) - snapshot.sizes, int(snapshot.sizes.sum())
    salvage = _Salvage(arguments.salvage, snapshot.paths) if arguments.salvage else None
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

    lines = [printable(fault["message"]) for fault in found]
    lines.append(
        f"{counted(records, 'sound record')} and {counted(len(found), 'fault')} in "
        f"{counted(len(snapshot.paths), 'file')} ({size(total_bytes)})."
    )
    if salvage:
        lines.append(
            f"Wrote {counted(len(salvage.written), 'file')} to {printable(arguments.salvage)}."
        )
    report = {
        "files": len(snapshot.paths),
        "bytes": total_bytes,
        "records": records,
        "faults": found,
        "salvaged": salvage.written if salvage else [],
    }
    return Outcome(report, lines, BAD_DATA if found else 0)
