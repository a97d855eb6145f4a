"""Recipes as people write them, unchanged, beside the same code in plain Python.

Rates are of CPU time over all threads. Run this file with some kinds' names to time only those.
"""

import io
import sys
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

import data
import numpy as np
import torch
from PIL import Image
from timing import beside_a_busy_thread, medians, print_table, records_per_s
from torch.utils.data import default_collate

import uringpipe as up
from uringpipe.columns import nested

Record = dict[str, Any]

_SECONDS = 1.5  # of CPU time for a run, roughly
_BUSY_TARGET, _GIL_TARGET_US = 0.4, 100
_BOXES = {
    "boxes": up.VarLenFeature(up.FixedLenFeature((4,), torch.float32)),
    "labels": up.VarLenFeature(torch.int64),
}


@dataclass(frozen=True)
class Kind:
    target: float
    plain: Callable[[Record], Any]  # of a record whose image is still bytes
    image: up.ImageFeature
    options: dict[str, Any] = field(default_factory=dict)
    workload: str = "detection"
    batch_size: int = 32
    views: int = 0  # if its hold on the GIL has a target


def _by_pillow(encoded: bytes) -> Image.Image:
    return Image.open(io.BytesIO(encoded)).convert("RGB")


def _by_opencv(encoded: bytes) -> Any:
    import cv2

    cv2.setNumThreads(1)
    return cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR_RGB)


def _of_image(recipe: Callable[[Any], Any], target: float, **more: Any) -> Kind:
    def plain(record: Record) -> Any:
        return recipe(_by_pillow(record["image"]))

    return Kind(target, plain, up.ImageFeature(transform=recipe), **more)


def _of_record(prepare: Callable[[Record], Any], target: float) -> Kind:
    def plain(record: Record) -> Any:
        return prepare(record | {"image": _by_pillow(record["image"])})

    options = {"transform": prepare, "collate": list}
    return Kind(target, plain, up.ImageFeature(layout="pillow"), options, batch_size=8)


def _albumentations_boxes(compose: Callable[..., Any]) -> Kind:
    def plain(record: Record) -> Any:
        targets = {"bboxes": record["boxes"].numpy(), "labels": record["labels"].numpy()}
        return compose(image=_by_opencv(record["image"]), **targets)

    options = {"transform": up.vision.Augment(compose, boxes="boxes"), "collate": list}
    return Kind(2, plain, up.ImageFeature(), options, batch_size=8)


def _albumentations(compose: Callable[..., Any]) -> Kind:
    def plain(record: Record) -> Any:
        return compose(image=_by_opencv(record["image"]))["image"]

    return Kind(1.3, plain, up.ImageFeature(transform=compose))


def _raw(recipe: Callable[[Any], Any]) -> Kind:
    def plain(record: Record) -> Any:
        return recipe(Image.fromarray(np.frombuffer(record["image"], np.uint8).reshape(32, 32, 3)))

    image = up.ImageFeature(raw=(32, 32, 3), transform=recipe)
    return Kind(6, plain, image, workload="small_pixels", batch_size=128)


def kinds() -> dict[str, Callable[[], Kind]]:
    import pasted_recipes as recipes

    return {
        "preset": lambda: _of_image(recipes.Preset(), 3.2, views=1),
        "choice": lambda: _of_image(recipes.three_augment(), 3.5, views=1),
        "subclass": lambda: _of_image(recipes.linear_probe(), 3, views=1),
        "lambda": lambda: _of_image(recipes.with_functions(), 3, views=1),
        "two views": lambda: _of_image(recipes.TwoViews(), 5, views=2),
        "ten views": lambda: _of_image(recipes.TenViews(), 6, views=10, batch_size=16),
        "numpy crop": lambda: _of_image(recipes.numpy_crop(), 3),
        "corner": lambda: _of_image(recipes.with_corner, 5, batch_size=4),
        "own boxes": lambda: _of_record(recipes.own_boxes, 2.5),
        "v2 boxes": lambda: _of_record(recipes.torchvision_boxes, 3.5),
        "album boxes": lambda: _albumentations_boxes(recipes.albumentations_boxes()),
        "album blurs": lambda: _albumentations(recipes.competition()),
        "raw pixels": lambda: _raw(recipes.small_pixels()),
    }


def _pipe(kind: Kind, image: Any, repeats: int = 1, **options: Any) -> Any:
    features = {"image": image, **(_BOXES if kind.options else {})}
    return up.ExamplePipe(data.shards(kind.workload) * repeats, features, **options)


