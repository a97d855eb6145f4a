"""tf.data: batch, then parse_example, with AUTOTUNE."""

from functools import partial
from typing import Any

import tensorflow as tf
from serve import ALL_WORKLOADS, BATCH_SIZE, CORES, DECODED, SHUFFLE_RECORDS, columns, default

VERSION = tf.__version__
WORKLOADS = [*ALL_WORKLOADS, "resize112", "crop224"]

_AUTO = tf.data.AUTOTUNE
_DTYPES = {"bytes": tf.string, "uint8": tf.string, "int": tf.int64, "float": tf.float32}


def _decode(workload: str, record: Any) -> Any:
    data, side = record["image"], DECODED[workload]
    if workload == "resize112":
        image = tf.io.decode_jpeg(data, 3, ratio=2)
    else:
        begin, size, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(data),
            tf.zeros([1, 0, 4]),
            min_object_covered=0,
            area_range=(0.08, 1),
            max_attempts=10,
            use_image_if_no_bounding_boxes=True,
        )
        image = tf.io.decode_and_crop_jpeg(data, tf.concat([begin[:2], size[:2]], 0), 3)
    image = tf.cast(tf.image.resize(image, (side, side)), tf.uint8)
    return {**record, "image": tf.image.random_flip_left_right(image) if side == 224 else image}


def _dataset(
    workload: str, files: list[str], shuffled: bool, readers: Any, buffer_bytes: Any
) -> Any:
    spec = {
        key: tf.io.FixedLenFeature(
            () if kind == "uint8" else shape, _DTYPES[kind], default(workload)
        )
        for key, (kind, shape) in columns(workload).items()
    }

    def parse(payloads: Any) -> Any:
        batch = tf.io.parse_example(payloads, spec)
        if workload == "arrays":
            batch["image"] = tf.reshape(tf.io.decode_raw(batch["image"], tf.uint8), (-1, 3, 64, 64))
        return batch

    dataset = tf.data.TFRecordDataset(
        files, "GZIP" if workload == "gzip" else None, buffer_bytes, readers
    )
    if shuffled:
        dataset = dataset.shuffle(SHUFFLE_RECORDS)
    if workload in DECODED:
        dataset = dataset.map(lambda payload: _decode(workload, parse(payload)), _AUTO).batch(
            BATCH_SIZE
        )
    elif workload == "single":
        dataset = dataset.map(parse, _AUTO)
    else:
        dataset = dataset.batch(BATCH_SIZE)
        dataset = dataset if workload == "raw" else dataset.map(parse, _AUTO)
    return dataset.prefetch(_AUTO)


def _pass(workload: str, dataset: Any) -> Any:
    for batch in dataset:
        column = batch if workload == "raw" else next(iter(batch.values()))
        yield 1 if workload == "single" else column.shape[0], batch


def variants(workload: str, files: list[str], shuffled: bool = False) -> dict[str, Any]:
    settings = {
        "one reader": (None, None),
        "unbuffered": (None, 0),
        "parallel reads": (CORES, None),
    }
    return {
        name: partial(_pass, workload, _dataset(workload, files, shuffled, *each))
        for name, each in settings.items()
    }


def values(workload: str, batch: Any) -> Any:
    named = {"payload": batch} if workload == "raw" else batch
    return {
        key: [value.numpy()] if workload == "single" else value.numpy()
        for key, value in named.items()
    }
