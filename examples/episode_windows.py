"""Trains a small policy on windows of RLDS episodes, whose frames are decoded after shuffling.

    torchrun --standalone --nproc-per-node 2 examples/episode_windows.py run --die-after 18
    torchrun --standalone --nproc-per-node 2 examples/episode_windows.py run

The first command is killed in its second pass. The second goes on from the checkpoint, and prints
the same checksums as a run that was never interrupted.
"""

import json
from pathlib import Path
from typing import Any

import checkpointed
import numpy as np
import torch
from generated import encode
from torch import nn

import uringpipe as up

EPISODES, SIDE, STEPS = 25, 32, 4


def describe(folder: Path) -> None:
    """The two files that TensorFlow Datasets writes beside its shards."""

    def feature(kind: str, **content: Any) -> dict[str, Any]:
        return {"pythonClassName": f"tensorflow_datasets.core.features.{kind}", **content}

    def fields(**features: Any) -> dict[str, Any]:
        return feature("features_dict.FeaturesDict", featuresDict={"features": features})

    image = {"dtype": "uint8", "shape": {"dimensions": [str(SIDE), str(SIDE), "3"]}}
    action = {"dtype": "float32", "encoding": "none", "shape": {"dimensions": ["2"]}}
    step = fields(
        observation=fields(image=feature("image_feature.Image", image=image)),
        action=feature("tensor_feature.Tensor", tensor=action),
    )
    steps = feature("dataset_feature.Dataset", sequence={"feature": step, "length": "-1"})
    split = {"name": "train", "shardLengths": [str(EPISODES)]}
    info = {"name": "dot", "version": "1.0.0", "fileFormat": "tfrecord", "splits": [split]}
    (folder / "features.json").write_text(json.dumps(fields(steps=steps)))
    (folder / "dataset_info.json").write_text(json.dumps(info))


def generate(folder: Path) -> None:
    """In each episode a dot heads for the centre, and the action is its next move."""
    rng = np.random.default_rng(0)
    with up.RecordWriter(folder / "dot-train.tfrecord-00000-of-00001") as writer:
        for steps in rng.integers(2, 20, EPISODES):
            offsets = rng.uniform(-12, 12, 2) * 0.85 ** np.arange(steps + 1)[:, None]
            frames = np.zeros((steps, SIDE, SIDE, 3), np.uint8)
            for frame, (y, x) in zip(frames, (offsets + SIDE / 2).astype(int), strict=False):
                frame[y - 2 : y + 2, x - 2 : x + 2] = 255
            images, actions = list(map(encode, frames)), np.diff(offsets, axis=0)
            writer.write({"steps/observation/image": images, "steps/action": actions})
    describe(folder)


def decode(window: dict[str, Any]) -> dict[str, Any]:
    steps = window["steps"]
    frames = [up.vision.decode_image(frame) for frame in steps["observation"]["image"]]
    return {"frames": torch.stack(frames), "action": steps["action"], "valid": window["valid"]}


def make_batches(folder: Path, **options: Any) -> Any:
    # The frames stay encoded until their window has been through the shuffle.
    features = {"steps/observation/image": up.FixedLenFeature((), bytes), "steps/action": None}
    episodes = up.TfdsPipe(folder, "train", features, shuffle=True, **options)
    windows = up.Windows(STEPS, field="steps", pad=True)
    return up.rebatch(episodes, 8, windows, shuffle=50, transform=decode, num_batches=10)


class Policy(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Flatten(),
            nn.Linear(STEPS * 3 * SIDE * SIDE, 32),
            nn.Tanh(),
            nn.Linear(32, STEPS * 2),
        )

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        actions, valid = self.layers(batch["frames"] / 255).view(-1, STEPS, 2), batch["valid"]
        return nn.functional.mse_loss(actions[valid], batch["action"][valid])


if __name__ == "__main__":
    checkpointed.run(__doc__, generate, make_batches, Policy)
