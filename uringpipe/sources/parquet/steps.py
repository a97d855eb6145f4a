"""Chooses how many rows of a row group to decode at a time.

A footer gives encoded sizes. A dictionary, a run or a delta can stand for any amount of data, so
the steps are set by the most that the rows can decode to, and by what earlier rows did decode to.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from uringpipe.sources.parquet.dictionaries import dictionary_entries, longest_in_dictionary
from uringpipe.sources.parquet.rows import SLAB_BYTES

if TYPE_CHECKING:
    from pyarrow.parquet import ColumnChunkMetaData, ParquetFile

_STEP_BYTES = 2 * SLAB_BYTES
_WORST_STEP_BYTES = 4 * SLAB_BYTES  # if every value were as long as the longest
# Where nothing limits a row's size, steps start small and grow by this factor to this many rows.
_GROWTH = 16
_CAUTIOUS_ROWS = 256
# For fewer values, cautious steps cost less than decoding a dictionary twice.
_VALUES_WORTH_A_LOOK = 4096
# Lists of ordinary numbers grow by less than this when they are decoded.
_USUAL_GROWTH = 8
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4}


def _repeated_bytes(file: ParquetFile, group: int, leaf: int, chunk: ColumnChunkMetaData) -> int:
    """The most that a chunk of strings decodes to beyond its own size."""
    values: int = chunk.num_values
    longest: int = chunk.total_uncompressed_size
    if "DELTA_BYTE_ARRAY" in chunk.encodings:
        return values * longest
    if not any("DICTIONARY" in encoding for encoding in chunk.encodings):
        return 0
    if values * longest > _STEP_BYTES:
        # The first use of each entry is in the chunk's size already.
        values = max(values - dictionary_entries(file, chunk), 0)
    if values * longest > _STEP_BYTES and chunk.num_values > _VALUES_WORTH_A_LOOK:
        longest = longest_in_dictionary(file, group, leaf) or longest
    return values * longest


def safe_rows(
    file: ParquetFile, group: int, chunks: dict[int, ColumnChunkMetaData], added_row_bytes: int
) -> int:
    """How many of a row group's rows are known to fit in a step. That may be none."""
    rows: int = file.metadata.row_group(group).num_rows
    total = rows * added_row_bytes
    for number, chunk in chunks.items():
        leaf = file.schema.column(number)
        encoded = chunk.total_uncompressed_size
        most = chunk.num_values * (_WIDTHS.get(chunk.physical_type, 8) + max(leaf.length, 0))
        if chunk.physical_type == "BYTE_ARRAY":
            most += encoded + _repeated_bytes(file, group, number, chunk)
        if leaf.max_repetition_level and most > max(4 * _STEP_BYTES, _USUAL_GROWTH * encoded):
            return 0  # a few neighbouring lists could hold all of it
        total += most
    return _WORST_STEP_BYTES * rows // max(total, 1)


class Steps:
    """Steps are whole batches, so that no batch has to be copied together from two of them."""

    def __init__(self, safe: int, batch_rows: int) -> None:
        self._safe = safe
        self._batch_rows = batch_rows
        self._rows = safe

    @property
    def rows(self) -> int:
        return max(self._rows - self._rows % self._batch_rows, self._batch_rows)

    def note(self, rows: int, size: int) -> None:
        """The last step's rows decoded to this many bytes."""
        cautious = min(_CAUTIOUS_ROWS, _GROWTH * self.rows)
        self._rows = min(max(self._safe, cautious), _STEP_BYTES * rows // max(size, 1))
