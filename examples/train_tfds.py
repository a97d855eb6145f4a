"""Trains a classifier on a TensorFlow Datasets folder: train_tfds.py [FOLDER].

The data set needs the features "image" and "label", and a split "train", whose last tenth is held
out. Without a folder, a small one is generated.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from generated import SHAPES, encode, scene
from torch import nn

import uringpipe as up

TRAINING = up.ImageFeature((32, 32), crop="random_resized", scale=(0.7, 1.0), flip=True)
VALIDATION = up.ImageFeature((32, 32), resize=34, crop="center")


def generate(folder: Path, shards: int = 4, records: int = 450) -> Path:
    """The files that TFDS would write for a data set of shapes."""
    rng = np.random.default_rng(0)
    for shard in range(shards):
        with up.RecordWriter(folder / f"shapes-train.tfrecord-{shard:05}-of-{shards:05}") as writer:
            for label in rng.integers(len(SHAPES), size=records).tolist():
                writer.write({"image": encode(scene(rng, (64, 64), [label])[0]), "label": label})
    package = "tensorflow_datasets.core.features"
    features = {
        "image": {
            "pythonClassName": f"{package}.image_feature.Image",
            "image": {"dtype": "uint8", "shape": {"dimensions": ["64", "64", "3"]}},
        },
        "label": {
            "pythonClassName": f"{package}.class_label_feature.ClassLabel",
            "classLabel": {"numClasses": str(len(SHAPES))},
        },
    }
    root = {
        "pythonClassName": f"{package}.features_dict.FeaturesDict",
        "featuresDict": {"features": features},
    }
    splits = [{"name": "train", "shardLengths": [str(records)] * shards}]
    info = {"name": "shapes", "version": "1.0.0", "splits": splits}
    (folder / "features.json").write_text(json.dumps(root))
    (folder / "dataset_info.json").write_text(json.dumps(info))
    (folder / "label.labels.txt").write_text("\n".join(SHAPES))
    return folder


def network(classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in ((3, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(64, classes))


@torch.no_grad()
def misjudged(model: nn.Module, pipe: up.TfdsPipe, device: str) -> list[int]:
    """The numbers of the records that the model gets wrong."""
    model.eval()
    numbers = []
    for batch in up.to_device(pipe, device):
        wrong = model(up.vision.normalize(batch["image"])).argmax(1) != batch["label"]
        numbers += batch["number"][wrong].tolist()
    return numbers


def main(folder: Path, epochs: int = 5) -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    training = up.TfdsPipe(
        folder, "train[:90%]", {"image": TRAINING, "label": None}, batch_size=32, shuffle=True
    )
    validation = up.TfdsPipe(
        folder,
        "train[90%:]",
        {"image": VALIDATION, "label": None, "number": up.OriginFeature()},
        batch_size=100,
    )
    classes, held_out = training.info.class_names["label"], len(validation.replace(batch_size=None))
    print(f"{training.info.name!r}: {len(classes)} classes, {held_out} records held out")
    model = network(len(classes)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for epoch in range(epochs):
        model.train()
        for batch in up.to_device(training, device):
            optimizer.zero_grad()
            logits = model(up.vision.normalize(batch["image"]))
            torch.autograd.backward(nn.functional.cross_entropy(logits, batch["label"]))
            optimizer.step()
        wrong = misjudged(model, validation, device)
        print(f"epoch {epoch}: accuracy {1 - len(wrong) / held_out:.2f}, first misses {wrong[:3]}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]) if sys.argv[1:] else generate(Path(scratch)))
