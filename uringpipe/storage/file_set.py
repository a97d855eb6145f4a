"""The files of a pipe: listed once when it is made, and looked at again for each pass."""

from dataclasses import dataclass
from typing import Any

from uringpipe.arrays import Ints
from uringpipe.storage.paths import PathList, names_in
from uringpipe.storage.rules import Rule
from uringpipe.storage.shard_names import find_gaps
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

    def __init__(self, store: Store, paths: PathList, names: PathList | None = None) -> None:
        self.store, self.paths = store, paths
        self.names = names  # the directories and patterns that the paths came from, if any
        self.sizes: Ints | None = None  # when they were last looked at
        self.seen = Seen()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "seen": Seen(identity=self.seen.identity)}

    @classmethod
    def find(cls, store: Store, files: Any, rule: Rule) -> "FileSet":
        names = list(names_in(files))
        paths = store.expand_all(names, rule)
        return cls(store, PathList(paths), None if paths == names else PathList(names))

    def through(self, store: Store) -> "FileSet":
        """The same files, reached with other options."""
        return FileSet(store, self.paths, self.names)

    def look(self) -> str | None:
        """Take a new snapshot. Returns a sentence about the files that have shrunk, if any have."""
        paths = self.seen.snapshot.paths if self.seen.snapshot else self.paths.absolute()
        with self.store.at_one_moment():
            now, before = Snapshot.take(self.store, paths), self.sizes
        if self.seen.snapshot is None or not now.is_like(self.seen.snapshot):
            self.seen = Seen(now)
        self.sizes = now.sizes
        return None if before is None else now.describe_shrinking(before)

    @property
    def snapshot(self) -> Snapshot:
        """The last one taken."""
        if self.seen.snapshot is None:
            self.seen = Seen(Snapshot.take(self.store, self.paths.absolute()))
        assert self.seen.snapshot is not None
        return self.seen.snapshot

    def gaps(self) -> list[str]:
        """The sets of shards that are incomplete or mixed. A file named alone is neither."""
        if self.names is None and len(self.paths) == 1:
            return []
        return find_gaps(self.paths.all(), self.store.siblings)
