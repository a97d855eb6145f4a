"""The input of a progressive GAN, written as for dareblopy: only the import differs."""

import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from generated import scene

import uringpipe as up
from uringpipe.compat import dareblopy as db

SCHEDULE = ((8, 64), (16, 32), (32, 16))  # resolution and batch size
SHARDS, RECORDS, MARGIN = 4, 48, 2


def shards(folder: Path, resolution: int) -> list[str]:
    return [str(folder / f"r{resolution}.tfrecords.{shard:03d}") for shard in range(SHARDS)]


def generate(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for resolution, _ in SCHEDULE:
        for path in shards(folder, resolution):
            with up.RecordWriter(path) as writer:
                for _ in range(RECORDS):
                    image = scene(rng, (resolution + MARGIN,) * 2, [0])[0].transpose(2, 0, 1)
                    writer.write({"shape": image.shape, "data": image.tobytes()})


def crop_and_flip(batch: list[Any]) -> torch.Tensor:
    (images,) = batch
    side = images.shape[-1] - MARGIN
    corners = torch.randint(MARGIN + 1, (len(images), 2)).tolist()
    crops = [
        image[:, y : y + side, x : x + side] for image, (y, x) in zip(images, corners, strict=True)
    ]
    stacked = torch.from_numpy(np.stack(crops)).float() / 127.5 - 1
    return torch.where(torch.rand(len(stacked), 1, 1, 1) < 0.5, stacked.flip(3), stacked)


def main(folder: Path) -> None:
    rank, world_size = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
    for epoch, (resolution, batch_size) in enumerate(SCHEDULE):
        own_shards = shards(folder, resolution)[rank::world_size]
        side = resolution + MARGIN
        iterator = db.ParsedTFRecordsDatasetIterator(
            own_shards,
            {"data": db.FixedLenFeature([3, side, side], db.uint8)},
            batch_size,
            buffer_size=128,
            seed=np.uint64(0),
            epoch=epoch,
        )
        steps = len(own_shards) * RECORDS // batch_size
        shapes = [tuple(batch.shape) for batch in db.data_loader(iterator, crop_and_flip, steps)]
        print(f"epoch {epoch}: {len(shapes)} batches of shape {shapes[0]}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        generate(Path(scratch))
        main(Path(scratch))
