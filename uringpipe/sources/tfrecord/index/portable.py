"""The portable index: one file for a data set, which holds wherever the two are copied.

docs/formats.md describes its format.
"""

import os
import struct
import warnings
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import numpy as np

from uringpipe.arrays import Ints, offsets_of
from uringpipe.engine.framing import Framing
from uringpipe.engine.library import CODECS, COMPRESSIONS, PLAIN
from uringpipe.errors import CorruptRecordError, printable
from uringpipe.sources.tfrecord.index.scan import Scanned, Scanner, Summary
from uringpipe.storage.identity import ends_of, namesakes, spread
from uringpipe.storage.network import urls
from uringpipe.storage.paths import has_url, is_url
from uringpipe.storage.snapshot import Snapshot
from uringpipe.storage.store import Span, Store

NAME = "uringpipe.index"
VERSION = 1

_MAGICS = {Framing.TFRECORD: b"UPPORTIX", Framing.TAR: b"UPTARIDX"}
_FRAMINGS = {magic: framing for framing, magic in _MAGICS.items()}
_HEADER = struct.Struct("<8sIIQQQ")  # magic, version, files, and the table's place, size and CRC
_CHECKED_FILES = 8
_MERGED_BYTES = 1 << 20
_ROUND_BYTES = 32 << 20
_SHARED_NAME = "only its query tells it from another of the files"
_REMEDY = "make it again with `uringpipe index FILES --portable`"


class Row(NamedTuple):
    """What the table says of one data file."""

    size: int
    ends_crc: int
    codec: int
    records: int
    damaged: int
    block_bytes: int  # its block holds the offsets
    block_crc: int

    @property
    def summary(self) -> Summary:
        return Summary(self.codec, self.records, self.damaged)

    @property
    def is_plausible(self) -> bool:
        most_records = max(self.size, 1)  # a tar shard of no bytes is one damaged record
        fits = self.codec in COMPRESSIONS or (self.codec == PLAIN and self.records <= most_records)
        return fits and min(self) >= 0


def is_portable(store: Store, path: str) -> bool:
    return store.read(path, 0, 8) in _FRAMINGS


def _identity(size: int, table_crc: int) -> str:
    return f"portable {size} {table_crc}"


def identity_at(store: Store, path: str) -> str:
    """The `identity` that opening it would give, from its header alone."""
    header = store.read(path, 0, _HEADER.size).ljust(_HEADER.size, b"\0")
    return _identity(store.status(path).size, _HEADER.unpack(header)[-1])


def _common_folder(paths: list[str]) -> str:
    return os.path.commonprefix(paths).rpartition("/")[0] + "/"  # noqa: RUF071 (URLs too)


def _plain_names(paths: list[str]) -> list[str]:
    return [urls.plain_name(path) if is_url(path) else os.path.normpath(path) for path in paths]


def names_of(paths: list[str]) -> list[str]:
    """Each file's name within the folder that holds them all."""
    for url in namesakes(paths)[:1]:
        raise ValueError(f"{printable(url)}: {_SHARED_NAME}, so a portable index can't name it")
    plain = _plain_names(paths)
    folder = _common_folder(plain)
    return [name.removeprefix(folder) for name in plain]


def place_beside(paths: list[str]) -> str | None:
    """Where these files' index is looked for. None if they share no folder."""
    if not has_url(paths):
        one_in_each = {path.rpartition("/")[0]: path for path in paths}.values()
        return _common_folder(list(map(os.path.normpath, one_in_each))) + NAME
    first = urls.Url.of(paths[0])
    parts = list(map(urls.Url.of, paths))
    if any(part.server != first.server for part in parts):
        return None
    return first.at(_common_folder([part.main for part in parts]) + NAME)


def ends_crcs(snapshot: Snapshot, files: Sequence[int]) -> list[int]:
    paths = [snapshot.paths[file] for file in files]
    sizes = snapshot.sizes[list(files)].tolist()
    return list(map(zlib.crc32, ends_of(snapshot.store, paths, sizes)))


def encode_block(offsets: Ints) -> bytes:
    """The steps between offsets, with all first bytes first: most of those planes are constant."""
    steps = np.diff(offsets, prepend=0).astype("<u8")
    return zlib.compress(steps.view(np.uint8).reshape(-1, 8).T.tobytes()) if len(steps) else b""


