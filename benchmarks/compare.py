"""Each workload beside the peers: batches of 256, warm page cache, all cores."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import data
import limits
import peers
from timing import medians, print_table, short

from uringpipe.distributed.cores import usable_cores

# Each workload's data set, and its target as a ratio to the fastest peer.
WORKLOADS = {
    "raw": ("images", 1.2),
    "images": ("images", 3.0),
    "arrays": ("arrays", 3.5),
    "tokens": ("tokens", 4.0),
    "tabular": ("tabular", 8.0),
    "gzip": ("gzip", 3.0),
    "single": ("images", 3.0),
}
NAMES = {"tfdata": "tf.data", "dali": "DALI"}
_SECONDS = 0.8


@dataclass(frozen=True)
class Result:
    workload: str
    rates: dict[str, float]

    @property
    def fastest_peer(self) -> str | None:
        names = (name for name in self.rates if name in peers.PACKAGES)
        return max(names, key=self.rates.__getitem__, default=None)

    @property
    def ratio(self) -> float:
        return self.rates["uringpipe"] / self.rates[self.fastest_peer or "uringpipe"]


def _measure(workload: str, readers: list[peers.Reader], rounds: int) -> Result:
    name = WORKLOADS[workload][0]
    request = {"workload": workload, "seconds": _SECONDS}
    files = {"files": data.shards(name), "check_files": data.shards(name, "check")}
    readers = [reader for reader in readers if workload in reader.workloads]
    limits.bare_loop(name, 1)  # warms the page cache
    answers = {reader.name: reader.ask(**request, **files) for reader in readers}
    expected = [data.SHARDS * data.CHECK_RECORDS_IN_SHARD, answers["uringpipe"]["digest"][1]]
    for reader, answer in answers.items():
        if answer["digest"] != expected:
            raise SystemExit(f"{workload}: {reader} delivered {answer['digest']}, not {expected}")
    print(
        f"{workload}: same records from", {k: a["variant"] for k, a in answers.items()}, flush=True
    )

    runs = {reader.name: partial(reader.ask, **request) for reader in readers}
    runs["limit"] = partial(limits.bare_loop, name, usable_cores())
    if workload == "raw":
        runs["one thread"] = partial(limits.bare_loop, name, 1)
    return Result(workload, medians(runs, rounds))


def _row(result: Result) -> list[str]:
    rates, target = result.rates, WORKLOADS[result.workload][1]
    own, verdict = rates["uringpipe"], "" if result.ratio >= target else ", missed"
    return [
        f"`{result.workload}`",
        *(short(rates[name]) if name in rates else "-" for name in ("uringpipe", *peers.PACKAGES)),
        f"**{result.ratio:.2f}x** ({target:g}x{verdict})" if result.fastest_peer else "no peer",
        f"{own / rates['limit']:.0%} of {short(rates['limit'])}",
    ]


def run(workloads: list[str], rounds: int) -> list[Result]:
    with ExitStack() as stack:
        readers = []
        for name in ("uringpipe", *peers.present()):
            readers.append(peers.Reader(name))
            stack.callback(readers[-1].close)
        versions = dict.fromkeys(peers.PACKAGES, "absent") | {r.name: r.version for r in readers}
        print("Readers:", ", ".join(f"{name} {version}" for name, version in versions.items()))
        results = [_measure(workload, readers, rounds) for workload in workloads]
    names = [NAMES.get(name, name) for name in peers.PACKAGES]
    print_table(["Records/s", "uringpipe", *names, "Ratio (target)", "Limit"], map(_row, results))
    for result in (result for result in results if "one thread" in result.rates):
        size = sum(path.stat().st_size for path in map(Path, data.shards("images")))
        own, loop = (
            result.rates[n] * size / data.records_in("images") / 1e9
            for n in ("uringpipe", "one thread")
        )
        print(f"\n`raw` is {own:.1f} GB/s; a one-thread pread and CRC loop is {loop:.1f} GB/s.")
    return results
