"""Generates the benchmarks' data sets, once."""

import io
import itertools
import shutil
import tarfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import photographs
import pyarrow as pa
import pyarrow.parquet as pq
import torch

import uringpipe as up
from uringpipe.cli import main as command
from uringpipe.engine.encode import encode_example

BUILD = Path(__file__).resolve().parent.parent / "build"
FOLDER = BUILD / "bench-data"
SHARDS, CHECK_RECORDS_IN_SHARD = 16, 64
LOOSE_FILES = 50_000
ABSENT_SHARE = 0.15

Maker = Callable[[np.random.Generator], dict[str, Any]]


def _array(rng: np.random.Generator) -> dict[str, Any]:
    return {"image": rng.bytes(3 * 64 * 64), "label": rng.integers(1000)}


def _tokens(rng: np.random.Generator) -> dict[str, Any]:
    mask = np.arange(512) < rng.integers(256, 513)
    return {"ids": rng.integers(30_522, size=512), "mask": mask, "label": rng.integers(2)}


def row(rng: np.random.Generator) -> dict[str, Any]:
    floats = {f"float_{i}": rng.random() for i in range(13)}
    return floats | {f"int_{i}": rng.integers(10 ** (1 + i % 7)) for i in range(27)}


def with_gaps(rng: np.random.Generator, record: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if rng.random() >= ABSENT_SHARE}


def shuffled(rng: np.random.Generator, record: dict[str, Any]) -> dict[str, Any]:
    entries = list(record.items())
    return dict(entries[i] for i in rng.permutation(len(entries)))


def real_row(rng: np.random.Generator) -> dict[str, Any]:
    """Writers leave out what is missing, and protobuf's maps have no fixed order."""
    return shuffled(rng, with_gaps(rng, row(rng)))


def _with_boxes(rng: np.random.Generator) -> dict[str, Any]:
    count = rng.integers(1, 14)
    corners = rng.uniform(0, (480, 360), (count, 2))
    boxes = np.hstack([corners, corners + rng.uniform(20, (160, 120), (count, 2))])
    photograph = photographs.usual(rng, quality=90, subsampling="4:2:0", size=(640, 480))
    return photograph | {"boxes": boxes.astype(np.float32), "labels": rng.integers(80, size=count)}


def _small_pixels(rng: np.random.Generator) -> dict[str, Any]:
    return {"image": rng.bytes(32 * 32 * 3), "label": rng.integers(10)}


# For each: what makes a record, how many different ones there are, and the records in a shard.
SETS: dict[str, tuple[Maker, int, int]] = {
    "images": (partial(photographs.usual, quality=96, subsampling="4:4:4"), 127, 512),
    "images85": (partial(photographs.usual, quality=85, subsampling="4:2:0"), 127, 512),
    "photographs": (
        partial(photographs.usual, quality=95, subsampling="4:4:4", size=(640, 480)),
        127,
        128,
    ),
    "detection": (_with_boxes, 127, 128),
    "small_pixels": (_small_pixels, 1021, 1024),
    "held_out": (photographs.held_out, 251, 512),
    "arrays": (_array, 1021, 4096),
    "tokens": (_tokens, 4093, 16384),
    "gzip": (_tokens, 4093, 8192),
    "tabular": (real_row, 4093, 32768),
}


def _once(name: str, write: Callable[[Path], None]) -> Path:
    folder, unfinished = FOLDER / name, FOLDER / f"{name}.partial"
    if not folder.exists():
        print(f"Generating {name}", flush=True)
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        write(unfinished)
        unfinished.rename(folder)
    return folder


def _write_shards(folder: Path, payloads: Iterator[bytes], count: int, compressed: bool) -> None:
    folder.mkdir()
    for shard in range(SHARDS):
        with up.RecordWriter(
            folder / f"{shard:02d}.tfrecord", "gzip" if compressed else None
        ) as writer:
            for payload in itertools.islice(payloads, count):
                writer.write(payload)
    if not compressed:
        command(["index", str(folder), "--export", str(folder)])


def shards(name: str, part: str = "timed") -> list[str]:
    """`part` is "timed", or "check" for a small set that every reader reads whole."""
    make, distinct, count = SETS[name]

    def write(folder: Path) -> None:
        rng = np.random.default_rng(0)
        payloads = itertools.cycle([encode_example(make(rng)) for _ in range(distinct)])
        _write_shards(folder / "timed", payloads, count, name == "gzip")
        _write_shards(folder / "check", payloads, CHECK_RECORDS_IN_SHARD, name == "gzip")

    return sorted(map(str, (_once(name, write) / part).glob("*.tfrecord")))


def tar_shard(name: str) -> str:
    """The images and labels of `shards(name)`, as the `webdataset` package would write them."""
    features = {
        "jpg": up.FixedLenFeature((), bytes, key="image"),
        "cls": up.FixedLenFeature((), torch.int64, key="label"),
    }

    def write(folder: Path) -> None:
        with tarfile.open(folder / "all.tar", "w") as shard:
            for number, record in enumerate(up.ExamplePipe(shards(name), features)):
                for suffix, value in (("cls", b"%d" % int(record["cls"])), ("jpg", record["jpg"])):
                    member = tarfile.TarInfo(f"{number:08d}.{suffix}")
                    member.size = len(value)
                    member.mtime = 0.5  # a time with a fraction takes a pax header
                    shard.addfile(member, io.BytesIO(value))

    return str(_once(f"{name}-tar", write) / "all.tar")


def records_in(name: str) -> int:
    return SHARDS * SETS[name][2]


def loose_files() -> list[str]:
    def write(folder: Path) -> None:
        rng = np.random.default_rng(0)
        for number in range(LOOSE_FILES):
            (folder / f"{number // 1000:02d}").mkdir(exist_ok=True)
            (folder / f"{number // 1000:02d}/{number}.bin").write_bytes(
                rng.bytes(int(rng.integers(2000, 14_000)))
            )

    return sorted(map(str, _once("loose", write).glob("*/*.bin")))


def parquet_files() -> list[str]:
    def write(folder: Path) -> None:
        rng = np.random.default_rng(0)
        for shard in range(SHARDS):
            table = pa.Table.from_pylist([_array(rng) for _ in range(2048)])
            pq.write_table(table, folder / f"{shard:02d}.parquet", row_group_size=1024)

    return sorted(map(str, _once("parquet", write).iterdir()))
