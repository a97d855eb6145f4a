"""Files as they were at one moment, and what has become of them since."""

from dataclasses import dataclass

import numpy as np

from uringpipe.arrays import Ints
from uringpipe.errors import CHANGED, CorruptRecordError, printable
from uringpipe.storage.store import Status, Store


@dataclass(frozen=True)
class Snapshot:
    store: Store
    paths: list[str]
    sizes: Ints
    mtimes_ns: Ints

    @classmethod
    def take(cls, store: Store, paths: list[str]) -> "Snapshot":
        numbers = np.fromiter(store.status_numbers(paths), np.int64)
        sizes, mtimes_ns = numbers.reshape(-1, 2).T
        return cls(store, paths, sizes.copy(), mtimes_ns.copy())

    def is_like(self, other: "Snapshot") -> bool:
        return np.array_equal((self.sizes, self.mtimes_ns), (other.sizes, other.mtimes_ns))

    def status(self, file: int) -> Status:
        return Status(int(self.sizes[file]), int(self.mtimes_ns[file]))

    def refuse_shrinking(self, sizes_before: Ints) -> None:
        (shrunk,) = (self.sizes < sizes_before).nonzero()
        if not len(shrunk):
            return
        file = shrunk[0]
        others = f", and {len(shrunk) - 1:,} more files have shrunk too" if len(shrunk) > 1 else ""
        raise CorruptRecordError(
            f"{printable(self.paths[file])} has shrunk from {sizes_before[file]:,} to "
            f"{self.sizes[file]:,} bytes{others}, so records would be lost. Restore it, or make a "
            "new pipe to read the files as they are now"
        )


class Watch:
    """Notices a file that changes during a pass: since the snapshot, or since it was first met."""

    def __init__(self, store: Store, snapshot: Snapshot | None) -> None:
        self._store = store
        self._snapshot = snapshot
        self._first_seen: dict[int, Status] = {}

    def confirm(self, file: int, path: str) -> None:
        now = self._store.last_status(path)
        snapshot = self._snapshot
        if now != (snapshot.status(file) if snapshot else self._first_seen.setdefault(file, now)):
            raise CorruptRecordError(f"{printable(path)}: {CHANGED}")
