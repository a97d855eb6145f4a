"""The usual end of a datapipe graph: two workers decode and resize a datapipe's records."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader


def _decode(record: dict[str, Any]) -> tuple[torch.Tensor, torch.Tensor]:
    cv2.setNumThreads(1)
    encoded = record["image"][0]
    data = (
        encoded.numpy() if isinstance(encoded, torch.Tensor) else np.frombuffer(encoded, np.uint8)
    )
    image = cv2.imdecode(data, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
    assert image is not None
    image = cv2.resize(cv2.cvtColor(image, cv2.COLOR_BGR2RGB), (224, 224))
    return torch.from_numpy(image).permute(2, 0, 1), record["label"][0]


def decoded(records: Any) -> Iterator[tuple[int, Any]]:
    loader = DataLoader(records.map(_decode), batch_size=64, num_workers=2)
    return ((len(labels), images) for images, labels in loader)
