"""Build the index cache ahead of time, and export DALI-compatible .idx files.

Pipes build the cache themselves when they first need it. It lives in $URINGPIPE_CACHE, by default
~/.cache/uringpipe.
"""

import argparse
import os
from collections import Counter
from typing import Any

from uringpipe.cli.output import BAD_DATA, FILES_HELP, Outcome, counted, progress, size
from uringpipe.engine.library import COMPRESSIONS
from uringpipe.errors import CorruptRecordError, printable
from uringpipe.index import cache
from uringpipe.index.idx import write_idx
from uringpipe.index.index import Index
from uringpipe.pipes.record_pipe import RecordPipe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILES", help=FILES_HELP)
    parser.add_argument("--export", metavar="DIR", help="write NAME.idx for each file into DIR")


def index_of(files: list[str]) -> Index:
    pipe = RecordPipe(files)
    return pipe._index(pipe._look())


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


def damage_lines(files: list[dict[str, Any]]) -> list[str]:
    return [
        f"{printable(file['path'])} is damaged, or no TFRecord file; `uringpipe verify` says why."
        for file in files
        if file["damaged"]
    ]


def targets_in(folder: str, paths: list[str], suffix: str = "") -> list[str]:
    """A path in the folder for each file, under the file's own name."""
    names = [os.path.basename(path) + suffix for path in paths]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{count} files would be written as {name!r}: take one folder at a time")
    return [os.path.join(folder, name) for name in names]


def _export(index: Index, files: list[dict[str, Any]], folder: str) -> list[str]:
    if damage := damage_lines(files):
        raise CorruptRecordError(f"nothing was exported: {damage[0]}")
    for file in files:
        if file["compression"] != "none":
            raise ValueError(f"{file['path']} is compressed, and an .idx file can't describe that")
    targets = targets_in(folder, index.snapshot.paths, ".idx")
    os.makedirs(folder, exist_ok=True)
    with progress("Exporting", len(targets), " files") as bar:
        for number, target in enumerate(targets):
            partial = os.path.join(folder, f".{os.getpid()}.tmp")
            with open(partial, "w") as out:
                write_idx(out, index.bounds_of(number))
            os.replace(partial, target)
            bar.update()
    return targets


def run(arguments: argparse.Namespace) -> Outcome:
    index = index_of(arguments.files)
    files = describe_files(index)
    exported = _export(index, files, arguments.export) if arguments.export else []
    records, total_bytes = (sum(file[name] for file in files) for name in ("records", "bytes"))
    folder = cache.folder() if cache.all_written() else None
    lines = [
        f"Indexed {counted(records, 'record')} in {counted(len(files), 'file')} "
        f"({size(total_bytes)}).",
        f"The cache is in {printable(folder)}."
        if folder
        else f"{printable(cache.folder())} can't be written: set URINGPIPE_CACHE.",
        *([f"Exported {counted(len(exported), '.idx file')}."] if exported else []),
        *damage_lines(files),
    ]
    report = {
        "records": records,
        "bytes": total_bytes,
        "cache": folder,
        "exported": exported,
        "files": files,
    }
    return Outcome(report, lines, BAD_DATA if index.damaged.any() else 0)
