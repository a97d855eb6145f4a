"""The files of a pipe: listed once when it is made, and looked at again for each pass."""

from dataclasses import dataclass
from typing import Any

from uringpipe.arrays import Ints
from uringpipe.storage.paths import PathList, names_in
from uringpipe.storage.rules import Rule
from uringpipe.storage.snapshot import Snapshot
from uringpipe.storage.store import Store


@dataclass
class Seen:
    """What this process has worked out about the files, as the snapshot has them."""

    snapshot: Snapshot | None = None
    identity: dict[str, Any] | None = None  # the settings that tell them from other files
    catalog: Any = None  # where their records are


class FileSet:
    """A copy has the same list, and knows only the identity that the files last had."""

    def __init__(self, store: Store, paths: PathList, sizes: Ints | None = None) -> None:
        self.store = store
        self.paths = paths
        self.sizes = sizes  # when they were last looked at
        self.seen = Seen()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "seen": Seen(identity=self.seen.identity)}

    @classmethod
    def find(cls, store: Store, files: object, rule: Rule) -> "FileSet":
        """Whatever is there, as a command looks at it. A pipe also refuses incomplete sets."""
        found = store.expand_each(list(names_in(files)), rule)
        return cls(store, PathList(path for paths in found for path in paths))

    def through(self, store: Store) -> "FileSet":
        """The same files, reached with other options."""
        return FileSet(store, self.paths, self.sizes)

    def look(self) -> None:
        """Take a new snapshot. If a file has shrunk, raise and keep the last one."""
        paths = self.seen.snapshot.paths if self.seen.snapshot else self.paths.absolute()
        with self.store.at_one_moment():
            now = Snapshot.take(self.store, paths)
        if self.sizes is not None:
            now.refuse_shrinking(self.sizes)
        if self.seen.snapshot is None or not now.is_like(self.seen.snapshot):
            self.seen = Seen(now)
        self.sizes = now.sizes

    @property
    def snapshot(self) -> Snapshot:
        """The last one taken."""
        if self.seen.snapshot is None:
            self.seen = Seen(Snapshot.take(self.store, self.paths.absolute()))
        assert self.seen.snapshot is not None
        return self.seen.snapshot
