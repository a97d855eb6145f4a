"""Trains a small click model from gzip shards: hashed ids, multi-hot lists and sampled negatives.

    torchrun --standalone --nproc-per-node 2 examples/click_model.py run --die-after 18
    torchrun --standalone --nproc-per-node 2 examples/click_model.py run

The first command is killed in its second pass. The second goes on from the checkpoint, and prints
the same checksums as a run that was never interrupted. No Python runs for a single record.
"""

from pathlib import Path
from typing import Any

import checkpointed
import numpy as np
import torch
from torch import nn

import uringpipe as up

SHARDS, SHARD_RECORDS, ITEMS, WIDTH = 4, 2000, 50, 16
KEPT_NEGATIVES = 0.25

COUNTS = [f"count_{i}" for i in range(4)]
CATEGORIES = {"user": 1000, "item": 200, "site": 50}  # each key's hash buckets
LISTS = {"seen_items": 200, "query_words": 300}

FEATURES: dict[str, Any] = {
    "clicked": up.FixedLenFeature((), torch.bool),
    "counts": up.FixedLenFeature((), torch.float32, default_value=0.0, key=COUNTS),
    "ids": up.IdFeature(list(CATEGORIES.values()), default_value="", key=list(CATEGORIES)),
    "lists": up.VarLenFeature(up.IdFeature(list(LISTS.values())), key=list(LISTS)),
}


def impression(rng: np.random.Generator) -> dict[str, Any]:
    """A tenth of the items get most of the clicks. As in a real log, keys are left out."""
    item = int(rng.integers(ITEMS))
    optional: dict[str, Any] = {key: rng.exponential(5) for key in COUNTS}
    optional["user"] = int(rng.integers(10**12))
    optional["site"] = f"site-{rng.integers(20)}.example"
    optional["seen_items"] = [f"item-{n}" for n in rng.integers(ITEMS, size=rng.integers(8))]
    optional["query_words"] = [rng.bytes(1).hex() for _ in range(rng.integers(1, 4))]
    record = {key: value for key, value in optional.items() if rng.random() < 0.85}
    clicked = rng.random() < (0.8 if item < ITEMS // 10 else 0.03)
    return {"clicked": clicked, "item": f"item-{item}", **record}


def generate(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for shard in range(SHARDS):
        with up.RecordWriter(folder / f"clicks-{shard}.tfrecord.gz", "gzip") as writer:
            for _ in range(SHARD_RECORDS):
                writer.write(impression(rng))


def sample_negatives(batch: dict[str, Any], rng: np.random.Generator) -> dict[str, Any]:
    """Keeps every click and some of the rest, whose weight makes up for those left out."""
    drawn = torch.from_numpy(rng.random(len(batch["clicked"])) < KEPT_NEGATIVES)
    keep = batch["clicked"] | drawn
    kept = {name: column[keep] for name, column in batch.items()}
    return {**kept, "weight": torch.where(kept["clicked"], 1.0, 1 / KEPT_NEGATIVES)}


def make_batches(folder: Path, **options: Any) -> Any:
    records = up.ExamplePipe(folder, FEATURES, shuffle=True, **options)
    # How many rows a sample keeps isn't known ahead, so num_batches sets the length of a pass.
    return up.rebatch(records, 128, up.Batched(sample_negatives, size=256), num_batches=10)


def first_rows(buckets: dict[str, int]) -> torch.Tensor:
    """Where each key's ids start, in one table for all the keys."""
    return torch.tensor([0, *buckets.values()]).cumsum(0)[:-1]


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.categories = nn.Embedding(sum(CATEGORIES.values()), WIDTH)
        self.bags = nn.EmbeddingBag(sum(LISTS.values()), WIDTH, include_last_offset=True)
        inputs = len(COUNTS) + WIDTH * (len(CATEGORIES) + len(LISTS))
        self.predict = nn.Sequential(nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, batch: dict[str, Any]) -> torch.Tensor:
        rows = len(batch["clicked"])
        categories = self.categories(batch["ids"] + first_rows(CATEGORIES))
        lists = batch["lists"].by_key()
        starts = first_rows(LISTS).repeat_interleave(rows).repeat_interleave(lists.lengths)
        bags = self.bags(lists.values + starts, lists.offsets).view(len(LISTS), rows, WIDTH)
        inputs = [batch["counts"].log1p(), categories.flatten(1), *bags]
        logits = self.predict(torch.cat(inputs, 1))[:, 0]
        targets = batch["clicked"].float()
        return nn.functional.binary_cross_entropy_with_logits(logits, targets, batch["weight"])


if __name__ == "__main__":
    checkpointed.run(__doc__, generate, make_batches, Model)
