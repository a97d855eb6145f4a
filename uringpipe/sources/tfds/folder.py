"""Finds a prepared data set, and reads what its dataset_info.json says of its splits and shards."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from uringpipe.errors import ParseError, printable
from uringpipe.storage.paths import folder_of, is_url, name_in_folder, not_found, path_in
from uringpipe.storage.remote import FsspecStore
from uringpipe.storage.rules import Rule
from uringpipe.storage.store import Store

INFO = "dataset_info.json"

_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_MOST_SHARDS = 10**6
_MOST_LISTED = 10

_FORMATS = {"array_record": "ArrayRecord", "parquet": "Parquet", "riegeli": "Riegeli"}


def _is_work_folder(name: str) -> bool:
    """TFDS writes a version under another name, and renames it when it is complete."""
    return name.startswith((".", "incomplete.")) or ".incomplete" in name or name == "downloads"


_INFO_FILES = Rule(INFO.__eq__, _is_work_folder, recursive=True)


@contextmanager
def described_by(path: str) -> Iterator[None]:
    """Whatever goes wrong while JSON from a file is taken apart is that file's fault."""
    try:
        yield
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise ParseError(
            f"{printable(path)}: this is not as TensorFlow Datasets writes it: {printable(cause)}"
        ) from None


def member(message: dict[str, Any], name: str, default: Any = None) -> Any:
    """A field of a message in JSON, which may be spelt `like_this` or `likeThis`."""
    camel = re.sub("_(.)", lambda found: found[1].upper(), name)
    value = message.get(camel, message.get(name))
    return default if value is None else value


def _read(store: Store, path: str) -> bytes | None:
    with suppress(FileNotFoundError, NotADirectoryError), store.open(path) as file:
        return file.read()
    return None


@dataclass(frozen=True)
class Split:
    name: str
    shards: int
    counts: tuple[int, ...] | None  # of each shard's records; the first releases didn't note them
    total: int | None
    template: str
    payload_bytes: int | None  # of all its records, without their framing


def _split(entry: dict[str, Any]) -> Split:
    counts = tuple(map(int, member(entry, "shard_lengths", ())))
    shards = len(counts) or int(member(entry, "num_shards", 0))
    if not 0 <= min(counts, default=0) <= sum(counts) < 2**62 or not 0 <= shards <= _MOST_SHARDS:
        raise ValueError(f"split {entry['name']!r} has impossible counts")
    template = str(member(entry, "filepath_template") or _TEMPLATE)
    name = str(entry["name"])
    payload_bytes = int(member(entry, "num_bytes", 0)) or None
    if counts or not shards:
        return Split(name, shards, counts, sum(counts), template, payload_bytes)
    total = member(member(entry, "statistics", {}), "num_examples")
    return Split(name, shards, None, total and int(total), template, payload_bytes)


class Folder:
    """One version of one data set."""

    def __init__(self, store: Store, path: str, info: bytes) -> None:
        self.store = store
        self.path = path
        with described_by(self.file(INFO)):
            fields = json.loads(info)
            self.name = str(fields["name"])
            self.version = str(fields.get("version", ""))
            self.splits = {split.name: split for split in map(_split, fields.get("splits", ()))}
            self.formats = [
                str(member(fields, "file_format") or "tfrecord"),
                *map(str, member(fields, "alternative_file_formats", ())),
            ]

    @classmethod
    def at(cls, store: Store, path: str) -> "Folder | None":
        path = path if is_url(path) else os.path.expanduser(path)
        info = _read(store, path_in(path, INFO))
        return None if info is None else cls(store, path, info)

    @classmethod
    def find(cls, store: Store, directory: str) -> "Folder":
        """The version in this folder, or the only one below it."""
        refusal = None
        try:
            if folder := cls.at(store, directory):
                return folder
        except PermissionError as error:  # which may be how a server says that it has no such file
            refusal = error
        files = []
        with suppress(FileNotFoundError, *(PermissionError,) if refusal else ()):
            files = store.expand(directory, _INFO_FILES)
        found = [folder_of(file) for file in files if name_in_folder(file) == INFO]
        if len(found) > 1:
            listed = ", ".join(map(printable, found[:_MOST_LISTED]))
            more = ", ..." if len(found) > _MOST_LISTED else ""
            raise ValueError(
                f"{printable(directory)} holds {len(found)} data sets or versions, so name one of "
                f"them: {listed}{more}"
            )
        if found and (folder := cls.at(store, found[0])):
            return folder
        raise refusal or not_found(
            printable(directory),
            f"No {INFO} in or below this folder (ExamplePipe reads TFRecord files that have none)",
        )

    def file(self, name: str) -> str:
        return path_in(self.path, name)

    def read(self, name: str) -> bytes | None:
        """A small file of this folder, if it is there."""
        path = self.file(name)
        try:
            return _read(self.store, path)
        except PermissionError:
            # An object store refuses a missing file to those who may not list its folder.
            if not is_url(path) or self._is_listed(path):
                raise
        return None

    def _is_listed(self, url: str) -> bool:
        assert isinstance(self.store, FsspecStore)
        with suppress(OSError):
            return url in self.store.in_folder(folder_of(url))
        return False

    def check_format(self) -> None:
        if "tfrecord" in self.formats:
            return
        kind = self.formats[0]
        advice = ", or read its files with ParquetPipe" if kind == "parquet" else ""
        raise ValueError(
            f"{printable(self.path)} holds a data set in {_FORMATS.get(kind, repr(kind))} form, "
            f"and only TFRecord is read: prepare it with file_format='tfrecord'{advice}"
        )

    def shard_names(self, split: Split) -> list[str]:
        digits = max(5, len(str(split.shards)))
        total = f"{split.shards:0{digits}}"
        words = {"DATASET": self.name, "SPLIT": split.name, "FILEFORMAT": "tfrecord"}
        names = []
        with described_by(self.file(INFO)):
            for shard in range(split.shards):
                index = f"{shard:0{digits}}"
                words.update(
                    SHARD_INDEX=index, NUM_SHARDS=total, SHARD_X_OF_Y=f"{index}-of-{total}"
                )
                names.append(re.sub(r"\{(.*?)\}", lambda found: words[found[1]], split.template))
            if len(set(names)) < len(names):
                raise ValueError(f"the template {split.template!r} gives every shard one name")
            if names and (
                os.path.isabs(names[0]) or is_url(names[0]) or ".." in names[0].split("/")
            ):
                raise ValueError(f"the shard {names[0]!r} lies outside the data set's folder")
        return names

    def shard_paths(self, split: Split) -> list[str]:
        return list(map(self.file, self.shard_names(split)))
