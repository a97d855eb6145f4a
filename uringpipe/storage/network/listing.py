"""Finds the files that URLs stand for, by the rules for local names, in few requests."""

import errno
import glob
import os
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from urllib.parse import unquote

from uringpipe.errors import printable
from uringpipe.storage.network import loop
from uringpipe.storage.network.client import Client
from uringpipe.storage.network.driver import Entries
from uringpipe.storage.network.urls import Url, join, split
from uringpipe.storage.paths import not_found
from uringpipe.storage.rules import Rule
from uringpipe.storage.shard_names import braced_names, sharded_names
from uringpipe.storage.store import Status

# Fewer names than this in a folder are asked about one by one, and so are those that are fewer
# than one in so many of its files.
_LEAST_FOR_LISTING, _SPARSEST_FOR_LISTING = 4, 32


def _first_pattern(url: Url) -> int | None:
    """Which part of the URL is the first with a wildcard. A host in brackets is none."""
    parts = enumerate(url.main.split("/"))
    return next((i for i, part in parts if i > 1 + url.is_http and glob.has_magic(part)), None)


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """As in `glob`, a wildcard passes over names that start with a dot."""
    if not parts or not pattern:
        return not parts and not pattern
    is_hidden = parts[0].startswith(".") and not pattern[0].startswith(".")
    if pattern[0] == "**":
        deeper = not is_hidden and (_matches(parts[1:], pattern) or len(parts) == len(pattern) == 1)
        return deeper or _matches(parts, pattern[1:])
    return not is_hidden and fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


class Listing:
    """One moment's view: it asks about each folder and each file once."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._folders: dict[tuple[str, bool], dict[str, Entries]] = defaultdict(dict)
        self._statuses: dict[str, Status | OSError] = {}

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

    @staticmethod
    def _spelt(folder: str, name: str) -> list[str]:
        """A name's parts as a local copy has them, which decides their order."""
        return (unquote(name) if Url.of(folder).is_http else name).split("/")

    async def _in_folder(self, folder: str, rule: Rule) -> list[str]:
        entries = await self.entries(folder, deep=rule.recursive)
        named = sorted((self._spelt(folder, name), name) for name in entries)
        return [
            join(folder, name)
            for (*passed, last), name in named
            if last and rule.wants_file(last) and not any(map(rule.hides_folder, passed))
        ]

    async def _matching(self, folder: str, pattern: list[str]) -> list[str]:
        """The names below the folder that match. Those of folders end with a slash."""
        if "**" in pattern[0]:
            entries = await self.entries(folder, deep=True)
            return [
                name
                for name in entries
                if not name.endswith("/") and _matches(self._spelt(folder, name), pattern)
            ]
        magic = glob.magic_check.search(pattern[0])  # type: ignore[attr-defined]
        entries = await self.entries(folder, prefix=pattern[0][: magic.start() if magic else None])
        names = [n for n in entries if _matches(self._spelt(folder, n)[:1], pattern[:1])]
        folders = [name for name in names if name.endswith("/")]
        if len(pattern) == 1 or pattern[1:] == [""]:
            return names if len(pattern) == 1 else folders
        below = await loop.each(lambda n: self._matching(join(folder, n), pattern[1:]), folders)
        return [name + rest for name, rests in zip(folders, below, strict=True) for rest in rests]

    async def _glob(self, url: Url, rule: Rule) -> list[str]:
        parts = url.main.split("/")
        first = _first_pattern(url)
        folder, pattern = url.at("/".join(parts[:first]) + "/"), parts[first:]

        async def files_of(name: str) -> list[str]:
            *passed, last = self._spelt(folder, name.rstrip("/"))
            hidden = (rule.hides_folder(part) and part not in pattern for part in passed)
            if rule.hides_in_globs and any(hidden):
                return []
            if not name.endswith("/"):
                return [join(folder, name)] * rule.wants_file(last)
            is_entered = "**" not in url.main and not rule.hides_folder(last)
            return await self._in_folder(join(folder, name), rule) if is_entered else []

        names = await self._matching(folder, pattern)
        names.sort(key=lambda name: "/".join(self._spelt(folder, name.rstrip("/"))))
        return [file for files in await loop.each(files_of, names) for file in files]

    @staticmethod
    def _may_be_file(name: str) -> bool:
        main = Url.of(name).main
        return not ("*" in main or main.endswith("/") or braced_names(main))

    async def _expand(self, name: str, rule: Rule) -> list[str]:
        url, outcome = Url.of(name), self._statuses.get(name)
        if isinstance(outcome, Status):
            return [name]
        if braced := braced_names(url.main):
            return await self.expand(list(map(url.at, braced)), rule)
        if shards := sharded_names(url.main):
            await self.statuses(paths := list(map(url.at, shards)))
            return paths
        is_pattern = _first_pattern(url) is not None
        found = [] if "*" in url.main else await self._in_folder(name, rule)
        if found := found or (await self._glob(url, rule) if is_pattern else []):
            return found
        if isinstance(outcome, PermissionError):
            raise outcome
        if is_pattern:
            raise not_found(printable(name), "No data files match this pattern")
        is_there = await self.entries(name, deep=rule.recursive)
        cause = "No data files directly in this folder" if is_there else os.strerror(errno.ENOENT)
        raise not_found(printable(name), cause)

    async def expand_each(self, names: Sequence[str], rule: Rule) -> list[list[str]]:
        await self._look_at([name for name in names if self._may_be_file(name)])
        return await loop.each(lambda name: self._expand(name, rule), names)

    async def expand(self, names: Sequence[str], rule: Rule) -> list[str]:
        return [path for paths in await self.expand_each(names, rule) for path in paths]
