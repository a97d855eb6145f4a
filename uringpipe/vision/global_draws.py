"""Notices a transform that draws from Python's or NumPy's global generator.

Those can't be seeded for a record, as all threads share them. For the same reason a change in
their state proves nothing: it takes two calls with one seed and different results.
"""

import copy
import random
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from uringpipe.columns import nested
from uringpipe.vision.pictures import ARRAYS
from uringpipe.vision.torchvision import library_of, parts_of

_WATCHED_CALLS, _MOST_REPLAYS, _REPLAYS_A_CALL = 256, 128, 16
_SEEDED = ("torch", "torchvision", "albumentations")

Call = Callable[[Any, np.random.Generator], Any]


def _states() -> dict[str, Any]:
    _, words, *rest = np.random.get_state()
    return {"random": random.getstate(), "numpy.random": (np.asarray(words).tobytes(), rest)}


def _copied(_: Any, value: Any) -> Any:
    if not isinstance(value, ARRAYS):
        return value
    return value.copy() if isinstance(value, np.ndarray) else value.clone()


def _contents(result: Any) -> list[bytes]:
    values = (value for _, value in nested.leaves(result, nested.CONTAINERS))
    pictures = (v for v in values if hasattr(v, "__array__") or hasattr(v, "__array_interface__"))
    return [np.asarray(v.double() if hasattr(v, "double") else v).tobytes() for v in pictures]


class DrawWatch:
    """Watches the first calls of a transform, if it has steps that the libraries didn't write."""

    def __init__(self, *transforms: Any) -> None:
        parts = (part for transform in transforms for part in parts_of(transform))
        foreign = [part for part in parts if library_of(part) not in _SEEDED]
        self._names = sorted({getattr(s, "__name__", type(s).__name__) for s in foreign})
        self._calls, self._replays = _WATCHED_CALLS * bool(foreign), _MOST_REPLAYS
        self._has_warned = False

    def call(self, function: Call, record: Any, rng: np.random.Generator) -> Any:
        if self._has_warned or min(self._calls, self._replays) <= 0:
            return function(record, rng)
        self._calls -= 1
        seeded, before = copy.deepcopy(rng), _states()
        result = function(record, rng)
        if _states() != before:
            self._replay(function, record, seeded)
        return result

    def _replay(self, function: Call, record: Any, rng: np.random.Generator) -> None:
        first = None
        for _ in range(_REPLAYS_A_CALL):
            self._replays -= 1
            before, fresh = _states(), nested.map_leaves(_copied, record, nested.CONTAINERS)
            contents = _contents(function(fresh, copy.deepcopy(rng)))
            used = [name for name, state in _states().items() if state != before[name]]
            if not used or self._has_warned:
                return
            if contents != (first := first or contents):
                self._has_warned = True
                warnings.warn(
                    f"One of the steps {self._names} draws from the global generator of {used[0]}, "
                    "which can't be seeded for each record. So its results change with the "
                    "threads, and aren't repeated after a resume. Draw from torch's generator in "
                    "a torchvision transform, or from self.py_random in one for albumentations.",
                    stacklevel=2,
                )
                return
