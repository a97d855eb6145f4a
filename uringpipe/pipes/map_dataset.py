"""The map-style data set that `as_map` gives."""

import reprlib
import sys
from collections.abc import Generator, Sequence
from typing import Any, Protocol

import numpy as np
from torch.utils.data import Dataset

from uringpipe.arrays import Ints
from uringpipe.loader.delivery import Delivery


class Access(Protocol):
    length: int

    def read(self, positions: Ints, collated: bool) -> Generator[Any, None, None]:
        """These records. `collated` says that only a loader's default collation will see them."""


class MapDataset(Dataset[Any]):
    """Gives a pipe's single records by their position in it. `as_map()` makes one."""

    def __init__(self, access: Access) -> None:
        self._access = access

    def __len__(self) -> int:
        return self._access.length

    def _positions(self, indices: Any) -> Ints:
        array, length = np.asarray(indices), len(self)
        if array.ndim != 1 or (len(array) and array.dtype.kind not in "iu"):
            raise TypeError(
                f"records are looked up by integers, not by {reprlib.repr(indices)}; for several "
                "records, use torch.utils.data.Subset or __getitems__"
            )
        for index in array[(array < -length) | (array >= length)][:1].tolist():
            raise IndexError(f"index {index:,} is out of range for {length:,} records")
        positions: Ints = array.astype(np.int64) % max(length, 1)
        return positions

    def __getitem__(self, index: int) -> Any:
        """The record at `index`. A negative one counts from the end."""
        (record,) = self._access.read(self._positions([index]), collated=False)
        return record

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """The records at `indices`, whose reads are submitted together. A DataLoader calls this."""
        positions, delivery = self._positions(indices), Delivery.find_for_map(sys._getframe(1))
        if not len(positions):
            return []
        return list(delivery.wrap(self._access.read(positions, delivery.collates)))
