"""uringpipe, with default options."""

from collections import deque
from importlib.metadata import version
from typing import Any

import torch
from serve import ALL_WORKLOADS, BATCH_SIZE, DECODED, columns, default
from torch.utils.data import DataLoader

import uringpipe as up

VERSION = version("uringpipe")
WORKLOADS = [*ALL_WORKLOADS, *DECODED]

_DTYPES: dict[str, Any] = {"bytes": bytes, "int": torch.int64, "float": torch.float32}
_IMAGES = {
    "resize112": up.ImageFeature((112, 112), antialias=False),
    "crop224": up.ImageFeature((224, 224), crop="random_resized", flip=True, antialias=False),
    "validation": up.ImageFeature((224, 224), resize=256, crop="center", antialias=True),
}


def make_pipe(workload: str, files: list[str], **options: Any) -> Any:
    options = {"batch_size": None if workload == "single" else BATCH_SIZE, **options}
    if workload == "raw":
        return up.RecordPipe(files, **options)
    features: dict[str, Any] = {
        key: up.RawFeature(shape, torch.uint8)
        if kind == "uint8"
        else up.FixedLenFeature(shape, _DTYPES[kind], default(workload))
        for key, (kind, shape) in columns(workload).items()
    }
    if workload in _IMAGES:
        features["image"] = _IMAGES[workload]
    return up.ExamplePipe(files, features, **options)


def counted(workload: str, batches: Any) -> Any:
    if workload == "single":
        return ((1, record) for record in batches)
    key = next(iter(columns(workload)))
    return ((len(batch if workload == "raw" else batch[key]), batch) for batch in batches)


def _touched(workload: str, batches: Any) -> Any:
    """Makes a `bytes` of each value that would otherwise stay in its column."""
    for count, batch in counted(workload, batches):
        deque(batch if workload == "raw" else batch["image"], maxlen=0)
        yield count, batch


def variants(workload: str, files: list[str], shuffled: bool = False) -> dict[str, Any]:
    def pipe(**options: Any) -> Any:
        return make_pipe(workload, files, shuffle=shuffled, **options)

    def loader() -> Any:
        return DataLoader(pipe(batch_size=None), BATCH_SIZE, num_workers=2)

    made = _touched if workload in ("raw", "images") else counted
    return {
        "pipe": lambda: made(workload, pipe()),
        "untouched": lambda: counted(workload, pipe()),
        "loader": lambda: made(workload, loader()),
    }


def values(workload: str, batch: Any) -> Any:
    if workload == "single":
        return {key: [value] for key, value in batch.items()}
    return {"payload": batch} if workload == "raw" else batch
