"""Tells what kind of data a name on the command line stands for."""

import zlib
from contextlib import suppress
from functools import partial
from typing import Any

from uringpipe.engine import sniff
from uringpipe.engine.framing import Framing
from uringpipe.errors import ParseError
from uringpipe.pipes.example_pipe import ExamplePipe
from uringpipe.pipes.reading import ReadingPipe
from uringpipe.pipes.tar_pipe import TarPipe
from uringpipe.sources.tar import TarSource
from uringpipe.sources.tfds.folder import Folder
from uringpipe.sources.tfrecord.source import Parsing, TFRecordSource
from uringpipe.storage.file_set import FileSet
from uringpipe.storage.output import exists
from uringpipe.storage.paths import name_in_folder
from uringpipe.storage.rules import PARQUET, TAR, TFRECORD, Rule
from uringpipe.storage.snapshot import Snapshot
from uringpipe.storage.store import Store

# A shell may have expanded a glob to thousands of names, and then they are files.
_MOST_FOLDERS = 64


SOURCES = {source.FRAMING: source for source in (TFRecordSource, TarSource)}
PIPES: dict[Framing, type[ExamplePipe | TarPipe]] = {
    Framing.TFRECORD: ExamplePipe,
    Framing.TAR: TarPipe,
}


def framing_of(store: Store, names: list[str]) -> Framing:
    """That of the first file. Its name decides only if its first bytes don't."""
    with suppress(OSError):
        path = store.expand(names[0], TAR)[0]
        head = store.read(path, 0, 4096)
        with suppress(zlib.error):
            head = zlib.decompressobj(32 + zlib.MAX_WBITS).decompress(head, 512)
        if (framing := sniff.framing_of(head)) is not None:
            return framing
        if name_in_folder(path).endswith((".tar", ".tar.gz", ".tgz")):
            return Framing.TAR
    return Framing.TFRECORD


def rule_for(framing: Framing) -> Rule:
    return TAR if framing is Framing.TAR else TFRECORD


class StoredPipe(ReadingPipe):
    """Yields records as they are stored. A tar sample comes with its headers."""

    def __init__(self, framing: Framing, files: Any, **options: Any) -> None:
        super().__init__(partial(SOURCES[framing], parsing=Parsing()), files, options)

    @property
    def source(self) -> TFRecordSource:
        assert isinstance(self.producer.source, TFRecordSource)
        return self.producer.source


def tfds_folder(store: Store, name: str) -> Folder | None:
    """The TensorFlow Datasets folder of this name, or else the only one below it.

    A folder that holds data files is taken as it is, whatever lies below it. Other tools write a
    dataset_info.json too, and their folders are plain files.
    """
    with suppress(OSError, ParseError):
        if folder := Folder.at(store, name):
            return folder
    try:
        FileSet.find(store, [name], TFRECORD)
    except FileNotFoundError:
        with suppress(OSError, ParseError):
            return Folder.find(store, name)
    return None


def tfds_folders(store: Store, names: list[str]) -> dict[str, Folder]:
    """For each of the names that stands for one."""
    found = {name: tfds_folder(store, name) for name in names if len(names) <= _MOST_FOLDERS}
    return {name: folder for name, folder in found.items() if folder}


def data_names(store: Store, names: list[str]) -> list[str]:
    """With the shards that a TensorFlow Datasets folder declares in place of that folder."""
    with store.at_one_moment():
        folders = tfds_folders(store, names)
    return [part for n in names for part in (_shards(folders[n]) if n in folders else [n])]


def data_files(store: Store, names: list[str], framing: Framing) -> Snapshot:
    """All the data files that are there, whether or not they make one whole data set."""
    with store.at_one_moment():
        return FileSet.find(store, data_names(store, names), rule_for(framing)).snapshot


def _shards(folder: Folder) -> list[str]:
    folder.check_format()
    paths = (path for split in folder.splits.values() for path in folder.shard_paths(split))
    return sorted(path for path in paths if exists(folder.store, path)) or [folder.path]


def parquet_files(store: Store, names: list[str]) -> Snapshot | None:
    """The files, if all that the names stand for are Parquet."""
    with suppress(FileNotFoundError):
        files = FileSet.find(store, names, PARQUET)
        paths = files.paths.absolute()
        if all(path.endswith(".parquet") or store.read(path, 0, 4) == b"PAR1" for path in paths):
            return files.snapshot
    return None


def other_kind(store: Store, path: str, expected: Framing) -> str | None:
    """What a file without a sound record is, if it is of a known kind that holds no records."""
    with suppress(OSError):
        kind = sniff.describe_file(store.read(path, 0, 512), expected)
        return None if kind and kind.startswith(("gzip", "zlib")) else kind
    return None
