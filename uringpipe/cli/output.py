"""What the commands share: their arguments' types, and how results are shown."""

import argparse
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

BAD_DATA = 1
BAD_USAGE = 2

FILES_HELP = "TFRecord files or tar shards, directories, quoted globs or name@N"


@dataclass(frozen=True)
class Outcome:
    """`report` is what --json prints, and `lines` what a person reads."""

    report: dict[str, Any]
    lines: list[str]
    status: int = 0


def positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def not_negative(text: str) -> int:
    return 0 if text == "0" else positive(text)


def size(count: float) -> str:
    power = min(5, (len(f"{count:.0f}") - 1) // 3)
    return f"{count / 1000**power:.1f} {' kMGTP'[power]}B" if power else f"{count:.0f} B"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def table(heads: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> list[str]:
    """The first columns are set flush left, and the rest flush right."""
    lines = [heads, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if i < text_columns else cell.rjust(width)
            for i, (cell, width) in enumerate(zip(line, widths, strict=True))
        ).rstrip()
        for line in lines
    ]


def progress(description: str, total: int | None, unit: str, delay: float = 0.5) -> "tqdm[Any]":
    return tqdm(desc=description, total=total, unit=unit, unit_scale=True, delay=delay)
