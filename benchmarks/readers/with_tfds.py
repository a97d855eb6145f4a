"""TensorFlow Datasets' own `as_dataset`. In place of files it takes a folder, a split and laps."""

import os
from functools import partial
from typing import Any

import tensorflow as tf
import tensorflow_datasets as tfds
from serve import BATCH_SIZE
from tfds_workloads import WORKLOADS as _ALL
from tfds_workloads import comparable
from with_tfdata import _decode

VERSION = tfds.__version__
WORKLOADS = list(_ALL)

# Only local folders are read, so TFDS has no reason to ask Google Cloud Storage for anything.
tfds.core.utils.gcs_utils._is_gcs_disabled = True
os.environ["NO_GCE_CHECK"] = "true"

_AUTO = tf.data.AUTOTUNE
_LONGEST_EPISODE = 1000


def _whole_steps(episode: Any) -> Any:
    return {**episode, "steps": episode["steps"].batch(_LONGEST_EPISODE).get_single_element()}


def _decoded_frames(episode: Any) -> Any:
    seen = episode["steps"]["observation"]
    decode = partial(tf.io.decode_image, channels=3, expand_animations=False)
    seen["image"] = tf.map_fn(decode, seen["image"], fn_output_signature=tf.uint8)
    return episode


def _dataset(workload: str, place: list[Any], skips: bool, threads: Any) -> Any:
    """With `skips`, TFDS leaves the images to a `map`, as its guides advise for speed."""
    folder, split, laps = place
    kind = _ALL[workload]
    decoders = {"steps" if kind.episodes else "image": tfds.decode.SkipDecoding()}
    dataset = tfds.builder_from_directory(folder).as_dataset(
        split,
        decoders=decoders if skips else None,
        read_config=tfds.ReadConfig(num_parallel_calls_for_decode=threads),
    )
    if kind.episodes:
        dataset = dataset.map(_decoded_frames if skips else _whole_steps, _AUTO)
    elif skips:
        dataset = dataset.map(partial(_decode, "crop224"), _AUTO)
    dataset = dataset.repeat(laps)
    return (dataset.batch(BATCH_SIZE) if kind.batched else dataset).prefetch(_AUTO)


def _pass(workload: str, dataset: Any) -> Any:
    for item in dataset:
        yield item["id"].shape[0] if _ALL[workload].batched else 1, item


def variants(workload: str, place: list[Any]) -> dict[str, Any]:
    kind = _ALL[workload]
    settings = {"autotuned": (kind.crops, _AUTO), "decoding in 4 calls": (kind.crops, 4)}
    if kind.episodes:
        settings["frames decoded in a map"] = (True, _AUTO)
    return {
        name: partial(_pass, workload, _dataset(workload, place, *each))
        for name, each in settings.items()
    }


def values(workload: str, item: Any) -> Any:
    return comparable(workload, item, lambda image: image.numpy())
