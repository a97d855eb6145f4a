"""The options of the reading pipes as editors and `help()` see them."""

import os
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict, TypeVar

from uringpipe.options import NAMES, Options

Kind = TypeVar("Kind", bound=type)


class Keywords(TypedDict, total=False):
    """What every kind of pipe takes."""

    batch_size: int | None
    drop_last: bool
    shuffle: bool | str
    shuffle_bytes: int
    seed: int
    transform: Callable[..., Any] | None
    collate: Callable[[list[Any]], Any] | None
    batch_transform: Callable[..., Any] | None
    ragged: str | int | Sequence[str | int] | None
    shard: bool | None
    rank: int | None
    world_size: int | None
    even_batches: bool
    on_error: str
    channel_bytes: int
    threads: int | None
    storage_options: Mapping[str, Any] | None
    cache_bytes: int


class FileKeywords(Keywords, total=False):
    """What the pipes take that the engine reads for."""

    records: Any
    max_record_bytes: int
    queue_depth: int
    backend: str
    direct: bool


class RecordKeywords(FileKeywords, total=False):
    """What the pipes over TFRecord files take."""

    index: bool | str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
    compression: str | None
    check_integrity: bool


_MEANINGS = {
    "records": "a slice, or a sequence of record numbers, to read only those.",
    "batch_size": "the records in a batch. None yields single records.",
    "drop_last": "whether to leave out the records that don't fill a batch on every rank.",
    "shuffle": 'True mixes records in a window of memory. "global" is a full permutation.',
    "shuffle_bytes": "the size of that window.",
    "seed": "with the epoch, it decides the order and the augmentation.",
    "transform": "f(record, rng) or f(record), which runs on the pipe's threads before batching.",
    "collate": "makes a batch from a list of records.",
    "batch_transform": "f(batch, rng) or f(batch), which runs on the pipe's threads for a batch.",
    "ragged": "the names of fields that are a Ragged in every batch.",
    "shard": "False stops the pipe from splitting the records among ranks and workers.",
    "rank": "this process's number. By default it comes from torch.distributed.",
    "world_size": "the number of ranks, if rank is given.",
    "even_batches": "False lets ranks have different numbers of batches.",
    "index": "False never scans the files. Or the path of a portable index, or of .idx files.",
    "compression": 'None, "gzip" or "zlib". By default it is told by the content.',
    "check_integrity": "whether to check each payload's CRC.",
    "on_error": '"skip" warns of a bad record and goes on.',
    "max_record_bytes": "a longer record is refused.",
    "queue_depth": "how many reads are in flight.",
    "channel_bytes": "how much is read ahead.",
    "threads": "by default, this process's part of the machine's cores.",
    "backend": '"io_uring" or "pread". By default it is the first that works.',
    "direct": "whether to read past the page cache, with O_DIRECT.",
    "storage_options": "a dict for the driver of URLs.",
    "cache_bytes": "how much of remote files to keep on the local disk.",
}


def lists_options(keywords: Any) -> Callable[[Kind], Kind]:
    """Adds these options, with their defaults, to a pipe's docstring."""

    def extend(kind: Kind) -> Kind:
        lines = (
            f"{name}={getattr(Options, name)!r}: {_MEANINGS[name]}"
            for name in NAMES
            if name in keywords.__optional_keys__
        )
        listed = textwrap.indent("\n".join(lines), " " * 8)
        kind.__doc__ = f"{(kind.__doc__ or '').rstrip()}\n\n    Options:\n{listed}\n"
        return kind

    return extend
