"""Three small RLDS data sets, laid out as TensorFlow Datasets writes them."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from generated import encode

import uringpipe as up

SIDE = 32
# Each data set's cameras, its number of episodes, and their greatest length.
ROBOTS = {
    "arm": (["image", "wrist"], 25, 12),
    "rover": (["rgb"], 8, 60),
    "hand": (["top", "palm"], 1, 30),
}


def _feature(kind: str, **content: Any) -> dict[str, Any]:
    return {"pythonClassName": f"tensorflow_datasets.core.features.{kind}", **content}


def _fields(**features: Any) -> dict[str, Any]:
    return _feature("features_dict.FeaturesDict", featuresDict={"features": features})


def _describe(folder: Path, cameras: list[str], episodes: int) -> None:
    image = {"dtype": "uint8", "shape": {"dimensions": [str(SIDE), str(SIDE), "3"]}}
    action = {"dtype": "float32", "encoding": "none", "shape": {"dimensions": ["2"]}}
    step = _fields(
        observation=_fields(**dict.fromkeys(cameras, _feature("image_feature.Image", image=image))),
        action=_feature("tensor_feature.Tensor", tensor=action),
    )
    steps = _feature("dataset_feature.Dataset", sequence={"feature": step, "length": "-1"})
    split = {"name": "train", "shardLengths": [str(episodes)]}
    info = {"name": "dot", "version": "1.0.0", "fileFormat": "tfrecord", "splits": [split]}
    (folder / "features.json").write_text(json.dumps(_fields(steps=steps)))
    (folder / "dataset_info.json").write_text(json.dumps(info))


def _episode(rng: np.random.Generator, cameras: list[str], steps: int) -> dict[str, Any]:
    """A dot heads for the centre, and the action is its next move."""
    offsets = rng.uniform(-12, 12, 2) * 0.85 ** np.arange(steps + 1)[:, None]
    frames = np.zeros((steps, SIDE, SIDE, 3), np.uint8)
    for frame, (y, x) in zip(frames, (offsets + SIDE / 2).astype(int), strict=False):
        frame[y - 2 : y + 2, x - 2 : x + 2] = 255
    seen = {f"steps/observation/{name}": list(map(encode, frames)) for name in cameras}
    return {**seen, "steps/action": np.diff(offsets, axis=0)}


def write_robots(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for name, (cameras, episodes, longest) in ROBOTS.items():
        (folder / name).mkdir()
        with up.RecordWriter(folder / name / "dot-train.tfrecord-00000-of-00001") as writer:
            for steps in np.linspace(longest, 2, episodes).astype(int):
                writer.write(_episode(rng, cameras, steps))
        _describe(folder / name, cameras, episodes)
