"""Copies the files that describe a data set, such as its class names, along with its records."""

import os
import shutil
import warnings
from collections import defaultdict
from collections.abc import Collection

from uringpipe.errors import printable
from uringpipe.sources.tfrecord.joining import CLASSES
from uringpipe.storage.output import exists, written
from uringpipe.storage.paths import absolute, folder_of, is_url, name_in_folder, path_in
from uringpipe.storage.remote import FsspecStore
from uringpipe.storage.rules import is_note


def _notes(store: FsspecStore, names: list[str], paths: list[str]) -> dict[str, list[str]]:
    """By name: all those of a folder that was named whole, and else its class names."""
    whole = {path_in(absolute(name), "") for name in names}
    found = defaultdict(list)
    for folder in dict.fromkeys(path_in(folder_of(absolute(path)), "") for path in paths):
        for source in store.in_folder(folder) if folder in whole else [path_in(folder, CLASSES)]:
            if is_note(name := name_in_folder(source)) and (
                exists(store, source) if is_url(source) else os.path.isfile(source)
            ):
                found[name].append(source)
    return found


def _are_alike(store: FsspecStore, paths: list[str]) -> bool:
    return len(paths) == 1 or len({store.read(p, 0, store.status(p).size) for p in paths}) == 1


def copy_notes(
    store: FsspecStore, names: list[str], paths: list[str], target: str, but: Collection[str] = ()
) -> list[str]:
    """`paths` are the shards that the `names` stand for. Returns the names of the copies."""
    copied = []
    for name, sources in _notes(store, names, paths).items():
        if name in but or exists(store, copy := path_in(target, name)):
            continue
        # Lists of classes were compared before any record was copied.
        if name != CLASSES and not _are_alike(store, sources):
            message = f"the folders differ in their {printable(name)}, so none is copied"
            warnings.warn(message, stacklevel=1)
            continue
        with store.open(sources[0]) as original, written(store, copy) as file:
            shutil.copyfileobj(original, file, 8 << 20)
        copied.append(name)
    return copied
