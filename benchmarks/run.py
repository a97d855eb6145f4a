"""Runs the benchmarks, and prints the tables of docs/performance.md."""

import argparse
import os
import platform
from pathlib import Path

import against_tfds
import behaviour
import chart
import compare
import data
import episodes
import images
import loaders
import peers
import protobufs
import random_access
import recipes
import remote
import resuming
import scale
import storage
import streams

from uringpipe.engine.library import implementations
from uringpipe.machine.cores import usable_cores

PARTS = (
    *compare.WORKLOADS,
    *(
        "decoding",
        "loaders",
        "warm",
        "cold",
        "map",
        "streams",
        "episodes",
        "tfds",
        "protobufs",
        "recipes",
        "remote",
        "resuming",
        "scale",
    ),
)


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
        peers.install(random_access.PEERS if "map" in parts else ())
        peers.install(against_tfds.PACKAGES if "tfds" in parts else (), against_tfds.PACKAGES)
    print(
        f"{platform.machine()}, {usable_cores()} cores, Linux {platform.release()},",
        implementations(),
    )
    if workloads := [part for part in parts if part in compare.WORKLOADS]:
        results = compare.run(workloads, arguments.rounds)
        if arguments.chart:
            chart.draw(results, arguments.chart)
    if "decoding" in parts:
        images.run(arguments.rounds)
    if "recipes" in parts:
        recipes.run(arguments.rounds)
    if "loaders" in parts:
        loaders.run(arguments.rounds)
    if "tfds" in parts:
        against_tfds.run(arguments.rounds)
    if "warm" in parts:
        behaviour.run(arguments.rounds)
    if "cold" in parts:
        storage.run(arguments.rounds)
    if "streams" in parts:
        streams.run(arguments.rounds)
    if "episodes" in parts:
        episodes.run(arguments.rounds)
    if "map" in parts:
        random_access.run(arguments.rounds)
    if "protobufs" in parts:
        protobufs.run(arguments.rounds)
    if "remote" in parts:
        remote.run(arguments.rounds)
    if "resuming" in parts:
        resuming.run(arguments.rounds)
    if "scale" in parts:
        scale.run()


if __name__ == "__main__":
    main()
