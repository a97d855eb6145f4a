"""`index --images`: finds entry points into the JPEGs under a key, and keeps them in the cache."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from uringpipe.cli.images import map_images, no_images
from uringpipe.cli.output import counted, progress, size
from uringpipe.engine import jpeg
from uringpipe.engine.framing import Framing
from uringpipe.errors import printable
from uringpipe.sources.tfrecord.index.index import Index
from uringpipe.vision import entry_points


def _entries_in(path: str, framing: Framing, key: str, tally: Counter[str]) -> Iterator[bytes]:
    for _, entries in map_images(
        lambda image: entry_points.entry_for(memoryview(image)), path, framing, key
    ):
        tally.update(images=len(entries), with_entry_points=sum(map(bool, entries)))
        yield from filter(None, entries)


def _add_key(index: Index, key: str) -> dict[str, Any]:
    tally = Counter(images=0, with_entry_points=0, bytes=0)
    paths = index.snapshot.paths
    store = index.snapshot.store
    with progress("Finding entry points", len(paths), " files") as bar:
        for path in paths:
            entries = _entries_in(path, index.framing, key, tally)
            tally["bytes"] += entry_points.store(key, store.real_name(path), entries)
            bar.update()
    if not tally["images"]:
        raise no_images(key)
    return {"key": key, **tally}


def _line(report: dict[str, Any]) -> str:
    have = int(report["with_entry_points"])
    images = int(report["images"])
    others = " The others are small, damaged, or no baseline JPEGs." if have < images else ""
    return (
        f"Kept entry points for {have:,} of {counted(images, 'image')} under "
        f"{printable(repr(report['key']))} ({size(report['bytes'])}).{others}"
    )


def add(index: Index, keys: list[str]) -> tuple[list[dict[str, Any]], list[str]]:
    """The report for each key, and the same in words."""
    if not jpeg.INTERLEAVES:
        raise ValueError("this build can't use entry points, as it lacks libjpeg-turbo's jpegint.h")
    reports = [_add_key(index, key) for key in keys]
    return reports, list(map(_line, reports))
