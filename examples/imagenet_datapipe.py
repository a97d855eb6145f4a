"""ImageNet in a datapipe graph, read as with utfrecord, and augmented with albumentations."""

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any

os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")

import albumentations
import torch
from generated import write_classes
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import FileLister, ShardingFilter
from tqdm import tqdm

from uringpipe.compat.utfrecord.async_reader import IoUringTfrecordReaderParsed
from uringpipe.vision import Augment

TRAINING = albumentations.Compose(
    [albumentations.RandomResizedCrop((224, 224)), albumentations.HorizontalFlip()]
)


def as_pair(record: dict[str, Any]) -> tuple[torch.Tensor, torch.Tensor]:
    image, label = record.values()
    return image, label[0]


def main(folder: Path, arguments: argparse.Namespace) -> None:
    files = ShardingFilter(FileLister(str(folder), arguments.pattern))
    records = IoUringTfrecordReaderParsed(files, arguments.keys, queue_depth=32)
    # Called directly, a Compose would repeat its draws in every worker and epoch. Augment decodes
    # the image, and seeds the Compose for each record.
    pairs = records.map(Augment(TRAINING, image=arguments.keys[0])).map(as_pair)
    loader = DataLoader(pairs, batch_size=64, num_workers=arguments.workers)
    count = 0
    with tqdm(unit=" images") as bar:
        for images, labels in loader:
            count += len(labels)
            bar.update(len(images))
    if not count:
        raise SystemExit(f"no records in {folder / arguments.pattern}")
    print(f"{count} images of shape {tuple(images.shape[1:])}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="of TFRecords (default: generated)")
    parser.add_argument("--pattern", default="*", help="of the files in it, such as 'train-*'")
    parser.add_argument("--keys", nargs=2, default=["image", "label"], metavar=("IMAGE", "LABEL"))
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.folder or write_classes(Path(scratch), 4, 128, (240, 320)), arguments)
