"""What a pass lends to its decoders."""

from collections.abc import Callable
from dataclasses import dataclass

from uringpipe.engine.jpeg import Renderer
from uringpipe.engine.pool import BufferPool
from uringpipe.work import Clock


@dataclass(frozen=True)
class Tools:
    pool: BufferPool
    renderer: Callable[[], Renderer]
    clock: Clock  # for the time of native threads; that of Python's is counted already
