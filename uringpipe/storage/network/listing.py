"""Finds the files that URLs stand for, and their statuses, in few requests."""

import errno
import os
import sys
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import TypeVar
from urllib.parse import unquote

from uringpipe.storage.globs import Tree, files_in, fixed_start, glob, has_wildcard
from uringpipe.storage.network import loop
from uringpipe.storage.network.client import Client
from uringpipe.storage.network.driver import Entries
from uringpipe.storage.network.urls import Url, join, split
from uringpipe.storage.paths import not_found
from uringpipe.storage.rules import Rule
from uringpipe.storage.shard_names import braced_names, sharded_names
from uringpipe.storage.store import Status

T = TypeVar("T")
U = TypeVar("U")

# Fewer names than this in a folder are asked about one by one, and so are those that are fewer
# than one in so many of its files.
_LEAST_FOR_LISTING = 4
_SPARSEST_FOR_LISTING = 32


def _first_pattern(url: Url) -> int | None:
    """Which part of the URL is the first with a wildcard. A host in brackets is none."""
    parts = enumerate(url.main.split("/"))
    return next((i for i, part in parts if i > 1 + url.is_http and has_wildcard(part)), None)


def _as_local(url: Url, name: str) -> str:
    return unquote(name, errors="surrogateescape") if url.is_http else name


