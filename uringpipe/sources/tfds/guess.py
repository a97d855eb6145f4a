"""Works out the leaves of a data set that has no features.json, from a sample of its records."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from uringpipe.columns import BytesColumn
from uringpipe.engine import sniff
from uringpipe.engine.png import Headers
from uringpipe.sources.tfds.folder import Folder
from uringpipe.sources.tfds.leaves import Leaf, noted_image, stored_names
from uringpipe.sources.tfds.outputs import FLAT_VALUES, ROW_LENGTHS


def _path(name: str, names: Collection[str]) -> tuple[str, ...]:
    """A name such as "image/filename" stays whole beside a feature called "image"."""
    parts = name.split("/")
    for count in range(1, len(parts)):
        if "/".join(parts[:count]) in names:
            return (*parts[: count - 1], "/".join(parts[count - 1 :]))
    return tuple(parts)


def _is_text(value: bytes) -> bool:
    return b"\0" not in value and value.decode(errors="ignore").encode() == value


def _image(folder: Folder, leaf: Leaf, values: list[bytes]) -> Leaf:
    pictures = Headers(BytesColumn(values))
    counts = set(np.where(pictures.is_indexed, 3, pictures.channels).tolist())
    channels = 1 if counts == {1} else 4 if counts == {4} and pictures.is_png.all() else 3
    dtype = torch.uint16 if (pictures.sample_bytes == 2).all() else torch.uint8
    leaf = replace(leaf, kind="Image", dtype=dtype, shape=(-1, -1, channels), encoding="image")
    return noted_image(folder, leaf) or leaf


def _typed(folder: Folder, leaf: Leaf, lists: list[Any]) -> Leaf:
    if numbers := [values for values in lists if isinstance(values, torch.Tensor)]:
        is_label = numbers[0].dtype == torch.int64 and stored_names(folder, leaf)
        leaf = replace(leaf, dtype=numbers[0].dtype)
        return replace(leaf, kind="ClassLabel", classes=0) if is_label else leaf
    values = [value for each in lists for value in each]
    if not all(isinstance(value, bytes) for value in values):
        return replace(leaf, obstacle="it is a feature list")
    if values and all(sniff.image_format(value[:16]) for value in values):
        return _image(folder, leaf, values)
    if all(map(_is_text, values)):
        return replace(leaf, kind="Text", dtype=str)
    return replace(leaf, dtype=bytes)


def guess_leaves(folder: Folder, records: Iterable[dict[str, Any]]) -> list[Leaf]:
    """A feature that always holds one value is a scalar, and any other a flat sequence."""
    lists: dict[str, list[Any]] = defaultdict(list)
    count = 0
    for record in records:
        count += 1
        for key, values in record.items():
            lists[key].append(values)
    names = {
        key.removesuffix(f"/{FLAT_VALUES}"): key
        for key in sorted(lists)
        if not re.search(rf"/{ROW_LENGTHS}\d+\Z", key)
    }
    leaves = []
    for name, key in names.items():
        inner = sum(other.startswith(f"{name}/{ROW_LENGTHS}") for other in lists)
        is_scalar = not inner and list(map(len, lists[key])) == [1] * count
        axes = 0 if is_scalar else inner + 1
        leaf = Leaf(_path(name, names), (-1,) * axes)
        leaves.append(_typed(folder, leaf, lists[key]))
    return leaves
