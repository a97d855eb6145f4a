"""Cold reads: against fio, at several depths, on both back ends, and of loose files."""

import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import data
from timing import medians, print_table, records_per_s, short
from torch.utils.data import DataLoader, Dataset
from with_uringpipe import counted, make_pipe

import uringpipe as up
from uringpipe.cli.probe.stand_in import evict
from uringpipe.machine.cores import usable_cores
from uringpipe.options import Options

_MOST_S = 3.0
_DEPTH = Options().queue_depth
Row = tuple[str, str, str, str]


def _record_bytes(name: str) -> float:
    return sum(map(os.path.getsize, data.shards(name))) / data.records_in(name)


def _cold(workload: str, **options: Any) -> Callable[[], float]:
    """Bytes a second."""
    files = data.shards(workload)
    pipe = make_pipe(workload, files, **options)
    len(pipe)

    def run() -> float:
        evict(files)
        return records_per_s(counted(workload, pipe), _MOST_S) * _record_bytes(workload)

    return run


def _fio(pattern: str, block_bytes: int, direct: bool) -> float:
    files = data.shards("images")
    evict(files)
    settings = {
        "name": "read",
        "filename": ":".join(path.replace(":", "\\:") for path in files),
        "file_service_type": "sequential" if pattern == "read" else "random",
        "rw": pattern,
        "bs": block_bytes,
        "ioengine": "io_uring",
        "iodepth": _DEPTH,
        "direct": int(direct),
        "runtime": int(_MOST_S),
        "output-format": "json",
    }
    output = subprocess.check_output(
        ["fio", "--readonly", *(f"--{k}={v}" for k, v in settings.items())]
    )
    return float(json.loads(output)["jobs"][0]["read"]["bw_bytes"])


def _compared(title: str, ours: Any, other: Any, target: str, rounds: int) -> Row:
    a, b = medians({"ours": ours, "other": other}, rounds).values()
    return title, f"{a / 1e6:,.0f} against {b / 1e6:,.0f} MB/s", f"**{a / b:.2f}x**", target


def _cpu_for_a_gb(direct: bool) -> float:
    run, start = _cold("images", direct=direct), time.process_time()
    seconds = time.perf_counter()
    read_bytes = run() * (time.perf_counter() - seconds)
    return (time.process_time() - start) / read_bytes * 1e9


class _Loose(Dataset[bytes]):
    def __init__(self, paths: list[str]) -> None:
        self._paths = paths

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> bytes:
        return Path(self._paths[index]).read_bytes()


def _loose_row(rounds: int) -> Row:
    paths = data.loose_files()
    pipe = up.FilePipe(paths, batch_size=256, shuffle=True)
    loader = DataLoader(
        _Loose(paths), 256, shuffle=True, num_workers=usable_cores(), collate_fn=list
    )

    def run(batches: Any, count: Callable[[Any], int]) -> float:
        evict(paths)
        return records_per_s(((count(batch), batch) for batch in batches), _MOST_S)

    runs = {
        "pipe": partial(run, pipe, lambda batch: len(batch[0])),
        "loader": partial(run, loader, len),
    }
    a, b = medians(runs, rounds).values()
    title = f"{len(paths):,} loose files, shuffled, against a `DataLoader`"
    return title, f"{short(a)} against {short(b)} files/s", f"**{a / b:.2f}x**", "2x"


def _rows(rounds: int) -> Iterator[Row]:
    compared = partial(_compared, rounds=rounds)
    image_bytes = round(_record_bytes("images") / 4096) * 4096
    for direct, how in ((False, "buffered"), (True, "`direct=True`")):
        cold = partial(_cold, direct=direct)
        yield compared(
            f"in order, {how}, against fio",
            cold("images"),
            partial(_fio, "read", 1 << 20, direct),
            "0.9x",
        )
        fio = partial(_fio, "randread", image_bytes, direct)
        yield compared(
            f'`"global"`, {how}, against fio', cold("images", shuffle="global"), fio, "0.85x"
        )
    deep, shallow = (_cold("tokens", shuffle="global", direct=True, queue_depth=n) for n in (64, 1))
    yield compared(
        '`"global"` on `tokens`, `direct=True`, depth 64 against 1', deep, shallow, "2.5x"
    )
    for title, workload, shuffle in (
        ("in order", "images", False),
        ('`"global"` on `tokens`', "tokens", "global"),
    ):
        ring, pread = (
            _cold(workload, shuffle=shuffle, backend=name) for name in ("io_uring", "pread")
        )
        yield compared(f"{title}, io_uring against pread", ring, pread, "")
    direct_s, buffered_s = medians(
        {str(d): partial(_cpu_for_a_gb, d) for d in (True, False)}, rounds
    ).values()
    yield (
        "CPU for a GB in order, `direct=True`",
        f"{buffered_s:.2f} s buffered",
        f"**{direct_s:.2f} s**",
        "0.2 s",
    )
    yield _loose_row(rounds)


def run(rounds: int) -> None:
    print_table(("Cold", "Measured", "Result", "Target"), _rows(rounds))
