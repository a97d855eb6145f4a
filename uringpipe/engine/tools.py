"""What a decoder is given: a column, and the tools of its pass."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from uringpipe.arrays import Ints
from uringpipe.engine.jpeg import Renderer
from uringpipe.engine.pool import BufferPool
from uringpipe.plan.keys import Words
from uringpipe.work import Clock


@dataclass(frozen=True)
class Encoded:
    """A column to decode. The values of one row share their random draws."""

    column: Any  # a BytesColumn, or Raggeds around one
    keys: Callable[[], Words]  # gives a word for each row's draws
    # Gives each row's file, and what tells a file's name in the cache. Few decoders ask.
    files: Callable[[], tuple[Ints, Callable[[int], str]] | None] = lambda: None
    is_batch: bool = False  # whether the result is handed over whole, and not taken apart


@dataclass(frozen=True)
class Tools:
    pool: BufferPool
    renderer: Callable[[], Renderer]
    clock: Clock  # for the time of native threads; that of Python's is counted already
