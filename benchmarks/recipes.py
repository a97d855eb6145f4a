"""Whole augmentation recipes, beside the same recipes in a DataLoader and beside DALI."""

import io
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from functools import partial
from itertools import cycle
from typing import Any

import data
import numpy as np
import peers
import torch
from PIL import Image
from serve import CORES, RECIPE_BATCH_SIZE, steady_rate
from timing import beside_a_busy_thread, medians, print_table, short
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

import uringpipe as up
from uringpipe.vision.steps import is_albumentations

PEERS = ("dali",)

_SECONDS = 3.0
_REPEATS = 64  # of the list of files, so that no pass ends
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_TARGETS = {"resnet": 2.5, "deit": 4.5, "simclr": 4.5, "album": 3.5, "dino": 10, "timm": 4}
_BUSY_TARGET = 0.6


def all_recipes() -> dict[str, list[Any]]:
    """The views that each recipe makes of an image."""
    import vision_libraries  # noqa: F401

    # isort: split
    import albumentations as A
    from timm.data import create_transform
    from torchvision.transforms import InterpolationMode, v2

    def around(*middle: Any, size: int = 224, scale: Any = (0.08, 1), last: Any = ()) -> Any:
        start = v2.RandomResizedCrop(size, scale), v2.RandomHorizontalFlip()
        floats = v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(_MEAN, _STD)
        return v2.Compose([*start, *middle, *floats, *last])

    rand = v2.RandAugment(2, 9, interpolation=InterpolationMode.BILINEAR)
    simclr = (
        v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8),
        v2.RandomGrayscale(0.2),
        v2.RandomApply([v2.GaussianBlur(23)], 0.5),
    )
    album = [
        *(
            A.RandomResizedCrop((224, 224)),
            A.HorizontalFlip(),
            A.Affine((0.9, 1.1), rotate=(-15, 15)),
        ),
        *(A.RandomBrightnessContrast(), A.HueSaturationValue(), A.CoarseDropout()),
        *(A.Normalize(_MEAN, _STD), A.ToTensorV2()),
    ]
    policy = {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel"}
    return {
        "resnet": [around()],
        "deit": [around(rand, last=[v2.RandomErasing(0.25)])],
        "simclr": [around(*simclr)],
        "album": [A.Compose(album)],
        "dino": [around(*simclr, scale=(0.4, 1))] * 2
        + [around(*simclr, size=96, scale=(0.05, 0.4))] * 8,
        "timm": [create_transform(224, is_training=True, interpolation="bicubic", **policy)],
    }


class _Usual(IterableDataset[Any]):
    """The `tfrecord` package, and Pillow or OpenCV."""

    def __init__(self, files: list[str], views: list[Any]) -> None:
        self._files, self._views = files, views

    def _transformed(self, encoded: bytes) -> list[Any]:
        if not is_albumentations(self._views[0]):
            image = Image.open(io.BytesIO(encoded)).convert("RGB")
            return [view(image) for view in self._views]
        import cv2

        cv2.setNumThreads(1)
        array = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR_RGB)
        return [view(image=array)["image"] for view in self._views]

    def __iter__(self) -> Iterator[Any]:
        from tfrecord.reader import tfrecord_loader

        worker = get_worker_info()
        assert worker
        for path in cycle(self._files[worker.id :: worker.num_workers]):
            for record in tfrecord_loader(path, None, {"image": "byte", "label": "int"}):
                yield *self._transformed(record["image"]), int(record["label"][0])


def _usual_loader(files: list[str], views: list[Any]) -> Any:
    # Ten views take so long that a few whole batches would be all that is timed.
    size = RECIPE_BATCH_SIZE if len(views) == 1 else 4
    return DataLoader(_Usual(files, views), size, num_workers=min(max(2, CORES), len(files)))


def pipe_for(files: list[str], views: list[Any]) -> Any:
    features: dict[str, Any] = {
        f"view {number}": up.ImageFeature(transform=view, key="image")
        for number, view in enumerate(views)
    }
    features["label"] = up.FixedLenFeature((), torch.int64)
    return up.ExamplePipe(files * _REPEATS, features, batch_size=RECIPE_BATCH_SIZE)


def _columns(batch: Any) -> list[Any]:
    return list(batch.values() if isinstance(batch, dict) else batch)


def _rate(batches: Any) -> float:
    return steady_rate(((len(_columns(batch)[0]), batch) for batch in batches), _SECONDS)


def _check(name: str, pipe: Any, loader: Any) -> None:
    kinds = [
        [(c.dtype, c.shape[1:]) for c in _columns(next(iter(each)))] for each in (pipe, loader)
    ]
    if kinds[0] != kinds[1]:
        raise SystemExit(f"{name}: the pipe gives {kinds[0]}, and the usual loader {kinds[1]}")


def _python_us(pipe: Any, batches: int = 12) -> float:
    """The CPU time of every Python thread for an image, which is at least that under the GIL."""

    def spent() -> float:
        clocks = (time.pthread_getcpuclockid(each.ident or 0) for each in threading.enumerate())
        return sum(map(time.clock_gettime, clocks))

    steps = iter(pipe)
    for _ in range(3):
        next(steps)
    start = spent()
    for _ in range(batches):
        next(steps)
    return (spent() - start) * 1e6 / (batches * RECIPE_BATCH_SIZE)


def _judged(ratio: float, target: float) -> str:
    return f"**{ratio:.2f}x** ({target:g}x{', missed' * (ratio < target)})"


def _measure(
    name: str, views: list[Any], dali: peers.Reader | None, rounds: int
) -> dict[str, float]:
    files = data.shards("photographs")
    pipe, loader = pipe_for(files, views), _usual_loader(files, views)
    _check(name, pipe, loader)
    runs: dict[str, Callable[[], float]] = {
        "pipe": partial(_rate, pipe),
        "busy": partial(beside_a_busy_thread, partial(_rate, pipe)),
        "usual": partial(_rate, loader),
    }
    if dali and name in dali.workloads:
        request = {"workload": name, "files": files}
        best = dali.ask(seconds=2, **request, only_chooses=True)["variant"]
        runs["dali"] = partial(dali.ask, variant=best, seconds=_SECONDS, **request)
    return medians(runs, rounds) | {"python_us": _python_us(pipe)}


def _row(name: str, rates: dict[str, float]) -> list[str]:
    return [
        f"`{name}`",
        *(short(rates[each]) if each in rates else "" for each in ("pipe", "usual", "dali")),
        _judged(rates["pipe"] / max(rates["usual"], rates.get("dali", 0)), _TARGETS[name]),
        _judged(rates["busy"] / rates["pipe"], _BUSY_TARGET),
        f"{rates['python_us']:.0f}",
    ]


def run(rounds: int) -> None:
    has_dali = "dali" in peers.present()
    with closing(peers.Reader("dali", "dali_recipes")) if has_dali else nullcontext() as dali:
        results = {
            name: _measure(name, views, dali, rounds) for name, views in all_recipes().items()
        }
    heads = "Recipe", "Images/s", "Usual loader", "DALI", "Against the faster (target)"
    print_table(
        (*heads, "Beside a busy thread (target)", "GIL µs an image, at most"),
        (_row(name, rates) for name, rates in results.items()),
    )
