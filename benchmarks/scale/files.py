"""A global shuffle of 10,000 files and of 100,000: how soon an epoch starts, and its maps."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import data

import uringpipe as up

FOLDER = data.FOLDER / "scale"
FILES, PIPES = 10_000, 10
# An index entry of fewer records than this is read, and takes no map.
RECORDS_IN_A_FILE = 520

_MEASURE = """
import itertools, json, sys, time, uringpipe as up
from pathlib import Path
from torch.utils.data import DataLoader

def first_batch(items):
    start = time.perf_counter()
    next(running := iter(items))
    seconds = time.perf_counter() - start
    del running
    return seconds

def pipe_over(files):
    return up.RecordPipe(files, shuffle="global", batch_size=256)

folder, pipes = sys.argv[1], int(sys.argv[2])
found = {"scan": first_batch(pipe := pipe_over(folder)), "later": first_batch(pipe)}
found["workers"] = first_batch(DataLoader(pipe_over(folder), None, num_workers=2))
paths = sorted(map(str, Path(folder).iterdir()))
parts = [pipe_over(paths[part::pipes]) for part in range(pipes)]
del pipe
for _ in itertools.islice(up.mix(parts, [1] * pipes, num_batches=200), 200):
    pass
found["maps"] = Path("/proc/self/maps").read_text().count(sys.argv[3])
print(json.dumps(found))
"""

_TITLES = {
    "scan": "first batch, with the scan",
    "later": "first batch of a later epoch",
    "workers": "first batch from two new workers",
}


def _files(count: int) -> Path:
    folder = FOLDER / f"files-{count}"
    if not folder.exists():
        shutil.rmtree(partial := folder.with_suffix(".partial"), ignore_errors=True)
        partial.mkdir(parents=True)
        with up.RecordWriter(partial / "000000") as writer:
            for _ in range(RECORDS_IN_A_FILE):
                writer.write(b"1234")
        # Links spare the disk. Each has its own name, and so its own entry in the index.
        for file in range(1, count):
            make = os.link if file % 1000 else shutil.copy
            make(partial / f"{file - 1:06}", partial / f"{file:06}")
        partial.rename(folder)
    return folder


def _measured(count: int) -> dict[str, float]:
    folder = _files(count)
    with tempfile.TemporaryDirectory(dir=FOLDER) as cache:
        command = [sys.executable, "-W", "ignore", "-c", _MEASURE, str(folder), str(PIPES), cache]
        env = {**os.environ, "URINGPIPE_CACHE": cache, "TQDM_DISABLE": "1"}
        found: dict[str, float] = json.loads(subprocess.check_output(command, env=env))
    return found


def rows() -> Iterator[list[str]]:
    one, ten = _measured(FILES), _measured(10 * FILES)
    for key, title in _TITLES.items():
        cells = [f"{found[key]:.2f} s" for found in (one, ten)]
        yield [
            f'`"global"` on {FILES:,} files: {title}',
            *cells,
            f"time {ten[key] / one[key]:.1f}x",
        ]
    yield [
        f'`mix` of {PIPES} `"global"` pipes, {FILES // PIPES:,} files each: memory maps of indexes',
        *(f"{found['maps']:,}" for found in (one, ten)),
        f"maps {ten['maps'] / one['maps']:.1f}x",
    ]