def write(file: BinaryIO, framing: Framing, entries: Iterable[tuple[str, Row, bytes]]) -> None:
    """Each entry is a file's name, row and block. The row's last two fields are set here."""
    names, rows = [], []
    file.write(bytes(_HEADER.size))
    for name, row, block in entries:
        names.append(os.fsencode(name))
        rows.append(row._replace(block_bytes=len(block), block_crc=zlib.crc32(block)))
        file.write(block)
    table = zlib.compress(np.array(rows, "<i8").tobytes() + b"\0".join(names))
    header = _HEADER.pack(
        _MAGICS[framing], VERSION, len(rows), file.tell(), len(table), zlib.crc32(table)
    )
    file.write(table)
    file.seek(0)
    file.write(header)


class PortableIndex:
    """Opening it reads its header and table. Blocks are read as they are asked for."""

    def __init__(self, store: Store, path: str) -> None:
        self._store = store
        self.path = path
        size = store.status(path).size
        header = store.read(path, 0, _HEADER.size)
        if len(header) < _HEADER.size or header[:8] not in _FRAMINGS:
            raise self._damage()
        magic, version, count, start, table_bytes, crc = _HEADER.unpack(header)
        self.framing = _FRAMINGS[magic]
        if version != VERSION:
            raise CorruptRecordError(
                f"the index {printable(path)} has version {version}, and this release of uringpipe "
                f"reads version {VERSION}: upgrade uringpipe, or {_REMEDY}"
            )
        table = store.read(path, start, table_bytes) if start + table_bytes == size else b""
        self.identity = _identity(size, crc)
        self.rows: list[Row] = []
        self.names: list[str] = []
        with suppress(zlib.error, ValueError):
            plain = zlib.decompress(table) if zlib.crc32(table) == crc else b""
            numbers = np.frombuffer(plain, "<i8", count * len(Row._fields))
            self.rows = [Row(*row) for row in numbers.reshape(count, -1).tolist()]
            self.names = os.fsdecode(plain[numbers.nbytes :]).split("\0")
        self._starts = _HEADER.size + offsets_of([row.block_bytes for row in self.rows])
        is_whole = 0 < count == len(self.names) and self._starts[-1] == start
        if not is_whole or not all(row.is_plausible for row in self.rows):
            raise self._damage()

    def _damage(self) -> CorruptRecordError:
        return CorruptRecordError(f"the index {printable(self.path)} is damaged: {_REMEDY}")

    def rows_for(self, paths: list[str]) -> list[int | None]:
        """For each file, the row with the longest name that its path ends with."""
        numbers = {name: number for number, name in enumerate(self.names)}
        depths = sorted({name.count("/") + 1 for name in self.names}, reverse=True)
        endings = (("/".join(p.split("/")[-n:]) for n in depths) for p in _plain_names(paths))
        return [next((numbers[end] for end in ends if end in numbers), None) for ends in endings]

    def _rounds(self, numbers: list[int]) -> Iterator[list[list[int]]]:
        """Rows whose blocks are read at one time, in groups that each take one request."""
        groups: list[list[int]] = []
        starts = self._starts
        total = 0
        for number in sorted(set(numbers)):
            follows = groups and groups[-1][-1] == number - 1
            if follows and starts[number + 1] - starts[groups[-1][0]] <= _MERGED_BYTES:
                groups[-1].append(number)
            else:
                groups.append([number])
            if (total := total + self.rows[number].block_bytes) >= _ROUND_BYTES:
                yield groups
                groups = []
                total = 0
        yield groups

    def blocks(self, numbers: list[int]) -> Iterator[tuple[int, bytes]]:
        starts = self._starts.tolist()
        for groups in self._rounds(numbers):
            spans = [
                Span(self.path, starts[g[0]], starts[g[-1] + 1] - starts[g[0]]) for g in groups
            ]
            for group, span, data in zip(groups, spans, self._store.read_all(spans), strict=True):
                for number in group:
                    block = data[starts[number] - span.start : starts[number + 1] - span.start]
                    if zlib.crc32(block) != self.rows[number].block_crc:
                        raise self._damage()
                    yield number, block

    def decode(self, number: int, block: bytes) -> Scanned:
        row = self.rows[number]
        count = row.records if row.codec == PLAIN else 0
        with suppress(zlib.error, ValueError):
            planes = zlib.decompressobj().decompress(block, 8 * count + 1)
            steps = np.frombuffer(planes, np.uint8).reshape(8, count).T.copy().view("<i8").ravel()
            offsets = np.cumsum(steps)
            is_rising = not steps[:1].any() and (steps[1:] > 0).all() and (offsets >= 0).all()
            if is_rising and (offsets < max(row.size, 1)).all():
                return Scanned(row.summary, offsets)
        raise self._damage()


