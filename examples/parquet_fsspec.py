"""Reads a binary column of Parquet files through fsspec, in a torchdata 0.9 graph."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from generated import encode, scene
from torch.utils.data import DataLoader
from torchdata.datapipes.iter import FSSpecFileLister

import uringpipe as up


def generate(folder: Path) -> str:
    rng = np.random.default_rng(0)
    for part in range(3):
        labels = rng.integers(4, size=50).tolist()
        images = [encode(scene(rng, (48, 48), [label])[0]) for label in labels]
        pq.write_table(pa.table({"image": images, "label": labels}), folder / f"{part}.parquet")
    return folder.as_uri()


def main(url: str) -> None:
    # Every worker reads the same rows, and the sharding_filter after the shuffle deals them out.
    rows = FSSpecFileLister(url, masks="*.parquet").read_parquet(["image", "label"])
    graph = rows.header(128).shuffle(buffer_size=64).cycle(2).sharding_filter()
    decoded = graph.map(up.vision.Decode(up.ImageFeature((32, 32))))
    labels = [batch["label"] for batch in DataLoader(decoded, batch_size=16, num_workers=2)]
    print(f"{sum(map(len, labels))} rows in {len(labels)} batches")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", nargs="?", help="of a folder of Parquet files (default: generated)")
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args().url or generate(Path(scratch)))
