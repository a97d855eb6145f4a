"""Copy records into a new set of shards of equal length, in order or truly shuffled.

Shuffling takes bounded memory for any size of data, and room for one uncompressed copy beside the
output. The output comes with a portable index and the files that describe the data, such as
classes.json. It appears only when it is complete.
"""

import argparse
import tempfile
from array import array
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from uringpipe import arguments as checks
from uringpipe.arrays import offsets_of
from uringpipe.cli import staging
from uringpipe.cli.buckets import Keyed, ShuffleBuckets
from uringpipe.cli.finding import data_names
from uringpipe.cli.notes import copy_notes
from uringpipe.cli.output import FILES_HELP, Outcome, counted, positive, progress, size
from uringpipe.columns import BytesColumn
from uringpipe.engine.framing import Framing
from uringpipe.engine.library import CODECS
from uringpipe.errors import printable
from uringpipe.pipes.record_pipe import RecordPipe
from uringpipe.plan.keys import Draw, hashed
from uringpipe.sources.tfds.folder import INFO
from uringpipe.sources.tfrecord.index import portable
from uringpipe.sources.tfrecord.joining import refuse_joined_splits, refuse_other_classes
from uringpipe.storage import rules
from uringpipe.storage.paths import PathList, path_in
from uringpipe.storage.remote import FsspecStore
from uringpipe.storage.shard_names import find_faults
from uringpipe.storage.snapshot import Snapshot
from uringpipe.writer import RecordWriter

_FRAMING_BYTES = 16
_GROUP_BYTES = 4 << 20
_CHANNEL_BYTES = 32 << 20
_SUFFIXES = {None: "", "gzip": ".gz", "zlib": ".zlib"}
# Buckets are planned for this many times the files' size, in case they are compressed.
_INFLATION = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILES", help=FILES_HELP)
    add("out", metavar="OUT", help="a new or empty folder for the shards")
    add(
        "--shards", type=positive, metavar="N", help="files to write (default: as many as are read)"
    )
    add("--shuffle", action="store_true", help="put the records in a uniformly random order")
    add("--seed", type=int, metavar="S", help="for the shuffle (default: 0)")
    add(
        "--compression",
        type=str.lower,
        choices=("none", "gzip", "zlib"),
        default="none",
        help="of the shards (default: none)",
    )


def _groups(payloads: Iterable[bytes]) -> Iterator[list[bytes]]:
    group = []
    weight = 0
    for payload in payloads:
        group.append(payload)
        if (weight := weight + len(payload) + 64) >= _GROUP_BYTES:
            yield group
            group = []
            weight = 0
    yield group


def _keyed(pipe: RecordPipe, seed: int) -> Iterator[Keyed]:
    """Hashing is one-to-one in its last part, so no two records get the same key."""
    count = 0
    with progress("Dealing", None, " records") as bar:
        for group in _groups(pipe):
            keys = hashed(seed, Draw.ORDER, np.arange(count, count := count + len(group)))
            yield Keyed(keys, np.fromiter(map(len, group), np.int64, len(group)), b"".join(group))
            bar.update(len(group))


def _write_shards(
    payloads: Iterator[bytes | memoryview], total: int, paths: list[Path], compression: str | None
) -> Iterator[tuple[str, portable.Row, bytes]]:
    """Writes each shard, and yields its entry for the portable index."""
    with progress("Writing", total, " records") as bar:
        for number, path in enumerate(paths):
            lengths = array("q")
            with RecordWriter(path, compression) as writer:
                for payload in islice(payloads, len(range(number, total, len(paths)))):
                    writer.write(payload)
                    lengths.append(len(payload) + _FRAMING_BYTES)
                    bar.update()
            written = Snapshot.take(FsspecStore(), [str(path)])
            (crc,) = portable.ends_crcs(written, [0])
            offsets = offsets_of(np.asarray(lengths))
            row = portable.Row(
                int(written.sizes[0]), crc, CODECS[compression], len(lengths), 0, 0, 0
            )
            yield path.name, row, b"" if compression else portable.encode_block(offsets[:-1])
        if bar.n != total or next(payloads, None) is not None:
            raise OSError("the files changed while they were being read")


def _one_data_set(store: FsspecStore, given: list[str]) -> PathList:
    """A shell may have made a list of a pattern, so files that are named alone are checked too."""
    names = data_names(store, given)
    found = store.expand_each(names, rules.TFRECORD)
    for fault in find_faults(names, found):
        raise fault
    searched = [paths for name, paths in zip(names, found, strict=True) if paths != [name]]
    alone = [name for name, paths in zip(names, found, strict=True) if paths == [name]]
    advice = "Name the shards of each split that you want with a quoted pattern: 'FOLDER/*-train.*'"
    for paths in (*searched, alone):
        refuse_joined_splits(store, paths, advice)
    every_path = list(chain.from_iterable(found))
    refuse_other_classes(store, every_path, "Or reshard each folder by itself")
    return PathList(every_path)


def run(arguments: argparse.Namespace) -> Outcome:
    if arguments.seed is not None and not arguments.shuffle:
        raise ValueError("--seed is for the shuffle: add --shuffle")
    seed = checks.seed(arguments.seed or 0)
    compression = arguments.compression
    compression = None if compression == "none" else compression
    store = FsspecStore()
    listed = _one_data_set(store, arguments.files)
    pipe = RecordPipe(listed, shard=False, channel_bytes=_CHANNEL_BYTES)
    snapshot = Snapshot.take(store, listed.absolute())
    sizes = snapshot.sizes
    count = arguments.shards or len(sizes)
    names = [f"data-{i:05d}-of-{count:05d}.tfrecord{_SUFFIXES[compression]}" for i in range(count)]
    out, stage = staging.prepare(store, arguments.out)

    with stage(names[0]) as draft, tempfile.TemporaryDirectory(dir=draft) as scratch:
        payloads: Iterator[bytes | memoryview]
        if arguments.shuffle:
            buckets = ShuffleBuckets(Path(scratch, "bucket"), _INFLATION * int(sizes.sum()))
            total = buckets.fill(_keyed(pipe, seed))
            payloads = chain.from_iterable(map(BytesColumn._views, buckets.drain()))
        else:
            total = len(pipe)
            payloads = iter(pipe)
        paths = [draft / name for name in names]
        with (draft / portable.NAME).open("wb") as index:
            portable.write(
                index, Framing.TFRECORD, _write_shards(payloads, total, paths, compression)
            )
        total_bytes = sum(path.stat().st_size for path in paths)
        # That file lists the old shards, which TfdsPipe would look for.
        copied = copy_notes(store, arguments.files, snapshot.paths, str(draft), but=[INFO])

    lines = [
        f"{'Shuffled' if arguments.shuffle else 'Copied'} {counted(total, 'record')} into "
        f"{counted(count, 'shard')} ({size(total_bytes)}) in {printable(out)}.",
    ]
    if copied:
        lines.append(f"Copied {printable(', '.join(copied))} along.")
    report = {
        "records": total,
        "bytes": total_bytes,
        "shards": [path_in(out, name) for name in names],
        "portable": path_in(out, portable.NAME),
        "copied": [path_in(out, name) for name in copied],
    }
    return Outcome(report, lines)
