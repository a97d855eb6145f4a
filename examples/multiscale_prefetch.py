"""Steps a pipe for each image scale together, prefetched to the device."""

import tempfile
from pathlib import Path

import torch
from generated import write_classes

import uringpipe as up

RECORDS = {16: 96, 32: 64, 64: 32}  # in each shard, by scale
SCHEDULE = (((16,), 32), ((16, 32), 16), ((32, 64), 8))  # the active scales and the batch size


def main(folder: Path) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    pipes = {
        scale: up.ExamplePipe(
            write_classes(folder / str(scale), 2, records, (scale, scale)),
            {"image": up.ImageFeature((scale, scale), flip=True)},
            shuffle=True,
            drop_last=True,
        )
        for scale, records in RECORDS.items()
    }
    for epoch, (scales, batch_size) in enumerate(SCHEDULE):
        active = [pipes[scale].replace(batch_size=batch_size) for scale in scales]
        loader = up.to_device(up.zip_cycle(*active), device)
        loader.set_epoch(epoch)
        shapes = [[tuple(batch["image"].shape) for batch in batches] for batches in loader]
        print(f"epoch {epoch}: {len(shapes)} steps of {shapes[0]} on {device}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
