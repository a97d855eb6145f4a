"""Looks into a column chunk's dictionary, to tell how much its rows can decode to."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from uringpipe.errors import import_extra
from uringpipe.sources.parquet.arrow import arrow
from uringpipe.sources.parquet.files import READING, is_damage

if TYPE_CHECKING:
    from pyarrow.parquet import ColumnChunkMetaData, ParquetFile

# A page header is a Thrift struct. Each field starts with a byte that holds its type in the low
# half, and in the high half how much its number exceeds the last field's.
_HEADER_BYTES = 40
_INT32 = 5
_STRUCT = 12
_DICTIONARY_FIELD = 7


def _varint(data: Iterator[int]) -> int:
    value = 0
    for position, byte in enumerate(data):
        value |= (byte & 0x7F) << 7 * position
        if byte < 0x80:
            break
    return value


def dictionary_entries(file: ParquetFile, chunk: ColumnChunkMetaData) -> int:
    """How many values the dictionary has, by its page's header; 0 if that isn't found."""
    if not 0 < (chunk.dictionary_page_offset or 0) < chunk.data_page_offset:
        return 0
    try:
        file.source.seek(chunk.dictionary_page_offset)
        data = iter(file.source.read(_HEADER_BYTES))
        number = 0
    except Exception as error:
        if not is_damage(error):
            raise
        return 0  # decoding reports damage in its place
    for byte in data:
        number += byte >> 4
        if byte & 0xF != _INT32:
            found = (number, byte & 0xF) == (_DICTIONARY_FIELD, _STRUCT)
            # The count is that struct's first field, with its sign in the lowest bit.
            return _varint(data) >> 1 if found and next(data, 0) == 1 << 4 | _INT32 else 0
        _varint(data)
    return 0


def longest_in_dictionary(file: ParquetFile, group: int, leaf: int) -> int | None:
    """The length of the longest value in a column chunk's dictionary; None if that isn't found."""
    parquet = import_extra("pyarrow.parquet", "parquet")
    pa = arrow()
    try:
        # Read in this way, the first value comes with the whole dictionary.
        other = parquet.ParquetFile(
            file.source, metadata=file.metadata, read_dictionary=[leaf], **READING
        )
        array = next(other.reader.iter_batches(1, [group], [leaf], False)).column(0)
    except Exception as error:
        if not isinstance(error, StopIteration) and not is_damage(error):
            raise
        return None  # decoding reports damage in its place
    while array.type.num_fields:
        array = array.field(0) if pa.types.is_struct(array.type) else array.values
    if not pa.types.is_dictionary(array.type):
        return None
    compute = import_extra("pyarrow.compute", "parquet")
    longest: int | None = compute.max(compute.binary_length(array.dictionary)).as_py()
    return longest
