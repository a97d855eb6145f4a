"""What the three readers share."""

import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterDataPipe
from torch.utils.data.datapipes.iter import IterableWrapper

from uringpipe import arguments
from uringpipe.features import Feature
from uringpipe.loader.delivery import Delivery
from uringpipe.loader.pass_iterator import PassIterator
from uringpipe.pipes.example_pipe import ExamplePipe
from uringpipe.sources.tfrecord.source import TFRecordSource


class Reader(IterDataPipe[dict[str, Any]]):
    def __init__(
        self,
        datapipe: Iterable[Any],
        features: Mapping[str, Feature] | None,
        channel_size: int,
        length: int,
        **options: Any,
    ) -> None:
        if not isinstance(datapipe, IterDataPipe):
            paths = [datapipe] if isinstance(datapipe, str | os.PathLike) else list(datapipe)
            datapipe = IterableWrapper(paths)
        records = arguments.integer("channel_size", channel_size, 1)
        self._length = arguments.integer("length", length, -1)
        self._pipe = ExamplePipe(datapipe, features, **options)
        source = self._pipe.producer.source
        assert isinstance(source, TFRecordSource)
        source.channel_records = records

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self._pipe)

    def __len__(self) -> int:
        if self._length == -1:
            raise TypeError(f"{type(self).__name__} has no length unless `length` is given")
        return self._length


def _as_tensors(value: Any) -> Any:
    if isinstance(value, bytes):
        return torch.from_numpy(np.frombuffer(value, np.uint8).copy())
    return list(map(_as_tensors, value)) if isinstance(value, list) else value


class ParsedReader(Reader):
    def __init__(
        self,
        datapipe: Iterable[Any],
        keys: Sequence[str],
        use_cycle: bool,
        channel_size: int,
        length: int,
        **options: Any,
    ) -> None:
        if isinstance(keys, str):
            raise TypeError(f"keys must be a list of names, not {keys!r}")
        super().__init__(datapipe, dict.fromkeys(keys), channel_size, length, **options)
        self._use_cycle = use_cycle

    def __iter__(self) -> Iterator[dict[str, Any]]:
        records = self._cycle() if self._use_cycle else iter(self._pipe)
        delivery = Delivery()
        return PassIterator(self._deliver(records, delivery), delivery)

    def _deliver(self, records: Iterator[Any], delivery: Delivery) -> Generator[Any, None, None]:
        delivery.choose()
        yield from delivery.wrap(_parsed(record) for record in records)

    def _cycle(self) -> Iterator[dict[str, Any]]:
        found = True
        while found:
            found = False
            for record in self._pipe:
                found = True
                yield record


def _parsed(record: dict[str, Any]) -> dict[str, Any]:
    return {key: _as_tensors(value) for key, value in record.items()}
