"""Small data sets for the examples to run on when they are given none."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

import uringpipe as up

SHAPES = ("disc", "square", "triangle", "cross")


def encode(pixels: NDArray[Any], format: str = "JPEG") -> bytes:
    data = io.BytesIO()
    Image.fromarray(pixels).save(data, format)
    return data.getvalue()


def scene(
    rng: np.random.Generator, size: tuple[int, int], labels: list[int]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """A noisy image with a shape for each label, and their boxes as fractions (x0, y0, x1, y1)."""
    height, width = size
    image = Image.fromarray(rng.integers(0, 70, (height, width, 3), np.uint8))
    pen, boxes = ImageDraw.Draw(image), []
    for label in labels:
        side = min(size) * rng.uniform(0.3, 0.7) / len(labels) ** 0.5
        x0, y0 = rng.uniform(0, width - side), rng.uniform(0, height - side)
        x1, y1, x, y = x0 + side, y0 + side, x0 + side / 2, y0 + side / 2
        colour = tuple(rng.integers(130, 256, 3).tolist())
        if SHAPES[label] == "cross":
            pen.line((x0, y, x1, y), colour, int(side / 5) + 1)
            pen.line((x, y0, x, y1), colour, int(side / 5) + 1)
        elif SHAPES[label] == "triangle":
            pen.polygon((x0, y1, x, y0, x1, y1), colour)
        else:
            (pen.ellipse if SHAPES[label] == "disc" else pen.rectangle)((x0, y0, x1, y1), colour)
        boxes.append((x0 / width, y0 / height, x1 / width, y1 / height))
    return np.asarray(image), np.array(boxes, np.float32)


def write_classes(
    folder: Path, shards: int, records: int, size: tuple[int, int], seed: int = 0
) -> Path:
    """Shards of `records` each, with a JPEG under "image" and its class under "label"."""
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    for shard in range(shards):
        with up.RecordWriter(folder / f"{shard:03d}.tfrecord") as writer:
            for label in rng.integers(len(SHAPES), size=records).tolist():
                writer.write({"image": encode(scene(rng, size, [label])[0]), "label": label})
    return folder
