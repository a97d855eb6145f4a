"""Refuses to read as one data set the files that their folders' own notes tell apart."""

import json
import re
from contextlib import suppress

from uringpipe.errors import ParseError, printable
from uringpipe.sources.tfds.folder import Folder
from uringpipe.storage.network.urls import plain_name
from uringpipe.storage.paths import is_url, names_by_folder, path_in
from uringpipe.storage.remote import FsspecStore

CLASSES = "classes.json"


def refuse_joined_splits(store: FsspecStore, paths: list[str], advice: str) -> None:
    """Raise if these files belong to several splits of a TensorFlow Datasets folder."""
    for path, names in names_by_folder(paths).items():
        # The shards of one split differ only in their numbers, and then no file need be opened.
        if len(set(re.sub(r"\d{5,}", "", "/".join(names)).split("/"))) < 2:
            continue
        splits = []
        with suppress(OSError, ParseError):
            if folder := Folder.at(store, path):
                splits = [
                    name
                    for name, split in folder.splits.items()
                    if set(names).intersection(folder.shard_names(split))
                ]
        if len(splits) > 1:
            raise ValueError(
                f"These files join the splits {', '.join(map(repr, splits))} of the TensorFlow "
                f"Datasets folder {printable(path or '.')}. TfdsPipe(folder, {splits[0]!r}) reads "
                f"one split, and knows its features. {advice}"
            )


def _classes_in(store: FsspecStore, path: str) -> object:
    with store.open(path) as file:
        data = file.read()
    with suppress(ValueError):
        return json.loads(data)
    return data


def refuse_other_classes(store: FsspecStore, paths: list[str], advice: str) -> None:
    """Raise if these files' folders have different lists of classes."""
    folders = {plain_name(f) if is_url(f) else f: f for f in names_by_folder(paths)}
    if len(folders) < 2:
        return
    lists = [path_in(folder, CLASSES) for folder in folders.values()]
    lists = [path for path, is_there in zip(lists, store.are_files(lists), strict=True) if is_there]
    classes = [_classes_in(store, path) for path in lists]
    for path, own in zip(lists, classes, strict=True):
        if own != classes[0]:
            raise ValueError(
                f"{printable(lists[0])} and {printable(path)} differ, so one label would stand for "
                f"several classes. Pack the images together, from one folder of classes. {advice}"
            )
