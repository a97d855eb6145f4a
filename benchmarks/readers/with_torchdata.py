"""torchdata 0.9's TFRecordLoader, which checks no CRCs."""

import gzip
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from typing import Any

import torch
from decoding_graph import decoded
from python_loaders import loader_variants
from serve import columns
from torchdata.datapipes.iter import FileOpener, IterableWrapper, TFRecordLoader

VERSION = version("torchdata")
WORKLOADS = ["images", "arrays", "tokens", "tabular", "gzip", "single"]

_DTYPES = {"int": torch.int64, "float": torch.float32}


def _read(workload: str, files: list[str]) -> Iterator[Any]:
    spec = {
        key: (shape, _DTYPES[kind]) if kind in _DTYPES else ((), None)
        for key, (kind, shape) in columns(workload).items()
    }
    if workload == "tabular":  # a key in the spec must be there, so it gets none
        zeros = {key: torch.zeros(1, dtype=dtype) for key, (_, dtype) in spec.items()}
        for path in files:
            with open(path, "rb") as stream:
                yield from (zeros | record for record in TFRecordLoader([(path, stream)]))
        return
    for path in files:
        with gzip.open(path) if workload == "gzip" else open(path, "rb") as file:
            for record in TFRecordLoader([(path, file)], spec):
                if workload == "arrays":
                    record["image"] = torch.frombuffer(record["image"], dtype=torch.uint8).view(
                        3, 64, 64
                    )
                yield record


def variants(workload: str, files: list[str], shuffled: bool = False) -> dict[str, Any]:
    if workload == "graph":
        opened = FileOpener(IterableWrapper(files).sharding_filter(), mode="b")
        return {"2 workers": lambda: decoded(TFRecordLoader(opened))}
    return loader_variants(workload, partial(_read, workload), files, shuffled)


def values(workload: str, batch: Any) -> Any:
    return batch
