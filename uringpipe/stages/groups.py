"""Cuts a source's groups of single records to the size that they will have once decoded."""

from uringpipe.columns import nbytes
from uringpipe.stages.rows import Reading, Rows


class Groups:
    """How large a record becomes is known only afterwards, so groups start small and double."""

    def __init__(self, source: Reading, group_bytes: int) -> None:
        self._source = source
        self._group_bytes = group_bytes
        self._rest: Rows | None = None
        self._records = 1
        self._record_bytes = 1.0

    def next(self) -> Rows | None:
        group = self._rest or self._source.next()
        count = self._records
        self._rest = group.split_off(count) if group and group.count > count else None
        return group

    def weigh(self, rows: Rows) -> int:
        """The size of finished rows, which sets that of the next groups."""
        size = nbytes(rows.columns)
        if rows.count:
            # A run of large records is remembered for a while, as another may follow.
            self._record_bytes = max(size / rows.count, 0.9 * self._record_bytes, 1)
            fitting = int(self._group_bytes / self._record_bytes)
            self._records = max(1, min(fitting, max(2 * rows.count, self._records)))
        return size
