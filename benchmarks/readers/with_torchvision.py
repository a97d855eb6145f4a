"""torchvision's validation recipe on Pillow images, over the `tfrecord` package's records."""

import io
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

from PIL import Image
from python_loaders import loader_variants
from tfrecord.reader import tfrecord_loader
from torchvision.transforms import v2

VERSION = version("torchvision")
WORKLOADS = ["validation"]


def _read(files: list[str]) -> Iterator[Any]:
    prepare = v2.Compose([v2.Resize(256), v2.CenterCrop(224), v2.PILToTensor()])
    for path in files:
        for record in tfrecord_loader(path, None, {"image": "byte", "label": "int"}):
            record["image"] = prepare(Image.open(io.BytesIO(record["image"])).convert("RGB"))
            yield record


def variants(workload: str, files: list[str]) -> dict[str, Any]:
    return loader_variants(workload, _read, files)


def values(workload: str, batch: Any) -> Any:
    return batch
