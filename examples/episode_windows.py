"""Trains a small policy on windows of steps from three robot data sets in RLDS format.

    torchrun --standalone --nproc-per-node 2 examples/episode_windows.py run --die-after 18
    torchrun --standalone --nproc-per-node 2 examples/episode_windows.py run

The first command is killed in its second pass. The second goes on from the checkpoint, and prints
the same checksums as a run that was never interrupted. `make_batches` is the whole data job.
"""

from functools import partial
from pathlib import Path
from typing import Any

import albumentations as A
import checkpointed
import numpy as np
import torch
from generated_robots import write_robots
from torch import nn

import uringpipe as up

# Each data set's weight, and its names for the main camera and the wrist camera.
SETS = {"arm": (0.2, "image", "wrist"), "rover": (0.5, "rgb", None), "hand": (0.3, "top", "palm")}
WINDOWS = up.Windows(field="steps", offsets={"cameras": [-1, 0], "action": range(4)}, pad=True)
RECIPE = A.Compose(
    [A.RandomResizedCrop((24, 24), (0.8, 1)), A.RandomBrightnessContrast(), A.Normalize()]
)


def standardize(names: Any, bounds: torch.Tensor, episode: Any, rng: np.random.Generator) -> Any:
    """Gives every data set the same keys, actions between -1 and 1, and a goal for each step."""
    seen, actions = episode["steps"]["observation"], episode["steps"]["action"]
    main, count = seen[names[0]], len(actions)
    steps = {
        "cameras": {"main": main, "wrist": seen[names[1]] if names[1] else [b""] * count},
        "action": (2 * (actions - bounds[0]) / (bounds[1] - bounds[0]) - 1).clamp(-1, 1),
        "goal": [main[later] for later in rng.integers(np.arange(count), count)],
    }
    return {"steps": steps, "has_wrist": names[1] is not None}


def episodes(folder: Path, names: Any, **options: Any) -> Any:
    every = up.TfdsPipe(folder, "train", ["steps/action"], shard=False)
    actions = torch.cat([episode["steps"]["action"] for episode in every])
    transform = partial(standardize, names, actions.quantile(torch.tensor([0.01, 0.99]), dim=0))
    # The frames stay encoded until their window has been through the shuffle.
    frames = {f"steps/observation/{name}": up.FixedLenFeature((), bytes) for name in names if name}
    features = {**frames, "steps/action": None}
    return up.TfdsPipe(folder, "train", features, shuffle=True, transform=transform, **options)


def long_enough(episode: Any) -> Any:
    return WINDOWS(episode) if len(episode["steps"]["action"]) >= 4 else []


def make_batches(folder: Path, **options: Any) -> Any:
    sets = [episodes(folder / name, names, **options) for name, (_, *names) in SETS.items()]
    mixed = up.mix(sets, [weight for weight, *_ in SETS.values()], num_batches=None, by="items")
    image = up.ImageFeature(transform=RECIPE)
    decode = dict.fromkeys(["steps/cameras/main", "steps/cameras/wrist", "steps/goal"], image)
    return up.rebatch(mixed, 8, long_enough, shuffle=200, decode=decode, num_batches=10)


class Policy(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(5 * 3 * 24 * 24, 32), nn.Tanh(), nn.Linear(32, 4 * 2))

    def forward(self, batch: dict[str, Any]) -> torch.Tensor:
        steps, valid = batch["steps"], batch["valid"]["action"]
        frames = torch.cat([*steps["cameras"].values(), steps["goal"][:, None]], dim=1)
        actions = self.layers(frames.flatten(1)).view(-1, 4, 2)
        return nn.functional.mse_loss(actions[valid], steps["action"][valid])


if __name__ == "__main__":
    checkpointed.run(__doc__, write_robots, make_batches, Policy)
