"""Gives one thread's torch calls a generator of their own.

torchvision's transforms draw from torch's global generator, which all threads and the training
loop share. A torch function mode is local to a thread, so it needs no lock and disturbs nobody.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from uringpipe.loader import torch_internals

_FUNCTIONS = ("rand", "randn", "randint", "randperm", "normal", "bernoulli", "multinomial")
_METHODS = ("uniform_", "normal_", "random_", "bernoulli_", "exponential_", "log_normal_")
_RANDOM = {
    *(getattr(torch, name) for name in (*_FUNCTIONS, "poisson")),
    torch_internals.sample_dirichlet,
    *(getattr(torch.Tensor, name) for name in (*_METHODS, "bernoulli", "multinomial")),
}
# Not every torch lets these take a generator, so each is done as an in-place draw.
_LIKE = {torch.rand_like: "uniform_", torch.randn_like: "normal_"}


class OwnDraws(TorchFunctionMode):
    """Within it, torch's random functions draw from a generator that `rng` seeds."""

    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(int(rng.integers(2**63)))

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in _RANDOM and kwargs.get("generator") is None:
            kwargs = {**kwargs, "generator": self._generator}
        elif function in _LIKE and kwargs.get("generator") is None:
            empty = torch.empty_like(*args, **kwargs)
            return getattr(empty, _LIKE[function])(generator=self._generator)
        return function(*args, **kwargs)
