"""`own_draws`, within which a thread's draws depend on a key alone.

`random`, `numpy.random` and torch each have one generator for the whole process. Seeding those for
a record would disturb the training loop and the other threads, so their functions are wrapped, and
look for a generator of the calling thread's first.
"""

import random
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import torch

from uringpipe.draws import wrapping
from uringpipe.machine.forking import fork_safe_lock

_CPU = torch.device("cpu")
_WORD = 2**32
_PRIME = 2**61 - 1
_GOLDEN = 0x9E3779B97F4A7C15

# Making a RandomState takes twenty times as long as seeding one.
_spare_states: list[np.random.RandomState] = []


class own_draws:
    """A context in which this thread draws from generators that `key`, at least 0, seeds.

    Seeding and saving act on those too. Each is made when it is first drawn from, and goes on
    where it was if the context is entered again.
    """

    __slots__ = ("_key", "_numpy", "_outer", "_python", "_seed", "_torch", "is_reseeded")

    def __init__(self, key: int) -> None:
        # torch uses only a seed's low bits, so all of the key must reach those.
        self._seed = key * _GOLDEN % _PRIME
        self._python: random.Random | None = None
        self._numpy: np.random.RandomState | None = None
        self._torch: dict[torch.device, torch.Generator] = {}
        self._key = key
        self.is_reseeded = False

    def __enter__(self) -> None:
        if not _is_installed:
            _install()
        self._outer = _thread.draws
        _thread.draws = self
        wrapping.divert_torch_draws(True)

    def __exit__(self, *_: object) -> None:
        _thread.draws = self._outer
        wrapping.divert_torch_draws(self._outer is not None)

    def __del__(self) -> None:
        if self._numpy is not None:
            _spare_states.append(self._numpy)

    def next_key(self) -> int:
        """A word for a native program to hash into its draws, which is quicker than any draw.

        The first is the key itself, so code that starts with a program draws as that alone does.
        """
        key = self._key
        self._key += _GOLDEN
        return key % _WORD**2

    def for_python(self) -> random.Random:
        if self._python is None:
            self._python = random.Random(self._seed)
        return self._python

    def for_numpy(self) -> np.random.RandomState:
        if self._numpy is None:
            try:
                self._numpy = _spare_states.pop()
            except IndexError:
                self._numpy = np.random.RandomState()
            # Python's generator is the same algorithm, and the leading 1 keeps the two apart.
            self._numpy.seed([1, *divmod(self._seed, _WORD)])
        return self._numpy

    def for_torch(self, device: torch.device | None = None) -> torch.Generator | None:
        device = device or _CPU
        if device.type == "meta":
            return None
        if device not in self._torch:
            self._torch[device] = torch.Generator(device).manual_seed(self._seed)
        return self._torch[device]


class _Thread(threading.local):
    draws: own_draws | None = None


_thread = _Thread()
_is_installed = False
_installing = fork_safe_lock()


def current_draws() -> own_draws | None:
    """The context that this thread is in, if it runs code for a pipe."""
    return _thread.draws


def is_reseeded() -> bool:
    """Whether this thread's code has set or saved a generator, as it does to repeat its draws."""
    return _thread.draws is not None and _thread.draws.is_reseeded


class _Diverted(wrapping.StandIn):
    """A function of a global generator, which calls a method of the thread's own if it has one."""

    def __init__(
        self, module: ModuleType, name: str, generator: Callable[[own_draws], object], method: str
    ) -> None:
        super().__init__(getattr(module, name), module, name)
        self._generator = generator
        self._method = method
        self._handles_state = "seed" in name or "state" in name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (draws := _thread.draws) is None:
            return self.original(*args, **kwargs)
        if self._handles_state:
            draws.is_reseeded = True
        return getattr(self._generator(draws), self._method)(*args, **kwargs)


class _TorchSeeding:
    """The functions of `torch.random` that set or read its generator, for a thread's own."""

    def __init__(self, draws: own_draws) -> None:
        generator = draws.for_torch()
        assert generator is not None
        self._generator = generator
        self.seed = generator.seed
        self.initial_seed = generator.initial_seed
        self.get_rng_state = generator.get_state

    def manual_seed(self, seed: int) -> torch.Generator:
        return self._generator.manual_seed(int(seed))

    def set_rng_state(self, new_state: torch.Tensor) -> None:
        self._generator.set_state(new_state)


def _stand_ins() -> list[_Diverted]:
    found = [
        _Diverted(random, name, own_draws.for_python, name)
        for name in random.__all__
        if hasattr(random.Random, name)
    ]
    for name in np.random.__all__:
        method = "random_sample" if name in ("ranf", "sample") else name
        if hasattr(np.random.RandomState, method):
            found.append(_Diverted(np.random, name, own_draws.for_numpy, method))
    for name in ("manual_seed", "seed", "initial_seed", "get_rng_state", "set_rng_state"):
        found.append(_Diverted(torch.random, name, _TorchSeeding, name))
    # torch.compile puts a wrapper of its own around this one.
    found.append(_Diverted(torch, "manual_seed", _TorchSeeding, "manual_seed"))
    return found


def _generator_for(device: torch.device | None) -> torch.Generator | None:
    return None if _thread.draws is None else _thread.draws.for_torch(device)


def _install() -> None:
    global _is_installed
    with _installing:
        if _is_installed:
            return
        shared = random.random.__self__  # type: ignore[attr-defined]
        wrapping.replace_functions((each.original, each) for each in _stand_ins())
        # A method that an object has kept, such as random.uniform, draws through these two.
        shared.random = random.random
        shared.getrandbits = random.getrandbits
        wrapping.intercept_torch_draws(_generator_for)
        _is_installed = True
