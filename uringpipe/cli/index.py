"""Build the index cache ahead of time, and export a portable index or .idx files.

Pipes build the cache themselves when they first need it. It lives in $URINGPIPE_CACHE, by default
~/.cache/uringpipe. A portable index goes with the data, and spares every machine its scan.
"""

import argparse
import io
import math
from collections import Counter
from typing import Any

from uringpipe.cache.folder import cache_folder
from uringpipe.cli import entry_points
from uringpipe.cli.finding import StoredPipe, data_files, framing_of, other_kind, rule_for
from uringpipe.cli.output import BAD_DATA, FILES_HELP, Outcome, counted, progress, size
from uringpipe.cli.portable import choose_target, write_portable
from uringpipe.engine.framing import Framing
from uringpipe.engine.library import COMPRESSIONS
from uringpipe.errors import CorruptRecordError, printable
from uringpipe.machine.cores import usable_cores
from uringpipe.options import Options
from uringpipe.sources.tfrecord.index import cache, portable
from uringpipe.sources.tfrecord.index.idx import write_idx
from uringpipe.sources.tfrecord.index.index import Index
from uringpipe.sources.tfrecord.index.scan import Scanner
from uringpipe.storage.file_set import FileSet
from uringpipe.storage.output import written
from uringpipe.storage.paths import name_in_folder, path_in
from uringpipe.storage.remote import FsspecStore
from uringpipe.storage.snapshot import Snapshot


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILES", help=FILES_HELP)
    parser.add_argument("--export", metavar="DIR", help="write NAME.idx for each file into DIR")
    parser.add_argument(
        "--portable",
        nargs="?",
        const="",
        metavar="OUT",
        help=f"write one index for all the files (default: {portable.NAME} beside them)",
    )
    parser.add_argument(
        "--images",
        action="append",
        metavar="KEY",
        help="keep entry points into the JPEGs under this key, so that crops decode faster",
    )


def index_of(files: list[str], framing: Framing) -> Index:
    pipe = StoredPipe(framing, FileSet.find(FsspecStore(), files, rule_for(framing)).paths)
    return pipe.source.index(pipe.source.look())


def _scanned(snapshot: Snapshot, framing: Framing) -> Index:
    """From the files themselves or the cache, however large the download."""
    usual = Options()
    scanner = Scanner(
        framing,
        "auto",
        usual.max_record_bytes,
        usual.backend,
        usual.queue_depth,
        usable_cores(),
        math.inf,
    )
    return Index(snapshot, scanner, None, trusts_portable=False)


def describe_files(index: Index) -> list[dict[str, Any]]:
    facts = (index.codecs, index.snapshot.sizes, index.counts - index.damaged, index.damaged)
    return [
        {
            "path": path,
            "compression": COMPRESSIONS.get(codec, "none"),
            "bytes": file_bytes,
            "records": records,
            "damaged": damaged,
        }
        for path, codec, file_bytes, records, damaged in zip(
            index.snapshot.paths, *(fact.tolist() for fact in facts), strict=True
        )
    ]


def _damage_line(file: dict[str, Any], framing: Framing) -> str:
    path = file["path"]
    if kind := not file["records"] and other_kind(FsspecStore(), path, framing):
        return f"{printable(path)} is no {framing.noun}: it is {kind}."
    return f"{printable(path)} is damaged, or no {framing.noun}; `uringpipe verify` says why."


def damage_lines(files: list[dict[str, Any]], framing: Framing) -> list[str]:
    return [_damage_line(file, framing) for file in files if file["damaged"]]


def targets_in(folder: str, paths: list[str], suffix: str = "") -> list[str]:
    """A path in the folder for each file, under the file's own name."""
    names = [name_in_folder(path) + suffix for path in paths]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{count} files would be written as {name!r}: take one folder at a time")
    return [path_in(folder, name) for name in names]


def _export(
    store: FsspecStore, index: Index, files: list[dict[str, Any]], folder: str
) -> list[str]:
    if damage := damage_lines(files, index.framing):
        raise CorruptRecordError(f"nothing was exported: {damage[0]}")
    for file in files:
        if file["compression"] != "none":
            raise ValueError(
                f"{printable(file['path'])} is compressed, and an .idx file can't describe that"
            )
    targets = targets_in(folder, index.snapshot.paths, ".idx")
    with progress("Exporting", len(targets), " files") as bar:
        for number, target in enumerate(targets):
            with written(store, target) as out:
                write_idx(text := io.TextIOWrapper(out), index.bounds_of(number))
                text.detach()
            bar.update()
    return targets


def run(arguments: argparse.Namespace) -> Outcome:
    store = FsspecStore()
    framing = framing_of(store, arguments.files)
    if arguments.export and framing is Framing.TAR:
        raise ValueError("--export writes .idx files, which are for TFRecord files: use --portable")
    snapshot = data_files(store, arguments.files, framing)
    target = None
    if arguments.portable is not None:
        target = choose_target(store, snapshot.paths, arguments.portable)
    index = _scanned(snapshot, framing)
    files = describe_files(index)
    if target:
        write_portable(store, index, target)
    exported = _export(store, index, files, arguments.export) if arguments.export else []
    images, image_lines = (
        entry_points.add(index, arguments.images) if arguments.images else ([], [])
    )
    records, total_bytes = (sum(file[name] for file in files) for name in ("records", "bytes"))
    folder = cache_folder() if cache.all_written() else None
    lines = [
        f"Indexed {counted(records, 'record')} in {counted(len(files), 'file')} "
        f"({size(total_bytes)}).",
        f"The cache is in {printable(folder)}."
        if folder
        else f"{printable(cache_folder())} can't be written: set URINGPIPE_CACHE.",
        *([f"Exported {counted(len(exported), '.idx file')}."] if exported else []),
        *([f"Wrote the portable index {printable(target)}."] if target else []),
        *image_lines,
        *damage_lines(files, framing),
    ]
    report = {
        "records": records,
        "bytes": total_bytes,
        "cache": folder,
        "exported": exported,
        "portable": target,
        "images": images,
        "files": files,
    }
    return Outcome(report, lines, BAD_DATA if index.damaged.any() else 0)
