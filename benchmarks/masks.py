"""Segmentation masks stored as PNGs, through an `ImageFeature` and through Pillow."""

import io
import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import data
import numpy as np
from PIL import Image, ImageDraw
from serve import steady_rate
from timing import against, print_table

import uringpipe as up
from uringpipe.engine.encode import encode_example

TARGET = 2.0

_SECONDS, _BATCH, _SIZE = 3.0, 64, (500, 375)


def _mask(rng: np.random.Generator, mode: str) -> bytes:
    """A few shapes with outlines, as in Pascal VOC."""
    image, encoded = Image.new(mode, _SIZE), io.BytesIO()
    if mode == "P":
        image.putpalette(rng.bytes(768))
    for label in rng.integers(1, 21, 4).tolist():
        corners = (rng.random(2) * _SIZE + rng.normal(0, 60, (9, 2))).ravel().tolist()
        ImageDraw.Draw(image).polygon(corners, label, outline=255, width=3)
    image.save(encoded, "PNG")
    return encoded.getvalue()


def _files(mode: str) -> list[str]:
    def write(folder: Path) -> None:
        rng = np.random.default_rng(0)
        records = [encode_example({"mask": _mask(rng, mode)}) for _ in range(251)]
        data._write_shards(folder / "timed", itertools.cycle(records), 1024, False)

    return sorted(map(str, (data._once(f"masks{mode}", write) / "timed").glob("*.tfrecord"))) * 50


def _by_pillow(record: dict[str, Any]) -> Any:
    return np.asarray(Image.open(io.BytesIO(record["mask"])))


def _rate(pipe: Any) -> float:
    return steady_rate(((_BATCH, batch) for batch in pipe), _SECONDS)


def _rows(rounds: int) -> Iterator[list[str]]:
    for mode, kind in (("P", "with a palette"), ("L", "in gray")):
        make = partial(up.ExamplePipe, _files(mode), batch_size=_BATCH)
        own = make({"mask": up.ImageFeature(mode="unchanged")})
        other = make({"mask": up.FixedLenFeature((), bytes)}, transform=_by_pillow, collate=list)
        rates = partial(_rate, own), "Pillow on the pipe's threads", partial(_rate, other)
        yield against(f"500x375 PNG masks {kind}", *rates, TARGET, rounds)


def run(rounds: int) -> None:
    print_table(("Workload", "Images/s", "Against", "Result", "Target"), _rows(rounds))
