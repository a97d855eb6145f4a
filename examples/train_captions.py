"""Matches images with their captions, as CLIP does, on generated WebDataset shards."""

import io
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from generated import SHAPES, encode, scene
from torch import nn

import uringpipe as up

WORDS = ("a", "photo", "drawing", "of", *SHAPES)
TEXT = up.FixedLenFeature((), str, key="txt")
TRAINING = up.ImageFeature((32, 32), crop="random_resized", scale=(0.7, 1.0), key="jpg;png")
VALIDATION = up.ImageFeature((32, 32), resize=34, crop="center", key="jpg;png")


def write_shard(path: Path, samples: int, seed: int) -> None:
    """Each sample is an image and a caption, such as 00017.jpg and 00017.txt."""
    rng = np.random.default_rng(seed)
    with tarfile.open(path, "w") as shard:
        for number, label in enumerate(rng.integers(len(SHAPES), size=samples).tolist()):
            caption = f"a {rng.choice(['photo', 'drawing'])} of a {SHAPES[label]}"
            members = {"jpg": encode(scene(rng, (64, 64), [label])[0]), "txt": caption.encode()}
            for suffix, data in members.items():
                member = tarfile.TarInfo(f"{number:05d}.{suffix}")
                member.size = len(data)
                shard.addfile(member, io.BytesIO(data))


def tokenize(texts: list[str]) -> torch.Tensor:
    return torch.tensor([[WORDS.index(word) for word in text.split()] for text in texts])


def prepare(batch: dict[str, Any]) -> dict[str, torch.Tensor]:
    return {"image": batch["image"], "tokens": tokenize(batch["text"])}


class Matcher(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in ((3, 16), (16, 32), (32, 64)):
            layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
        self.sees = nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(64, 32))
        self.reads = nn.EmbeddingBag(len(WORDS), 32)

    def forward(self, images: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        """How well each image fits each caption."""
        seen = nn.functional.normalize(self.sees(up.vision.normalize(images)))
        read = nn.functional.normalize(self.reads(tokens))
        return 10 * seen @ read.T


def accuracy(model: Matcher, pipe: up.TarPipe) -> float:
    """How often the best of one prompt for each shape names the shape in the caption."""
    prompts = tokenize([f"a photo of a {shape}" for shape in SHAPES])
    model.eval()
    with torch.no_grad():
        hits = [
            prompts[model(batch["image"], prompts).argmax(1), -1] == batch["tokens"][:, -1]
            for batch in pipe
        ]
    return torch.cat(hits).float().mean().item()


def main(folder: Path, epochs: int = 5) -> None:
    torch.manual_seed(0)
    for shard in range(5):
        write_shard(folder / f"shapes-{shard:03d}.tar", 400, seed=shard)
    training = up.TarPipe(
        folder / "shapes-{000..003}.tar",
        {"image": TRAINING, "text": TEXT},
        batch_size=32,
        shuffle=True,
        batch_transform=prepare,
    )
    validation = up.TarPipe(
        folder / "shapes-004.tar",
        {"image": VALIDATION, "text": TEXT},
        batch_size=100,
        batch_transform=prepare,
    )
    model = Matcher()
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    print(f"before training: accuracy {accuracy(model, validation):.2f}")
    for epoch in range(epochs):
        model.train()
        for batch in training:
            optimizer.zero_grad()
            fits = model(batch["image"], batch["tokens"])
            own = torch.arange(len(fits))
            loss = nn.functional.cross_entropy(fits, own) + nn.functional.cross_entropy(fits.T, own)
            torch.autograd.backward(loss)
            optimizer.step()
        print(f"epoch {epoch}: accuracy {accuracy(model, validation):.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
