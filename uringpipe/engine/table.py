"""Turns the native list of every feature in a batch into a dict for each record."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch

from uringpipe.engine.batch import Batch, new_holder, take
from uringpipe.engine.framing import Framing
from uringpipe.engine.library import ffi, lib
from uringpipe.engine.pool import BufferPool
from uringpipe.engine.schema import Schema
from uringpipe.errors import ParseError

NOT_AN_EXAMPLE = (
    "it is not a tf.Example or SequenceExample; ProtoPipe reads other protobufs, given their "
    "class, and RecordPipe reads payloads as they are"
)

_FLOAT, _INT64 = lib.UP_KIND_FLOAT, lib.UP_KIND_INT64
_STEPS, _END = lib.UP_TOKEN_STEPS, lib.UP_TOKEN_END


class FeatureList(list[Any]):
    """A feature list, while it still has to be told from a list of bytes."""


class _TokenReader:
    def __init__(self, batch: Batch) -> None:
        native = batch.native
        tokens = np.frombuffer(take(native.table.lists), np.int64).reshape(-1, 2)
        self.tokens: Iterator[list[int]] = iter(tokens.tolist())
        self.spans = iter(batch.take_bytes(native.table))
        self.numbers: dict[int, Any] = {
            _INT64: np.frombuffer(take(native.table_ints), np.int64),
            _FLOAT: np.frombuffer(take(native.table_floats), np.float32),
        }
        self.taken = dict.fromkeys(self.numbers, 0)

    def read_list(self) -> Any:
        kind, count = next(self.tokens)
        if kind not in self.numbers:
            return [next(self.spans) for _ in range(count)]
        start = self.taken[kind]
        self.taken[kind] = end = start + count
        return torch.from_numpy(self.numbers[kind][start:end].copy())

    def read_record(self) -> dict[str, Any] | ParseError:
        record: dict[str, Any] = {}
        problem = None
        for token, count in self.tokens:
            if token == _END:
                break
            try:
                key = str(next(self.spans), "utf-8")
            except UnicodeDecodeError:
                key = ""
                problem = NOT_AN_EXAMPLE
            if token == _STEPS:
                value = FeatureList(self.read_list() for _ in range(count))
            else:
                value = self.read_list()
            if key in record and isinstance(record[key], FeatureList) != isinstance(
                value, FeatureList
            ):
                problem = problem or (
                    f"key {key!r} is both in the context and among the feature lists; "
                    "name each with a spec and key="
                )
            record[key] = value
        return ParseError(problem) if problem else record


def take_samples(batch: Batch) -> list[dict[str, Any]]:
    """Each row's name, and its members by suffix, from the table of a batch of tar samples."""
    table = batch.native.table
    spans = iter(batch.take_bytes(table))
    samples = []
    for count in np.frombuffer(take(table.lists), np.int64).tolist():
        sample: dict[str, Any] = {"__key__": next(spans).decode(errors="surrogateescape")}
        for suffix in islice(spans, count):
            sample[suffix.lower().decode(errors="surrogateescape")] = next(spans)
        samples.append(sample)
    return samples


def as_features(sample: dict[str, Any]) -> dict[str, Any]:
    """A tar sample as if it were an Example, in which each key has one bytes value."""
    name = sample["__key__"].encode(errors="surrogateescape")
    return {key: [value] for key, value in (sample | {"__key__": name}).items()}


def take_table(
    batch: Batch, framing: Framing = Framing.TFRECORD
) -> list[dict[str, Any] | ParseError]:
    """Each row's features, or what is wrong with them."""
    if framing is Framing.TAR:
        return [as_features(sample) for sample in take_samples(batch)]
    tokens = _TokenReader(batch)
    return [tokens.read_record() for _ in range(batch.rows)]


def parse_one(payload: bytes, framing: Framing = Framing.TFRECORD) -> dict[str, Any] | None:
    """Every feature of one payload, or None if it is no Example or sound sample."""
    schema = Schema([], table=True, framing=framing)
    pool = BufferPool(0)
    data = ffi.from_buffer("uint8_t[]", payload)
    holder = new_holder()
    holder[0] = lib.up_batch_parse_one(pool.handle, schema.native, data, len(payload))
    if not holder[0]:
        raise MemoryError
    rows = take_table(Batch(holder), framing)
    return rows[0] if rows and isinstance(rows[0], dict) else None
