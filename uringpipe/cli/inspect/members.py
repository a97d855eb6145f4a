"""What the members of tar samples hold. Each is stored as bytes, whatever it means."""

import io
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from uringpipe.cli.inspect.contents import tensor_spec
from uringpipe.engine.stored_tensors import TensorHeader
from uringpipe.features import Feature, VarLenFeature

_INTEGERS = re.compile(rb"\s*(?:[-+]?\d{1,18}(?:\s+|\Z))+")
_REALS = re.compile(rb"\s*(?:[-+]?\d{1,30}(?:\.\d*)?(?:[eE][-+]?\d{1,2})?(?:\s+|\Z))+")


def _number_dtype(data: bytes) -> torch.dtype | None:
    if _INTEGERS.fullmatch(data):
        return torch.int64
    return torch.float32 if _REALS.fullmatch(data) else None


def _array_header(data: bytes) -> TensorHeader | None:
    if not data.startswith(np.lib.format.MAGIC_PREFIX):
        return None
    with suppress(Exception):  # NumPy lets the errors of Python's parser through
        array = np.load(io.BytesIO(data), allow_pickle=False)
        dtype = torch.from_numpy(np.empty(0, array.dtype.newbyteorder("="))).dtype
        return TensorHeader(dtype, array.shape, array.nbytes)
    return None


class Members:
    """A suffix holds numbers, or arrays, if it does so in each of these samples that has it."""

    def __init__(self, samples: Iterable[dict[str, Any]]) -> None:
        self._dtypes: dict[str, set[torch.dtype | None]] = defaultdict(set)
        self._arrays: dict[str, list[TensorHeader | None]] = defaultdict(list)
        self._count = 0
        for sample in samples:
            self._count += 1
            for suffix, (data,) in sample.items():
                self._dtypes[suffix].add(None if suffix == "__key__" else _number_dtype(data))
                self._arrays[suffix].append(_array_header(data))

    def with_numbers(self, sample: dict[str, Any]) -> dict[str, Any]:
        """One of those samples, with tensors in place of decimal text."""
        numbers = {}
        for suffix, (data,) in sample.items():
            if self._dtypes[suffix] == {torch.int64}:
                numbers[suffix] = torch.tensor([int(word) for word in data.split()])
            elif None not in self._dtypes[suffix]:
                numbers[suffix] = torch.tensor([float(word) for word in data.split()])
        return sample | numbers

    def array_specs(self) -> dict[str, Feature]:
        specs: dict[str, Feature] = {}
        for suffix, headers in self._arrays.items():
            if None not in headers:
                spec = tensor_spec(list(filter(None, headers)))
                specs[suffix] = spec if len(headers) == self._count else VarLenFeature(spec)
        return specs
