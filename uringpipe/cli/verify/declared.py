"""Holds the shards of a TensorFlow Datasets folder to what its dataset_info.json declares."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress

from uringpipe.cli.output import counted
from uringpipe.cli.verify.flaw import Flaw
from uringpipe.errors import ParseError
from uringpipe.sources.tfds.folder import INFO, Folder
from uringpipe.sources.tfds.leaves import read_leaves
from uringpipe.storage.output import exists
from uringpipe.storage.paths import absolute, folder_of, name_in_folder, path_in
from uringpipe.storage.store import Store

_MOST_NAMED = 8


def present_shards(folder: Folder) -> tuple[list[str], list[Flaw]]:
    """The declared shards that are there, and what is wrong with the folder as a whole."""
    present = []
    flaws = []
    for split in folder.splits.values():
        paths = {path: exists(folder.store, path) for path in folder.shard_paths(split)}
        present += [absolute(path) for path, is_there in paths.items() if is_there]
        if absent := [name_in_folder(path) for path, is_there in paths.items() if not is_there]:
            more = f" and {len(absent) - _MOST_NAMED:,} more" if len(absent) > _MOST_NAMED else ""
            message = (
                f"{len(absent):,} of {len(paths):,} shards of the split {split.name!r} "
                f"{'is' if len(absent) == 1 else 'are'} missing from {folder.path}: "
                f"{', '.join(absent[:_MOST_NAMED])}{more}"
            )
            flaws.append(Flaw(message=message))
    try:
        read_leaves(folder)
    except ParseError as error:
        flaws.append(Flaw(message=str(error)))
    return present, flaws


def _miscounted(folder: Folder, counts: Mapping[str, int]) -> Iterator[Flaw]:
    for split in folder.splits.values():
        paths = list(map(absolute, folder.shard_paths(split)))
        for path, declared in zip(paths, split.counts or (), strict=False):
            if (found := counts.get(path, declared)) != declared:
                message = (
                    f"{path} holds {counted(found, 'record')}, but {INFO} declares {declared:,}"
                )
                yield Flaw(file=path, message=message)
        if split.counts is None and split.total and all(path in counts for path in paths):
            found = sum(counts[path] for path in paths)
            if found != split.total:
                yield Flaw(
                    message=f"the split {split.name!r} of {folder.path} holds "
                    f"{counted(found, 'record')}, but {INFO} declares {split.total:,}"
                )


def check_counts(store: Store, counts: Mapping[str, int], folders: list[Folder]) -> Iterator[Flaw]:
    """`counts` has the records of each undamaged file. Shards named by a glob are checked too."""
    known = {path_in(absolute(folder.path), ""): folder for folder in folders}
    others = (path_in(folder_of(path), "") for path in counts if ".tfrecord-" in path)
    for path in dict.fromkeys([*known, *others]):
        try:
            folder = known.get(path) or Folder.at(store, path)
            yield from _miscounted(folder, counts) if folder else ()
        except ParseError as error:
            if not _is_json(store, path_in(path, INFO)):  # if it is, another tool wrote it
                yield Flaw(file=path_in(path, INFO), message=str(error))
        except OSError:
            pass  # a description that can't be reached declares nothing


def _is_json(store: Store, path: str) -> bool:
    with suppress(ValueError, RecursionError), store.open(path) as file:
        json.load(file)
        return True
    return False
