"""Reading URLs from the tests' servers on loopback: speed, bytes fetched, and the cache."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import data
import fsspec
from serve import BATCH_SIZE, steady_rate
from timing import medians, print_table, short
from with_uringpipe import counted, make_pipe

import uringpipe as up
from uringpipe.cli import main as command
from uringpipe.options import Options

_SERVERS = Path(__file__).parent.parent / "tests/remote/servers.py"
_WORKLOAD = "arrays"
_LATENCY_S, _SECONDS, _RANKS = 0.05, 3.0, 8
_REPEATS = 120  # of the list of files, so that no pass ends

Row = list[str]


class Served:
    """A folder behind a server and a proxy, which run in other processes."""

    def __init__(self, process: "subprocess.Popen[str]", facts: dict[str, Any]) -> None:
        self._process, self.url, self.options = process, facts["url"], facts["options"]
        os.environ.update(facts["environment"])

    def requests(self, latency_s: float = _LATENCY_S) -> list[tuple[str, int, int]]:
        """The name, start and size of each range since the last call. Sets the latency from now."""
        assert self._process.stdin and self._process.stdout
        print(latency_s, file=self._process.stdin, flush=True)
        ranges: list[tuple[str, int, int]] = json.loads(self._process.stdout.readline())
        return ranges

    def pipe(self, **options: Any) -> Any:
        return make_pipe(
            _WORKLOAD, [f"{self.url}/*.tfrecord"], storage_options=self.options, **options
        )


@contextmanager
def _served(kind: str, folder: str) -> Iterator[Served | None]:
    arguments = [sys.executable, str(_SERVERS), kind, folder]
    pipe = subprocess.PIPE
    with subprocess.Popen(arguments, stdin=pipe, stdout=pipe, text=True) as process:
        assert process.stdout
        facts = json.loads(process.stdout.readline())
        yield Served(process, facts) if facts else None


@contextmanager
def _empty_cache() -> Iterator[None]:
    """As on a machine that has never read the data."""
    before = os.environ["URINGPIPE_CACHE"]
    with tempfile.TemporaryDirectory(dir=data.FOLDER) as os.environ["URINGPIPE_CACHE"]:
        yield
    os.environ["URINGPIPE_CACHE"] = before


def _megabytes_per_s(fetch: Any, size: int) -> float:
    """Over whole epochs."""
    laps, start = 0, time.perf_counter()
    while (spent := time.perf_counter() - start) < _SECONDS:
        fetch()
        laps += 1
    return laps * size / spent / 1e6


def _epoch(pipe: Any) -> None:
    pipe.set_epoch(0)
    for _ in pipe:
        pass


def _driver_alone(served: Served, ranges: list[tuple[str, int, int]]) -> Any:
    depth = Options().queue_depth
    wide = {"config_kwargs": {"max_pool_connections": depth}} if served.options else {}
    system, folder = fsspec.url_to_fs(served.url, **served.options, **wide)

    async def fetch_all() -> None:
        async def work() -> None:
            for name, start, size in remaining:
                fetched = await system._cat_file(f"{folder}/{name}", start=start, end=start + size)
                assert len(fetched) == size

        remaining = iter(ranges)
        await asyncio.gather(*(work() for _ in range(depth)))

    return partial(fsspec.asyn.sync, system.loop, fetch_all)


def _row(what: str, own: str, against: str, ratio: float, target: str, is_met: bool) -> Row:
    return [what, own, against, f"**{ratio:.2f}x**", target + ", missed" * (not is_met)]


def _speed(served: Served, kind: str, shuffle: bool, rounds: int) -> Row:
    pipe = served.pipe(shuffle=shuffle)
    len(pipe)
    served.requests()
    _epoch(pipe)
    ranges = [
        found for found in served.requests() if found[0].endswith(".tfrecord") and found[2] > 1
    ]
    size = sum(found[2] for found in ranges)
    runs = {"own": partial(_epoch, pipe), "driver": _driver_alone(served, ranges)}
    own, alone = medians(
        {name: partial(_megabytes_per_s, run, size) for name, run in runs.items()}, rounds
    ).values()
    what = f"{kind}, 50 ms for a request, " + ("`shuffle=True`" if shuffle else "in order")
    against = f"its driver alone: {alone:,.0f} MB/s"
    return _row(what, f"{own:,.0f} MB/s", against, own / alone, "0.7x", own >= 0.7 * alone)


def _fetched(served: Served, what: str, make: Any, files: list[str]) -> Row:
    served.requests(0)
    for rank in range(_RANKS):
        with _empty_cache():
            _epoch(make(rank=rank, world_size=_RANKS))
    fetched, size = sum(found[2] for found in served.requests()), sum(map(os.path.getsize, files))
    own, against = f"{fetched / 1e6:,.0f} MB", f"the data: {size / 1e6:,.0f} MB"
    what = f"{what}, fetched by {_RANKS} ranks"
    return _row(what, own, against, fetched / size, "at most 1.05x", fetched <= 1.05 * size)


def _cached(served: Served, kind: str, files: list[str], rounds: int) -> Row:
    def steady(pipe: Any) -> float:
        return steady_rate(counted(_WORKLOAD, pipe), _SECONDS)

    urls = [f"{served.url}/{os.path.basename(file)}" for file in files]
    with _empty_cache():
        _epoch(served.pipe(cache_bytes=1 << 40))
        options = {"storage_options": served.options, "cache_bytes": 1 << 40}
        runs = {
            "own": partial(steady, make_pipe(_WORKLOAD, urls * _REPEATS, **options)),
            "local": partial(steady, make_pipe(_WORKLOAD, files * _REPEATS)),
        }
        served.requests()
        own, local = medians(runs, rounds).values()
    fetched = sum(size for _, _, size in served.requests() if size > 1)
    what = f"{kind}, within a second epoch with `cache_bytes`"
    result, against = f"{short(own)} records/s, {fetched:,} bytes fetched", f"local: {short(local)}"
    return _row(what, result, against, own / local, "0.8x", own >= 0.8 * local and not fetched)


def _rows(folder: str, files: list[str], parquet: list[str], rounds: int) -> Iterator[Row]:
    for kind in ("S3", "HTTP"):
        with _served(kind.lower(), folder) as served:
            if served is None:
                yield [f"{kind}: its server isn't installed", "", "", "", ""]
                continue
            for shuffle in (False, True):
                yield _speed(served, kind, shuffle, rounds)
            yield _cached(served, kind, files, rounds)
            read_parquet = partial(up.ParquetPipe, f"{served.url}/*.parquet", batch_size=BATCH_SIZE)
            read_parquet = partial(read_parquet, storage_options=served.options)
            for shuffle, order in ((False, "in order"), (True, "`shuffle=True`")):
                make = partial(served.pipe, shuffle=shuffle)
                yield _fetched(served, f"{kind}, {order}", make, files)
                make = partial(read_parquet, shuffle=shuffle)
                yield _fetched(served, f"{kind}, Parquet, {order}", make, parquet)


def run(rounds: int) -> None:
    files, parquet = data.shards(_WORKLOAD), data.parquet_files()
    with tempfile.TemporaryDirectory() as folder:
        for path in (*files, *parquet):
            Path(folder, os.path.basename(path)).symlink_to(path)
        with redirect_stdout(sys.stderr):
            command(["index", f"{folder}/*.tfrecord", "--portable"])
        heads = "Reading `arrays`", "Result", "Against", "Ratio", "Target"
        print_table(heads, _rows(folder, files, parquet, rounds))
