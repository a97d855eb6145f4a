"""Runs one reader in its own environment, for the benchmark: serve.py MODULE.

A reader module has WORKLOADS, and `variants(workload, files)`, which gives a function for each of
its plausible settings. That function starts a pass, which yields (records, batch). `values(batch)`
gives a batch's contents as lists of arrays or bytes, by key. Readers that can shuffle take
`shuffled=True` in `variants`. Python 3.8 must be able to run this.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

BATCH_SIZE = 256
RECIPE_BATCH_SIZE = 64
WARM_UP_S = 0.7
_MARKS = 20
SHUFFLE_RECORDS = 1024  # in a peer's buffer, which is DALI's default
CORES = len(os.sched_getaffinity(0))
FLOAT_KEYS = [f"float_{i}" for i in range(13)]
INT_KEYS = [f"int_{i}" for i in range(27)]
DECODED = {"resize112": 112, "crop224": 224, "validation": 224}
ALL_WORKLOADS = ["raw", "images", "arrays", "tokens", "tabular", "gzip", "single"]


def columns(workload: str) -> dict[str, tuple[str, tuple[int, ...]]]:
    """Each key's type ("bytes", "uint8", "int" or "float") and shape."""
    if workload == "tabular":
        floats = dict.fromkeys(FLOAT_KEYS, ("float", ()))
        return {**floats, **dict.fromkeys(INT_KEYS, ("int", ()))}
    if workload in ("tokens", "gzip"):
        return {"ids": ("int", (512,)), "mask": ("int", (512,)), "label": ("int", ())}
    return {
        "image": ("uint8", (3, 64, 64)) if workload == "arrays" else ("bytes", ()),
        "label": ("int", ()),
    }


def default(workload: str) -> int | None:
    """What stands in for a missing key."""
    return 0 if workload == "tabular" else None


def trial_rate(start_pass: Callable[[], Iterable[tuple[int, Any]]], seconds: float) -> float:
    """Records a second from the first batch on, for choosing among a reader's settings."""
    steps = iter(start_pass())
    next(steps)
    records, start = 0, time.perf_counter()
    for count, _ in steps:
        records += count
        if time.perf_counter() > start + seconds:
            break
    return records / (time.perf_counter() - start)


def steady_rate(counts: Iterable[tuple[int, Any]], seconds: float) -> float:
    """Records a second within one long pass, once its start and what it read ahead are past."""
    steps, start = iter(counts), time.perf_counter()
    for taken, _ in enumerate(steps):
        if taken > 8 and time.perf_counter() > start + WARM_UP_S:
            break
    records, start = 0, time.perf_counter()
    for count, _ in steps:
        records += count
        if (spent := time.perf_counter() - start) > seconds:
            return records / spent
    raise RuntimeError("the pass ended before the time was up")


def cpu_rate(counts: Iterable[tuple[int, Any]], seconds: float) -> float:
    """The same for a second of this process's CPU time, on all its threads."""
    marks: list[tuple[float, int]] = []

    def marked() -> Iterator[tuple[int, Any]]:
        """Reading that clock is a system call, so it is read only now and then."""
        records, due = 0, 0.0
        for item in counts:
            records += item[0]
            if (now := time.perf_counter()) > due:
                marks.append((time.process_time(), records))
                due = now + seconds / _MARKS
            yield item

    steady_rate(marked(), seconds)
    first_s, first_records = marks[max(0, len(marks) - _MARKS)]
    last_s, last_records = marks[-1]
    return (last_records - first_records) / (last_s - first_s)


def waiting_share(counts: Iterable[tuple[int, Any]], seconds: float, step_s: float) -> float:
    """The share of its time that a loop spends outside a step, which sleeps as if on a GPU."""
    waits: list[tuple[float, float]] = []

    def stepped() -> Iterator[tuple[int, Any]]:
        asked = time.perf_counter()
        for item in counts:
            given = time.perf_counter()
            time.sleep(step_s)
            done = time.perf_counter()
            waits.append((given - asked, done - asked))
            asked = done
            yield item

    steady_rate(stepped(), seconds)
    waited = spent = 0.0
    while spent < seconds and waits:
        wait, whole = waits.pop()
        waited, spent = waited + wait, spent + whole
    return waited / spent


def digest(reader: Any, workload: str, start_pass: Any) -> list[int]:
    """The records and a sum of their checksums, in any order. Decoded images count by size."""
    records = total = 0
    for count, batch in start_pass():
        records += count
        values = reader.values(workload, batch)
        for row in zip(*(values[key] for key in sorted(values))):  # noqa: B905
            parts = [v if isinstance(v, bytes) else np.ascontiguousarray(v).tobytes() for v in row]
            if workload in DECODED:
                parts[0] = b"%d" % len(parts[0])
            total += zlib.crc32(b"".join(parts))
    return [records, total]


def _answer(reader: Any, request: dict[str, Any]) -> Any:
    """Checks a setting if there are files to check it on, and otherwise times it."""
    workload, seconds, name = request["workload"], request["seconds"], request.get("variant")
    options = {"shuffled": True} if request.get("shuffled") else {}
    if name is None:
        variants = reader.variants(workload, request["files"], **options)
        if request.get("cpu"):
            name = max(variants, key=lambda each: cpu_rate(variants[each](), seconds / 2))
        else:
            name = max(variants, key=lambda each: trial_rate(variants[each], seconds / 2))
        del variants
    if request.get("only_chooses"):
        return {"variant": name}
    if "check_files" in request:
        check = reader.variants(workload, request["check_files"], **options)[name]
        return {"variant": name, "digest": digest(reader, workload, check)}
    counts = reader.variants(workload, request["files"], **options)[name]()
    if request.get("step_s"):
        return waiting_share(counts, seconds, request["step_s"])
    return (cpu_rate if request.get("cpu") else steady_rate)(counts, seconds)


def main() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    reader = importlib.import_module(sys.argv[1])
    print(json.dumps({"version": reader.VERSION, "workloads": reader.WORKLOADS}), file=answers)
    for line in sys.stdin:
        print(json.dumps(_answer(reader, json.loads(line))), file=answers)


if __name__ == "__main__":
    main()
