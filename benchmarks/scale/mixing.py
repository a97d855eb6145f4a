"""What a mix of 200 pipes holds, and one of ten times as many."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import uringpipe as up

_PIPES = 200

_MEASURE = """
import json, os, sys, time, torch, uringpipe as up
path, count, shuffle = sys.argv[1], int(sys.argv[2]), json.loads(sys.argv[3])
features = {"id": up.FixedLenFeature((), torch.int64), "data": up.FixedLenFeature((), bytes)}
pipe = up.ExamplePipe(path, features, batch_size=64, shuffle=shuffle)
pipes = [pipe.replace(seed=seed) for seed in range(count)]
threads = descriptors = 0
start = time.perf_counter()
for step, _ in enumerate(up.mix(pipes, [1] * count, num_batches=5 * count)):
    if step % 10 == 0:
        threads = max(threads, len(os.listdir("/proc/self/task")))
        descriptors = max(descriptors, len(os.listdir("/proc/self/fd")))
peak = next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]
print(json.dumps([time.perf_counter() - start, 1024 * int(peak), threads, descriptors]))
"""


def _write(folder: Path) -> None:
    """Each pipe reads all of these 64 MB, so that none reaches its end by reading ahead."""
    for shard in range(8):
        with up.RecordWriter(folder / f"{shard}.tfrecord") as writer:
            for number in range(8000):
                writer.write({"id": number, "data": bytes(1000)})


def _row(folder: str, shuffle: bool | str, backend: str) -> list[str]:
    def measure(pipes: int) -> list[float]:
        command = [sys.executable, "-c", _MEASURE, folder, str(pipes), json.dumps(shuffle)]
        # The threads of NumPy's BLAS are as many as the cores, and no part of a mix.
        added = {"URINGPIPE_BACKEND": backend, "OPENBLAS_NUM_THREADS": "1"}
        figures: list[float] = json.loads(subprocess.check_output(command, env=os.environ | added))
        return figures

    one, ten = measure(_PIPES), measure(10 * _PIPES)
    cells = [
        f"{seconds:.2f} s, {peak / 1e6:.0f} MB, {threads} threads, {descriptors} descriptors"
        for seconds, peak, threads, descriptors in (one, ten)
    ]
    title = f"`mix` of {_PIPES} pipes, `shuffle={json.dumps(shuffle) if shuffle else False}`"
    growth = f"time {ten[0] / one[0]:.1f}x, memory {ten[1] / one[1]:.1f}x"
    return [f"{title}, `backend={json.dumps(backend)}`; the whole process", *cells, growth]


def rows() -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        _write(Path(folder))
        yield _row(folder, False, "auto")
        yield _row(folder, "global", "auto")
        yield _row(folder, "global", "pread")
