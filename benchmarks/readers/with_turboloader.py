"""Prints TurboLoader's CPU time, in µs for an image, for the `resnet` recipe on one tar shard."""

import sys
import time

import turboloader
from serve import CORES, RECIPE_BATCH_SIZE


def main(shard: str) -> None:
    loader = turboloader.DataLoader(
        shard,
        batch_size=RECIPE_BATCH_SIZE,
        num_workers=CORES,
        image_size=224,
        output_format="pytorch",
        transform=turboloader.ImageNetNormalize(),
        train_aug=True,
        antialias=True,
    )
    start, images = time.process_time(), 0
    for batch, _ in loader:
        if tuple(batch.shape[1:]) != (3, 224, 224):
            raise SystemExit(f"TurboLoader gave a batch of shape {batch.shape}")
        images += len(batch)
    print((time.process_time() - start) * 1e6 / images)


if __name__ == "__main__":
    main(sys.argv[1])
