"""Generates the folders on which TfdsPipe is compared with TFDS, once."""

import io
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import data
import numpy as np
from PIL import Image

import uringpipe as up

_SHARDS = 8


def _node(name: str, field: str, **content: Any) -> dict[str, Any]:
    return {"pythonClassName": f"tensorflow_datasets.core.features.{name}", field: content}


def _dict(**features: Any) -> dict[str, Any]:
    return _node("features_dict.FeaturesDict", "featuresDict", features=features)


def _tensor(dtype: str, *shape: int) -> dict[str, Any]:
    return _node("tensor_feature.Tensor", "tensor", dtype=dtype, shape={"dimensions": shape})


def _image(side: int) -> dict[str, Any]:
    return _node(
        "image_feature.Image", "image", dtype="uint8", shape={"dimensions": [side, side, 3]}
    )


def _labelled(side: int) -> dict[str, Any]:
    label = _node("class_label_feature.ClassLabel", "classLabel", numClasses=1000)
    return _dict(id=_tensor("int64"), image=_image(side), label=label)


def _episodes(side: int) -> dict[str, Any]:
    step = _dict(
        observation=_dict(image=_image(side), state=_tensor("float32", 7)),
        action=_tensor("float32", 7),
        reward=_tensor("float32"),
        is_last=_tensor("bool"),
        language_instruction=_node("text_feature.Text", "text"),
    )
    steps = _node("dataset_feature.Dataset", "sequence", feature=step, length=-1)
    return _dict(id=_tensor("int64"), steps=steps)


def _photograph(rng: np.random.Generator) -> bytes:
    encoded: bytes = data.SETS["images"][0](rng)["image"]
    return encoded


def _frame(rng: np.random.Generator, side: int, format: str) -> bytes:
    """At quality 95 with subsampled colour, as TensorFlow encodes a JPEG."""
    encoded = io.BytesIO()
    photograph = Image.open(io.BytesIO(_photograph(rng)))
    photograph.resize((side, side)).save(encoded, format, quality=95)
    return encoded.getvalue()


def _picture(rng: np.random.Generator, images: list[bytes]) -> dict[str, Any]:
    return {"image": images[rng.integers(len(images))], "label": rng.integers(1000)}


def _episode(rng: np.random.Generator, images: list[bytes]) -> dict[str, Any]:
    count = int(rng.integers(20, 61))
    return {
        "steps/observation/image": [images[i] for i in rng.integers(len(images), size=count)],
        "steps/observation/state": rng.random(7 * count),
        "steps/action": rng.random(7 * count),
        "steps/reward": rng.random(count),
        "steps/is_last": np.arange(count) == count - 1,
        "steps/language_instruction": [b"put the spoon into the pot"] * count,
    }


_Encoder = Callable[[np.random.Generator], bytes]

# For each: its features, what makes an image and a record, and the records in a shard.
_SETS: dict[str, tuple[dict[str, Any], _Encoder, Callable[..., dict[str, Any]], int]] = {
    "thumbnails_png": (_labelled(32), partial(_frame, side=32, format="PNG"), _picture, 6250),
    "photographs_jpeg": (_labelled(-1), _photograph, _picture, 512),
    "episodes_png": (_episodes(128), partial(_frame, side=128, format="PNG"), _episode, 32),
    "episodes_jpeg": (_episodes(256), partial(_frame, side=256, format="JPEG"), _episode, 32),
}


def folder(name: str) -> str:
    features, encode, make, count = _SETS[name]

    def write(place: Path) -> None:
        rng = np.random.default_rng(0)
        images = [encode(rng) for _ in range(61)]
        for shard in range(_SHARDS):
            path = place / f"{name}-train.tfrecord-{shard:05}-of-{_SHARDS:05}"
            with up.RecordWriter(path) as writer:
                for number in range(shard * count, (shard + 1) * count):
                    writer.write({"id": number, **make(rng, images)})
        splits = [{"name": "train", "shardLengths": [str(count)] * _SHARDS}]
        info = {"name": name, "version": "1.0.0", "fileFormat": "tfrecord", "splits": splits}
        (place / "dataset_info.json").write_text(json.dumps(info))
        (place / "features.json").write_text(json.dumps(features))

    return str(data._once(f"tfds-{name}", write))
