"""dareblopy, which needs Python 3.8."""

from __future__ import annotations

from functools import partial
from importlib.metadata import version
from typing import Any

import dareblopy as db
from serve import BATCH_SIZE, CORES, SHUFFLE_RECORDS, columns

VERSION = version("dareblopy")
# On "gzip" it corrupts its heap and aborts. On "tabular" it aborts too, as it has no defaults.
WORKLOADS = ["raw", "images", "arrays", "tokens", "single"]

_DTYPES = {"bytes": db.string, "uint8": db.uint8, "int": db.int64, "float": db.float32}


def _pass(workload: str, files: list[str], threads: int, shuffled: bool) -> Any:
    features = {
        key: db.FixedLenFeature(list(shape), _DTYPES[kind])
        for key, (kind, shape) in columns(workload).items()
    }
    size = 1 if workload == "single" else BATCH_SIZE
    held = SHUFFLE_RECORDS if shuffled else 1
    if workload == "raw":
        batches = db.TFRecordsDatasetIterator(files, size, buffer_size=held)
    else:
        batches = db.ParsedTFRecordsDatasetIterator(files, features, size, buffer_size=held)
    for batch in db.data_loader(batches, worker_count=threads) if threads else batches:
        yield len(batch if workload == "raw" else batch[0]), batch


def variants(workload: str, files: list[str], shuffled: bool = False) -> dict[str, Any]:
    return {
        f"{threads} threads": partial(_pass, workload, files, threads, shuffled)
        for threads in (0, CORES)
    }


def values(workload: str, batch: Any) -> Any:
    return {"payload": batch} if workload == "raw" else dict(zip(columns(workload), batch))  # noqa: B905
