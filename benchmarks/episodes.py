"""Windows and clips of encoded frames through `rebatch`: their rate, waits and memory."""

import itertools
import statistics
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import data
import numpy as np
import photographs
import torch
from serve import steady_rate
from timing import against, print_table

import uringpipe as up
from uringpipe.engine.encode import encode_example
from uringpipe.machine.memory import resident_bytes

SIDE, BATCH = 256, 32
FRAME = up.ImageFeature((224, 224), crop="random_resized", scale=(0.8, 1.0), antialias=False)
ENCODED = up.VarLenFeature(bytes)
STEPS = {"frames": ENCODED, "action": up.VarLenFeature(up.FixedLenFeature((7,), torch.float32))}
HISTORY = up.Windows(offsets={"frames": [-1, 0], "action": range(8)}, pad=True)

_SECONDS, _STEP_S, _WINDOW_ITEMS = 3.0, 0.1, 20_000


@cache
def _frames() -> list[bytes]:
    rng = np.random.default_rng(0)
    return [photographs.usual(rng, 85, "4:2:0", (SIDE, SIDE))["image"] for _ in range(251)]


def _files(steps: int, records: int) -> list[str]:
    """Episodes of this many frames. The list of files is repeated, so that no pass ends."""

    def write(folder: Path) -> None:
        frames = itertools.cycle(_frames())
        episodes = (
            encode_example(
                {"frames": list(itertools.islice(frames, steps)), "action": np.ones(7 * steps)}
            )
            for _ in itertools.count()
        )
        data._write_shards(folder / "timed", episodes, records // data.SHARDS, False)

    return (
        sorted(map(str, (data._once(f"episodes{steps}", write) / "timed").glob("*.tfrecord"))) * 200
    )


def _rate(batches: Any, frames: int) -> float:
    return steady_rate(((frames, batch) for batch in batches), _SECONDS)


def _windows(shuffle: int, **options: Any) -> Any:
    source = up.ExamplePipe(_files(100, 160), STEPS)
    return up.rebatch(source, BATCH, HISTORY, shuffle=shuffle, **options)


def _clips(steps: int) -> Any:
    source = up.ExamplePipe(_files(steps, 16_000 // steps), {"frames": ENCODED})
    return up.rebatch(source, 4, up.Windows(16, sample=1), decode={"frames": FRAME})


def _longest_wait_s() -> float:
    """Over the turn from one window to the next. Steps far from it don't sleep, to save time."""
    turn, waits = _WINDOW_ITEMS // BATCH, []
    steps = iter(_windows(_WINDOW_ITEMS, decode={"frames": FRAME}))
    for step in range(turn + 20):
        asked = time.perf_counter()
        next(steps)
        if step > turn - 20:
            waits.append(time.perf_counter() - asked)
        if step > turn - 30:
            time.sleep(_STEP_S)
    return max(waits)


def _memory_growth() -> float:
    """The most that is held during the fortieth window, against during the second."""
    steps, peaks = iter(_windows(_WINDOW_ITEMS, transform=lambda item: item["action"])), []
    for _ in range(40):
        peaks.append(max(resident_bytes() for _ in itertools.islice(steps, _WINDOW_ITEMS // BATCH)))
    return peaks[-1] / peaks[1]


def _median_wait_ms(pipes: int) -> float:
    pipe = up.ExamplePipe(
        _files(100, 160)[:16], STEPS, batch_size=1, transform=lambda record: record["action"]
    )
    steps, waits = (
        iter(up.mix([pipe.replace() for _ in range(pipes)], [1] * pipes, num_batches=None)),
        [],
    )
    for _ in range(300 + 2 * pipes):
        asked = time.perf_counter()
        next(steps)
        waits.append(time.perf_counter() - asked)
        time.sleep(0.01)
    return 1e3 * statistics.median(waits[-300:])


def _rows(rounds: int) -> Iterator[list[str]]:
    singles = up.ExamplePipe(_files(1, 16_000), {"frames": FRAME}, batch_size=2 * BATCH)
    windows = _windows(2000, decode={"frames": FRAME})
    yield against(
        "windows of episodes, `decode=`",
        lambda: _rate(windows, 2 * BATCH),
        "an `ImageFeature` over the frames",
        lambda: _rate(singles, 2 * BATCH),
        0.85,
        rounds,
    )
    yield against(
        "a clip of 16 frames from 250",
        lambda: _rate(_clips(250), 64),
        "records of just 16",
        lambda: _rate(_clips(16), 64),
        0.7,
        rounds,
    )
    wait = f"**{1e3 * _longest_wait_s():.1f} ms**"
    yield [
        f"the longest wait at `shuffle={_WINDOW_ITEMS}`",
        "",
        "a step of 100 ms",
        wait,
        "under 100 ms",
    ]
    yield ["memory after 40 windows", "", "after two", f"**{_memory_growth():.2f}x**", "1.15x"]
    for pipes in (8, 12, 200):
        wait = f"**{_median_wait_ms(pipes):.2f} ms**"
        yield [
            f"the median wait for a `mix` of {pipes} pipes with transforms",
            "",
            "",
            wait,
            "0.2 ms",
        ]


def run(rounds: int) -> None:
    print_table(("Call", "Frames/s", "Against", "Result", "Target"), _rows(rounds))
