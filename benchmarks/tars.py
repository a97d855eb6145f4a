"""WebDataset shards, beside the `webdataset` package, TurboLoader and the same TFRecords."""

import io
import subprocess
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import data
import peers
import recipes
import torch
from PIL import Image
from serve import RECIPE_BATCH_SIZE
from timing import medians, print_table
from torch.utils.data import default_collate

import uringpipe as up

PEERS = ("turboloader",)

_LABEL = up.FixedLenFeature((), torch.int64, key="cls")
_BYTES_LAPS = 8  # one is too short to time


def _cpu_us(start_pass: Callable[[], Iterable[int]]) -> float:
    """The CPU time of all threads for a sample, over a pass that gives the size of each batch."""
    start = time.process_time()
    samples = sum(start_pass())
    return (time.process_time() - start) * 1e6 / samples


def _sizes(pipe: Any) -> Iterable[int]:
    for batch in pipe:
        if isinstance(batch["image"], up.BytesColumn):
            deque(batch["image"], maxlen=0)  # makes a `bytes` of each, as the peer does
        yield len(batch["label"])


def _webdataset(shards: list[str], recipe: Callable[[Any], Any] | None) -> Iterable[int]:
    import webdataset

    def load(sample: dict[str, Any]) -> tuple[Any, int]:
        image = sample["jpg"]
        if recipe:
            image = recipe(Image.open(io.BytesIO(image)).convert("RGB"))
        return image, int(sample["cls"])

    samples = webdataset.WebDataset(shards, shardshuffle=False).map(load)
    for _, labels in samples.batched(RECIPE_BATCH_SIZE, collation_fn=default_collate):
        yield len(labels)


def _turboloader_us(shard: str) -> float:
    python = peers.FOLDER / "turboloader/bin/python"
    program = Path(__file__).parent / "readers/with_turboloader.py"
    return float(subprocess.check_output([python, program, shard]).split()[-1])


def run(rounds: int) -> None:
    shard, recipe = data.tar_shard("photographs"), recipes.all_recipes()["resnet"][0]

    def tars(image: Any, laps: int = 1) -> Any:
        features = {"image": image, "label": _LABEL}
        return up.TarPipe([shard] * laps, features, batch_size=RECIPE_BATCH_SIZE)

    records = up.ExamplePipe(
        data.shards("photographs"),
        {"image": up.ImageFeature(transform=recipe), "label": up.FixedLenFeature((), torch.int64)},
        batch_size=RECIPE_BATCH_SIZE,
    )
    passes = {
        "bytes": partial(_sizes, tars(up.FixedLenFeature((), bytes, key="jpg"), _BYTES_LAPS)),
        "resnet": partial(_sizes, tars(up.ImageFeature(transform=recipe, key="jpg"))),
        "TFRecords": partial(_sizes, records),
        "webdataset bytes": partial(_webdataset, [shard] * _BYTES_LAPS, None),
        "webdataset resnet": partial(_webdataset, [shard], recipe),
    }
    runs = {name: partial(_cpu_us, start_pass) for name, start_pass in passes.items()}
    if "turboloader" in peers.present():
        runs["TurboLoader"] = partial(_turboloader_us, shard)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as in a DataLoader's worker
    times = medians(runs, rounds)
    torch.set_num_threads(threads)

    def row(job: str, own: str, against: str, other: str, target: float) -> list[str]:
        ratio = times[other] / times[own]
        verdict = f"{target:g}x" if ratio >= target else f"{target:g}x, missed"
        costs = f"{times[own]:,.0f}", f"{against}: {times[other]:,.0f}"
        return [job, *costs, f"**{ratio:.2f}x**", verdict]

    rows = [
        ("JPEGs and labels, as bytes", "bytes", "`webdataset`", "webdataset bytes", 4),
        ("the `resnet` recipe", "resnet", "`webdataset` and torchvision", "webdataset resnet", 4),
        ("the same", "resnet", "TurboLoader with antialiasing", "TurboLoader", 2.5),
        ("the same", "resnet", "`ExamplePipe` on TFRecords", "TFRecords", 0.95),
    ]
    print_table(
        ("Tar shards", "CPU µs a sample", "Against", "Ratio", "Target"),
        (row(*each) for each in rows if each[3] in times),
    )
