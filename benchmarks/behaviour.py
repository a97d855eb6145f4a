"""Warm measurements that need no peer: shuffling, workers, the GIL, start-up and memory."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import data
import pyarrow.parquet as pq
from timing import medians, print_table, records_per_s, short
from with_uringpipe import counted, make_pipe

import uringpipe as up

Row = tuple[str, str, str, str]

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
print(first, time.perf_counter() - start, peak() - idle)
"""


def _warm(
    workload: str, wrap: Callable[[Any], Any] = lambda pipe: pipe, **options: Any
) -> Callable[[], float]:
    name = workload if workload in data.SETS else "images"
    batches = wrap(make_pipe(workload, data.shards(name), **options))

    def run() -> float:
        return records_per_s(counted(workload, batches), 2)

    run()
    return run


def _compared(title: str, first: Any, second: Any, target: str = "", *, rounds: int) -> Row:
    a, b = medians({"first": first, "second": second}, rounds).values()
    return title, f"{short(a)} against {short(b)} records/s", f"**{a / b:.2f}x**", target


class _Spinning:
    """A consumer that holds the GIL for half a millisecond after each batch."""

    def __init__(self, batches: Any) -> None:
        self._batches = batches

    def __iter__(self) -> Iterator[Any]:
        for batch in self._batches:
            yield batch
            until = time.perf_counter() + 0.0005
            while time.perf_counter() < until:
                pass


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
        first_s, total_s, peak = (
            sorted(map(float, column))[1] for column in zip(*map(bytes.split, runs), strict=True)
        )
        if title == "`images`":
            yield (
                "first batch of `images` in a new process",
                "",
                f"**{first_s * 1e3:.0f} ms**",
                "50 ms",
            )
        yield (
            f"peak memory over `import torch`, {title}",
            f"a pass of {total_s:.2f} s",
            f"**{peak / 1e6:.0f} MB**",
            "300 MB",
        )


def _parquet_runs() -> tuple[Any, Any]:
    files = data.parquet_files()
    pipe = up.ParquetPipe(files, batch_size=256)

    def theirs() -> float:
        return records_per_s(
            (len(b), b) for path in files for b in pq.ParquetFile(path).iter_batches(256)
        )

    return lambda: records_per_s((len(batch["label"]), batch) for batch in pipe), theirs


def _rows(rounds: int) -> Iterator[Row]:
    compared = partial(_compared, rounds=rounds)
    for workload in ("images", "arrays", "tokens", "tabular"):
        yield compared(
            f"`shuffle=True` against in order, `{workload}`",
            _warm(workload, shuffle=True),
            _warm(workload),
            "0.7x",
        )
    for workload in ("images", "tokens"):
        plain = _warm(workload)
        yield compared(
            f'`"global"` against in order, `{workload}`', _warm(workload, shuffle="global"), plain
        )
        yield compared(
            f"io_uring against pread, `{workload}`", plain, _warm(workload, backend="pread")
        )
    tokens, alone = _warm("tokens", _Spinning), _Spinning(range(512))
    yield compared(
        "a consumer that spins 0.5 ms a batch, against its own limit, `tokens`",
        tokens,
        lambda: records_per_s((256, batch) for batch in alone),
    )
    yield compared("`ParquetPipe` against pyarrow's `iter_batches`", *_parquet_runs(), "0.9x")
    yield from _process_rows()


def run(rounds: int) -> None:
    print_table(("Warm", "Measured", "Result", "Target"), _rows(rounds))
