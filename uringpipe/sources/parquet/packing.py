"""Shuffles a window whose rows are too large to hold decoded.

It is an external sort that stays in memory. Rows are gathered into runs; each run is sorted by the
rows' places in the output and compressed in small blocks; and the runs are merged as the rows are
handed over. Long values that repeat are kept once. If the blocks outgrow their room even so, the
last places are given up, and the window is read again for those.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uringpipe.arrays import Ints, offsets_of
from uringpipe.errors import import_extra
from uringpipe.sources.parquet.arrow import arrow, concatenated, is_any_list, with_values
from uringpipe.sources.parquet.rows import SLAB_BYTES, Slab

if TYPE_CHECKING:
    from pyarrow import Array, DataType, RecordBatch, Schema

_BLOCK_BYTES = 128 << 10
_BLOCK_BYTES_FOR_A_COLUMN = 4 << 10
_LONG_VALUE_BYTES = 64
_OBJECT_BYTES = 200  # about what Python needs to keep one more block or value


def _edges(sizes: NDArray[np.uint32], most: int) -> list[int]:
    """Where to cut rows of these sizes into groups of about `most` bytes."""
    starts = offsets_of(sizes)[:-1] // most
    return [0, *(np.flatnonzero(np.diff(starts)) + 1).tolist(), len(sizes)]


def _map_bytes(array: Array, kind: DataType, change: Callable[[Array], Array]) -> Array:
    """Change the arrays that are where the plain type `kind` has bytes."""
    pa = arrow()
    if pa.types.is_large_binary(kind):
        return change(array)
    if is_any_list(kind):
        return with_values(array, _map_bytes(array.values, kind.value_type, change))
    if pa.types.is_struct(kind):
        fields = [_map_bytes(array.field(i), item.type, change) for i, item in enumerate(kind)]
        return pa.StructArray.from_arrays(fields, [item.name for item in kind])
    return array


def _narrowed(array: Array) -> Array:
    """With integers in the fewest bytes that hold them, which is much quicker than compressing."""
    pa = arrow()
    kind = array.type
    if is_any_list(kind):
        return with_values(array, _narrowed(array.values))
    if pa.types.is_struct(kind):
        return pa.StructArray.from_arrays(
            [*map(_narrowed, array.flatten())], [f.name for f in kind]
        )
    if not pa.types.is_integer(kind) or array.null_count == len(array):
        return array
    low, high = import_extra("pyarrow.compute", "parquet").min_max(array).as_py().values()
    for narrow in (np.uint8, np.int8, np.uint16, np.int16, np.int32):
        if np.iinfo(narrow).min <= low and high <= np.iinfo(narrow).max:
            return array.cast(pa.from_numpy_dtype(narrow), safe=False)
    return array


class _Dictionary:
    """Stands a number in for each long value, until its room is used up.

    Compression can't do this, as a block may be too small to hold such a value twice.
    """

    def __init__(self, room: int) -> None:
        self._room = room
        self._codes: dict[bytes, int] = {}
        self._values: list[bytes] = []
        self._schema: Schema = None

    def _code(self, value: bytes | None) -> int:
        if value is None or len(value) < _LONG_VALUE_BYTES:
            return -1
        if value not in self._codes and len(value) + _OBJECT_BYTES <= self._room:
            self._room -= len(value) + _OBJECT_BYTES
            self._codes[value] = len(self._values)
            self._values.append(value)
        return self._codes.get(value, -1)

    def _encode(self, array: Array) -> Array:
        pa = arrow()
        codes = np.full(len(array), -1, np.int32)
        if array.nbytes >= _LONG_VALUE_BYTES * len(array) > 0:
            encoded = array.dictionary_encode(null_encoding="encode")
            distinct = np.array([self._code(v) for v in encoded.dictionary.to_pylist()], np.int32)
            codes = distinct[encoded.indices.to_numpy()]
            array = array.take(pa.array(np.arange(len(array)), mask=codes >= 0))
        return pa.StructArray.from_arrays([pa.array(codes), array], ["code", "value"])

    def _decode(self, array: Array) -> Array:
        pa = arrow()
        codes = array.field(0).to_numpy()
        values = array.field(1)
        if codes.max(initial=-1) < 0:
            return values
        distinct, which = np.unique(codes, return_inverse=True)
        kept = [self._values[code] if code >= 0 else b"" for code in distinct.tolist()]
        rows = np.where(codes < 0, np.arange(len(codes)), len(codes) + which)
        return pa.concat_arrays([values, pa.array(kept, pa.large_binary())]).take(rows)

    def _map(self, batch: RecordBatch, change: Callable[[Array], Array]) -> list[Array]:
        pairs = zip(batch.columns, self._schema.types, strict=True)
        return [_map_bytes(array, kind, change) for array, kind in pairs]

    def encode(self, batch: RecordBatch) -> RecordBatch:
        self._schema = batch.schema
        return arrow().RecordBatch.from_arrays(self._map(batch, self._encode), batch.schema.names)

    def decode(self, batch: RecordBatch) -> RecordBatch:
        return arrow().RecordBatch.from_arrays(self._map(batch, self._decode), schema=self._schema)


class _Block(NamedTuple):
    places: Ints  # in ascending order
    data: bytes
    size: int  # before compression
    schema: Schema


class _Round:
    """The rows for the places from `start` to `stop`. It lowers `stop` to stay within its room."""

    def __init__(self, start: int, stop: int, room: int, dictionary: _Dictionary) -> None:
        self._start = start  # places below are counted from here
        self._count = stop - start
        self._room = room
        self._dictionary = dictionary
        self._codec = arrow().Codec("zstd", 1)
        self._files, self._numbers = np.zeros((2, self._count), np.int64)
        # A row counts as the average of the slab that it came in. A faulty one has no size.
        self._plain_sizes, self._coded_sizes = np.zeros((2, self._count), np.uint32)
        self._errors: dict[int, Exception] = {}
        self._run: list[tuple[Ints, RecordBatch]] = []
        self._blocks: list[_Block] = []
        self._run_bytes = 0
        self._block_bytes = 0
        self._schema: Schema = None

    @property
    def stop(self) -> int:
        return self._start + self._count

    def add(self, slab: Slab, places: Ints) -> None:
        wanted = np.flatnonzero((places >= self._start) & (places < self.stop))
        if not len(wanted):
            return
        slab = slab.take(wanted) if len(wanted) < len(slab) else slab
        places = places[wanted] - self._start
        self._files[places] = slab.files
        self._numbers[places] = slab.numbers
        self._errors.update((int(places[row]), error) for row, error in slab.errors.items())
        if (plain := slab.whole()) is None:
            return
        places = np.delete(places, list(slab.errors))
        coded = self._dictionary.encode(plain)
        for sizes, batch in ((self._plain_sizes, plain), (self._coded_sizes, coded)):
            sizes[places] = min(1 + batch.nbytes // len(batch), 2**32 - 1)
        self._run.append((places, coded))
        self._run_bytes += coded.nbytes
        if self._run_bytes >= self._room // 3:
            self._pack_run()

    def _pack_run(self) -> None:
        places = np.concatenate([places for places, _ in self._run])
        run = concatenated([batch for _, batch in self._run])
        self._run = []
        self._run_bytes = 0
        self._schema = run.schema
        run = arrow().RecordBatch.from_arrays([*map(_narrowed, run.columns)], run.schema.names)
        order = np.argsort(places)
        schema = run.schema
        block_bytes = max(_BLOCK_BYTES, _BLOCK_BYTES_FOR_A_COLUMN * run.num_columns)
        for low, high in pairwise(_edges(self._coded_sizes[places[order]], block_bytes)):
            rows = order[low:high]
            data = run.take(rows).serialize()
            # Arrow's own result would keep all the room that it set aside.
            packed = self._codec.compress(data).to_pybytes()
            self._blocks.append(_Block(places[rows], packed, data.size, schema))
            self._block_bytes += len(packed) + 2 * _OBJECT_BYTES
        while self._block_bytes > self._room and self._count > 1:
            self._count = self._count * 7 // 8
            self._blocks = [block for block in self._blocks if block.places[0] < self._count]
            self._block_bytes = sum(len(block.data) + 2 * _OBJECT_BYTES for block in self._blocks)

    def _unpack(self, blocks: Iterable[_Block], low: int, high: int) -> tuple[Ints, RecordBatch]:
        """The sound rows for these places, in no order, and the place of each."""
        places = [np.zeros(0, np.int64)]
        batches = []
        for block in blocks:
            first, last = np.searchsorted(block.places, (low, high)).tolist()
            if first < last:
                data = self._codec.decompress(block.data, block.size)
                batch = arrow().ipc.read_record_batch(data, block.schema)
                whole = last - first == len(batch)
                batches.append(batch if whole else batch.take(np.arange(first, last)))
                places.append(block.places[first:last])
        if any(batch.schema != batches[0].schema for batch in batches):
            batches = list(map(self._widened, batches))
        return np.concatenate(places), concatenated(batches) if batches else None

    def _widened(self, batch: RecordBatch) -> RecordBatch:
        pairs = zip(batch.columns, self._schema.types, strict=True)
        arrays = [array.cast(kind, safe=False) for array, kind in pairs]
        return arrow().RecordBatch.from_arrays(arrays, schema=self._schema)

    def _slabs(self, blocks: Iterable[_Block], low: int, high: int) -> Iterator[Slab]:
        places, coded = self._unpack(blocks, low, high)
        order = np.argsort(places)
        places = places[order]
        edges = [low + edge for edge in _edges(self._plain_sizes[low:high], SLAB_BYTES)]
        for start, stop in pairwise(edges):
            rows = order[slice(*np.searchsorted(places, (start, stop)))]
            data = [self._dictionary.decode(self._widened(coded.take(rows)))] if len(rows) else []
            faulty = np.flatnonzero(self._plain_sizes[start:stop] == 0).tolist()
            errors = {row: self._errors[start + row] for row in faulty}
            files = self._files[start:stop].copy()
            numbers = self._numbers[start:stop].copy()
            yield Slab(data, files, numbers, errors)

    def merged(self) -> Iterator[Slab]:
        if self._run:
            self._pack_run()
        spans = np.array([block.places[[0, -1]] for block in self._blocks]).reshape(-1, 2)
        for low, high in pairwise(_edges(self._coded_sizes[: self._count], self._room // 3)):
            needed = np.flatnonzero((spans[:, 0] < high) & (spans[:, 1] >= low)).tolist()
            yield from self._slabs((self._blocks[i] for i in needed), low, high)


def packed_shuffle(
    slabs: Iterable[Slab],
    read_again: Callable[[], Iterable[Slab]],
    rows: int,
    order: Ints,
    room: int,
) -> Iterator[Slab]:
    """The rows numbered in `order`, of a window of `rows` rows. It reads all of `slabs`."""
    places = np.full(rows, -1)
    places[order] = np.arange(len(order))
    total = len(order)
    dictionary = _Dictionary(room // 2)
    del order
    start = 0
    stop = total
    while True:
        held = _Round(start, stop, room, dictionary)
        passed = 0
        for slab in slabs:
            held.add(slab, places[passed : passed + len(slab)])
            passed += len(slab)
        if start < stop:
            yield from held.merged()
        # The next round has room for about as many rows as this one had.
        stop = min(total, held.stop + (held.stop - start) * 8 // 7 + 1)
        start = held.stop
        if start == total:
            return
        del held
        slabs = read_again()
