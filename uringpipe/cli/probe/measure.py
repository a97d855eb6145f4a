"""Times one pass over a pipe."""

import math
import os
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from torch.utils.data import DataLoader, IterableDataset
from tqdm import tqdm

from uringpipe.columns import nbytes
from uringpipe.engine import jpeg
from uringpipe.pipes.reading import ReadingPipe
from uringpipe.stages.stats import Stats, of_workers


@dataclass(frozen=True)
class Measurement:
    records: int
    bytes: int
    seconds: float
    cpu_s: float
    stats: Stats
    jpegs: Counter[str] = field(default_factory=Counter)  # by the way that they were decoded

    @property
    def records_per_s(self) -> float:
        return self.records / self.seconds

    @property
    def busy_cores(self) -> float:
        return self.cpu_s / self.seconds

    def report(self) -> dict[str, Any]:
        own = {
            name: getattr(self, name)
            for name in ("records", "bytes", "seconds", "records_per_s", "cpu_s", "jpegs")
        }
        more = {"bytes_per_s": self.bytes / self.seconds, "cpu_s_by_stage": self.stats.cpu_s}
        return {**asdict(self.stats), **own, **more}


def evict(paths: list[str]) -> None:
    """Drop these files from the page cache."""
    for path in paths:
        with open(path, "rb") as file:
            os.fdatasync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


class _Timed(IterableDataset[Any]):
    """A pipe's batches until the time is up, and then what the process that made them counted."""

    def __init__(self, pipe: ReadingPipe, seconds: float) -> None:
        self._pipe, self._seconds = pipe, seconds

    def __iter__(self) -> Iterator[Any]:
        deadline, cpu_s = time.perf_counter() + self._seconds, time.process_time()
        before = Counter(jpeg.counts())
        for batch in self._pipe:
            yield batch
            del batch
            if time.perf_counter() > deadline:
                break
        jpegs = Counter(jpeg.counts()) - before
        yield Measurement(0, 0, 0, time.process_time() - cpu_s, self._pipe.stats(), jpegs)


def measure(pipe: ReadingPipe, name: str, workers: int, seconds: float = math.inf) -> Measurement:
    """`pipe` yields batches."""
    if workers or pipe.options.shuffle:
        len(pipe)  # the index is built once, so it is no part of the rate
    batches: Any = _Timed(pipe, seconds)
    records = size = 0
    ends: list[Measurement] = []
    layout = "{desc}: {n_fmt} records [{elapsed}, {rate_noinv_fmt}{postfix}]"
    with (
        warnings.catch_warnings(),
        tqdm(desc=name, unit=" records", unit_scale=True, smoothing=0, bar_format=layout) as bar,
    ):
        warnings.filterwarnings("ignore", "This DataLoader will create")
        start, cpu_s = time.perf_counter(), time.process_time()
        for batch in (
            DataLoader(batches, batch_size=None, num_workers=workers) if workers else batches
        ):
            if isinstance(batch, Measurement):
                ends.append(batch)
                continue
            count = len(next(iter(batch.values())) if isinstance(batch, dict) else batch)
            records, size = records + count, size + nbytes(batch)
            del batch
            bar.set_postfix_str(
                f"{size / 1e6 / (time.perf_counter() - start):,.0f} MB/s", refresh=False
            )
            bar.update(count)
        elapsed, cpu_s = time.perf_counter() - start, time.process_time() - cpu_s
    cpu_s += sum(end.cpu_s for end in ends) if workers else 0
    stats = of_workers(end.stats for end in ends)
    jpegs = sum((end.jpegs for end in ends), Counter[str]())
    return Measurement(records, size, elapsed, cpu_s, stats, jpegs)
