"""NVIDIA DALI on the CPU. It checks no CRCs."""

from functools import partial
from typing import Any

import numpy as np
from nvidia import dali
from nvidia.dali import fn, tfrecord
from serve import BATCH_SIZE, CORES, DECODED, SHUFFLE_RECORDS, columns

VERSION = dali.__version__
# On "tabular" it gives other values than the defaults for absent keys.
WORKLOADS = ["images", "arrays", "tokens", "resize112", "crop224"]

_TYPES = {"int": (tfrecord.int64, 0), "float": (tfrecord.float32, 0.0)}


def _decode(workload: str, data: Any) -> Any:
    resize = partial(fn.resize, size=(DECODED[workload],) * 2, antialias=False)
    if workload == "resize112":
        return resize(fn.decoders.image(data))
    crop = fn.decoders.image_random_crop(data, random_area=(0.08, 1.0))
    return fn.flip(resize(crop), horizontal=fn.random.coin_flip())


def _pipeline(workload: str, files: list[str], mapped: bool, shuffled: bool) -> Any:
    features = {
        key: tfrecord.FixedLenFeature(list(shape), *_TYPES[kind])
        if kind in _TYPES
        else tfrecord.FixedLenFeature((), tfrecord.string, "")
        for key, (kind, shape) in columns(workload).items()
    }
    pipeline = dali.Pipeline(BATCH_SIZE, CORES, device_id=None)
    with pipeline:
        indexes = [f"{path}.idx" for path in files]
        record = fn.readers.tfrecord(
            path=files,
            index_path=indexes,
            features=features,
            dont_use_mmap=not mapped,
            random_shuffle=shuffled,
            initial_fill=SHUFFLE_RECORDS,
            name="reader",
        )
        if workload in DECODED:
            record["image"] = _decode(workload, record["image"])
        pipeline.set_outputs(*(record[key] for key in features))
    pipeline.build()
    return pipeline


def _pass(workload: str, files: list[str], mapped: bool, shuffled: bool) -> Any:
    """DALI starts over by itself, so it is given each file once."""
    distinct = list(dict.fromkeys(files))
    pipeline = _pipeline(workload, distinct, mapped, shuffled)
    for _ in range(pipeline.epoch_size("reader") * len(files) // len(distinct) // BATCH_SIZE):
        yield BATCH_SIZE, pipeline.run()


def variants(workload: str, files: list[str], shuffled: bool = False) -> dict[str, Any]:
    return {
        name: partial(_pass, workload, files, name == "mmap", shuffled) for name in ("mmap", "read")
    }


def values(workload: str, batch: Any) -> Any:
    named = zip(columns(workload), batch, strict=True)
    return {key: [np.array(sample) for sample in column] for key, column in named}
