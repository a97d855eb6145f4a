"""Runs the benchmarks, and prints the tables of docs/performance.md."""

import argparse
import os
import platform
from collections.abc import Callable
from pathlib import Path

import against_tfds
import behaviour
import chart
import compare
import data
import episodes
import images
import loaders
import many_cores
import masks
import pasted
import peers
import protobufs
import random_access
import recipes
import remote
import resuming
import scale
import storage
import streams
import tables
import tars

from uringpipe.engine.library import implementations
from uringpipe.machine.cores import usable_cores

# Each takes the number of rounds, and prints its tables.
_TABLES: dict[str, Callable[[int], None]] = {
    "recipes": recipes.run,
    "decoding": images.run,
    "masks": masks.run,
    "loaders": loaders.run,
    "tfds": against_tfds.run,
    "warm": behaviour.run,
    "cold": storage.run,
    "tables": tables.run,
    "streams": streams.run,
    "episodes": episodes.run,
    "map": random_access.run,
    "protobufs": protobufs.run,
    "tars": tars.run,
    "remote": remote.run,
    "resuming": resuming.run,
    "threads": many_cores.run_threads,
    "training": many_cores.run_training,
    "scale": lambda rounds: scale.run(),
}
PARTS = ("pasted", *compare.WORKLOADS, *_TABLES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--install", action="store_true", help="install the peers that are absent")
    parser.add_argument("--chart", type=Path, help="where to draw the comparison")
    arguments = parser.parse_args()
    parts = arguments.parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")

    data.FOLDER.mkdir(parents=True, exist_ok=True)
    os.environ["URINGPIPE_CACHE"] = str(data.FOLDER / "cache")
    if arguments.install:
        compares = any(part in compare.WORKLOADS for part in parts)
        peers.install(compare.PEERS if compares else loaders.PEERS if "loaders" in parts else ())
        peers.install(images.PEERS if "decoding" in parts else ())
        peers.install(recipes.PEERS if "recipes" in parts else ())
        peers.install(tables.PEERS if "tables" in parts else ())
        peers.install(random_access.PEERS if "map" in parts else ())
        peers.install(tars.PEERS if "tars" in parts else ())
        peers.install(against_tfds.PACKAGES if "tfds" in parts else (), against_tfds.PACKAGES)
    print(
        f"{platform.machine()}, {usable_cores()} cores, Linux {platform.release()},",
        implementations(),
    )
    ratios = pasted.run(arguments.rounds) if "pasted" in parts else {}
    workloads = [part for part in parts if part in compare.WORKLOADS]
    results = compare.run(workloads, arguments.rounds) if workloads else []
    if arguments.chart:
        chart.draw(ratios, results, arguments.chart)
    for name, run in _TABLES.items():
        if name in parts:
            run(arguments.rounds)


if __name__ == "__main__":
    main()
