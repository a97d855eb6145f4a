"""`Pack` and `Buckets` against the pipe that feeds them, in tokens a second."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import data
import numpy as np
import torch
from serve import BATCH_SIZE, steady_rate
from timing import against, print_table

import uringpipe as up
from uringpipe.engine.encode import encode_example

ROW_TOKENS, BATCH_ROWS = 4096, 8
BUCKETS = up.Buckets(ROW_TOKENS * BATCH_ROWS, "ids")
TARGET = 0.2

_SECONDS = 3.0
_REPEATS = 120  # of the list of files, so that no pass ends
_DISTINCT, _RECORDS_IN_SHARD = 4093, 8192


def _documents() -> list[str]:
    """Of log-normal length, with a median of an eighth of a row. Each fits a row with its eos."""

    def write(folder: Path) -> None:
        rng = np.random.default_rng(0)
        lengths = rng.lognormal(np.log(ROW_TOKENS / 8), 1, _DISTINCT).clip(1, ROW_TOKENS - 1)
        records = [encode_example({"ids": rng.integers(30_522, size=int(n))}) for n in lengths]
        data._write_shards(folder / "timed", itertools.cycle(records), _RECORDS_IN_SHARD, False)

    return sorted(map(str, (data._once("documents", write) / "timed").glob("*.tfrecord")))


def _source(files: list[str], **options: Any) -> Any:
    return up.ExamplePipe(files * _REPEATS, {"ids": up.VarLenFeature(torch.int32)}, **options)


def _batched_rate(pipe: Any) -> float:
    return steady_rate(((len(batch["ids"].values), batch) for batch in pipe), _SECONDS)


def _packed_rate(source: Any, pack: up.Pack) -> float:
    """Counts whole rows, and then takes off what a sample of them has of padding and eos."""
    rows = up.rebatch(source, BATCH_ROWS, pack)
    rate = steady_rate(((batch["ids"].numel(), batch) for batch in rows), _SECONDS)
    real = [
        (batch["segment_ids"] > 0) & (batch["ids"] != -1) for batch in itertools.islice(rows, 256)
    ]
    return rate * float(torch.cat(real).float().mean())


def _bucketed_rate(source: Any) -> float:
    batches = up.rebatch(source, None, BUCKETS)
    return steady_rate(((len(batch["ids"].values), batch) for batch in batches), _SECONDS)


def _padding(source: Any) -> float:
    lengths = [b["ids"].lengths for b in itertools.islice(up.rebatch(source, None, BUCKETS), 1000)]
    return 1 - float(sum(map(sum, lengths)) / sum(len(each) * each.max() for each in lengths))


def _row(call: str, files: list[str], rate: Callable[[Any], float], rounds: int) -> list[str]:
    own, other = partial(rate, _source(files)), _source(files, batch_size=BATCH_SIZE)
    return against(call, own, "the batching pipe", partial(_batched_rate, other), TARGET, rounds)


def _rows(rounds: int) -> Iterator[list[str]]:
    documents = _documents()
    cases = [
        ("tokens", data.shards("tokens"), True),
        *(("documents", documents, s) for s in (True, False)),
    ]
    for name, files, split in cases:
        pack = up.Pack(ROW_TOKENS, "ids", eos=-1, split=split)
        call = f"`Pack({ROW_TOKENS}, eos=...{'' if split else ', split=False'})`, `{name}`"
        yield _row(call, files, partial(_packed_rate, pack=pack), rounds)
    call = (
        f"`Buckets({BUCKETS.max_tokens})`, `documents`: {_padding(_source(documents)):.1%} padding"
    )
    yield _row(call, documents, _bucketed_rate, rounds)


def run(rounds: int) -> None:
    print_table(("Call", "Tokens/s", "Against", "Result", "Target"), _rows(rounds))
