"""`ProtoPipe` against the protobuf library, in CPU time for a record of many small messages."""

import importlib
import itertools
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import data
import numpy as np
from timing import medians, print_table

import uringpipe as up

TARGET = 1.2

_SECONDS = 3.0
_AGENTS, _MAP_FEATURES = 100, 260  # about 30,000 messages and 1 MB
_DISTINCT, _RECORDS_IN_SHARD, _BATCH_SIZE = 13, 16, 32
_REPEATS = 2000  # of the list of files, so that no pass ends

_EVERY_FIELD = [
    *("name", "times_s", "agents.{id,kind}", "agents.states.{x,y,z}", "agents.states.valid"),
    "agents.states.{length,width,heading,velocity_x,velocity_y}",
    *("map.id", "map.lane.speed_limit", "map.lane.polyline.{x,y,z}"),
    "map.crossing.polygon.{x,y,z}",
]


def _cpu_ms(counts: Iterable[int]) -> float:
    """Of all threads, for a record. The first records fill the channel and the pool."""
    counts, records = iter(counts), 0
    sum(itertools.islice(counts, 16))
    start, deadline = time.process_time(), time.perf_counter() + _SECONDS
    while time.perf_counter() < deadline:
        records += next(counts)
    return 1e3 * (time.process_time() - start) / records


def _files(example: Any, scene: Any) -> list[Path]:
    def write(folder: Path) -> None:
        rng = np.random.default_rng(0)
        scenes = (example.fill(scene(), rng, _AGENTS, _MAP_FEATURES) for _ in range(_DISTINCT))
        payloads = itertools.cycle(each.SerializeToString() for each in scenes)
        data._write_shards(folder / "timed", payloads, _RECORDS_IN_SHARD, False)

    return sorted((data._once("scenes", write) / "timed").glob("*.tfrecord"))


def run(rounds: int) -> None:
    sys.path.append(str(Path(__file__).parent.parent / "examples"))
    example = importlib.import_module("driving_scenes")
    with tempfile.TemporaryDirectory() as scratch:
        scene = example.scene_class(Path(scratch))
    files = _files(example, scene)
    payloads = list(up.RecordPipe(files[0]))

    def piped(fields: Any) -> Callable[[], float]:
        pipe = up.ProtoPipe(files * _REPEATS, scene, fields, batch_size=_BATCH_SIZE)
        return lambda: _cpu_ms(len(batch["name"]) for batch in pipe)

    runs = {
        "bare": lambda: _cpu_ms(bool(scene.FromString(p).name) for p in itertools.cycle(payloads)),
        "states and lanes": piped(example.FIELDS),
        "every field": piped(_EVERY_FIELD),
        "only the name": piped(["name"]),
    }
    times = medians(runs, rounds)
    bare = times.pop("bare")
    print(f"\nRecords of {np.mean(list(map(len, payloads))) / 1e6:.2f} MB")
    print_table(
        ("`ProtoPipe`, from the file", "CPU ms", "`FromString`, from memory", "Result", "Target"),
        (
            [
                *(name, f"{ms:.2f}", f"{bare:.2f}", f"**{ms / bare:.2f}x** its time"),
                f"at most {TARGET:g}x" + ", missed" * (ms / bare > TARGET),
            ]
            for name, ms in times.items()
        ),
    )