class Listing(Tree):
    """One moment's view: it asks about each folder and each file once."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._folders: dict[tuple[str, bool], dict[str, Entries]] = defaultdict(dict)
        self._statuses: dict[str, Status | OSError] = {}
        # For each folder, its names as a local copy has them and as its URLs do.
        self._spellings: dict[str, dict[str, str]] = defaultdict(dict)
        self._descended: set[str] = set()  # the folders that a deep listing has shown

    async def entries(
        self, folder: str, deep: bool = False, prefix: str = "", most: int | None = None
    ) -> Entries:
        """Nothing for a folder that isn't there, or that has over `most` names with the prefix."""
        folder = join(folder, "")
        for start, found in self._folders[folder, deep].items():
            if prefix.startswith(start):
                return found
        try:
            entries = await self._client.entries(folder, deep, prefix, most)
        except FileNotFoundError:
            entries = {}
        if entries is None:
            return {}
        self._folders[folder, deep][prefix] = entries
        before, main, after = Url.of(folder)
        self._statuses |= {before + main + n + after: s for n, s in entries.items() if s}
        return entries

    async def _look_at(self, urls: Sequence[str], whole_folders: bool = False) -> None:
        async def list_folder(item: tuple[str, list[str]]) -> None:
            folder, names = item
            if Url.of(folder).main.endswith("://"):
                return
            with suppress(PermissionError):  # reading may be allowed where listing isn't
                if whole_folders:
                    await self.entries(folder, most=sys.maxsize)
                elif len(names) >= _LEAST_FOR_LISTING:
                    prefix = os.path.commonprefix(names)  # noqa: RUF071 (of names, not of paths)
                    await self.entries(folder, False, prefix, _SPARSEST_FOR_LISTING * len(names))

        async def ask(url: str) -> None:
            try:
                self._statuses[url] = await self._client.status(url)
            except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
                self._statuses[url] = error

        folders = defaultdict(list)
        for url in dict.fromkeys(url for url in urls if url not in self._statuses):
            folder, name = split(url)
            folders[folder].append(name)
        await loop.each(list_folder, folders.items())
        await loop.each(ask, dict.fromkeys(url for url in urls if url not in self._statuses))

    async def outcomes(
        self, urls: Sequence[str], whole_folders: bool = False
    ) -> list[Status | OSError]:
        """For each file its status, or why it has none. `whole_folders` expects more to come."""
        await self._look_at(urls, whole_folders)
        return [self._statuses[url] for url in urls]

    async def statuses(self, urls: Sequence[str]) -> list[Status]:
        statuses = []
        for outcome in await self.outcomes(urls):
            if isinstance(outcome, OSError):
                raise outcome
            statuses.append(outcome)
        return statuses

    async def names(self, folder: str, prefix: str | None = None) -> Collection[str]:
        if folder in self._descended:
            return self._spellings[folder]
        url = Url.of(folder)
        entries = await self.entries(folder, prefix=prefix or "")
        names = {_as_local(url, name): name for name in entries}
        self._spellings[folder] |= names
        return names

    def paths(self, folder: str, names: Iterable[str]) -> list[str]:
        before, main, after = Url.of(folder)
        spellings = self._spellings[folder]
        return [before + main + spellings[name] + after for name in names]

    async def find(self, folder: str, part: str) -> list[str]:
        names = await self.names(folder, fixed_start(part))
        return [name for name in (part, f"{part}/") if name in names]

    async def will_descend(self, folder: str) -> None:
        """One listing shows all that is below a folder."""
        url = Url.of(folder)
        if folder in self._descended or url.is_on_disk:  # fsspec would pass over linked folders
            return
        inside = defaultdict[str, dict[str, str]](dict, {"": {}})
        for name in await self.entries(folder, deep=True):
            while name:
                start = name.rfind("/", 0, -1) + 1
                is_known = (above := name[:start]) in inside
                inside[above][_as_local(url, name[start:])] = name[start:]
                name = "" if is_known else above
        for above, names in inside.items():
            self._descended.add(below := url.at(url.main + above))
            self._spellings[below] |= names
            self._descended.update(self.paths(below, [n for n in names if n.endswith("/")]))

    def real_name(self, folder: str) -> str:
        url = Url.of(folder)
        return os.path.realpath(url.main.partition("://")[2]) if url.is_on_disk else folder

    async def each(self, function: Callable[[T], Awaitable[U]], items: Iterable[T]) -> list[U]:
        return await loop.each(function, items)

    async def _glob(self, url: Url, first: int, rule: Rule) -> list[str]:
        parts = url.main.split("/")
        folder = url.at("/".join(parts[:first]) + "/")
        pattern = "/".join(parts[first:])
        return await glob(self, folder, _as_local(url, pattern), rule)

    @staticmethod
    def _may_be_file(name: str) -> bool:
        main = Url.of(name).main
        return not ("*" in main or main.endswith("/") or braced_names(main))

    async def _as_spelt(self, name: str, rule: Rule) -> list[str]:
        """The files of a name that isn't known to be a file's, as a pattern or as a folder."""
        url = Url.of(name)
        outcome = self._statuses.get(name)
        try:
            if (first := _first_pattern(url)) is not None:
                found = await self._glob(url, first, rule)
            else:
                found = await files_in(self, join(name, ""), rule)
        except PermissionError:
            if not isinstance(outcome, PermissionError):
                raise
            found = []  # the refusal of the name itself says more
        if found:
            return found
        if isinstance(outcome, PermissionError):
            raise outcome
        if first is not None:
            raise not_found(name, "No data files match this pattern")
        is_there = await self.names(join(name, ""))
        cause = "No data files directly in this folder" if is_there else os.strerror(errno.ENOENT)
        raise not_found(name, cause)

    async def _expand(self, name: str, rule: Rule) -> list[str]:
        url = Url.of(name)
        if isinstance(self._statuses.get(name), Status):
            return [name]
        try:
            if braced := braced_names(url.main):
                return await self.expand(list(map(url.at, braced)), rule)
            if shards := sharded_names(url.main):
                await self.statuses(paths := list(map(url.at, shards)))
                return paths
        except FileNotFoundError:
            # Such a name is seldom a file's or a folder's own, so those requests come last.
            with suppress(OSError):
                if isinstance((await self.outcomes([name]))[0], Status):
                    return [name]
                if braced or _first_pattern(url) is None:
                    return await self._as_spelt(name, rule)
            raise
        return await self._as_spelt(name, rule)

    async def expand_each(self, names: Sequence[str], rule: Rule) -> list[list[str]]:
        await self._look_at([name for name in names if self._may_be_file(name)])
        return await loop.each(lambda name: self._expand(name, rule), names)

    async def expand(self, names: Sequence[str], rule: Rule) -> list[str]:
        return [path for paths in await self.expand_each(names, rule) for path in paths]