def pipe_for(kind: Kind, repeats: int = 1) -> Any:
    return _pipe(kind, kind.image, repeats, batch_size=kind.batch_size, **kind.options)


def _plain_batches(kind: Kind, records: list[Record]) -> Iterable[Any]:
    collate = kind.options.get("collate", default_collate)
    for first in range(0, len(records), kind.batch_size):
        yield collate([kind.plain(record) for record in records[first : first + kind.batch_size]])


def _cpu_us(batches: Callable[[], Iterable[Any]], records: int) -> float:
    """Over a whole pass, so that nothing is gained from working ahead."""
    start = time.process_time()
    for _ in batches():
        pass
    return (time.process_time() - start) * 1e6 / records


def _rate(pipe: Any, batch_size: int) -> float:
    return records_per_s(((batch_size, batch) for batch in pipe), 4 * _SECONDS)


def python_us(pipe: Any, batch_size: int) -> float:
    """The CPU time of every Python thread for an image, which is at least that under the GIL."""
    spent: dict[threading.Thread, float] = {}
    start = time.thread_time()
    records = 0
    others = set(threading.enumerate())
    for _ in islice(pipe, max(1, len(pipe) - 1)):  # its threads end with the pass
        records += batch_size
        for thread in set(threading.enumerate()) - others:
            spent[thread] = time.clock_gettime(time.pthread_getcpuclockid(thread.ident or 0))
    return (sum(spent.values()) + time.thread_time() - start) * 1e6 / records


def _largest(batch: Any) -> tuple[torch.dtype, int]:
    tensors = (v for _, v in nested.leaves(batch, nested.CONTAINERS) if torch.is_tensor(v))
    largest = max(tensors, key=torch.numel)
    return largest.dtype, largest.ndim


def _judged(value: float, target: float, unit: str = "x") -> str:
    is_missed = value < target if unit == "x" else value > target
    shown = f"{value:.2f}" if value < 10 else f"{value:.0f}"
    return f"**{shown}{unit}** ({target:g}{unit}{', missed' if is_missed else ''})"


def _measure(name: str, kind: Kind, rounds: int) -> dict[str, float]:
    size = kind.batch_size
    stored = list(islice(_pipe(kind, up.FixedLenFeature((), bytes)), 2048))
    pipe = pipe_for(kind)
    first = next(iter(_plain_batches(kind, stored[:size])))
    if _largest(first) != _largest(next(iter(pipe))):
        raise SystemExit(f"{name}: the pipe and plain Python give different kinds of tensor")
    usual_us = _cpu_us(partial(_plain_batches, kind, stored[:size]), size)
    batches = max(2, round(_SECONDS * 1e6 / usual_us / size))
    stored = stored[: batches * size]
    pipe = pipe.replace(records=slice(4 * len(stored)))
    runs: dict[str, Callable[[], float]] = {
        "plain": partial(_cpu_us, partial(_plain_batches, kind, stored), len(stored)),
        "pipe": partial(_cpu_us, lambda: pipe, len(pipe) * size),
    }
    if kind.views:
        runs["alone"] = partial(_rate, pipe, size)
        runs["busy"] = partial(beside_a_busy_thread, runs["alone"])
        runs["python"] = partial(python_us, pipe, size)
    return medians(runs, rounds)


def _row(name: str, kind: Kind, found: dict[str, float]) -> list[str]:
    row = [f"`{name}`", *(f"{found[each] / 1e3:.2f}" for each in ("plain", "pipe"))]
    row.append(_judged(found["plain"] / found["pipe"], kind.target))
    if not kind.views:
        return [*row, "", ""]
    busy = _judged(found["busy"] / found["alone"], _BUSY_TARGET)
    return [*row, busy, _judged(found["python"] / kind.views, _GIL_TARGET_US, " µs")]


def run(rounds: int, names: Iterable[str] = ()) -> dict[str, float]:
    """Returns each recipe's ratio, for the chart."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as in a DataLoader's worker
    makers = kinds()
    chosen = {name: makers[name]() for name in names or makers}
    results = {name: _measure(name, kind, rounds) for name, kind in chosen.items()}
    torch.set_num_threads(threads)
    heads = "Recipe", "Plain Python, ms", "uringpipe, ms", "Ratio (target)"
    print_table(
        (*heads, "Beside a busy thread (target)", "Python for a view (target)"),
        (_row(name, chosen[name], found) for name, found in results.items()),
    )
    return {name: found["plain"] / found["pipe"] for name, found in results.items()}


if __name__ == "__main__":
    run(1, sys.argv[1:])
