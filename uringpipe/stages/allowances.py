"""A pass's part of what its combination may use, and how the pass comes to know it.

`mix` and `zip_cycle` give each of their passes a fraction of the channel, and one executor for all.
With many pipes a fraction may be too small to keep a batch, so a mix tells the pipes of its next
few draws to make one.
"""

import math
import os
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TypeVar

from uringpipe.engine.permits import Permits
from uringpipe.engine.pool import BufferPool
from uringpipe.stages.executor import Executor, Line

T = TypeVar("T")

# Up to this many pipes have engines and buffers of their own, which is fastest. More share them.
_FEW = 8
# For their Python work, and as many for their images. With the engines' 16, that is under 32.
_SHARED_THREADS = 6
_LEAST_BYTES = 32 << 10


class SharedResources:
    """What many passes use together to read, where each of a few would have its own."""

    def __init__(self) -> None:
        self.permits = Permits()
        self.readers = Executor(most_threads=2)  # for sources that read in Python
        # For `rebatch`, whose pull waits for its sources' lines, and so can't share their executor.
        self.streams = Executor(most_threads=4)
        self._pool: BufferPool | None = None

    def pool(self, keep_bytes: int) -> BufferPool:
        """One for all, since a pool takes a huge page for each size of buffer."""
        self._pool = self._pool or BufferPool(keep_bytes)
        return self._pool


@dataclass(frozen=True)
class Allowance:
    """By default, that of a pass which is under no combination."""

    fraction: float = 1.0
    executor: Executor = field(default_factory=Executor)
    shared: SharedResources | None = None  # only among many pipes
    pid: int = field(default_factory=os.getpid)
    lines: "weakref.WeakSet[Line]" = field(default_factory=weakref.WeakSet)  # that work within it

    @staticmethod
    def among(pipes: int) -> "Allowance":
        """All that there is for a combination of this many pipes."""
        if pipes <= _FEW:
            return Allowance()
        return Allowance(executor=Executor(_SHARED_THREADS), shared=SharedResources())

    def divided(self, weights: Sequence[float]) -> "list[Allowance]":
        total = sum(weights)
        parts = (self.fraction * (weight / total) for weight in weights)
        return [replace(self, fraction=part, lines=weakref.WeakSet()) for part in parts]

    def bytes_of(self, whole: int, decodes: bool) -> int:
        # One of a few must have room to decode a batch while it holds another.
        fraction = max(self.fraction, 0.5) if decodes and not self.shared else self.fraction
        return max(int(whole * fraction), min(whole, _LEAST_BYTES))

    def reading_threads(self, threads: int) -> int:
        """Draws come in bursts, so a pipe gets twice its part of the cores."""
        return min(threads, max(2, math.ceil(2 * self.fraction * threads)))

    def expect(self) -> None:
        """Its pipe is about to be asked for a batch, which a small part has no room to keep."""
        if self.shared:
            for line in self.lines:
                line.expect()


# A variable, so that it reaches a pipe inside another library's wrapper too.
_current: ContextVar[Allowance | None] = ContextVar("allowance", default=None)


def current() -> Allowance | None:
    """The allowance of a pass that starts now. A forked worker has none of its parent's."""
    allowance = _current.get()
    return allowance if allowance and allowance.pid == os.getpid() else None


def within(allowance: Allowance | None, function: Callable[..., T], *arguments: object) -> T:
    """Call the function, and give the allowance to each pass that it starts."""
    token = _current.set(allowance)
    try:
        return function(*arguments)
    finally:
        _current.reset(token)
