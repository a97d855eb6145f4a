"""The arguments of `uringpipe verify`, and what it does with them."""

import argparse
from dataclasses import asdict
from typing import Any

from uringpipe.cli.finding import framing_of, parquet_files, rule_for, tfds_folders
from uringpipe.cli.notes import copy_notes
from uringpipe.cli.output import BAD_DATA, FILES_HELP, Outcome, counted, size
from uringpipe.cli.verify import declared
from uringpipe.cli.verify.flaw import Flaw
from uringpipe.cli.verify.images import CheckedImages
from uringpipe.cli.verify.parquet import check_parquet
from uringpipe.cli.verify.records import check_records
from uringpipe.cli.verify.salvage import Salvage
from uringpipe.engine.framing import Framing
from uringpipe.errors import printable
from uringpipe.sources.tfds.folder import INFO, Folder
from uringpipe.sources.tfrecord.joining import refuse_other_classes
from uringpipe.storage.paths import PathList, path_in
from uringpipe.storage.remote import FsspecStore
from uringpipe.storage.rules import PARQUET
from uringpipe.storage.shard_names import find_faults
from uringpipe.storage.snapshot import Snapshot


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILES", help=FILES_HELP)
    parser.add_argument(
        "--images",
        action="append",
        metavar="KEY",
        help="also decode every image under this key; may be given more than once",
    )
    parser.add_argument(
        "--salvage",
        metavar="DIR",
        help="write each file's sound records to a file of its name in DIR",
    )


def _gaps(names: list[str], found: list[list[str]]) -> list[Flaw]:
    return [Flaw(message=str(fault)) for fault in find_faults(names, found)]


def _shards(
    store: FsspecStore, plain: list[str], folders: list[Folder], framing: Framing
) -> tuple[Snapshot, list[Flaw]]:
    """Also returns a flaw for those that are missing."""
    found = store.expand_each(plain, rule_for(framing))
    paths = PathList(path for each in found for path in each).absolute() if plain else []
    flaws = _gaps(plain, found)
    for folder in folders:
        folder.check_format()
        present, its_flaws = declared.present_shards(folder)
        paths = paths + present
        flaws = flaws + its_flaws
    return Snapshot.take(store, paths), flaws


def _outcome(snapshot: Snapshot, records: int, flaws: list[Flaw], noun: str) -> Outcome:
    total_bytes = int(snapshot.sizes.sum())
    bytes_lost = sum(flaw.bytes_lost for flaw in flaws)
    lines = [
        *map(str, flaws),
        f"{counted(records, f'sound {noun}')} and {counted(len(flaws), 'fault')} in "
        f"{counted(len(snapshot.paths), 'file')} ({size(total_bytes)}).",
    ]
    if bytes_lost:
        lines.append(
            f"At least {counted(sum(bool(flaw.bytes_lost) for flaw in flaws), 'record')} and "
            f"{counted(bytes_lost, 'byte')} are lost; damaged neighbours count as one record."
        )
    report: dict[str, Any] = {
        "files": len(snapshot.paths),
        "bytes": total_bytes,
        "records": records,
        "faults": list(map(asdict, flaws)),
        "bytes_lost": bytes_lost,
        "images": {},
        "salvaged": [],
        "copied": [],
    }
    return Outcome(report, lines, BAD_DATA if flaws else 0)


def _on_parquet(snapshot: Snapshot, arguments: argparse.Namespace) -> Outcome:
    if arguments.images or arguments.salvage:
        raise ValueError(
            "--images and --salvage are for TFRecord files and tar shards, not Parquet"
        )
    rows, flaws = check_parquet(snapshot)
    flaws += _gaps(arguments.files, FsspecStore().expand_each(arguments.files, PARQUET))
    return _outcome(snapshot, rows, flaws, "Parquet row")


def _on_records(
    store: FsspecStore, plain: list[str], folders: list[Folder], arguments: argparse.Namespace
) -> Outcome:
    with store.at_one_moment():
        framing = Framing.TFRECORD if folders else framing_of(store, plain)
        snapshot, missing = _shards(store, plain, folders, framing)
    paths = snapshot.paths
    target = arguments.salvage
    images = CheckedImages()
    if target:
        refuse_other_classes(store, paths, "Or salvage each folder by itself")
    salvage = Salvage(store, target, paths, framing) if target and paths else None
    for key in dict.fromkeys(arguments.images or ()):
        images.check(paths, framing, key)
    counts, damage, unusable = check_records(snapshot, framing, images.causes, salvage)
    damaged = {flaw.file for flaw in damage}
    intact = {p: n for p, n in zip(paths, counts.tolist(), strict=True) if p not in damaged}
    flaws = [*damage, *unusable, *images.unseen(paths, counts.tolist()), *missing]
    flaws += declared.check_counts(store, intact, folders)
    outcome = _outcome(snapshot, int(counts.sum()) - len(unusable), flaws, "record")
    outcome.report["images"] = images.counts
    for key, count in images.counts.items():
        outcome.lines.append(f"Decoded {counted(count, 'image')} under {printable(repr(key))}.")
    if salvage:
        copied = copy_notes(store, [*plain, *(folder.path for folder in folders)], paths, target)
        outcome.report.update(salvaged=salvage.written, copied=[path_in(target, n) for n in copied])
        files = counted(len(salvage.written + copied), "file")
        outcome.lines.append(f"Wrote {files} to {printable(target)}.")
        if flaws and INFO in copied:
            outcome.lines.append(
                f"Its {INFO} still has the original counts: correct them, or read the shards with "
                "ExamplePipe."
            )
    return outcome


def run(arguments: argparse.Namespace) -> Outcome:
    store = FsspecStore()
    names = arguments.files
    with store.at_one_moment():
        found = tfds_folders(store, names)
        folders = list(found.values())
        parquet = None if folders else parquet_files(store, names)
    if parquet:
        return _on_parquet(parquet, arguments)
    return _on_records(store, [name for name in names if name not in found], folders, arguments)
