"""Trains a small language model on packed rows from a weighted mix of sources.

    torchrun --standalone --nproc-per-node 2 examples/packed_language_model.py run --die-after 18
    torchrun --standalone --nproc-per-node 2 examples/packed_language_model.py run

The first command is killed in its second pass. The second goes on from the checkpoint, and prints
the same checksums as a run that was never interrupted.
"""

from pathlib import Path
from typing import Any

import checkpointed
import numpy as np
import torch
from torch import nn

import uringpipe as up

VOCABULARY, EOS, ROW_TOKENS, WIDTH = 64, 1, 128, 32
SOURCES = {"web": (600, 0.6), "books": (40, 0.3), "code": (150, 0.1)}  # documents, and weight


def generate(folder: Path) -> None:
    """The documents of each source count upwards, in steps of that source's own size."""
    rng = np.random.default_rng(0)
    for step, (name, (documents, _)) in enumerate(SOURCES.items(), 1):
        with up.RecordWriter(folder / f"{name}.tfrecord") as writer:
            for length in rng.lognormal(3, 1, documents).astype(int) + 1:
                counted = rng.integers(VOCABULARY) + step * np.arange(length)
                writer.write({"ids": 2 + counted % (VOCABULARY - 2)})


def make_batches(folder: Path, **options: Any) -> Any:
    features = {"ids": up.VarLenFeature(torch.int64)}
    pipes = [
        up.ExamplePipe(folder / f"{name}.tfrecord", features, shuffle=True, **options)
        for name in SOURCES
    ]
    documents = up.mix(pipes, [weight for _, weight in SOURCES.values()], num_batches=None)
    pack = up.Pack(ROW_TOKENS, "ids", eos=EOS)
    return up.rebatch(documents, 4, pack, shuffle=24, num_batches=10)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(ROW_TOKENS, WIDTH)
        self.project, self.predict = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, VOCABULARY)

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        ids, segments = batch["ids"], batch["segment_ids"]
        hidden = self.tokens(ids) + self.places(batch["positions"])
        # A token sees only the earlier tokens of its own document, and predicts only within it.
        visible = (segments[:, :, None] == segments[:, None, :]).tril()
        query, key, value = self.project(hidden).chunk(3, -1)
        hidden = hidden + nn.functional.scaled_dot_product_attention(query, key, value, visible)
        goes_on = (segments[:, 1:] == segments[:, :-1]) & (segments[:, 1:] > 0)
        logits = self.predict(hidden[:, :-1])
        return nn.functional.cross_entropy(logits[goes_on], ids[:, 1:][goes_on])


if __name__ == "__main__":
    checkpointed.run(__doc__, generate, make_batches, Model)
