"""Turn a folder with a subfolder of images for each class into shuffled shards.

Each record has image/encoded, image/class/label, image/class/text and image/filename. Labels count
from 0 in the sorted order of the subfolders, which classes.json lists.
"""

import argparse
import json
import os
from itertools import islice
from pathlib import Path

from uringpipe.cli.output import Outcome, counted, positive, progress, size
from uringpipe.engine.sniff import image_format
from uringpipe.errors import printable
from uringpipe.pipes.file_pipe import FilePipe
from uringpipe.plan.files import Lister
from uringpipe.writer import RecordWriter

_SHARD_BYTES = 128 << 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER", help="holds a subfolder for each class")
    parser.add_argument("out", metavar="OUT", help="a new or empty folder for the shards")
    parser.add_argument(
        "--shards",
        type=positive,
        metavar="N",
        help="files to write (default: one for each 128 MiB)",
    )
    parser.add_argument("--seed", type=int, default=0, help="for the shuffle (default: 0)")


def _find_images(folder: Path) -> tuple[dict[str, list[str]], list[str]]:
    """Each class's images, and the files that are none."""
    lister = Lister(lambda name: not name.startswith("."), recursive=True)
    classes: dict[str, list[str]] = {}
    others: list[str] = []
    subfolders = sorted(p for p in folder.iterdir() if p.is_dir() and not p.name.startswith("."))
    with progress("Listing", None, " files") as bar:
        for subfolder in subfolders:
            images = classes.setdefault(subfolder.name, [])
            for path in lister.in_directory(str(subfolder)):
                with open(path, "rb", 0) as file:
                    (images if image_format(file.read(16)) else others).append(path)
                bar.update()
    return classes, others


def run(arguments: argparse.Namespace) -> Outcome:
    folder, out = Path(arguments.folder).absolute(), Path(arguments.out)
    if out.exists() and any(out.iterdir()):
        raise ValueError(f"{out} is not empty, and packing overwrites nothing: name another folder")
    classes, others = _find_images(folder)
    if out.absolute().parent == folder:
        classes.pop(out.name, None)
    names = list(classes)
    labels = {path: label for label, name in enumerate(names) for path in classes[name]}
    if not labels:
        raise ValueError(f"{folder} has no subfolders with images in them")
    total_bytes = sum(map(os.path.getsize, labels))
    count = min(len(labels), arguments.shards or -(-total_bytes // _SHARD_BYTES))
    shards = [out / f"data-{i:05d}-of-{count:05d}.tfrecord" for i in range(count)]

    images = iter(FilePipe(list(labels), shuffle=True, seed=arguments.seed, shard=False))
    out.mkdir(parents=True, exist_ok=True)
    with progress("Packing", total_bytes, "B") as bar:
        for number, shard in enumerate(shards):
            with RecordWriter(shard) as writer:
                for path, data in islice(images, len(range(number, len(labels), count))):
                    writer.write(
                        {
                            "image/encoded": data,
                            "image/class/label": labels[path],
                            "image/class/text": os.fsencode(names[labels[path]]),
                            "image/filename": os.fsencode(os.path.relpath(path, folder)),
                        }
                    )
                    bar.update(len(data))
    (out / "classes.json").write_text(json.dumps(names, indent=1) + "\n")

    lines = [
        f"Packed {counted(len(labels), 'image')} of {counted(len(names), 'class')} "
        f"({size(total_bytes)}) into {counted(count, 'shard')} in {printable(str(out))}.",
        *(f"Class {name!r} has no images." for name in names if not classes[name]),
    ]
    if others:
        lines.append(
            f"Left out {counted(len(others), 'other file')}, such as {printable(others[0])}."
        )
    report = {
        "records": len(labels),
        "bytes": total_bytes,
        "classes": names,
        "shards": list(map(str, shards)),
        "left_out": others,
    }
    return Outcome(report, lines)
