"""uringpipe on tables, with default options."""

from functools import partial
from typing import Any

import torch
from table_workloads import (
    BATCH_SIZES,
    BUCKETS,
    CLICK_FLOATS,
    CLICK_STRINGS,
    WIDE_FLOATS,
    WIDE_LISTS,
    by_record,
)

import uringpipe as up

VERSION = up.__version__
WORKLOADS = list(BATCH_SIZES)

CLICKS: dict[str, Any] = {
    "label": up.FixedLenFeature((), torch.int64),
    "floats": up.FixedLenFeature((), torch.float32, 0.0, key=CLICK_FLOATS),
    "ids": up.IdFeature(BUCKETS, default_value="", key=CLICK_STRINGS),
}
WIDE: dict[str, Any] = {
    "floats": up.FixedLenFeature((), torch.float32, 0.0, key=WIDE_FLOATS),
    "lists": up.VarLenFeature(torch.int64, key=WIDE_LISTS),
}


def _pass(workload: str, files: list[str]) -> Any:
    features = WIDE if workload == "wide" else CLICKS
    for batch in up.ExamplePipe(files, features, batch_size=BATCH_SIZES[workload]):
        if workload == "wide":
            lists = batch.pop("lists").by_key()
            batch.update(values=lists.values, lengths=lists.lengths)
        yield len(batch["floats"]), batch


def variants(workload: str, files: list[str]) -> dict[str, Any]:
    return {"pipe": partial(_pass, workload, files)}


def values(workload: str, batch: Any) -> Any:
    return by_record(batch)
