"""The workloads on which TfdsPipe is compared with TFDS, as both environments need to know them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Workload(NamedTuple):
    data_set: str
    batched: bool = False
    crops: bool = False

    @property
    def episodes(self) -> bool:
        return self.data_set.startswith("episodes")


WORKLOADS = {
    "32x32 PNGs, batched": Workload("thumbnails_png", batched=True),
    "500x375 JPEGs, whole": Workload("photographs_jpeg"),
    "500x375 JPEGs, cropped to 224 and batched": Workload("photographs_jpeg", True, True),
    "episodes of 128x128 PNGs": Workload("episodes_png"),
    "episodes of 256x256 JPEGs": Workload("episodes_jpeg"),
}


def comparable(workload: str, item: Any, pixels: Callable[[Any], Any]) -> dict[str, Any]:
    """Columns on which the readers must agree. They round JPEGs differently, so there sizes do.

    `pixels` gives an image as an array whose last axis is the channels.
    """
    kind = WORKLOADS[workload]
    inner = item["steps"] if kind.episodes else item
    images = pixels((inner["observation"] if kind.episodes else inner)["image"])
    numbers = inner["action" if kind.episodes else "label"]
    columns = {"id": item["id"].numpy(), "numbers": numbers.numpy(), "image": images}
    rows = {name: column if kind.batched else [column] for name, column in columns.items()}
    if kind.data_set.endswith("jpeg"):
        rows["image"] = [np.array(image.shape) for image in rows["image"]]
    return rows
