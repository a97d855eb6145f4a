"""The `tfrecord` package, which checks no CRCs."""

from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
from python_loaders import loader_variants
from serve import ALL_WORKLOADS, columns
from tfrecord.reader import tfrecord_iterator, tfrecord_loader

VERSION = version("tfrecord")
WORKLOADS = ALL_WORKLOADS

_TYPES = {"bytes": "byte", "uint8": "byte", "int": "int", "float": "float"}


def _read(workload: str, files: list[str]) -> Iterator[Any]:
    description = {key: _TYPES[kind] for key, (kind, _) in columns(workload).items()}
    compression = "gzip" if workload == "gzip" else None
    if workload == "tabular":  # a key in the description must be there, so it gets none
        dtypes = {"int": np.int64, "float": np.float32}
        zeros = {key: np.zeros(1, dtypes[kind]) for key, kind in description.items()}
        for path in files:
            yield from (zeros | record for record in tfrecord_loader(path, None))
        return
    for path in files:
        for record in tfrecord_loader(path, None, description, compression_type=compression):
            if workload == "arrays":
                record["image"] = np.frombuffer(record["image"], np.uint8).reshape(3, 64, 64)
            yield record


def variants(workload: str, files: list[str], shuffled: bool = False) -> dict[str, Any]:
    if workload == "raw":
        # Each view is overwritten by the next record, so this does less than making a batch.
        return {"views": lambda: ((1, view) for path in files for view in tfrecord_iterator(path))}
    return loader_variants(workload, partial(_read, workload), files, shuffled)


def values(workload: str, batch: Any) -> Any:
    return {"payload": [bytes(batch)]} if workload == "raw" else batch
