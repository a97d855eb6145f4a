"""tf.data on tables: it parses whole batches, and hashes all their strings in one operation."""

from functools import partial
from typing import Any

import tensorflow as tf
from serve import CORES
from table_workloads import (
    BATCH_SIZES,
    BUCKETS,
    CLICK_FLOATS,
    CLICK_STRINGS,
    WIDE_FLOATS,
    WIDE_LISTS,
    by_record,
)

VERSION = tf.__version__
WORKLOADS = list(BATCH_SIZES)

_FLOAT = tf.io.FixedLenFeature((), tf.float32, 0.0)


def _clicks(payloads: Any) -> Any:
    spec = {"label": tf.io.FixedLenFeature((), tf.int64), **dict.fromkeys(CLICK_FLOATS, _FLOAT)}
    spec |= dict.fromkeys(CLICK_STRINGS, tf.io.FixedLenFeature((), tf.string, ""))
    parsed = tf.io.parse_example(payloads, spec)
    strings = tf.stack([parsed[key] for key in CLICK_STRINGS], 1)
    return {
        "label": parsed["label"],
        "floats": tf.stack([parsed[key] for key in CLICK_FLOATS], 1),
        "ids": tf.strings.to_hash_bucket_fast(strings, BUCKETS),
    }


def _wide(payloads: Any) -> Any:
    lists = tf.io.RaggedFeature(tf.int64, row_splits_dtype=tf.int64)
    spec = dict.fromkeys(WIDE_FLOATS, _FLOAT) | dict.fromkeys(WIDE_LISTS, lists)
    parsed = tf.io.parse_example(payloads, spec)
    splits = tf.stack([parsed[key].row_splits for key in WIDE_LISTS])
    return {
        "floats": tf.stack([parsed[key] for key in WIDE_FLOATS], 1),
        "values": tf.concat([parsed[key].values for key in WIDE_LISTS], 0),
        "lengths": tf.reshape(splits[:, 1:] - splits[:, :-1], [-1]),
    }


def _pass(workload: str, files: list[str], readers: int | None, calls: int | None) -> Any:
    dataset = tf.data.TFRecordDataset(files, num_parallel_reads=readers)
    dataset = dataset.batch(BATCH_SIZES[workload])
    dataset = dataset.map(_wide if workload == "wide" else _clicks, calls)
    for batch in dataset.prefetch(tf.data.AUTOTUNE):
        yield batch["floats"].shape[0], batch


def variants(workload: str, files: list[str]) -> dict[str, Any]:
    settings = {
        "one call": (None, None),
        "parallel calls": (None, tf.data.AUTOTUNE),
        "parallel reads": (CORES, tf.data.AUTOTUNE),
    }
    return {name: partial(_pass, workload, files, *each) for name, each in settings.items()}


def values(workload: str, batch: Any) -> Any:
    return by_record(batch)
