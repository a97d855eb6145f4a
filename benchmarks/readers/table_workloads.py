"""What the readers of the table workloads share."""

from typing import Any

import numpy as np

BATCH_SIZES = {"clicks": 4096, "few clicks": 32, "wide": 32}
BUCKETS = 1_000_003

CLICK_FLOATS = [f"int-feature-{i}" for i in range(1, 14)]
CLICK_STRINGS = [f"categorical-feature-{i}" for i in range(14, 40)]
WIDE_FLOATS = [f"dense_{i}" for i in range(500)]
WIDE_LISTS = [f"sparse_{i}" for i in range(500)]


def by_record(batch: dict[str, Any]) -> dict[str, Any]:
    """Each column as a list of rows. A wide batch has its `values` and `lengths` key after key."""
    columns = {name: np.asarray(column) for name, column in batch.items()}
    if "lengths" in columns:
        rows = len(columns["floats"])
        lengths = columns["lengths"].reshape(-1, rows)
        owners = np.repeat(np.tile(np.arange(rows), len(lengths)), lengths.ravel())
        values: Any = [columns["values"][owners == row] for row in range(rows)]
        columns.update(lengths=lengths.T, values=values)
    return columns
