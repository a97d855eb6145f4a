"""Shows the splits and features of a TensorFlow Datasets folder, from its own description."""

from contextlib import suppress
from typing import Any

import torch

from uringpipe.cli.output import Outcome, counted, table
from uringpipe.errors import printable
from uringpipe.pipes.tfds_pipe import leaves_of, with_counts
from uringpipe.sources.tfds.folder import Folder, Split
from uringpipe.sources.tfds.leaves import Leaf, class_names
from uringpipe.sources.tfds.outputs import decodable, obstacle_of
from uringpipe.sources.tfds.slices import parse_slices

_SHOWN_CLASSES = 3


def _usual_split(folder: Folder, names: list[str]) -> str:
    names = names or list(folder.splits)
    return "train" if "train" in names or not names else names[0]


def shard_of(folder: Folder, split: str | None, number: int) -> tuple[str, str, int]:
    """For a record of a split: what to call it, its file, and its number there."""
    name = split or _usual_split(folder, [])
    if [each.split for each in parse_slices(name, folder.splits)] != [name]:
        raise ValueError(f"--split takes the name of one split, not {name!r}")
    chosen = with_counts(folder, folder.splits[name], {})
    left = number
    for path, count in zip(folder.shard_paths(chosen), chosen.counts or (), strict=True):
        if left < count:
            return f"Record {number:,} of the split {name!r}", path, left
        left -= count
    raise ValueError(f"there is no record {number:,}: the split {name!r} has {chosen.total:,}")


def _present_files(folder: Folder, split: Split) -> list[dict[str, Any]]:
    paths = folder.shard_paths(split)
    sizes = {}
    for path in paths:
        with suppress(FileNotFoundError):
            sizes[path] = folder.store.status(path).size
    if len(sizes) == len(paths):
        split = with_counts(folder, split, {})
    return [
        {"path": path, "compression": "none", "bytes": sizes[path], "records": count, "damaged": 0}
        for path, count in zip(paths, split.counts or [0] * len(paths), strict=True)
        if path in sizes
    ]


def _describe_leaf(leaf: Leaf, classes: dict[str, list[str]]) -> dict[str, Any]:
    is_image = leaf.encoding == "image" and len(leaf.shape) == 3
    shape = (leaf.shape[2], *leaf.shape[:2]) if is_image else leaf.shape
    dtype = str(leaf.dtype) if isinstance(leaf.dtype, torch.dtype) else leaf.dtype.__name__
    obstacle = obstacle_of(leaf)
    return {
        "class": leaf.kind,
        "dtype": None if obstacle else dtype.removeprefix("torch."),
        "shape": None if obstacle else [None if n < 0 else n for n in (*leaf.lengths, *shape)],
        "class_names": classes.get(leaf.name),
        "obstacle": obstacle,
    }


def _feature_row(name: str, leaf: dict[str, Any]) -> list[str]:
    if leaf["obstacle"]:
        return [name, leaf["class"], "", "", f"can't be decoded: {leaf['obstacle']}"]
    shape = ", ".join("?" if size is None else str(size) for size in leaf["shape"])
    names = leaf["class_names"] or []
    listed = ", ".join(names[:_SHOWN_CLASSES])
    if len(names) > _SHOWN_CLASSES:
        listed += ", ..."
    note = f"{counted(len(names), 'class')}: {listed}" if names else ""
    return [name, leaf["class"], leaf["dtype"], f"[{shape}]", note]


def _readable_part(folder: Folder, files: dict[str, list[dict[str, Any]]]) -> str:
    """A whole split, or else the first shards of one."""
    whole = [n for n, split in folder.splits.items() if 0 < split.shards == len(files[n])]
    for name, split in () if whole else folder.splits.items():
        pairs = zip(folder.shard_paths(split), files[name], strict=False)
        if first := sum(path == file["path"] for path, file in pairs):
            return f"{name}[:{first}shard]"
    return _usual_split(folder, whole)


def describe_folder(folder: Folder) -> tuple[Outcome, list[dict[str, Any]]]:
    """Also returns the shards that are there, with the counts that are declared for them."""
    files = {name: _present_files(folder, split) for name, split in folder.splits.items()}
    splits = {
        name: {"records": split.total, "shards": split.shards, "present": len(files[name])}
        for name, split in folder.splits.items()
    }
    leaves = leaves_of(folder, {})
    classes = class_names(folder, leaves)
    kept = decodable(leaves)
    features = {leaf.name: _describe_leaf(leaf, classes) for leaf in leaves}
    arguments = (folder.path, _readable_part(folder, files), *([kept] if kept else []))
    call = f"pipe = up.TfdsPipe({', '.join(map(repr, arguments))})"
    split_rows = [
        (
            printable(name),
            "?" if split["records"] is None else f"{split['records']:,}",
            f"{split['shards']:,}",
            f"{folder.splits[name].shards - len(files[name]):,}",
        )
        for name, split in splits.items()
    ]
    feature_rows = [list(map(printable, _feature_row(*item))) for item in features.items()]
    lines = [
        printable(f"TensorFlow Datasets folder of {folder.name} {folder.version}"),
        "",
        *table(("split", "records", "shards", "absent"), split_rows),
        "",
        *table(("feature", "class", "dtype", "shape", ""), feature_rows, 5),
        "",
        "# import uringpipe as up",
        call,
    ]
    report = {"name": folder.name, "version": folder.version, "splits": splits}
    outcome = Outcome({**report, "features": features, "call": call}, lines)
    return outcome, [file for each in files.values() for file in each]
