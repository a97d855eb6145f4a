"""TFDS's syntax for parts of a data set, such as "train[:90%]+test"."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from uringpipe.engine.faults import nearest

_PART = re.compile(r"([\w-]+)(?:\[(.*)\])?", re.DOTALL)
_BOUND = re.compile(r"(?:(-?\d+(?:_\d+)*)(shard)?|(-?(?:\d+\.?\d*|\.\d+))(%))?")

_EXAMPLES = "'train', 'train[:90%]', 'train[3:-2]', 'train[:2shard]', 'train+test' and 'all'"


@dataclass(frozen=True)
class Slice:
    text: str
    split: str
    start: str | None = None
    stop: str | None = None
    unit: str = ""  # "%", "shard", or none for records

    def _records_before(self, bound: str, counts: Sequence[int]) -> int:
        if self.unit == "shard":  # TFDS lets these bounds, and no others, lie beyond the split
            return sum(counts[: int(bound)])
        total = sum(counts)
        if self.unit == "%":
            number, most, whole = float(bound), 100, "100%"
            records = round(number * total / 100)
        else:
            number, most, whole = int(bound), total, f"{total:,} records"
            records = int(bound)
        if abs(number) > most:
            raise ValueError(f"{self.text!r} reaches beyond the {whole} of {self.split!r}")
        return total + records if records < 0 else records

    def records(self, counts: Sequence[int]) -> tuple[int, int]:
        """The start and the stop, in a split whose shards have these counts."""
        start = 0 if self.start is None else self._records_before(self.start, counts)
        stop = sum(counts) if self.stop is None else self._records_before(self.stop, counts)
        return start, max(start, stop)


def _slice(text: str) -> Slice:
    if match := _PART.fullmatch(text):
        if match[2] is None:
            return Slice(text, match[1])
        sides = match[2].split(":")
        bounds = [found for side in sides if (found := _BOUND.fullmatch(side.strip()))]
        numbers = [bound[1] or bound[3] for bound in bounds]
        # One unit serves both bounds, as in "train[10:20%]".
        units = {unit for bound in bounds if (unit := bound[2] or bound[4])}
        if len(bounds) == len(sides) == 2 and len(units) < 2:
            return Slice(text, match[1], numbers[0], numbers[1], "".join(units))
        if len(bounds) == len(sides) == 1 and units == {"shard"}:
            following = int(numbers[0]) + 1
            return Slice(text, match[1], numbers[0], str(following) if following else None, "shard")
    raise ValueError(f"{text!r} is not a split or a slice of one; examples are {_EXAMPLES}")


def parse_slices(text: str, splits: Collection[str]) -> list[Slice]:
    if not isinstance(text, str):
        raise TypeError(f"split must be a string such as 'train' or 'train[:90%]', not {text!r}")
    slices = []
    for part in (_slice(each.strip()) for each in text.split("+")):
        if part.text == "all":
            slices += [Slice(name, name) for name in splits]
        elif part.split == "all":
            raise ValueError(f"{part.text!r}: 'all' can't be sliced, but each split can")
        elif part.split in splits:
            slices.append(part)
        else:
            guess = "".join(f" (did you mean {n!r}?)" for n in nearest(part.split, splits)[:1])
            raise ValueError(
                f"there is no split {part.split!r}{guess}; the splits are {list(splits)}"
            )
    return slices
