"""Tells one data set from another, wherever it is kept. Saved states hold these digests."""

import hashlib
import os
from collections.abc import Sequence

from uringpipe.storage.store import Store


def fingerprint(paths: list[str], *facts: bytes) -> str:
    """Tells data sets apart by their names within their folder, and by facts about the contents."""
    folder = len(os.path.commonprefix(paths).rpartition("/")[0])  # noqa: RUF071 (URLs too)
    digest = hashlib.sha256()
    for part in (*(os.fsencode(path[folder:].lstrip("/")) for path in paths), *facts):
        digest.update(len(part).to_bytes(8, "little") + part)
    return digest.hexdigest()[:32]


def spread(items: Sequence[str], count: int) -> Sequence[str]:
    """At most this many of the items, from all over."""
    return items[:: max(1, -(-len(items) // count))]


def sample_contents(store: Store, paths: Sequence[str], count: int = 8) -> bytes:
    """The two ends of a few files, for sets whose names and sizes are alike."""
    samples = []
    for path in spread(paths, count):
        with store.open(path) as file:
            samples.append(file.read(1024))
            file.seek(max(0, file.seek(0, os.SEEK_END) - 1024))
            samples.append(file.read())
    return b"".join(samples)
