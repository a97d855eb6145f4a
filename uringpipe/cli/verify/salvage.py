"""`verify --salvage`: writes each file's sound records to a new file of the same kind."""

import io
import os
import tarfile
from collections.abc import Callable, Container
from contextlib import ExitStack
from functools import partial
from itertools import groupby
from typing import Any

from uringpipe.cli.index import targets_in
from uringpipe.engine.batch import Batch
from uringpipe.engine.framing import Framing
from uringpipe.engine.library import COMPRESSIONS
from uringpipe.engine.table import take_samples
from uringpipe.storage.output import exists, written
from uringpipe.storage.paths import is_url, name_in_folder
from uringpipe.storage.remote import FsspecStore
from uringpipe.writer import RecordWriter


def _write_sample(shard: tarfile.TarFile, sample: dict[str, Any]) -> None:
    name = sample.pop("__key__")
    for suffix, data in sample.items():
        member = tarfile.TarInfo(f"{name}.{suffix}")
        member.size = len(data)
        shard.addfile(member, io.BytesIO(data))


class Salvage(ExitStack):
    def __init__(self, store: FsspecStore, folder: str, paths: list[str], framing: Framing) -> None:
        super().__init__()
        self._store = store
        self._framing = framing
        self._targets = targets_in(folder, paths)
        for target in (target for target in self._targets if exists(store, target)):
            raise ValueError(
                f"{target} exists, and salvaging overwrites nothing: name another folder"
            )
        if not is_url(folder):
            os.makedirs(folder, exist_ok=True)
        self._write: Callable[[Any], None] | None = None
        self.written: list[str] = []

    def _open(self, target: str, compression: str | None) -> Callable[[Any], None]:
        if self._framing is Framing.TFRECORD:
            return self.enter_context(RecordWriter(target, compression)).write
        file = self.enter_context(written(self._store, target))
        if compression:
            return partial(_write_sample, self.enter_context(tarfile.open(None, "w|gz", file)))
        return partial(_write_sample, self.enter_context(tarfile.open(None, "w|", file)))

    def add_empty_files(self) -> None:
        """For the files without a sound record, as a pipe refuses a set that lacks a shard."""
        for target in sorted(set(self._targets) - set(self.written)):
            self.close()
            self._open(target, "gzip" if name_in_folder(target).endswith("gz") else None)
        self.written = self._targets

    def add(self, batch: Batch, left_out: Container[int]) -> None:
        """A batch of tar samples must have their table."""
        places = batch.places()[["file", "codec"]].tolist()
        records = take_samples(batch) if self._framing is Framing.TAR else batch.take_payloads()
        rows = enumerate(zip(places, records, strict=True))
        kept = (pair for row, pair in rows if row not in left_out)
        for (file, codec), pairs in groupby(kept, lambda pair: pair[0]):
            if self._write is None or self.written[-1] != self._targets[file]:
                self.close()
                self.written.append(self._targets[file])
                self._write = self._open(self.written[-1], COMPRESSIONS.get(codec))
            for _, record in pairs:
                self._write(record)
