"""Warm measurements that need no peer: the global shuffle, back ends, Parquet and memory."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

import data
import pyarrow.parquet as pq
from serve import steady_rate
from timing import medians, print_table
from with_uringpipe import counted, make_pipe

import uringpipe as up

Row = tuple[str, str, str]

_SECONDS = 3.0
_REPEATS = 120  # of the list of files, so that no pass ends

_MEMORY = """
import sys, time, torch
peak = lambda: int(next(l for l in open("/proc/self/status") if "VmHWM" in l).split()[1]) * 1024
idle = peak()
import uringpipe as up
features = {"image": up.FixedLenFeature((), bytes), "label": up.FixedLenFeature((), torch.int64)}
start = time.perf_counter()
for number, batch in enumerate(up.ExamplePipe(sys.argv[2:], features, batch_size=256)):
    if number == 0:
        first = time.perf_counter() - start
        time.sleep(float(sys.argv[1]))
print(first, peak() - idle)
"""


def _warm(workload: str, **options: Any) -> Callable[[], float]:
    pipe = make_pipe(workload, data.shards(workload) * _REPEATS, **options)
    return lambda: steady_rate(counted(workload, pipe), _SECONDS)


def _ratio_rows(
    base: Callable[[], float], others: dict[str, Callable[[], float]], rounds: int, target: str = ""
) -> Iterator[Row]:
    rates = medians({"": base, **others}, rounds)
    return ((title, f"**{rates[title] / rates['']:.2f}x**", target) for title in others)


def _process_rows() -> Iterator[Row]:
    files, small = data.shards("images"), data.shards("images", "check")
    cases = {
        "`images`": (0, files),
        "ten times the data": (0, files * 10),
        "ten times the files, each an eighth as large": (0, small * 10),
        "a consumer that stalls": (1, files),
    }
    for title, (stall_s, paths) in cases.items():
        runs = [
            subprocess.check_output([sys.executable, "-c", _MEMORY, str(stall_s), *paths], cwd="/")
            for _ in range(3)
        ]
        first_s, peak = (
            sorted(map(float, column))[1] for column in zip(*map(bytes.split, runs), strict=True)
        )
        if title == "`images`":
            yield (
                "first batch of `images` in a new process",
                f"**{first_s * 1e3:.0f} ms**",
                "50 ms",
            )
        yield (
            f"peak memory over `import torch`, {title}",
            f"**{peak / 1e6:.0f} MB**",
            "300 MB",
        )


def _parquet_rows(rounds: int) -> Iterator[Row]:
    files = data.parquet_files() * _REPEATS
    pipe = up.ParquetPipe(files, batch_size=256)

    def theirs() -> float:
        batches = (batch for path in files for batch in pq.ParquetFile(path).iter_batches(256))
        return steady_rate(((len(batch), batch) for batch in batches), _SECONDS)

    def own() -> float:
        return steady_rate(((len(batch["label"]), batch) for batch in pipe), _SECONDS)

    return _ratio_rows(
        theirs, {"`ParquetPipe` against pyarrow's `iter_batches`": own}, rounds, "0.9x"
    )


def _rows(rounds: int) -> Iterator[Row]:
    for name in ("images", "tokens"):
        others = {
            f'`"global"` against in order, `{name}`': _warm(name, shuffle="global"),
            f"pread against io_uring, `{name}`": _warm(name, backend="pread"),
        }
        yield from _ratio_rows(_warm(name), others, rounds)
    yield from _parquet_rows(rounds)
    yield from _process_rows()


def run(rounds: int) -> None:
    print_table(("Warm", "Result", "Target"), _rows(rounds))
