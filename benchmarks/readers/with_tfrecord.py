"""The `tfrecord` package, which checks no CRCs. Images go through OpenCV and albumentations."""

from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from typing import Any

import albumentations
import cv2
import numpy as np
from python_loaders import loader_variants
from serve import ALL_WORKLOADS, columns
from tfrecord.reader import tfrecord_iterator, tfrecord_loader

VERSION = version("tfrecord")
WORKLOADS = ALL_WORKLOADS

_TYPES = {"bytes": "byte", "uint8": "byte", "int": "int", "float": "float"}
_DECODING = {
    "resize112": (cv2.IMREAD_REDUCED_COLOR_2, [albumentations.Resize(112, 112)]),
    "crop224": (
        cv2.IMREAD_COLOR,
        [albumentations.RandomResizedCrop((224, 224)), albumentations.HorizontalFlip()],
    ),
}


def _read(workload: str, files: list[str]) -> Iterator[Any]:
    cv2.setNumThreads(1)
    description = {key: _TYPES[kind] for key, (kind, _) in columns(workload).items()}
    flags, steps = _DECODING.get(workload, (0, []))
    augment = albumentations.Compose(steps)
    for path in files:
        for record in tfrecord_loader(
            path, None, description, compression_type="gzip" if workload == "gzip" else None
        ):
            if workload == "arrays":
                record["image"] = np.frombuffer(record["image"], np.uint8).reshape(3, 64, 64)
            elif steps:
                image = augment(
                    image=cv2.imdecode(np.frombuffer(record["image"], np.uint8), flags)
                )["image"]
                record["image"] = cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
            yield record


def variants(workload: str, files: list[str]) -> dict[str, Any]:
    if workload == "raw":
        # Each view is overwritten by the next record, so this does less than making a batch.
        return {"views": lambda: ((1, view) for path in files for view in tfrecord_iterator(path))}
    return loader_variants(workload, partial(_read, workload), files)


def values(workload: str, batch: Any) -> Any:
    return {"payload": [bytes(batch)]} if workload == "raw" else batch
