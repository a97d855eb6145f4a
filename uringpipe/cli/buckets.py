"""Shuffles any number of records in bounded memory, through temporary files.

Each record has a random key, and the result is in the order of the keys. The first pass deals the
records into buckets by the top bits of their keys, and the second sorts each bucket in memory. So
the order depends on the keys alone, and not on how many buckets there are.
"""

import struct
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uringpipe.arrays import Ints, offsets_of
from uringpipe.columns import BytesColumn, bytes_over
from uringpipe.engine.encode import masked_crc
from uringpipe.engine.mapped import copy_values
from uringpipe.plan.keys import Words

MEMORY_BYTES = 64 << 20  # of records at a time. Sorting them takes as much again

_RECORD_OVERHEAD_BYTES = 48
_MOST_BITS = 12
_CHUNK_HEADER = struct.Struct(
    "<QQ4s"
)  # records, bytes of payloads, and the CRC of all that follows


class Keyed(NamedTuple):
    keys: Words
    lengths: Ints
    data: bytes | bytearray | memoryview  # the payloads, end to end

    @classmethod
    def of(cls, keys: Words, payloads: BytesColumn) -> "Keyed":
        lengths = payloads._ends - payloads._starts
        copy_values([payloads], data := bytearray(int(lengths.sum())), 0)
        return cls(keys, lengths, data)

    @property
    def weight(self) -> int:
        return len(self.data) + _RECORD_OVERHEAD_BYTES * len(self.keys)


def _sorted(parts: list[Keyed]) -> tuple[Words, BytesColumn]:
    """Empties the list, so that its memory is not held twice for long."""
    keys, lengths = (np.concatenate([part[field] for part in parts]) for field in (0, 1))
    data = b"".join(part.data for part in parts)
    parts.clear()
    order = np.argsort(keys, kind="stable")
    offsets = offsets_of(lengths)
    return keys[order], bytes_over(data, offsets[:-1][order], offsets[1:][order])


def _append(path: Path, chunk: Keyed) -> None:
    body = b"".join((chunk.keys.tobytes(), chunk.lengths.tobytes(), chunk.data))
    try:
        with path.open("ab") as file:
            file.write(_CHUNK_HEADER.pack(len(chunk.keys), len(chunk.data), masked_crc(body)))
            file.write(body)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def _take_chunks(path: Path) -> Iterator[Keyed]:
    with path.open("rb") as file:
        while header := file.read(_CHUNK_HEADER.size):
            count, size, crc = _CHUNK_HEADER.unpack(header.ljust(_CHUNK_HEADER.size))
            body = file.read(min(16 * count + size, path.stat().st_size))
            if masked_crc(body) != crc:
                raise OSError(f"the temporary file {path} was damaged after it was written")
            keys = np.frombuffer(body, np.uint64, count)
            lengths = np.frombuffer(body, np.int64, count, 8 * count)
            yield Keyed(keys, lengths, memoryview(body)[16 * count :])
    path.unlink()


class ShuffleBuckets:
    """Holds records whose keys agree in their top `used_bits`, in files named after `stem`."""

    def __init__(self, stem: Path, expected_bytes: int, used_bits: int = 0) -> None:
        wanted = (2 * expected_bytes // MEMORY_BYTES).bit_length()
        self._stem = stem
        self._used_bits = used_bits
        self._bits = max(1, min(wanted, _MOST_BITS, 64 - used_bits))
        self._weights, self._counts = np.zeros((2, 1 << self._bits), np.int64)

    def _path(self, bucket: int) -> Path:
        return self._stem.with_name(f"{self._stem.name}-{bucket}")

    def _deal(self, parts: list[Keyed]) -> None:
        keys, payloads = _sorted(parts)
        buckets = (keys << np.uint64(self._used_bits)) >> np.uint64(64 - self._bits)
        edges = np.searchsorted(buckets, np.arange(len(self._counts) + 1, dtype=np.uint64))
        for bucket, (start, end) in enumerate(pairwise(edges.tolist())):
            if start < end:
                _append(self._path(bucket), chunk := Keyed.of(keys[start:end], payloads[start:end]))
                self._weights[bucket] += chunk.weight
                self._counts[bucket] += end - start

    def fill(self, chunks: Iterable[Keyed]) -> int:
        """Returns how many records there are. No two may have the same key."""
        parts = []
        weight = 0
        for chunk in chunks:
            parts.append(chunk)
            if (weight := weight + chunk.weight) >= MEMORY_BYTES:
                self._deal(parts)
                weight = 0
        if parts:
            self._deal(parts)
        return int(self._counts.sum())

    def drain(self) -> Iterator[BytesColumn]:
        """The records by rising key. Each file is removed as soon as it has been read."""
        for bucket in np.flatnonzero(self._counts).tolist():
            path = self._path(bucket)
            weight = int(self._weights[bucket])
            if weight <= MEMORY_BYTES or self._counts[bucket] == 1:
                yield _sorted(list(_take_chunks(path)))[1]
            else:
                smaller = ShuffleBuckets(path, weight, self._used_bits + self._bits)
                smaller.fill(_take_chunks(path))
                yield from smaller.drain()
