"""Trains a small network on generated shapes, with training and validation transforms."""

import tempfile
from pathlib import Path

import torch
from generated import SHAPES, write_classes
from torch import nn

import uringpipe as up

LABEL = up.FixedLenFeature((), torch.int64)
TRAINING = up.ImageFeature((32, 32), crop="random_resized", scale=(0.7, 1.0), flip=True)
VALIDATION = up.ImageFeature((32, 32), resize=34, crop="center", antialias=True)


def network() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in ((3, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(64, len(SHAPES)))


def accuracy(model: nn.Module, pipe: up.ExamplePipe, device: str) -> float:
    model.eval()
    with torch.no_grad():
        hits = [
            model(up.vision.normalize(batch["image"])).argmax(1) == batch["label"]
            for batch in up.to_device(pipe, device)
        ]
    return torch.cat(hits).float().mean().item()


def main(folder: Path, epochs: int = 5) -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    training = up.ExamplePipe(
        write_classes(folder / "train", 4, 400, (64, 64)),
        {"image": TRAINING, "label": LABEL},
        batch_size=32,
        shuffle=True,
    )
    validation = up.ExamplePipe(
        write_classes(folder / "val", 1, 400, (64, 64), seed=1),
        {"image": VALIDATION, "label": LABEL},
        batch_size=100,
    )
    model = network().to(device)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    print(f"before training: accuracy {accuracy(model, validation, device):.2f}")
    for epoch in range(epochs):
        model.train()
        for batch in up.to_device(training, device):
            optimizer.zero_grad()
            logits = model(up.vision.normalize(batch["image"]))
            torch.autograd.backward(nn.functional.cross_entropy(logits, batch["label"]))
            optimizer.step()
        print(f"epoch {epoch}: accuracy {accuracy(model, validation, device):.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
