"""Decoded images beside the peers, each in a steady state."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import partial
from typing import Any

import data
import peers
from serve import steady_rate
from timing import beside_a_busy_thread, medians, print_table, short
from torch.utils.data import DataLoader
from with_uringpipe import counted, make_pipe

from uringpipe.cli import main as command

PEERS = ("tfdata", "dali", "torchvision")

_NAMES = {"tfdata": "tf.data", "dali": "DALI", "torchvision": "torchvision"}
_SECONDS = 3.0
_REPEATS = 8  # of the list of files, so that no pass ends

# A workload, its data set, and its targets without and with entry points. 0 is no target.
_ROWS: list[tuple[str, str, list[float]]] = [
    ("crop224", "images", [2.5, 3.5]),
    ("crop224", "images85", [2, 2.7]),
    ("crop224", "held_out", [0, 0]),
    ("resize112", "images", [2.3]),
    ("validation", "images", [2]),
]

Run = Callable[[], float]


@contextmanager
def _cache_with_entry_points() -> Iterator[None]:
    usual = os.environ["URINGPIPE_CACHE"]
    os.environ["URINGPIPE_CACHE"] = f"{usual}-with-entry-points"
    try:
        yield
    finally:
        os.environ["URINGPIPE_CACHE"] = usual


def _own(workload: str, name: str, wrap: Callable[[Any], Any] = iter) -> Run:
    pipe = make_pipe(workload, data.shards(name) * _REPEATS)
    return lambda: steady_rate(counted(workload, wrap(pipe)), _SECONDS)


def _with_entry_points(name: str, run: Run) -> Run:
    with _cache_with_entry_points(), redirect_stdout(sys.stderr):
        if command(["index", *data.shards(name), "--images", "image"]):
            raise SystemExit(f"{name}: no entry points could be made")
    return _cache_with_entry_points()(run)


def _peer(reader: peers.Reader, workload: str, name: str, expected: Any) -> Run:
    """The reader at its best setting, once it has shown that it delivers the same records."""
    files, request = data.shards(name), {"workload": workload, "seconds": _SECONDS}
    answer = reader.ask(
        workload=workload, seconds=1, files=files, check_files=data.shards(name, "check")
    )
    if answer["digest"] != expected:
        raise SystemExit(f"{workload}: {reader.name} delivered {answer['digest']}, not {expected}")
    return partial(reader.ask, variant=answer["variant"], files=files * _REPEATS, **request)


def _row(title: str, own: float, against: str, other: float, target: float) -> list[str]:
    verdict = f"{target:g}x" + ", missed" * (own / other < target) if target else ""
    return [title, short(own), against, f"**{own / other:.2f}x**", verdict]


def _peer_rows(readers: list[peers.Reader], rounds: int) -> Iterator[list[str]]:
    own, *others = readers
    for workload, name, targets in _ROWS:
        check = data.shards(name, "check")
        expected = own.ask(workload=workload, seconds=0, variant="pipe", check_files=check)[
            "digest"
        ]
        rivals = [reader for reader in others if workload in reader.workloads]
        runs = {reader.name: _peer(reader, workload, name, expected) for reader in rivals}
        ways = {"": _own(workload, name)}
        if len(targets) > 1:
            ways[", with entry points"] = _with_entry_points(name, ways[""])
        rates = medians(runs | ways, rounds)
        if best := max(runs, key=rates.__getitem__, default=None):
            for way, target in zip(ways, targets, strict=True):
                title = f"`{workload}` on `{name}`{way}"
                against = f"{_NAMES[best]}: {short(rates[best])}"
                yield _row(title, rates[way], against, rates[best], target)


def _rows(readers: list[peers.Reader], rounds: int) -> Iterator[list[str]]:
    yield from _peer_rows(readers, rounds)
    alone = _own("crop224", "images")
    workers = _own("crop224", "images", partial(DataLoader, batch_size=None, num_workers=2))
    runs: dict[str, Run] = {
        "alone": alone,
        "busy": partial(beside_a_busy_thread, alone),
        "workers": workers,
    }
    rates = medians(runs, rounds)
    title = "`crop224` beside a thread that spins in Python"
    yield _row(title, rates["busy"], "the pipe alone", rates["alone"], 0.5)
    yield _row("`crop224` in two workers", rates["workers"], "the pipe alone", rates["alone"], 0)


def run(rounds: int) -> None:
    with ExitStack() as stack:
        readers = []
        for name in ("uringpipe", *(name for name in PEERS if name in peers.present())):
            readers.append(peers.Reader(name))
            stack.callback(readers[-1].close)
        print_table(("Workload", "Images/s", "Against", "Result", "Target"), _rows(readers, rounds))
