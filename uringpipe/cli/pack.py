"""Turn a folder of images, with or without a subfolder for each class, into shuffled shards.

Each record has image/encoded and image/filename. With classes it also has image/class/label and
image/class/text. Labels count from 0 in the sorted order of the subfolders, which classes.json
lists. An image that can't be decoded is named and left out. The output appears only when it is
complete.
"""

import argparse
import json
import os
import warnings
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from uringpipe.cli import staging
from uringpipe.cli.images import flaw_of
from uringpipe.cli.output import BAD_DATA, Outcome, counted, positive, progress, size
from uringpipe.engine.sniff import image_format
from uringpipe.errors import ParseError, printable
from uringpipe.pipes.file_pipe import FilePipe
from uringpipe.sources.tfrecord.joining import CLASSES
from uringpipe.storage.local import in_directory
from uringpipe.storage.network.urls import plain_name
from uringpipe.storage.paths import is_url, path_in
from uringpipe.storage.remote import FsspecStore
from uringpipe.storage.rules import loose_files
from uringpipe.storage.store import Span
from uringpipe.writer import RecordWriter

_SHARD_BYTES = 128 << 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", metavar="FOLDER", help="holds images, or a subfolder of them for each class"
    )
    parser.add_argument("out", metavar="OUT", help="a new or empty folder for the shards")
    parser.add_argument(
        "--shards",
        type=positive,
        metavar="N",
        help="files to write (default: one for each 128 MiB)",
    )
    parser.add_argument("--seed", type=int, default=0, help="for the shuffle (default: 0)")


@dataclass
class _Listing:
    classes: dict[str, list[str]] = field(default_factory=dict)
    loose: list[str] = field(default_factory=list)  # the images that lie in no subfolder
    others: list[str] = field(default_factory=list)  # the files that are no images


def _is_image(path: str) -> bool:
    with open(path, "rb", 0) as file:
        return image_format(file.read(16)) is not None


def _find_images(folder: Path, out: Path) -> _Listing:
    found = _Listing()
    with progress("Listing", None, " files") as bar:
        for entry in sorted(p for p in folder.iterdir() if not p.name.startswith(".")):
            if not entry.is_dir():
                # A stray file that can't be read needn't keep the classes from being packed.
                is_image = entry.is_file() and os.access(entry, os.R_OK) and _is_image(str(entry))
                (found.loose if is_image else found.others).append(str(entry))
                bar.update()
            elif entry.resolve() != out.resolve():
                images = found.classes.setdefault(entry.name, [])
                for path in in_directory(str(entry), loose_files()):
                    (images if _is_image(path) else found.others).append(path)
                    bar.update()
    if not any(found.classes.values()):
        found.classes.clear()
    return found


def _name_below(folder: str, path: str) -> str:
    if not is_url(folder):
        return os.path.relpath(path, folder)
    return plain_name(path).removeprefix(plain_name(path_in(folder, "")))


def _find_remote_images(store: FsspecStore, folder: str) -> _Listing:
    found = _Listing()
    paths = store.expand(folder, loose_files())
    store.statuses(paths)  # from the listing, so that each read below is one request
    heads = store.read_all([Span(path, 0, 16) for path in paths])
    for path, head in zip(paths, heads, strict=True):
        name, is_in_class, _ = _name_below(folder, path).partition("/")
        images = found.classes.setdefault(name, []) if is_in_class else found.loose
        (images if image_format(head) else found.others).append(path)
    if not any(found.classes.values()):
        found.classes.clear()
    return found


def _class_features(found: _Listing) -> dict[str, dict[str, Any]]:
    """The images to pack, each with what its record says about its class."""
    if not found.classes:
        return {path: {} for path in found.loose}
    images: dict[str, dict[str, Any]] = {}
    for label, (name, paths) in enumerate(found.classes.items()):
        features = {"image/class/label": label, "image/class/text": os.fsencode(name)}
        images.update(dict.fromkeys(paths, features))
    return images


def _checked(file: tuple[str, bytes]) -> tuple[str, bytes, str | None]:
    try:
        return *file, flaw_of(file[1])
    except ModuleNotFoundError as error:
        warnings.warn(f"some images are packed unchecked. {error}", stacklevel=1)
        return *file, None


def _write_shards(
    images: dict[str, dict[str, Any]], folder: str, shards: list[Path], seed: int, total_bytes: int
) -> dict[str, str]:
    """Returns why each of the images that were left out can't be decoded."""
    pipe = FilePipe(list(images), shuffle=True, seed=seed, shard=False, transform=_checked)
    files = iter(pipe)
    undecodable = {}
    with progress("Packing", total_bytes, "B") as bar:
        for number, shard in enumerate(shards):
            with RecordWriter(shard) as writer:
                for path, data, flaw in islice(files, len(range(number, len(images), len(shards)))):
                    bar.update(len(data))
                    if flaw:
                        undecodable[path] = flaw
                        continue
                    name = os.fsencode(_name_below(folder, path))
                    writer.write({"image/encoded": data, **images[path], "image/filename": name})
    if len(undecodable) == len(images):
        raise ParseError("no image can be decoded; {}: {}".format(*min(undecodable.items())))
    return dict(sorted(undecodable.items()))


def _write_classes(path: Path, names: list[str]) -> None:
    with path.open("w") as file:
        print(json.dumps(names, indent=1), file=file, flush=True)
        os.fsync(file)


def _left_out(paths: list[str], noun: str, why: str = "") -> list[str]:
    if not paths:
        return []
    return [f"Left out {counted(len(paths), noun)}{why}, such as {printable(paths[0])}."]


def run(arguments: argparse.Namespace) -> Outcome:
    store = FsspecStore()
    folder = arguments.folder
    out, stage = staging.prepare(store, arguments.out)
    with store.at_one_moment():
        if is_url(folder):
            found = _find_remote_images(store, folder)
        else:
            folder = str(Path(folder).absolute())
            found = _find_images(Path(folder), Path(out))
    images = _class_features(found)
    classes = list(found.classes)
    if not images:
        raise ValueError(f"{folder} has no images, in itself or in its subfolders")
    total_bytes = sum(store.last_status(path).size for path in images)
    count = min(len(images), arguments.shards or -(-total_bytes // _SHARD_BYTES))
    shards = [f"data-{i:05d}-of-{count:05d}.tfrecord" for i in range(count)]

    with stage(shards[0]) as draft:
        paths = [draft / shard for shard in shards]
        undecodable = _write_shards(images, folder, paths, arguments.seed, total_bytes)
        if classes:
            _write_classes(draft / CLASSES, classes)

    records = len(images) - len(undecodable)
    total_bytes -= sum(store.last_status(path).size for path in undecodable)
    labelled = f"of {counted(len(classes), 'class')}" if classes else "without labels"
    classless = found.loose if classes else []
    lines = [
        f"Packed {counted(records, 'image')} {labelled} ({size(total_bytes)}) "
        f"into {counted(count, 'shard')} in {printable(out)}.",
        *(f"Class {name!r} has no images." for name in classes if not found.classes[name]),
        *_left_out(classless, "image", " outside the class subfolders"),
        *_left_out(found.others, "other file"),
        *(printable(f"Left out {path}: {flaw}.") for path, flaw in undecodable.items()),
    ]
    report = {
        "records": records,
        "bytes": total_bytes,
        "classes": classes,
        "shards": [path_in(out, shard) for shard in shards],
        "left_out": [*classless, *found.others, *undecodable],
        "undecodable": undecodable,
        "images_without_class": classless,
    }
    return Outcome(report, lines, BAD_DATA if undecodable else 0)
