"""How well a shuffle mixes: from how many parts of the data set each batch takes records."""

import time
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from uringpipe.cli.finding import StoredPipe
from uringpipe.engine.batch import Batch
from uringpipe.engine.framing import Framing
from uringpipe.sources.native import Fill, Names, origin_of
from uringpipe.sources.tfrecord.source import Parsing, TFRecordSource
from uringpipe.stages.context import Context
from uringpipe.stages.rows import Rows

_PARTS = 1000
_GOOD_SHARE = 0.8


def _fill_numbers(names: Names, rows: Rows, batch: Batch) -> None:
    rows.columns = origin_of(names, batch, "number")


class _Numbers(Parsing):
    """A batch is the numbers of its records."""

    @property
    def shows_numbers(self) -> bool:
        return True

    def parser(self, source: TFRecordSource, names: Names, context: Context) -> tuple[Fill, None]:
        return partial(_fill_numbers, names), None


def _parts_in_a_true_shuffle(total: int, batch_size: int) -> float:
    sizes = np.diff(-(-np.arange(_PARTS + 1) * total // _PARTS))
    distinct, counts = np.unique(sizes, return_counts=True)
    left = total - np.arange(batch_size)
    missed = [np.prod(np.clip(1 - size / left, 0, 1)) for size in distinct]
    return float(counts @ (1 - np.array(missed)))


@dataclass(frozen=True)
class Mixing:
    batch_size: int
    distinct: float  # thousandths of the data set in a batch, on average
    true_shuffle: float
    advice: str | None

    def lines(self) -> list[str]:
        measured = (
            f"Mixing: a batch of {self.batch_size:,} has records from {self.distinct:,.0f} "
            "distinct thousandths of the data set, and a true shuffle gives "
            f"{self.true_shuffle:,.0f}."
        )
        if not self.advice:
            return [f"{measured} That is good enough."]
        return [
            measured,
            f"If the files are sorted, as by class, that harms training: {self.advice}.",
        ]


def _advice(framing: Framing, compressed: bool) -> str:
    if framing is Framing.TAR:
        return "raise shuffle_bytes" if compressed else 'use shuffle="global"'
    once = "shuffle them once with `uringpipe reshard FILES OUT --shuffle`"
    return f"{once}, or raise shuffle_bytes" if compressed else f'use shuffle="global", or {once}'


def measure_mixing(
    framing: Framing, paths: list[str], options: dict[str, Any], seconds: float
) -> Mixing | None:
    """Over the batches that come in that time. None for a data set without records."""
    pipe = StoredPipe(framing, paths, **options)
    pipe.source.parsing = _Numbers()
    index = pipe.source.index(pipe.source.look())
    batch_size = min(options["batch_size"], index.total)
    counts = []
    deadline = time.monotonic() + seconds
    for numbers in pipe:
        if len(numbers) == batch_size:
            counts.append(len(np.unique(numbers * _PARTS // index.total)))
        if time.monotonic() > deadline:
            break
    if not counts:
        return None
    distinct = float(np.mean(counts))
    best = _parts_in_a_true_shuffle(index.total, batch_size)
    advice = _advice(framing, index.compressed) if distinct < _GOOD_SHARE * best else None
    return Mixing(batch_size, distinct, best, advice)
