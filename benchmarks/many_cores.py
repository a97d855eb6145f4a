"""Pasted recipes on a machine with many cores and a GPU: by threads, and while a model trains."""

import io
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice, repeat
from typing import Any

import data
import pasted
import torch
from PIL import Image
from serve import steady_rate
from timing import medians, print_table, short
from torch.utils.data import DataLoader, Dataset

import uringpipe as up
from uringpipe.machine.cores import usable_cores

_SECONDS = 2.0
_REPEATS = 256  # of the list of files, so that no pass ends
_KINDS = ("preset", "choice", "subclass", "two views", "ten views", "own boxes", "album boxes")
_WARM_STEPS, _STEPS = 15, 40

Step = Callable[[Any], None]


class _Plain(Dataset[Any]):
    """The usual way, at its best: the JPEGs are already in memory."""

    def __init__(self, recipe: Callable[[Image.Image], Any]) -> None:
        records = up.ExamplePipe(data.shards("detection"), {"image": up.FixedLenFeature((), bytes)})
        self._images = [record["image"] for record in islice(records, 127)]
        self._recipe = recipe

    def __len__(self) -> int:
        return 1 << 20

    def __getitem__(self, number: int) -> Any:
        image = Image.open(io.BytesIO(self._images[number % len(self._images)]))
        return {"image": self._recipe(image.convert("RGB"))}


def _endless(kind: pasted.Kind, **options: Any) -> Any:
    return pasted.pipe_for(kind, _REPEATS).replace(**options)


def _rate(batches: Iterable[Any], batch_size: int) -> float:
    return steady_rate(((batch_size, batch) for batch in batches), _SECONDS)


def _scaling_row(name: str, threads: list[int], rounds: int) -> list[str]:
    kind = pasted.kinds()[name]()
    size = kind.batch_size
    runs = {str(n): partial(_rate, _endless(kind, threads=n), size) for n in threads}
    loader = DataLoader(_endless(kind), None, num_workers=4)
    runs["workers"] = partial(_rate, loader, size)
    return [f"`{name}`", *map(short, medians(runs, rounds).values())]


def _stepping(model: torch.nn.Module, groups_of: Callable[[Any], list[torch.Tensor]]) -> Step:
    model = model.cuda().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9)

    def step(batch: Any) -> None:
        with torch.autocast("cuda", torch.bfloat16):
            groups = groups_of(batch["image"])
            outputs = [model(g.contiguous(memory_format=torch.channels_last)) for g in groups]
            loss: Any = torch.cat(outputs).float().square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step


def _training_rate(step: Step, batches: Iterable[Any], batch_size: int) -> float:
    steps = iter(batches)
    for count in (_WARM_STEPS, _STEPS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for batch in islice(steps, count):
            step(batch)
    torch.cuda.synchronize()
    return _STEPS * batch_size / (time.perf_counter() - start)


def _sent(loader: Iterable[Any]) -> Iterator[Any]:
    for batch in loader:
        if isinstance(images := batch["image"], list):
            yield {"image": [view.cuda(non_blocking=True) for view in images]}
        else:
            yield {"image": images.cuda(non_blocking=True)}


def _training_row(title: str, name: str, step: Step, size: int, rounds: int) -> list[str]:
    kind = pasted.kinds()[name]()
    batches = _endless(kind, batch_size=size)
    pipe = up.to_device(batches, "cuda")
    workers = up.to_device(DataLoader(batches.replace(), None, num_workers=4), "cuda")
    plain = _Plain(kind.image.transform)
    loader = DataLoader(plain, size, num_workers=usable_cores(), pin_memory=True, prefetch_factor=1)
    resident = next(iter(pipe))
    rates = medians(
        {
            "resident": lambda: _training_rate(step, repeat(resident), size),
            "pipe": lambda: _training_rate(step, pipe, size),
            "workers": lambda: _training_rate(step, workers, size),
            "loader": lambda: _training_rate(step, _sent(loader), size),
        },
        rounds,
    )
    shares = (f"{short(rate)} (**{rate / rates['resident']:.2f}x**)" for rate in rates.values())
    return [f"{title}, `{name}`", short(rates["resident"]), *islice(shares, 1, None)]


def _training_rows(rounds: int) -> Iterator[list[str]]:
    import timm

    torch.backends.cudnn.benchmark = True
    resnet = _stepping(timm.create_model("resnet50"), lambda images: [images])
    yield _training_row("ResNet-50", "preset", resnet, 256, rounds)
    vit = timm.create_model("vit_small_patch16_224", dynamic_img_size=True)
    multi_crop = _stepping(vit, lambda views: [torch.cat(views[:2]), torch.cat(views[2:])])
    yield _training_row("ViT-S/16", "ten views", multi_crop, 64, rounds)


def run_threads(rounds: int) -> None:
    threads = [count for count in (1, 2, 4, 8, 16) if count <= usable_cores()]
    print_table(
        ("Images/s by `threads`", *map(str, threads), "4 workers"),
        (_scaling_row(name, threads, rounds) for name in _KINDS),
    )


def run_training(rounds: int) -> None:
    if not torch.cuda.is_available():
        print("\nTraining isn't timed, as there is no GPU.")
        return
    ways = "A batch that stays on the GPU", "`to_device`", "with 4 workers", "The usual loader"
    print_table(("Images/s", *ways), _training_rows(rounds))
