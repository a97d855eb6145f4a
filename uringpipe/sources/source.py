"""A source is what a pipe reads from. It lists its files, counts their records, plans and reads."""

import copy
from collections.abc import Collection, Iterable
from typing import Any, ClassVar, TypeVar

from uringpipe.options import Options
from uringpipe.plan.records import describe
from uringpipe.plan.subsets import Spans, Subset
from uringpipe.sources.fetching import Lookup
from uringpipe.stages.chain import Assembly
from uringpipe.stages.context import Context
from uringpipe.stages.rows import Reading
from uringpipe.storage.file_set import FileSet, Seen
from uringpipe.storage.identity import queries_of
from uringpipe.storage.paths import PathList, names_in
from uringpipe.storage.remote import FsspecStore
from uringpipe.storage.rules import Rule
from uringpipe.storage.shard_names import find_faults

Self = TypeVar("Self", bound="Source")

NEEDS_LIST = (
    "a pipe over a datapipe doesn't know its files in advance; pass shard=True to list them once"
)


class Source:
    """It knows nothing of epochs or ranks. `files` is None if a datapipe hands it paths instead."""

    KIND: ClassVar[str]  # names the kind in states

    files: FileSet | None = None
    _subset: tuple[int, Subset] | None = None  # with how many records it was chosen among

    def __init__(self, options: Options) -> None:
        self.options = options
        self.store = FsspecStore(options.storage_options, options.cache_bytes)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_subset": None}

    # What each kind supplies.

    @property
    def rule(self) -> Rule:
        """Which of a folder's files are data."""
        raise NotImplementedError

    def identify(self, files: FileSet) -> dict[str, Any]:
        """The settings that tell these files from others."""
        raise NotImplementedError

    def whole(self, files: FileSet) -> Spans:
        """The records that `records=` chooses among."""
        raise NotImplementedError

    def read(self, context: Context, upstream: Iterable[object]) -> Reading:
        """Plan one pass, and start it. Without `files`, its paths come from `upstream`."""
        raise NotImplementedError

    # What a kind may change.

    @property
    def form(self) -> Assembly:
        return Assembly()

    @property
    def has_length(self) -> bool:
        return self.files is not None

    @property
    def can_change_world(self) -> bool:
        """Whether a place in the middle of an epoch holds for other ranks or batches."""
        return self.options.shuffle is not True

    def lacks_subsets(self) -> str | None:
        """Why it can't read chosen records, if it can't."""
        return NEEDS_LIST if self.files is None else None

    def lookup(self, files: FileSet, context: Context) -> Lookup:
        """How `as_map` reads these files, unless it `lacks_subsets`. It may raise ValueError."""
        raise NotImplementedError

    def leaving_encoded(self, names: Collection[str]) -> "Source":
        """Itself, unless it would decode these fields without a spec that asks for that."""
        return self

    def subset_settings(self) -> dict[str, Any]:
        """What tells its records from others of the same files. Empty if it has all."""
        records = self.options.records
        return {} if records is None else {"records": describe(records)}

    def accept_options(self) -> None:
        """Raise ValueError unless the options suit the files. Called whenever either changes."""
        if self.options.records is not None and (cause := self.lacks_subsets()):
            raise ValueError(f"records= is unavailable: {cause}")
        if self.files is None and self.options.shuffle == "global":
            raise ValueError(f"shuffle='global' is unavailable: {NEEDS_LIST}")
        if self.files is None and (self.options.world_size or 1) > 1:
            raise ValueError(f"rank and world_size are unavailable: {NEEDS_LIST}")

    def check_listing(self, names: list[str], found: list[list[str]]) -> None:
        """Raise unless the files that were found for each name make one whole data set."""
        if self.rule.has_shards:
            for fault in find_faults(names, found):
                raise fault

    def indexed_count(self) -> int | None:
        """The files' records by the index that is open, if another index may count otherwise."""
        return None

    def migrated(self, saved: dict[str, Any], files: FileSet) -> dict[str, Any]:
        """A state's settings as this release would have saved them."""
        return saved

    # The same for all.

    def find(self, names: list[str]) -> list[str]:
        """The files that these paths, folders and patterns stand for."""
        found = self.store.expand_each(names, self.rule)
        self.check_listing(names, found)
        return [path for paths in found for path in paths]

    def list_files(self, files: object) -> None:
        """A `PathList` is taken as it is."""
        if not isinstance(files, PathList):
            files = PathList(self.find(list(names_in(files))))
        self.files = FileSet(self.store, files)
        self.look()

    def with_options(self: Self, options: Options) -> Self:
        """A copy, which has yet to `accept_options`."""
        source = copy.copy(self)
        before = self.options
        source.options = options
        source.files = copy.copy(self.files)
        access = options.storage_options, options.cache_bytes
        if access != (before.storage_options, before.cache_bytes):
            source.store = FsspecStore(*access)
            source.files = self.files and self.files.through(source.store)
        return source

    def look(self) -> FileSet:
        """The files as they are now."""
        assert self.files is not None
        if self.rule.has_shards:
            self.files.look()
        else:  # they are too many to look at, so nothing that was known of them is kept
            self.files.seen = Seen()
        return self.files

    def identity(self, files: FileSet) -> dict[str, Any]:
        identity = files.seen.identity or self.identify(files) | queries_of(files.paths.all())
        files.seen.identity = identity
        return identity

    def subset(self, files: FileSet) -> Subset:
        """The records of an epoch, over all ranks."""
        whole = self.whole(files)
        if self._subset is None or self._subset[0] != len(whole):
            self._subset = len(whole), whole.select(self.options.records)
        return self._subset[1]

    def order_settings(self) -> dict[str, Any]:
        """All that the order depends on, apart from the files."""
        options = self.options
        names = ("batch_size", "drop_last", "even_batches", "shuffle", "seed")
        return {
            **{name: getattr(options, name) for name in names},
            "shuffle_bytes": options.shuffle_bytes if options.shuffle is True else None,
            "index": options.index is not False,
            **self.subset_settings(),
        }

    def settings(self, files: FileSet) -> dict[str, Any]:
        return {**self.identity(files), **self.order_settings()}
