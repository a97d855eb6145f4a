"""Small data sets, and ways to look at what a pipe gives."""

import json
import os
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import oracle
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from torch.utils.data import IterableDataset

import uringpipe as up

ROOT = Path(__file__).parent.parent
ID = {"id": up.FixedLenFeature((), torch.int64)}
KINDS = ("plain", "gzip", "files", "parquet")

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def write(path, payloads, encode=bytes):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode(oracle.frames(payloads)))
    return path


def flip(path, offset, bit=0):
    """Damage a file as a disk would: its time stays."""
    before, data = path.stat(), bytearray(path.read_bytes())
    data[offset] ^= 1 << bit
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def numbered(folder, counts, kind="plain", padding=0):
    """Shards with these numbers of records, whose "id" counts through them all."""
    folder.mkdir(parents=True, exist_ok=True)
    first = 0
    for shard, count in enumerate(counts):
        ids, path = range(first, first + count), folder / f"part-{shard:05d}"
        first += count
        if kind == "files":
            for id in ids:
                (folder / f"{id:06d}.bin").write_text(str(id))
        elif kind == "parquet":
            pq.write_table(pa.table({"id": pa.array(ids, pa.int64())}), path, row_group_size=7)
        else:
            with up.RecordWriter(path, "gzip" if kind == "gzip" else None) as writer:
                for id in ids:
                    writer.write({"id": id, "padding": bytes(padding + id % 5)})
    return folder


def pipe_over(folder, kind="plain", **options):
    if kind == "files":
        return up.FilePipe(folder, **options)
    return (
        up.ParquetPipe(folder, **options)
        if kind == "parquet"
        else up.ExamplePipe(folder, ID, **options)
    )


class Wrapper(IterableDataset):
    def __init__(self, pipe, laps=1):
        self.pipe, self.laps = pipe, laps

    def __iter__(self):
        for _ in range(self.laps):
            yield from self.pipe


class Threaded(IterableDataset):
    def __init__(self, pipe, eager=False):
        self.pipe, self.eager = pipe, eager

    def __iter__(self):
        pool = ThreadPoolExecutor(1)
        if self.eager:
            return iter(pool.submit(list, self.pipe).result())
        return (item for _ in range(1) for item in pool.submit(list, self.pipe).result())


def ids_in(item):
    """The ids in a batch or a record of any kind of pipe, as a list."""
    if isinstance(item, dict):
        return item["id"].reshape(-1).tolist()
    return [int(item[1])] if isinstance(item[1], bytes) else list(map(int, item[1]))


def batches(iterable):
    return [ids_in(item) for item in iterable]


def flat(lists):
    return [item for items in lists for item in items]


def ids(iterable):
    return flat(batches(iterable))


def plain(value):
    """Tensors and columns as nested lists."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | up.Ragged | up.BytesColumn):
        return [plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def opened(state):
    """A state's fields, as version 1 has them."""
    return {**state, "position": None, **json.loads(state["position"]), "version": 1}


def until_error(iterable):
    """The items before an exception, and the exception or None."""
    items = []
    try:
        for item in iterable:
            items.append(item)
    except Exception as error:
        return items, error
    return items, None


def first_error(iterable):
    """Workers are ended here, as a loader that the collector ends waits for each."""
    steps = iter(iterable)
    items, error = until_error(steps)
    getattr(steps, "_shutdown_workers", list)()
    assert not items and isinstance(error, ValueError), error
    return str(error)


def wait_until(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def python(*arguments, check=True, env=(), **options):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **dict(env)}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, env=environment, timeout=240, **options
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def script(code, *arguments, **options):
    return python("-c", textwrap.dedent(code), *arguments, **options)


def on_two_ranks(*arguments):
    launch = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1")
    return python(*launch, "--nproc-per-node=2", *arguments).stdout
