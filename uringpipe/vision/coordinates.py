"""The boxes and the keypoints that `Augment` is given, as rows of numbers and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uringpipe.columns import nested
from uringpipe.columns.nested import Name
from uringpipe.vision.pictures import as_array, like


class Coordinates:
    """One field with a row for each thing, or a field for each column. `rows` is [N, ..., D]."""

    rows: NDArray[np.float32]

    def __init__(self, record: Any, names: Sequence[Name]) -> None:
        self._fields = {name: nested.get(record, name) for name in names}
        self._parts = [as_array(value).astype(np.float32) for value in self._fields.values()]
        if len({part.size for part in self._parts}) > 1:
            sizes = [part.size for part in self._parts]
            raise ValueError(f"the fields {list(names)} differ in length: {sizes}")

    def restore(self, rows: Any) -> dict[Name, Any]:
        rows = np.asarray(rows, np.float32).reshape(-1, *self.rows.shape[1:])
        parts = np.moveaxis(rows, -1, 0) if len(self._fields) > 1 else [rows]
        pairs = zip(self._fields.items(), parts, strict=True)
        return {name: like(original, part) for (name, original), part in pairs}


class Boxes(Coordinates):
    def __init__(self, record: Any, names: Sequence[Name]) -> None:
        super().__init__(record, names)
        self.rows = np.stack([part.ravel() for part in self._parts], 1).reshape(-1, 4)


class Keypoints(Coordinates):
    """[N, D], or [N, K, D] for N objects of K points each."""

    def __init__(self, record: Any, names: Sequence[Name]) -> None:
        super().__init__(record, names)
        parts = list(map(np.atleast_1d, self._parts))
        rows = np.stack(parts, -1) if len(parts) > 1 else parts[0]
        if rows.ndim == 1 and rows.size in (0, 2):
            rows = rows.reshape(-1, 2)
        if rows.ndim == 1 or rows.shape[-1] < 2:
            raise ValueError(
                f"the keypoints {names[0]!r} have the shape {rows.shape}, which doesn't show where "
                "a point ends: read them as rows, as VarLenFeature(FixedLenFeature((2,), "
                "torch.float32)) does"
            )
        self.rows = rows

    @property
    def are_grouped(self) -> bool:
        return self.rows.ndim > 2
