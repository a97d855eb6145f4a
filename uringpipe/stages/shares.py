"""A pass's part of what its combination may use, and how the pass comes to know it."""

import math
import os
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from uringpipe.plan.order import PIECE_RECORDS
from uringpipe.stages.context import Context
from uringpipe.stages.crowd import MOST_THREADS, Crowd

T = TypeVar("T")

# Up to this many pipes keep threads of their own, which is fastest. More are a crowd.
_FEW = 8
_LEAST_BYTES = 32 << 10
# A global shuffle's plan is read-ahead too, and is held to about a quarter of a pipe's part.
_BYTES_FOR_PLANNED, _LEAST_PLANNED = 1024, 256


@dataclass(frozen=True)
class Share:
    fraction: float
    crowd: Crowd | None
    pid: int

    @staticmethod
    def among(pipes: int) -> "Share":
        """All that there is for a combination of this many pipes."""
        return Share(1.0, Crowd() if pipes > _FEW else None, os.getpid())

    def divided(self, weights: Sequence[float]) -> "list[Share]":
        total = sum(weights)
        return [replace(self, fraction=self.fraction * (weight / total)) for weight in weights]

    def applied_to(self, context: Context) -> Context:
        whole, threads = context.channel_bytes, context.threads
        # One of a few must have room to decode a batch while it holds another.
        fraction = max(self.fraction, 0.5 * (context.threaded and not self.crowd))
        part = max(int(whole * fraction), min(whole, _LEAST_BYTES))
        if self.crowd:
            piece = min(max(part // _BYTES_FOR_PLANNED, _LEAST_PLANNED), PIECE_RECORDS)
            return replace(
                context,
                request=replace(context.request, piece_records=piece),
                channel_bytes=part,
                threads=min(threads, MOST_THREADS),
                pool=self.crowd.pool(whole),
                crowd=self.crowd,
            )
        # Draws come in bursts, so a pipe gets twice its part of the cores.
        own = min(threads, max(2, math.ceil(2 * self.fraction * threads)))
        return replace(context, channel_bytes=part, threads=context.options.threads or own)


# A variable, so that it reaches a pipe inside another library's wrapper too.
_current: ContextVar[Share | None] = ContextVar("share", default=None)


def current() -> Share | None:
    """The share of a pass that starts now. A forked worker has none of its parent's."""
    share = _current.get()
    return share if share and share.pid == os.getpid() else None


def within(share: Share | None, function: Callable[..., T], *arguments: Any) -> T:
    """Call the function, and give the share to each pass that it starts."""
    token = _current.set(share)
    try:
        return function(*arguments)
    finally:
        _current.reset(token)
