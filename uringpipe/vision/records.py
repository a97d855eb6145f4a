"""What the mappers share: the fields of a record, and a default source of randomness."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

Key = str | int


def generator(rng: np.random.Generator | None) -> np.random.Generator:
    """Without one, draw from torch's, which a DataLoader seeds anew for each worker and epoch."""
    if rng is not None:
        return rng
    return np.random.default_rng(int(torch.randint(2**63 - 1, (), device="cpu")))


def get(record: Any, key: Key) -> Any:
    if isinstance(record, Mapping):
        if key not in record:
            raise KeyError(f"the record has no field {key!r}; its fields are {list(record)}")
    elif not isinstance(record, tuple | list) or not isinstance(key, int):
        raise TypeError(
            f"field {key!r} can't be taken from a {type(record).__name__}: a dict takes a key, and "
            "a tuple an index, such as 1 for FilePipe's data"
        )
    return record[key]


def updated(record: Any, changes: dict[Key, Any]) -> Any:
    """A copy of the record with these fields."""
    if isinstance(record, Mapping):
        return {**record, **changes}
    items: Any = list(record)
    for index, value in changes.items():
        items[index] = value
    return type(record)(*items) if hasattr(record, "_fields") else type(record)(items)
