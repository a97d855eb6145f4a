"""NVIDIA DALI on the CPU, with its nearest operators to each recipe."""

from collections.abc import Callable
from functools import partial
from typing import Any

from nvidia import dali
from nvidia.dali import fn, tfrecord, types
from nvidia.dali.auto_aug import rand_augment
from serve import CORES, RECIPE_BATCH_SIZE

VERSION = dali.__version__


def _sometimes(p: float) -> Any:
    return fn.random.coin_flip(probability=p, dtype=types.BOOL)


def _between(low: float, high: float, count: int | None = None) -> Any:
    return fn.random.uniform(range=(low, high), shape=count and [count])


def _erased(image: Any, low: float, high: float) -> Any:
    box = {"anchor": _between(0, 1 - high, 2), "shape": _between(low, high, 2)}
    return fn.erase(image, axis_names="HW", normalized=True, **box)


def _deit(image: Any) -> Any:
    image = rand_augment.rand_augment(image, 2, 9, shape=(224, 224), fill_value=0)
    if _sometimes(0.25):
        image = _erased(image, 0.14, 0.57)
    return image


def _simclr(image: Any) -> Any:
    if _sometimes(0.8):
        factors = {name: _between(0.6, 1.4) for name in ("brightness", "contrast", "saturation")}
        image = fn.color_twist(image, hue=_between(-36, 36), **factors)
    if _sometimes(0.2):
        image = fn.saturation(image, saturation=0)
    if _sometimes(0.5):
        image = fn.gaussian_blur(image, sigma=_between(0.1, 2))
    return image


def _album(image: Any) -> Any:
    if _sometimes(0.5):
        turn = fn.transforms.rotation(angle=_between(-15, 15), center=(112, 112))
        matrix = fn.transforms.scale(turn, scale=_between(0.9, 1.1, 2), center=(112, 112))
        image = fn.warp_affine(image, matrix, fill_value=0, inverse_map=False)
    if _sometimes(0.5):
        image = fn.brightness_contrast(
            image, brightness_shift=_between(-0.2, 0.2), contrast=_between(0.8, 1.2)
        )
    if _sometimes(0.5):
        factors = {"saturation": _between(0.88, 1.12), "value": _between(0.92, 1.08)}
        image = fn.hsv(image, hue=_between(-40, 40), **factors)
    if _sometimes(0.5):
        image = _erased(image, 0.1, 0.2)
    return image


_MIDDLES: dict[str, Callable[[Any], Any]] = {
    "resnet": lambda image: image,
    "deit": _deit,
    "simclr": _simclr,
    "album": _album,
}
WORKLOADS = list(_MIDDLES)


def _graph(workload: str, files: list[str], mapped: bool) -> Any:
    features = {
        "image": tfrecord.FixedLenFeature((), tfrecord.string, ""),
        "label": tfrecord.FixedLenFeature([], tfrecord.int64, 0),
    }
    indexes = [f"{path}.idx" for path in files]
    record = fn.readers.tfrecord(
        path=files, index_path=indexes, features=features, dont_use_mmap=not mapped
    )
    crop = fn.decoders.image_random_crop(record["image"], random_area=(0.08, 1.0))
    image = fn.resize(crop, size=(224, 224), antialias=workload != "album")
    normalised = fn.crop_mirror_normalize(
        _MIDDLES[workload](image),
        mirror=fn.random.coin_flip(),  # where it costs DALI nothing
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
    )
    return normalised, record["label"]


def _endless_pass(workload: str, files: list[str], mapped: bool) -> Any:
    define = dali.pipeline_def(enable_conditionals=workload != "resnet")(_graph)
    pipeline = define(
        workload, files, mapped, batch_size=RECIPE_BATCH_SIZE, num_threads=CORES, device_id=None
    )
    pipeline.build()
    while True:
        images, _ = pipeline.run()
        assert images.shape() == [(3, 224, 224)] * RECIPE_BATCH_SIZE
        yield RECIPE_BATCH_SIZE, images


def variants(workload: str, files: list[str]) -> dict[str, Any]:
    return {
        name: partial(_endless_pass, workload, files, name == "mmap") for name in ("mmap", "read")
    }
