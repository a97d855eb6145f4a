"""How shards are named: the spellings that stand for many, and which are missing from a set."""

import fnmatch
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from uringpipe.errors import printable
from uringpipe.storage.paths import name_in_folder, names_by_folder

_MOST_SHARDS = 10**6
_MOST_NAMED = 8

_COUNTED = re.compile(r"(.+)@(\d+)(\.[^/]*)?")
_BRACES = re.compile(r"\{(?:(\d{1,18})\.\.(\d{1,18})|([^{},]*(?:,[^{},]*)+))\}")
# Hugging Face puts a hash of each shard's contents after its number.
_OF_TOTAL = re.compile(
    r"(?P<start>.*?)(?P<number>\d{1,9})[-_]of[-_](?P<total>\d{1,9})(-[0-9a-f]{16})?"
    r"(?P<end>|\D.*?)(\.gz|\.zlib)?",
    re.DOTALL,
)
# Tar shards state no total. Other formats leave out numbers on purpose, as Spark does.
_TAR = re.compile(r"(?P<start>.*?)(?P<number>\d{2,9})(?P<end>\.tar|\.tgz)(\.gz)?", re.DOTALL)
_TAKE_AS_GIVEN = "To read just the files that are there, give them as a list"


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
            raise ValueError(f"{printable(name)} stands for more than {_MOST_SHARDS:,} files")
        is_padded = any(len(end) > 1 and end[0] == "0" for end in match.group(1, 2))
        width = max(len(match[1]), len(match[2])) if is_padded else 0
        step = 1 if first <= last else -1
        parts = [str(number).zfill(width) for number in range(first, last + step, step)]
    return [name[: match.start()] + part + name[match.end() :] for part in parts]


def _without_braces(pattern: str) -> list[str]:
    if names := braced_names(pattern):
        return [plain for name in names for plain in _without_braces(name)]
    return [pattern]


class _Shard(NamedTuple):
    name: str
    start: str  # what comes before its number
    digits: str
    total: int | None
    end: str  # what follows its total, less a suffix for compression

    @classmethod
    def parse(cls, name: str) -> "_Shard | None":
        if ("-of-" in name or "_of_" in name) and (match := _OF_TOTAL.fullmatch(name)):
            start, digits, total, end = match.group("start", "number", "total", "end")
            return cls(name, start, digits, int(total), end)
        if name.endswith((".tar", ".tgz", ".gz")) and (match := _TAR.fullmatch(name)):
            return cls(name, match["start"], match["number"], None, match["end"])
        return None

    def name_of(self, number: int) -> str:
        """That of another shard of its set."""
        rest = self.name[len(self.start) + len(self.digits) :]
        return f"{self.start}{number:0{len(self.digits)}}{rest}"


def _grouped(shards: Iterable[_Shard], key: Callable[[_Shard], Hashable]) -> list[list[_Shard]]:
    groups = defaultdict(list)
    for shard in shards:
        groups[key(shard)].append(shard)
    return list(groups.values())


def _sets_in(paths: Sequence[str]) -> Iterator[tuple[str, list[_Shard]]]:
    """Each set's folder, and its shards, which agree in their start and their suffix.

    Text between the total and the suffix may be each shard's own, as its count of records is. It
    names a set, as a language would, only if numbers repeat without it.
    """
    for folder, names in names_by_folder(paths).items():
        parsed = filter(None, map(_Shard.parse, names))
        for shards in _grouped(parsed, lambda shard: (shard.start, shard.end.partition(".")[2])):
            if len({shard.digits for shard in shards}) == len(shards):
                yield folder, shards
            else:
                yield from ((folder, own) for own in _grouped(shards, lambda shard: shard.end))


def _expected_numbers(shards: list[_Shard]) -> range:
    numbers = {int(shard.digits) for shard in shards}
    if (total := shards[0].total) is not None:
        first = 1 if total in numbers and 0 not in numbers else 0
        return range(first, first + total) if total <= _MOST_SHARDS else range(0)
    # Numbers that are far apart, or of any width, are more likely years or names of classes.
    span = range(min(numbers), max(numbers) + 1)
    widths = {len(shard.digits) for shard in shards}
    is_padded = len(widths) == 1 and len(str(span.start)) < min(widths)
    return span if is_padded and 2 * len(numbers) > len(span) else range(0)


def _repeats(folder: str, shards: list[_Shard]) -> Iterator[ValueError]:
    """An error if these shards are of several totals, or if two have one number."""
    first_with_number: dict[int, _Shard] = {}
    for shard in shards:
        other = first_with_number.setdefault(int(shard.digits), shard)
        if shard.total != shards[0].total:
            other = shards[0]
        if other.name != shard.name:
            yield ValueError(
                f"{printable(other.name)} and {printable(shard.name)} in "
                f"{printable(folder or '.')} are different generations of one data set, so records "
                f"would repeat. Name one generation with a pattern. {_TAKE_AS_GIVEN}"
            )
            return


def _missing(
    shards: list[_Shard], pattern: str, every_shard: Callable[[], Counter[_Shard]]
) -> list[str]:
    """The names of the shards that are absent, and that this pattern or folder would stand for."""
    numbers = {int(shard.digits) for shard in shards}
    expected = _expected_numbers(shards)
    model = min(shards, key=lambda shard: len(shard.digits))
    absent = [model.name_of(number) for number in expected if number not in numbers]
    if not absent:
        return []
    everywhere = every_shard()
    # One set may be spread over several folders or patterns, with each shard in one of them.
    if all(everywhere[shard] == 1 for shard in shards):
        absent = [name for name in absent if _Shard.parse(name) not in everywhere]
    fits = re.compile("|".join(map(fnmatch.translate, _without_braces(pattern)))).match
    return list(filter(fits, absent)) if fits(model.name) else absent


def find_faults(names: Sequence[str], found: Sequence[list[str]]) -> Iterator[Exception]:
    """An error for each set of numbered shards that is incomplete, or stands beside another.

    `found` has the files that each of the names stands for. A file's own name is never at fault.
    """

    @cache
    def every_shard() -> Counter[_Shard]:
        distinct = list({path for paths in found for path in paths})
        return Counter(shard for _, shards in _sets_in(distinct) for shard in shards)

    for name, paths in zip(names, found, strict=True):
        if paths == [name]:
            continue
        for folder, shards in _sets_in(paths):
            if errors := list(_repeats(folder, shards)):
                yield from errors
            elif absent := _missing(shards, name_in_folder(name), every_shard):
                shown = ", ".join(map(printable, absent[:_MOST_NAMED]))
                if len(absent) > _MOST_NAMED:
                    shown += f" and {len(absent) - _MOST_NAMED:,} more"
                count = f"{len(absent):,} of {len(_expected_numbers(shards)):,} shards"
                verb = "is" if len(absent) == 1 else "are"
                yield FileNotFoundError(
                    f"{count} {verb} missing from {printable(folder or '.')}: {shown}. "
                    f"{_TAKE_AS_GIVEN}"
                )
