"""Each workload beside the peers: batches of 256, warm page cache, all cores, in a steady state."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import data
import limits
import peers
from timing import medians, print_table, short

from uringpipe.machine.cores import usable_cores


@dataclass(frozen=True)
class Workload:
    """`target` is a ratio to the fastest peer in order, and `step_s` a training step's length."""

    data_set: str
    target: float | None
    shuffled: bool = True
    step_s: float | None = None


WORKLOADS = {
    "raw": Workload("images", 1.2, shuffled=False),
    "images": Workload("images", 3.0),
    "arrays": Workload("arrays", 3.5),
    "tokens": Workload("tokens", 4.0, step_s=0.002),
    "tabular": Workload("tabular", 8.0),
    "gzip": Workload("gzip", 3.0),
    "single": Workload("images", 3.0, shuffled=False),
    "crop224": Workload("images", None, step_s=0.25),  # in order, it is among the decoding rows
}
NAMES = {"tfdata": "tf.data", "dali": "DALI"}
PEERS = ("tfdata", "dali", "dareblopy", "tfrecord", "torchdata")

_SECONDS = 3.0
_REPEATS = 150  # of the list of files, so that no pass ends
_LAZY = ("raw", "images")  # their values stay in a column until they are asked for

# By a peer's name, or by the name of one of uringpipe's variants.
Figures = dict[str, float]


@dataclass(frozen=True)
class Result:
    workload: str
    in_order: Figures
    shuffled: Figures
    waiting: Figures


def fastest_peer(rates: Figures) -> str:
    """Without any peer, the pipe is compared with itself."""
    return max((name for name in PEERS if name in rates), key=rates.__getitem__, default="pipe")


def _checked_variants(workload: str, readers: list[peers.Reader]) -> dict[str, tuple[Any, str]]:
    """Each peer's best setting. Every reader must deliver the same records, shuffled too."""
    own, *others = readers
    spec = WORKLOADS[workload]
    request = {
        "workload": workload,
        "seconds": 2,
        "files": data.shards(spec.data_set) * _REPEATS,
        "check_files": data.shards(spec.data_set, "check"),
    }
    checksum = own.ask(**request, variant="pipe")["digest"][1]
    expected = [data.SHARDS * data.CHECK_RECORDS_IN_SHARD, checksum]
    chosen = {name: (own, name) for name in ("pipe", "untouched", "loader")[: 2 + spec.shuffled]}
    chosen |= {peer.name: (peer, peer.ask(**request)["variant"]) for peer in others}
    for name, (reader, variant) in chosen.items():
        for shuffled in {False, spec.shuffled}:
            found = reader.ask(**request, variant=variant, shuffled=shuffled)["digest"]
            if found != expected:
                raise SystemExit(f"{workload}: {name} delivered {found}, not {expected}")
    print(f"{workload}: same records from", {k: v for k, (_, v) in chosen.items()}, flush=True)
    return chosen


def _measure(workload: str, readers: list[peers.Reader], rounds: int) -> Result:
    spec = WORKLOADS[workload]
    limits.bare_loop(spec.data_set, 1)  # warms the page cache
    chosen = _checked_variants(workload, [each for each in readers if workload in each.workloads])
    request = {"workload": workload, "seconds": _SECONDS}
    files = data.shards(spec.data_set) * _REPEATS
    ways: dict[str, dict[str, Any]] = {}
    if spec.target:
        ways["in_order"] = {}
    if spec.shuffled:
        ways["shuffled"] = {"shuffled": True}
    if spec.step_s:
        ways["waiting"] = {"shuffled": True, "step_s": spec.step_s}
    runs: dict[str, Any] = {
        f"{way} {name}": partial(reader.ask, **request, **options, files=files, variant=variant)
        for way, options in ways.items()
        for name, (reader, variant) in chosen.items()
        if (name != "loader" or way != "in_order") and (name != "untouched" or workload in _LAZY)
    }
    if spec.target:
        runs["in_order limit"] = partial(limits.bare_loop, spec.data_set, usable_cores())
    figures: dict[str, Figures] = {"in_order": {}, "shuffled": {}, "waiting": {}}
    for key, figure in medians(runs, rounds).items():
        way, name = key.split()
        figures[way][name] = figure
    print(f"{workload}:", figures, flush=True)
    return Result(workload, **figures)


def _cells(figures: Figures, names: tuple[str, ...], show: Any = short) -> Iterator[str]:
    for name in names:
        lazy = name == "pipe" and "untouched" in figures
        aside = f" ({show(figures['untouched'])})" if lazy else ""
        yield show(figures[name]) + aside if name in figures else "-"


def _in_order_row(result: Result) -> list[str]:
    rates, target = result.in_order, WORKLOADS[result.workload].target or 0
    ratio = rates["pipe"] / rates[fastest_peer(rates)]
    return [
        f"`{result.workload}`",
        *_cells(rates, ("pipe", *PEERS)),
        f"**{ratio:.2f}x** ({target:g}x{', missed' * (ratio < target)})",
        f"{rates.get('untouched', rates['pipe']) / rates['limit']:.0%} of {short(rates['limit'])}",
    ]


def _shuffled_row(result: Result) -> list[str]:
    rates = result.shuffled
    best = rates[fastest_peer(rates)]
    return [
        f"`{result.workload}`",
        *_cells(rates, ("pipe", "loader", *PEERS)),
        f"**{rates['pipe'] / best:.2f}x**, **{rates['loader'] / best:.2f}x**",
        f"{rates['pipe'] / result.in_order['pipe']:.2f}x" if result.in_order else "-",
    ]


def _waiting_row(result: Result) -> list[str]:
    step_ms = 1000 * (WORKLOADS[result.workload].step_s or 0)
    shares = _cells(result.waiting, ("pipe", "loader", *PEERS), "{:.1%}".format)
    return [f"`{result.workload}`, a step of {step_ms:g} ms", *shares]


def run(workloads: list[str], rounds: int) -> list[Result]:
    with ExitStack() as stack:
        readers = []
        for name in ("uringpipe", *(name for name in PEERS if name in peers.present())):
            readers.append(peers.Reader(name))
            stack.callback(readers[-1].close)
        versions = dict.fromkeys(PEERS, "absent") | {r.name: r.version for r in readers}
        print("Readers:", ", ".join(f"{name} {version}" for name, version in versions.items()))
        results = [_measure(workload, readers, rounds) for workload in workloads]
    names = [NAMES.get(name, name) for name in PEERS]
    print_table(
        ["Shuffled, records/s", "Pipe", "Loader", *names, "Ratios", "Pipe against in order"],
        (_shuffled_row(result) for result in results if result.shuffled),
    )
    print_table(
        ["Time spent waiting", "Pipe", "Loader", *names],
        (_waiting_row(result) for result in results if result.waiting),
    )
    print_table(
        ["In order, records/s", "Pipe", *names, "Ratio (target)", "Limit"],
        (_in_order_row(result) for result in results if result.in_order),
    )
    return results
