"""`rebatch` against the pipe that feeds it or the tokenizer that it calls, and padding."""

import itertools
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import data
import numpy as np
import tables  # noqa: F401 (it adds the clicks to the data sets)
import torch
from serve import BATCH_SIZE, cpu_rate, steady_rate
from timing import against, print_table
from torch.nn.utils.rnn import pad_sequence
from with_uringpipe_tables import CLICKS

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


def _clicks(repeats: int = _REPEATS, **options: Any) -> Any:
    return up.ExamplePipe(data.shards("clicks") * repeats, CLICKS, **options)


def _keep_clicked(batch: dict[str, Any]) -> dict[str, Any]:
    is_clicked = batch["label"] == 1
    return {name: column[is_clicked] for name, column in batch.items()}


def _click_rate(batches: Any, kept: float = 1.0) -> float:
    """Of the records that were read, of which the batches hold this share."""
    return cpu_rate(((len(batch["label"]), batch) for batch in batches), _SECONDS) / kept


def _table_rows(rounds: int) -> Iterator[list[str]]:
    sample = next(iter(_clicks(batch_size=4093)))
    kept = float(sample["label"].float().mean())
    for size in (4096, 32):
        bare = partial(_click_rate, _clicks(batch_size=size))
        both = up.mix([_clicks(8), _clicks(8)], [1, 1], num_batches=None)
        filtered = up.rebatch(_clicks(), size, up.Batched(_keep_clicked))
        for call, own in (
            ("a filter that keeps half of the clicks", partial(_click_rate, filtered, kept)),
            ("a `mix` of two pipes of clicks", partial(_click_rate, up.rebatch(both, size))),
            (
                "the same with `shuffle=50_000`",
                partial(_click_rate, up.rebatch(both, size, shuffle=50_000)),
            ),
        ):
            yield against(
                f"{call}, in batches of {size:,}", own, "the bare pipe", bare, 0.5, rounds
            )


def _texts() -> list[str]:
    """Made-up words of Zipfian frequency, in documents of about C4's lengths."""
    rng = np.random.default_rng(0)
    letters = np.array(list("etaoinshrdlucmfwypvbgk"))
    words = np.array(["".join(rng.choice(letters, n)) for n in rng.integers(2, 10, 50_000)])
    lengths = rng.lognormal(np.log(220), 1, 2048).astype(int) + 1
    return [" ".join(words[rng.zipf(1.2, n) % len(words)]) for n in lengths]


def _text_row(rounds: int) -> list[str]:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    from tokenizers import ByteLevelBPETokenizer

    texts = _texts()
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(texts, vocab_size=16_000, show_progress=False)

    def write(folder: Path) -> None:
        records = (encode_example({"text": text}) for text in texts)
        data._write_shards(folder / "timed", itertools.cycle(records), len(texts), False)

    def tokenize(batch: dict[str, Any]) -> dict[str, Any]:
        return {"ids": [each.ids for each in tokenizer.encode_batch(batch["text"])]}

    def alone() -> float:
        """Both sides tokenize the same texts, once."""
        start = time.process_time()
        for first in range(0, len(texts), 1024):
            tokenize({"text": texts[first : first + 1024]})
        return len(texts) / (time.process_time() - start)

    def packed() -> float:
        start = time.process_time()
        for _ in rows:
            pass
        return len(texts) / (time.process_time() - start)

    path = data._once("texts", write) / "timed/00.tfrecord"
    source = up.ExamplePipe(path, {"text": up.FixedLenFeature((), str)})
    rows = up.rebatch(source, BATCH_ROWS, [up.Batched(tokenize), up.Pack(ROW_TOKENS, "ids", eos=0)])
    return against("text, tokenized and packed", packed, "the tokenizer alone", alone, 0.85, rounds)


def _rows_per_s(pad: Callable[[], torch.Tensor]) -> float:
    rows = 0
    start = time.process_time()
    while (seconds := time.process_time() - start) < _SECONDS / 6:
        rows += len(pad())
    return rows / seconds


def _padding_rows(rounds: int) -> Iterator[list[str]]:
    rng = np.random.default_rng(0)
    for name, count, least, most, shape, dtype in (
        ("32 audio clips", 32, 16_000, 480_000, (), torch.float32),
        ("32 rows of tokens", 32, 16, 512, (), torch.int64),
        ("32 rows of frames", 32, 100, 1500, (80,), torch.float32),
        ("4,096 short lists", 4096, 0, 10, (), torch.int64),
    ):
        lengths = rng.integers(least, most, count).tolist()
        rows = [(100 * torch.rand(length, *shape)).to(dtype) for length in lengths]
        ragged = up.Ragged(torch.cat(rows), torch.tensor([0, *lengths]).cumsum(0))
        by_torch = partial(pad_sequence, rows, batch_first=True)
        if not torch.equal(ragged.padded(), by_torch()):
            raise SystemExit(f"{name}: padded() and pad_sequence differ")
        own = partial(_rows_per_s, ragged.padded)
        other = partial(_rows_per_s, by_torch)
        yield against(f"`padded()`, {name}", own, "`pad_sequence`", other, 1, rounds)


def _in_columns(rounds: int) -> Iterator[list[str]]:
    yield from _table_rows(rounds)
    yield _text_row(rounds)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as in a DataLoader's worker
    yield from _padding_rows(rounds)
    torch.set_num_threads(threads)


def run(rounds: int) -> None:
    print_table(("Call", "Tokens/s", "Against", "Result", "Target"), _rows(rounds))
    print_table(("Call", "Records/CPU s", "Against", "Result", "Target"), _in_columns(rounds))
