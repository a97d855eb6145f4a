"""Reads the keys of TensorFlow's Object Detection API, and augments boxes with their images."""

import argparse
import os
import tempfile
from pathlib import Path

os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")

import albumentations
import numpy as np
import torch
from generated import SHAPES, encode, scene

import uringpipe as up

CORNERS = ("xmin", "ymin", "xmax", "ymax")


def generate(path: Path) -> Path:
    rng = np.random.default_rng(0)
    with up.RecordWriter(path) as writer:
        for _ in range(64):
            labels = rng.integers(len(SHAPES), size=rng.integers(0, 5))
            image, boxes = scene(rng, (240, 320), labels.tolist())
            columns = zip(CORNERS, boxes.reshape(-1, 4).T, strict=True)
            corners = {f"image/object/bbox/{name}": column for name, column in columns}
            writer.write(
                {"image/encoded": encode(image), "image/object/class/label": labels, **corners}
            )
    return path


def main(files: str | Path) -> None:
    compose = albumentations.Compose(
        [albumentations.RandomResizedCrop((160, 160), (0.3, 1.0)), albumentations.HorizontalFlip()],
        # This format is (xmin, ymin, xmax, ymax) as fractions of the image, as the files have it.
        bbox_params=albumentations.BboxParams("albumentations", min_visibility=0.3, clip=True),
    )
    pipe = up.ExamplePipe(
        files,
        {
            "image": up.ImageFeature(key="image/encoded"),
            "labels": up.VarLenFeature(torch.int64, key="image/object/class/label"),
            **{c: up.VarLenFeature(torch.float32, key=f"image/object/bbox/{c}") for c in CORNERS},
        },
        transform=up.vision.Augment(compose, boxes=CORNERS, labels=["labels"]),
        ragged=["labels", *CORNERS],
        batch_size=8,
        shuffle=True,
    )
    image_count = box_count = 0
    for batch in pipe:
        images = batch["image"]
        boxes = 160 * torch.stack([batch[c].padded() for c in CORNERS], 2)  # [B, most boxes, 4]
        labels = batch["labels"].padded(-1)
        image_count += len(images)
        box_count += len(boxes[labels >= 0])
    print(f"{image_count} images of shape {tuple(images.shape[1:])} with {box_count} boxes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="?", help="a file, folder or glob (default: generated)")
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args().files or generate(Path(scratch, "detection.tfrecord")))
