"""Samples the first sound Examples or tar samples, and notes the damage that it passes."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from uringpipe.engine.framing import Framing
from uringpipe.engine.table import NOT_AN_EXAMPLE, as_features, parse_one
from uringpipe.errors import CorruptRecordError, ParseError, WrongFormatError
from uringpipe.pipes.record_pipe import RecordPipe
from uringpipe.pipes.tar_pipe import TarPipe

_OPTIONS: dict[str, Any] = {"shard": False, "index": False, "channel_bytes": 16 << 20}


@dataclass
class Damage:
    first_fault: str
    records: int = 1


class SoundRecords:
    """Iterating fills `damage`, by path. A sound record that is no Example is a ParseError."""

    def __init__(self, paths: list[str], max_records: int, framing: Framing) -> None:
        self._paths = paths
        self._max_records = max_records
        self._framing = framing
        self.damage: dict[str, Damage] = {}

    def _payloads(self, path: str) -> Iterator[Any]:
        kind = TarPipe if self._framing is Framing.TAR else RecordPipe
        delivered = 0
        try:
            for payload in kind(path, **_OPTIONS):
                delivered += 1
                yield payload
            return
        except CorruptRecordError as error:
            damage = self.damage[path] = Damage(str(error))
        pipe = kind(path, on_error="skip", **_OPTIONS)
        rest = islice(pipe, delivered, None)
        while True:
            sound = None
            with warnings.catch_warnings(), suppress(WrongFormatError):
                warnings.filterwarnings("ignore", "Skipped")
                sound = next(rest, None)
            damage.records = max(damage.records, pipe.stats().skipped)
            if sound is None:
                return
            yield sound

    def __iter__(self) -> Iterator[dict[str, Any]]:
        payloads = chain.from_iterable(map(self._payloads, self._paths))
        for payload in islice(payloads, self._max_records):
            record = as_features(payload) if self._framing is Framing.TAR else parse_one(payload)
            if record is None:
                raise ParseError(NOT_AN_EXAMPLE)
            yield record
