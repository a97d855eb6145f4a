"""Compressed shards that many ranks or threads share, at one and at ten times the size."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import uringpipe as up
from scale.memory import made_once

_SHARDS, _RANKS, _RECORDS, _RECORD_BYTES = 16, 1024, 8192, 4096
# A prime step, so that the ranks that are tried lie at different places in their shards.
_TRIED_RANKS = range(5, _RANKS, 67)

_MEASURE = """
import json, pathlib, sys, scale.inflating
print(json.dumps(scale.inflating._measure(pathlib.Path(sys.argv[1]))))
"""


def _shards(times: int) -> Path:
    def write(folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        rng = np.random.default_rng(0)
        with up.RecordWriter(folder / "0", "gzip") as writer:
            for _ in range(_RECORDS * times):
                writer.write(rng.integers(64, size=_RECORD_BYTES - 16, dtype=np.uint8).tobytes())
        for shard in range(1, _SHARDS):
            (folder / str(shard)).unlink(missing_ok=True)
            os.link(folder / "0", folder / str(shard))

    return made_once(f"gzip-{times}", write)


def _status(key: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * int(next(line for line in lines if key in line).split()[1])


def _timed(pipe: up.RecordPipe) -> tuple[float, int]:
    """A pass's time, and the memory that it added at its peak."""
    len(pipe)
    Path("/proc/self/clear_refs").write_text("5")
    idle, start = _status("VmRSS"), time.perf_counter()
    if sum(1 for _ in pipe) != len(pipe):
        raise RuntimeError("a pass has another length than its pipe")
    return time.perf_counter() - start, _status("VmHWM") - idle


def _measure(folder: Path) -> dict[str, float]:
    start = time.perf_counter()
    total = len(up.RecordPipe(folder)) * _RECORD_BYTES
    scan_s, passes = time.perf_counter() - start, []
    for rank in _TRIED_RANKS:
        pipe = up.RecordPipe(folder, shuffle=True, rank=rank, world_size=_RANKS)
        passes.append((*_timed(pipe), pipe.stats().bytes_inflated))
    seconds, peak, inflated = np.max(passes, axis=0).tolist()
    kept = Path(os.environ["URINGPIPE_CACHE"]).rglob("*.inflate")
    return {
        "scan_s": scan_s,
        "kept": sum(path.stat().st_size for path in kept) / total,
        "share": total / _RANKS,
        "seconds": seconds,
        "peak": peak,
        "inflated": inflated,
        "whole_s": _timed(up.RecordPipe(folder / "0", batch_size=256, threads=1))[0],
        "parts_s": _timed(up.RecordPipe(folder / "0", batch_size=256))[0],
    }


def _measured_apart(times: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "URINGPIPE_CACHE": cache, "TQDM_DISABLE": "1"}
        command = [sys.executable, "-c", _MEASURE, str(_shards(times))]
        output = subprocess.check_output(command, env=environment, cwd=Path(__file__).parents[1])
        return dict(json.loads(output))


def rows() -> Iterator[list[str]]:
    one, ten = both = _measured_apart(1), _measured_apart(10)

    def growth(name: str) -> str:
        return f"{ten[name] / one[name]:.1f}x"

    yield [
        "1,024 ranks on 16 gzip shards of 34 MB inflated: the worst of 16 ranks",
        *(
            f"{m['seconds']:.3f} s, {m['peak'] / 1e6:.0f} MB; "
            f"inflates {m['inflated'] / 1e6:.1f} MB for a share of {m['share'] / 1e6:.1f}"
            for m in both
        ),
        f"time {growth('seconds')}, memory {growth('peak')}, inflated {growth('inflated')}",
    ]
    yield [
        "their scan, and its entry points against the inflated size",
        *(f"{m['scan_s']:.2f} s, {m['kept']:.2%}" for m in both),
        f"time {growth('scan_s')}",
    ]
    yield [
        "one of them on all cores",
        *(f"{m['parts_s']:.2f} s, against {m['whole_s']:.2f} on one thread" for m in both),
        f"time {growth('parts_s')}",
    ]
