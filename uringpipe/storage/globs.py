"""Which files a folder or a pattern stands for, and in what order: one rule for paths and URLs."""

import fnmatch
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from functools import cache, partial
from itertools import chain
from typing import TypeVar

from uringpipe.storage.rules import Rule

T = TypeVar("T")
U = TypeVar("U")

_WILDCARD = re.compile(r"[*?[]")

# What a pattern has led to: its name below the pattern's first folder, and its path.
_Match = tuple[str, str]


def has_wildcard(text: str) -> bool:
    return bool(_WILDCARD.search(text))


def fixed_start(part: str) -> str:
    """What every name that matches this part of a pattern starts with."""
    return _WILDCARD.split(part, maxsplit=1)[0]


class Tree(ABC):
    """The folders of one kind of storage. A name is spelt as a local one is, and a folder's name
    and its path both end with a slash."""

    @abstractmethod
    async def names(self, folder: str, prefix: str | None = None) -> Collection[str]:
        """What is in a folder. A pattern gives a prefix, and needs only the names that have it."""

    @abstractmethod
    def paths(self, folder: str, names: Iterable[str]) -> list[str]:
        """The paths of some of a folder's names."""

    @abstractmethod
    async def find(self, folder: str, part: str) -> list[str]:
        """The file or the folder that has just this name, if there is one."""

    @abstractmethod
    async def will_descend(self, folder: str) -> None:
        """All that is below this folder is about to be asked for."""

    @abstractmethod
    async def each(self, function: Callable[[T], Awaitable[U]], items: Iterable[T]) -> list[U]:
        """The results in order."""

    def real_name(self, folder: str) -> str:
        """The same for every link to one folder."""
        return folder


async def files_in(
    tree: Tree, folder: str, rule: Rule, above: frozenset[str] = frozenset()
) -> list[str]:
    """A folder's data files, by name. Those of a subfolder stand where its name does."""
    if (real := tree.real_name(folder)) in above:
        return []
    if rule.recursive:
        await tree.will_descend(folder)
    listed = await tree.names(folder)
    names = sorted(filter(rule.wants_file, [name for name in listed if name[-1] != "/"]))
    folders = [name for name in listed if name[-1] == "/"] if rule.recursive else []
    if not folders:
        return tree.paths(folder, names)
    names += [name for name in folders if not rule.hides_folder(name[:-1])]
    names.sort(key=lambda name: name.removesuffix("/"))
    files = []
    for name, path in zip(names, tree.paths(folder, names), strict=True):
        if name[-1] == "/":
            files += await files_in(tree, path, rule, above | {real})
        else:
            files.append(path)
    return files


def _matches_in(tree: Tree, folder: _Match, names: Sequence[str]) -> list[_Match]:
    above, path = folder
    return list(zip([above + name for name in names], tree.paths(path, names), strict=True))


async def _all_below(tree: Tree, folder: _Match, with_files: bool) -> list[_Match]:
    await tree.will_descend(folder[1])
    names = await tree.names(folder[1], "")
    shown = [name for name in names if name[0] != "." and (with_files or name[-1] == "/")]
    found = [folder]
    for match in _matches_in(tree, folder, shown):
        found += await _all_below(tree, match, with_files) if match[0][-1] == "/" else [match]
    return found


async def _step(tree: Tree, folder: _Match, part: str, is_last: bool) -> list[_Match]:
    """What one part of a pattern matches in a folder. As in a shell, a wildcard matches no dot at
    the start of a name, and `**` stands for any number of folders."""
    if not part:
        return [folder]
    if part == "**":
        return await _all_below(tree, folder, is_last)
    if has_wildcard(part):
        fits = re.compile(fnmatch.translate(part)).match
        names = [
            name
            for name in await tree.names(folder[1], fixed_start(part))
            if (name[0] != "." or part[0] == ".") and fits(name.removesuffix("/"))
        ]
    else:
        names = await tree.find(folder[1], part)
    return _matches_in(tree, folder, [name for name in names if is_last or name[-1] == "/"])


async def _matches(tree: Tree, folder: str, parts: Sequence[str]) -> list[_Match]:
    found = [("", folder)]
    for place, part in enumerate(parts, 1):
        step = partial(_step, tree, part=part, is_last=place == len(parts))
        found = list(chain.from_iterable(await tree.each(step, found)))
    # Folders are sorted with a slash at their end only if the pattern has one there.
    return sorted(found, key=lambda match: match[0].removesuffix("/" if parts[-1] else ""))


async def glob(tree: Tree, folder: str, pattern: str, rule: Rule) -> list[str]:
    """The data files that a pattern matches below a folder, sorted as text.

    A file or a folder that exists is meant as it is spelt, even with a bracket in its name.
    """
    parts = pattern.split("/")
    spelt_out = {*folder.split("/"), *parts}
    enters_folders = "**" not in pattern
    while parts and parts[0]:
        if parts[0] == "**":
            await tree.will_descend(folder)
        there = await tree.find(folder, parts[0])
        if parts == [parts[0]] and parts[0] in there:
            return tree.paths(folder, parts)
        if parts[0] + "/" not in there:
            break
        (folder,) = tree.paths(folder, [parts.pop(0) + "/"])
    if not any(parts):
        return await files_in(tree, folder, rule)

    @cache
    def is_hidden(passed: str) -> bool:
        unspelt = (part for part in passed.split("/") if part not in spelt_out)
        return any(map(rule.hides_folder, unspelt))

    wanted = []
    for name, path in await _matches(tree, folder, parts):
        passed, _, last = name.replace("/./", "/").removesuffix("/").rpartition("/")
        if is_folder := not name or name[-1] == "/":
            is_wanted = enters_folders and not rule.hides_folder(last)
        else:
            is_wanted = rule.wants_file(last)
        if is_wanted and not is_hidden(passed):
            wanted.append((path, is_folder))
    folders = [path for path, is_folder in wanted if is_folder]
    inside = iter(await tree.each(lambda path: files_in(tree, path, rule), folders))
    return [file for path, is_folder in wanted for file in (next(inside) if is_folder else (path,))]
