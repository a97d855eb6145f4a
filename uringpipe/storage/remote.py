"""The store that opens URLs through fsspec, and any other name as a local one."""

import glob
import os
from itertools import takewhile
from pathlib import PurePath
from typing import Any, BinaryIO

from uringpipe.errors import import_extra
from uringpipe.storage.local import LocalStore
from uringpipe.storage.paths import is_url, not_found
from uringpipe.storage.rules import Rule
from uringpipe.storage.store import UNKNOWN, Status


class FsspecStore(LocalStore):
    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options

    def _file_system(self, url: str) -> tuple[Any, str]:
        system, path = import_extra("fsspec.core", "parquet").url_to_fs(url, **self.options)
        return system, path

    def expand(self, name: str, rule: Rule) -> list[str]:
        if not is_url(name):
            return super().expand(name, rule)
        system, path = self._file_system(name)
        if system.isfile(path):
            return [name]
        found = system.glob(path) if glob.has_magic(path) else system.find(path)
        depth = len(list(takewhile(lambda part: not glob.has_magic(part), PurePath(path).parts)))
        found = [p for p in found if not any(map(rule.hides_folder, PurePath(p).parts[depth:]))]
        # What follows "::" says where an archive or a cache gets its bytes.
        head, separator, chain = name.partition("::")
        join = (lambda p: f"{head.partition('://')[0]}://{p}::{chain}") if separator else None
        names = [
            join(p) if join else system.unstrip_protocol(p)
            for p in sorted(found)
            if rule.wants_file(os.path.basename(p)) and system.isfile(p)
        ]
        if not names:
            raise not_found(name, "No data files at this URL")
        return names

    def siblings(self, path: str) -> list[str] | None:
        return None if is_url(path) else super().siblings(path)

    def status(self, path: str) -> Status:
        return UNKNOWN if is_url(path) else super().status(path)

    def real_name(self, path: str) -> str:
        return path if is_url(path) else super().real_name(path)

    def is_local(self, path: str) -> bool:
        return not is_url(path)

    def open(self, path: str) -> BinaryIO:
        if not is_url(path):
            return super().open(path)
        system, inner = self._file_system(path)
        file: BinaryIO = system.open(inner, "rb")
        return file
