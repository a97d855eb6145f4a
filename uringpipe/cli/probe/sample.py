"""A small data set for the probe to run on when it is given none."""

import importlib.util
import io
import os

import numpy as np

from uringpipe.errors import import_extra
from uringpipe.writer import RecordWriter

_SHARDS = 8
_RECORDS_IN_SHARD = 256
_DISTINCT = 8


def _image(rng: np.random.Generator) -> bytes:
    """About as large as an ImageNet photograph; a JPEG where one can be made."""
    if not importlib.util.find_spec("PIL"):
        return rng.bytes(115_000)
    pictures = import_extra("PIL.Image", "vision")
    coarse = pictures.fromarray(rng.integers(40, 216, (6, 8, 3), np.uint8))
    pixels = np.asarray(coarse.resize((500, 375))) + rng.normal(0, 14, (375, 500, 1))
    encoded = io.BytesIO()
    pictures.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(encoded, "JPEG", quality=95)
    return encoded.getvalue()


def write_sample(folder: str) -> None:
    rng = np.random.default_rng(0)
    images = [_image(rng) for _ in range(_DISTINCT)]
    for shard in range(_SHARDS):
        with RecordWriter(os.path.join(folder, f"sample-{shard}.tfrecord")) as writer:
            for label in rng.integers(_DISTINCT, size=_RECORDS_IN_SHARD).tolist():
                writer.write({"image": images[label], "label": label})
