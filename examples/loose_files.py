"""Reads a folder of PNG images, each with a .txt of four floats beside it."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from generated import encode, scene

import uringpipe as up

decode = up.vision.Decode(up.ImageFeature((64, 64), layout="hwc"), field=1)


def generate(folder: Path) -> Path:
    rng = np.random.default_rng(0)
    for number in range(200):
        image, boxes = scene(rng, (96, 96), [0])
        (folder / f"{number:04d}.png").write_bytes(encode(image, "PNG"))
        (folder / f"{number:04d}.txt").write_text(" ".join(map(str, boxes[0])))
    return folder


def load(record: tuple[str, bytes, bytes], rng: np.random.Generator) -> tuple[torch.Tensor, ...]:
    _, image, text = decode(record, rng)
    return image, torch.tensor([float(word) for word in text.split()])


def main(folder: Path) -> None:
    pipe = up.FilePipe(folder, sidecars=[".txt"], transform=load, batch_size=50, shuffle=True)
    # A batch's memory is recycled as soon as nothing refers to it.
    for images, boxes in pipe:
        print(f"images {tuple(images.shape)}, boxes {tuple(boxes.shape)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="(default: generated)")
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args().folder or generate(Path(scratch)))
