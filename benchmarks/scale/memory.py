"""Memory where records differ in size or grow when parsed, at one and at ten times the size."""

import io
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import data
from PIL import Image

import uringpipe as up

FOLDER = data.FOLDER / "scale"

_MEASURE = """
import json, sys, time, torch, uringpipe as up
status = lambda key: 1024 * int(next(l for l in open("/proc/self/status") if key in l).split()[1])
pipe = eval(sys.argv[1], globals(), {"path": sys.argv[2]})
len(pipe)
open("/proc/self/clear_refs", "w").write("5")
idle, mapped, start = status("VmRSS"), status("RssFile"), time.perf_counter()
count = sum(1 for _ in pipe)
assert count == len(pipe)
# The pages of the mapped index are the page cache's.
peak = status("VmHWM") - idle - (status("RssFile") - mapped)
print(json.dumps([time.perf_counter() - start, peak]))
"""


def made_once(name: str, write: Callable[[Path], None]) -> Path:
    path = FOLDER / name
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        write(partial := path.with_suffix(".partial"))
        partial.rename(path)
    return path


def _frame(record: bytes | dict[str, int], scratch: Path) -> bytes:
    with up.RecordWriter(scratch) as writer:
        writer.write(record)
    return scratch.read_bytes()


def _uneven(times: int) -> Path:
    def write(path: Path) -> None:
        small, large = _frame(bytes(100), path), _frame(bytes(10**6), path)
        with path.open("wb") as out:
            out.write(small * 500_000 * times)
            for _ in range(600 * times):
                # The payloads are holes, which spares the disk 6 GB.
                out.write(large[:12])
                out.seek(10**6, os.SEEK_CUR)
                out.write(large[-4:])

    return made_once(f"uneven-{times}", write)


def _lacking(times: int) -> Path:
    def write(path: Path) -> None:
        path.write_bytes(_frame({"id": 1}, path) * 1000 * times)

    return made_once(f"lacking-{times}", write)


def _growing(times: int) -> Path:
    def write(path: Path) -> None:
        with up.RecordWriter(path) as writer:
            for side, count in ((16, 5000), (1000, 200 * times)):
                Image.new("RGB", (side, side)).save(encoded := io.BytesIO(), "JPEG")
                for _ in range(count):
                    writer.write({"image": encoded.getvalue()})

    return made_once(f"growing-{times}", write)


def _row(title: str, pipe: str, make: Callable[[int], Path]) -> list[str]:
    command = [sys.executable, "-W", "ignore", "-c", _MEASURE, pipe]
    one, ten = (json.loads(subprocess.check_output([*command, make(n)])) for n in (1, 10))
    cells = [f"{seconds:.2f} s, {peak / 1e6:.0f} MB" for seconds, peak in (one, ten)]
    return [title, *cells, f"time {ten[0] / one[0]:.1f}x, memory {ten[1] / one[1]:.1f}x"]


def rows() -> Iterator[list[str]]:
    yield _row(
        "500,000 records of 100 B, then 600 of 1 MB; a 32 MiB window and a 16 MiB channel",
        "up.RecordPipe(path, shuffle=True, shuffle_bytes=32 << 20, channel_bytes=16 << 20)",
        _uneven,
    )
    yield _row(
        "1,000 records that take a 1 MB `default_value`, unbatched; a 16 MiB channel",
        "up.ExamplePipe(path, {'wide': up.FixedLenFeature((250_000,), torch.float32, 0.0)}, "
        "channel_bytes=16 << 20)",
        _lacking,
    )
    yield _row(
        "5,000 images of 16x16, then 200 of 1000x1000, unbatched; 32 threads, a 16 MiB channel",
        "up.ExamplePipe(path, {'image': up.ImageFeature()}, threads=32, channel_bytes=16 << 20)",
        _growing,
    )
