"""`index --images`: finds entry points into the JPEGs under a key, and keeps them in the cache."""

import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any

from uringpipe.cli.output import counted, progress, size
from uringpipe.engine import jpeg
from uringpipe.errors import ParseError, printable
from uringpipe.features import SequenceFeature, VarLenFeature
from uringpipe.pipes.example_pipe import ExamplePipe
from uringpipe.sources.tfrecord.index.index import Index
from uringpipe.vision import entry_points


def _entries_of(record: dict[str, Any]) -> list[bytes]:
    steps = record.get("steps", ())
    images = [*record["plain"], *(image for step in steps for image in step)]
    return [entry_points.entry_for(memoryview(image)) for image in images]


def _entries_in(pipe: ExamplePipe, tally: Counter[str]) -> Iterator[bytes]:
    for entries in pipe._read_aside():
        tally.update(images=len(entries), with_entry_points=sum(map(bool, entries)))
        yield from filter(None, entries)


def _add_key(index: Index, key: str) -> dict[str, Any]:
    features: dict[str, Any] = {
        "plain": VarLenFeature(bytes, key),
        "steps": SequenceFeature(VarLenFeature(bytes), key),
    }
    tally = Counter(images=0, with_entry_points=0, bytes=0)
    paths, store = index.snapshot.paths, index.snapshot.store
    with progress("Finding entry points", len(paths), " files") as bar, warnings.catch_warnings():
        # The command reports damage itself, and one shard is not meant to be a whole data set.
        warnings.simplefilter("ignore", UserWarning)
        for path in paths:
            pipe = ExamplePipe(
                [path], features, transform=_entries_of, on_error="skip", shard=False
            )
            tally["bytes"] += entry_points.store(
                key, store.real_name(path), _entries_in(pipe, tally)
            )
            bar.update()
    if not tally["images"]:
        raise ParseError(f"no record has bytes under {key!r}; `uringpipe inspect` lists the keys")
    return {"key": key, **tally}


def _line(report: dict[str, Any]) -> str:
    have, images = int(report["with_entry_points"]), int(report["images"])
    return (
        f"Kept entry points for {have:,} of {counted(images, 'image')} under "
        f"{printable(repr(report['key']))} ({size(report['bytes'])})."
        + " The others are small, damaged, or no baseline JPEGs."
        * (have < images)
    )


def add(index: Index, keys: list[str]) -> tuple[list[dict[str, Any]], list[str]]:
    """The report for each key, and the same in words."""
    if not jpeg.INTERLEAVES:
        raise ValueError("this build can't use entry points, as it lacks libjpeg-turbo's jpegint.h")
    reports = [_add_key(index, key) for key in keys]
    return reports, list(map(_line, reports))