class Matched:
    """A portable index, and the row that it has for each of some files of a snapshot."""

    def __init__(self, index: PortableIndex, rows: dict[int, int]) -> None:
        self.index = index
        self.rows = rows

    def summary(self, file: int) -> Summary:
        return self.index.rows[self.rows[file]].summary

    def read(self, files: list[int]) -> Iterator[tuple[int, Scanned]]:
        files_of: dict[int, list[int]] = {}
        for file in files:
            files_of.setdefault(self.rows[file], []).append(file)
        for number, block in self.index.blocks(list(files_of)):
            scanned = self.index.decode(number, block)
            yield from ((file, scanned) for file in files_of[number])


def _stale(index: PortableIndex, path: str, cause: str) -> CorruptRecordError:
    return CorruptRecordError(
        f"the index {printable(index.path)} doesn't match {printable(path)}: {cause}. The index "
        f"is stale, or for other files: {_REMEDY}"
    )


def _match(
    index: PortableIndex, snapshot: Snapshot, files: list[int], compression: str | None
) -> tuple[Matched, dict[int, str]]:
    """The files that it fits, and why it doesn't fit the others."""
    rows = {}
    causes = {}
    alike = set(namesakes(snapshot.paths))
    for file, number in zip(files, index.rows_for([snapshot.paths[f] for f in files]), strict=True):
        if number is None:
            causes[file] = ""
        elif snapshot.paths[file] in alike:
            causes[file] = _SHARED_NAME
        elif (row := index.rows[number]).size != snapshot.sizes[file]:
            causes[file] = (
                f"it is for {row.size:,} bytes, and the file has {snapshot.sizes[file]:,}"
            )
        elif compression != "auto" and row.records and row.codec != CODECS[compression]:
            causes[file] = f"it found another compression than {compression!r}"
        else:
            rows[file] = number
    checked = spread(list(rows), _CHECKED_FILES)
    for file, crc in zip(checked, ends_crcs(snapshot, checked), strict=True):
        if crc != index.rows[rows[file]].ends_crc:
            raise _stale(index, snapshot.paths[file], "the file starts or ends with other bytes")
    return Matched(index, rows), causes


def open_named(path: str, snapshot: Snapshot, scanner: Scanner) -> Matched:
    """It must fit every file."""
    index = PortableIndex(snapshot.store, path)
    if index.framing is not scanner.framing:
        raise ValueError(
            f"the index {printable(path)} is for {index.framing.noun}s, and this pipe reads "
            f"{scanner.framing.noun}s"
        )
    files = list(range(len(snapshot.paths)))
    matched, causes = _match(index, snapshot, files, scanner.compression)
    for file, cause in causes.items():
        raise _stale(index, snapshot.paths[file], cause or "it has no file of that name")
    return matched


def find_beside(snapshot: Snapshot, files: list[int], scanner: Scanner) -> Matched | None:
    """For as many of these files as it fits. One that is there and wrong is warned of."""
    if (path := place_beside(snapshot.paths)) is None:
        return None
    try:
        index = PortableIndex(snapshot.store, path)
        if index.framing is not scanner.framing:
            return None
        matched, causes = _match(index, snapshot, files, scanner.compression)
    except (FileNotFoundError, PermissionError, IsADirectoryError):
        return None
    except CorruptRecordError as error:
        warnings.warn(f"Scanning the files instead, as {error}.", stacklevel=2)
        return None
    for file, cause in [(file, cause) for file, cause in causes.items() if cause][:1]:
        stale = _stale(index, snapshot.paths[file], cause)
        warnings.warn(f"Scanning the files that have changed, as {stale}.", stacklevel=2)
    return matched


def fits_all(snapshot: Snapshot, scanner: Scanner) -> bool:
    """Whether an index beside these files fits them all."""
    files = list(range(len(snapshot.paths)))
    found = find_beside(snapshot, files, scanner)
    return found is not None and len(found.rows) == len(files)
