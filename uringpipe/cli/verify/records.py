"""Reads every record of TFRecord files or tar shards, and goes on past any damage."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack

import numpy as np

from uringpipe.arrays import Ints
from uringpipe.cli.finding import other_kind
from uringpipe.cli.output import progress
from uringpipe.cli.verify.flaw import Flaw
from uringpipe.cli.verify.images import Place
from uringpipe.cli.verify.salvage import Salvage
from uringpipe.engine import faults
from uringpipe.engine.batch import Batch, Fault
from uringpipe.engine.extents import file_extents
from uringpipe.engine.framing import Framing
from uringpipe.engine.pool import BufferPool
from uringpipe.engine.reader import Engine
from uringpipe.engine.schema import Schema
from uringpipe.engine.settings import Settings
from uringpipe.machine.cores import usable_cores
from uringpipe.options import Options
from uringpipe.storage.snapshot import Snapshot

_DEFAULTS = Options()


def _batches(snapshot: Snapshot, framing: Framing, lists_members: bool) -> Iterator[Batch]:
    """Every file's batches. After a fault that ends a pass, another starts at the next file."""
    first = 0
    pool = BufferPool(_DEFAULTS.channel_bytes)
    settings = Settings(
        backend=_DEFAULTS.backend,
        # Only parsing a sample finds a repeated member.
        schema=Schema([], lists_members, framing=framing) if framing is Framing.TAR else None,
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
        piece = file_extents(snapshot, framing, np.arange(first, len(snapshot.paths)))
        engine = Engine(iter([piece]), pool, settings, snapshot.store)
        first = len(snapshot.paths)
        try:
            while batch := engine.next():
                first = batch.faults[-1].file + 1 if batch.failed else first
                yield batch
        finally:
            engine.close()


def _damage(fault: Fault, snapshot: Snapshot) -> Flaw:
    """A file of another kind never held records, so none are lost."""
    path = snapshot.paths[fault.file]
    message = str(faults.to_error(fault, snapshot.store, path, _DEFAULTS.max_record_bytes))
    is_whole = not fault.offset and fault.lost_bytes >= snapshot.sizes[fault.file]
    lost = (
        0
        if is_whole and other_kind(snapshot.store, path, Framing(fault.container))
        else fault.lost_bytes
    )
    return Flaw(
        file=path, offset=fault.offset, record=fault.number, message=message, bytes_lost=lost
    )


def _placed(batch: Batch, snapshot: Snapshot, causes: Mapping[Place, list[str]]) -> dict[int, Flaw]:
    """A flaw for each row that has causes."""
    flaws = {}
    places = batch.places()[["file", "offset", "number", "container", "codec"]].tolist()
    for row, (file, offset, number, container, codec) in enumerate(places):
        if (file, offset) in causes:
            path = snapshot.paths[file]
            where = faults.place(path, container, codec, number, offset)
            message = f"{where}: {'; '.join(causes[file, offset])}"
            flaws[row] = Flaw(file=path, offset=offset, record=number, message=message)
    return flaws


def check_records(
    snapshot: Snapshot, framing: Framing, causes: Mapping[Place, list[str]], salvage: Salvage | None
) -> tuple[Ints, list[Flaw], list[Flaw]]:
    """Returns each file's intact records, the damage, and the intact records that have `causes`."""
    starts = np.cumsum(snapshot.sizes) - snapshot.sizes
    total_bytes = int(snapshot.sizes.sum())
    counts = np.zeros(len(snapshot.paths), np.int64)
    damage: list[Flaw] = []
    unusable: list[Flaw] = []
    with salvage or ExitStack(), progress("Verifying", total_bytes, "B") as bar:
        for batch in _batches(snapshot, framing, salvage is not None):
            damage += [_damage(fault, snapshot) for fault in batch.faults]
            placed = _placed(batch, snapshot, causes) if causes else {}
            unusable += placed.values()
            if batch.rows:
                places = batch.places()
                np.add.at(counts, places["file"], 1)
                file, offset = places[["file", "offset"]][-1].item()
                bar.update(int(starts[file] + min(offset, snapshot.sizes[file])) - bar.n)
            if salvage:
                salvage.add(batch, placed)
        if salvage:
            salvage.add_empty_files()
        bar.update(total_bytes - bar.n)
    return counts, damage, unusable
