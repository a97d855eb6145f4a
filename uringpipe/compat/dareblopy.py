"""The TFRecord readers of `dareblopy`: `from uringpipe.compat import dareblopy as db`."""

import enum
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from uringpipe import arguments, features
from uringpipe.loader.pass_iterator import PassIterator
from uringpipe.pipes.example_pipe import ExamplePipe
from uringpipe.pipes.record_pipe import RecordPipe
from uringpipe.stages.executor import Executor, Limits, Line
from uringpipe.stages.stage import Call

__all__ = [
    "GZIP",
    "NONE",
    "ZLIB",
    "Compression",
    "FixedLenFeature",
    "ParsedTFRecordsDatasetIterator",
    "RecordReader",
    "TFRecordsDatasetIterator",
    "data_loader",
    "float32",
    "int64",
    "string",
    "uint8",
]


class Compression(enum.Enum):
    """Accepted and not needed: compression is told by content."""

    NONE = 0
    GZIP = 1
    ZLIB = 2


class _DataType(enum.Enum):
    uint8 = torch.uint8
    int64 = torch.int64
    float32 = torch.float32
    string = "string"


NONE, GZIP, ZLIB = Compression
uint8, int64, float32, string = _DataType


@dataclass
class FixedLenFeature:
    """`uint8` sees one bytes value as an array, and `string` gives object arrays of bytes."""

    shape: Sequence[int]
    dtype: _DataType
    default_value: Any = None

    def _spec(self) -> features.Feature:
        if not isinstance(self.dtype, _DataType):
            raise TypeError(
                f"dtype must be db.uint8, db.int64, db.float32 or db.string: {self.dtype!r}"
            )
        if self.dtype is string:
            return features.FixedLenFeature(self.shape, bytes, self.default_value)
        if self.dtype is not uint8:
            return features.FixedLenFeature(self.shape, self.dtype.value, self.default_value)
        raw = features.RawFeature(self.shape, torch.uint8)
        return raw if self.default_value is None else features.VarLenFeature(raw)

    def _to_array(self, column: Any) -> Any:
        if self.dtype is string:
            return np.array(list(column), object).reshape(len(column), *self.shape)
        if isinstance(column, torch.Tensor):
            return column.numpy()
        lengths = column.lengths.numpy()
        default = self.default_value
        if lengths.max() > 1:
            raise ValueError("a uint8 feature holds more than one bytes value")
        array = np.empty((len(column), *self.shape), np.uint8)
        array[:] = (
            np.frombuffer(default, np.uint8).reshape(self.shape)
            if isinstance(default, bytes)
            else default
        )
        array[lengths == 1] = column.values.numpy()
        return array


def _check_compression(compression: Any) -> None:
    arguments.choice("compression", compression, None, *Compression)


class _Batches:
    """One pass, which never shards."""

    def __init__(
        self, pipe: Any, buffer_size: int, seed: Any, epoch: int, compression: Any
    ) -> None:
        _check_compression(compression)
        records = arguments.integer("buffer_size", buffer_size, 1)
        pipe = pipe.replace(seed=time.time_ns() if seed is None else seed)
        pipe.set_epoch(epoch)
        pipe.producer.source.window_records = records
        self._batches = iter(pipe)

    def __iter__(self) -> Any:
        return self


_ONE_PASS: dict[str, Any] = {"shuffle": True, "shard": False, "index": False}


class TFRecordsDatasetIterator(_Batches):
    """One shuffled pass of lists of payloads. `buffer_size` counts records."""

    def __init__(
        self,
        filenames: Any,
        batch_size: int,
        buffer_size: int = 1000,
        seed: Any = None,
        epoch: int = 0,
        compression: Compression | None = None,
    ) -> None:
        pipe = RecordPipe(filenames, batch_size=batch_size, **_ONE_PASS)
        super().__init__(pipe, buffer_size, seed, epoch, compression)

    def __next__(self) -> list[bytes]:
        return list(next(self._batches))


class ParsedTFRecordsDatasetIterator(_Batches):
    """One shuffled pass of lists of arrays, in the order of `features`."""

    def __init__(
        self,
        filenames: Any,
        features: Mapping[str, FixedLenFeature],
        batch_size: int,
        buffer_size: int = 1000,
        seed: Any = None,
        epoch: int = 0,
        compression: Compression | None = None,
    ) -> None:
        self._features = dict(features)
        specs = {name: feature._spec() for name, feature in features.items()}
        pipe = ExamplePipe(filenames, specs, batch_size=batch_size, **_ONE_PASS)
        super().__init__(pipe, buffer_size, seed, epoch, compression)

    def __next__(self) -> list[Any]:
        batch = next(self._batches)
        return [feature._to_array(batch[name]) for name, feature in self._features.items()]


class RecordReader:
    """Iterates over one file's payloads."""

    def __init__(self, filename: Any, compression: Compression = NONE) -> None:
        _check_compression(compression)
        self._records = iter(RecordPipe(filename, shard=False))

    def __iter__(self) -> "RecordReader":
        return self

    def __next__(self) -> bytes:
        return bytes(next(self._records))


class _Loader(PassIterator):
    count: int | None = None

    def __len__(self) -> int:
        if self.count is None:
            raise TypeError("this data_loader has no length unless `iteration_count` is given")
        return self.count

    def __bool__(self) -> bool:
        return True


def data_loader(
    yielder: Iterable[Any],
    collator: Callable[[Any], Any] | None = None,
    iteration_count: int | None = None,
    worker_count: int = 1,
    queue_size: int = 16,
) -> Iterator[Any]:
    """The yielder's batches in order, collated ahead on threads. `iteration_count` sets `len()`."""
    threads = arguments.integer("worker_count", worker_count, 1)
    most_jobs = arguments.integer("queue_size", queue_size, 1)

    def collate(held: list[Any]) -> None:
        held[0] = collator(held[0]) if collator else held[0]

    def steps() -> Any:
        pull = partial(next, ([batch] for batch in yielder), None)
        stages = [Call("collate", collate)]
        line = Line(Executor(), pull, lambda: None, Limits(threads, most_jobs), stages)
        try:
            while held := line.next():
                yield held[0]
        finally:
            line.close()

    loader = _Loader(steps())
    loader.count = None if iteration_count is None else int(iteration_count)
    return loader
