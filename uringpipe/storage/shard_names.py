"""How shards are named: the spellings that stand for many, and which are missing from a set."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

from uringpipe.errors import printable

_MOST_SHARDS = 10**6
_MOST_NAMED = 8

_COUNTED = re.compile(r"(.+)@(\d+)(\.[^/]*)?")
_BRACES = re.compile(r"\{(?:(\d{1,18})\.\.(\d{1,18})|([^{},]*(?:,[^{},]*)+))\}")
# Hugging Face puts a hash of each shard's contents after its number.
_NUMBERED = re.compile(r"(.*?)(\d{1,9})(-of-)(\d{1,9})(-[0-9a-f]{16})?(\D[^/]*|)", re.DOTALL)


def sharded_names(name: str) -> list[str] | None:
    """The files that `name@N` stands for."""
    if not (match := _COUNTED.fullmatch(name)) or not 0 < int(match[2]) <= _MOST_SHARDS:
        return None
    count = int(match[2])
    return [f"{match[1]}-{i:05d}-of-{count:05d}{match[3] or ''}" for i in range(count)]


def braced_names(name: str) -> list[str] | None:
    """The names that the first `{000..127}` or `{a,b}` stands for, as in a shell."""
    if not (match := _BRACES.search(name)):
        return None
    if match[3] is not None:
        parts = match[3].split(",")
    else:
        first, last = int(match[1]), int(match[2])
        if abs(last - first) >= _MOST_SHARDS:
            raise ValueError(f"{name!r} stands for more than {_MOST_SHARDS:,} files")
        padded = any(len(end) > 1 and end[0] == "0" for end in match.group(1, 2))
        width, step = max(len(match[1]), len(match[2])) * padded, 1 if first <= last else -1
        parts = [str(number).zfill(width) for number in range(first, last + step, step)]
    return [name[: match.start()] + part + name[match.end() :] for part in parts]


def _listed(names: list[str]) -> str:
    shown = ", ".join(printable(name.rpartition("/")[2]) for name in names[:_MOST_NAMED])
    return shown + f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)


# For the start and the end that some names share, and for each spelling of their total: the
# spellings of the numbers that are there.
_Sets = dict[tuple[str, str], dict[str, set[str]]]


def _sets_in(paths: Iterable[str]) -> _Sets:
    sets: _Sets = defaultdict(lambda: defaultdict(set))
    for path in paths:
        folder, slash, name = path.rpartition("/")
        if "-of-" in name and (match := _NUMBERED.fullmatch(name)):
            sets[folder + slash + match[1], match[6]][match[4]].add(match[2])
    return sets


def find_gaps(paths: Iterable[str], siblings: Callable[[str], Iterable[str] | None]) -> list[str]:
    """A sentence for each set of `-of-N` shards that is incomplete or stands beside another.

    `siblings` gives all the paths in a path's folder. A shard that is there, and that the user
    just didn't choose, is no gap. So a folder that can't be listed has none.
    """
    gaps = []
    folders: dict[str, _Sets | None] = {}
    for (start, end), totals in _sets_in(paths).items():
        folder = start.rpartition("/")[0]
        if len(totals) > 1:
            names = " and ".join(printable(f"{start}*-of-{total}{end}") for total in sorted(totals))
            gaps.append(f"{names} are different generations of one data set, so records may repeat")
        for total, spelt in totals.items():
            if len(spelt) >= int(total) or int(total) > _MOST_SHARDS:
                continue
            if folder not in folders:
                listed = siblings(start)
                folders[folder] = None if listed is None else _sets_in(listed)
            if (there := folders[folder]) is None:
                continue
            numbers = set(map(int, spelt | there[start, end][total]))
            first, width = int(int(total) in numbers and 0 not in numbers), min(map(len, spelt))
            absent = (n for n in range(first, first + int(total)) if n not in numbers)
            if names_absent := [f"{start}{n:0{width}}-of-{total}{end}" for n in absent]:
                gaps.append(
                    f"{len(names_absent):,} of {int(total):,} shards "
                    f"{'is' if len(names_absent) == 1 else 'are'} missing from "
                    f"{printable(folder or '.')}: {_listed(names_absent)}"
                )
    return gaps
