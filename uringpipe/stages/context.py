"""What one consumer's pass over some files is given, and what it counts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from uringpipe.engine.jpeg import Renderer
from uringpipe.engine.pool import BufferPool
from uringpipe.options import Options
from uringpipe.plan.keys import Draw, hashed
from uringpipe.plan.request import Request
from uringpipe.stages.crowd import Crowd
from uringpipe.stages.rows import Rows


@dataclass(frozen=True)
class Stats:
    """Counts for the current or last pass in this process. docs/reference.md describes them."""

    backend: str | None = None
    records: int = 0
    bytes_read: int = 0
    skipped: int = 0
    max_reads_in_flight: int = 0
    max_channel_bytes: int = 0
    producer_wait_s: float = 0.0
    consumer_wait_s: float = 0.0
    fallback_reason: str | None = None
    bytes_lost: int = 0
    requests: int = 0
    retries: int = 0
    bytes_fetched: int = 0
    bytes_cached: int = 0
    bytes_inflated: int = 0


@dataclass(frozen=True)
class Context:
    """What one consumer's pass is given to work with."""

    options: Options
    request: Request
    pool: BufferPool
    worker: list[int] | None  # its number, and how many there are
    threads: int
    channel_bytes: int
    collated_size: int  # if not 0, a loader collates this many unseen records at a time
    threaded: bool  # whether Python threads decode, transform or collate
    # Asked when every record was skipped. None makes a pass that neither warns nor raises of skips.
    any_record_parses: Callable[[], bool] | None
    crowd: Crowd | None = None  # if it is one of many passes under a combination

    @property
    def source_bytes(self) -> int:
        """Decoded batches are the large ones, so they get most of the channel."""
        return max(1, self.channel_bytes // 4 if self.threaded else self.channel_bytes)

    @cached_property
    def renderer(self) -> Renderer:
        return self.crowd.renderer(self.threads) if self.crowd else Renderer(self.threads)

    @property
    def skips(self) -> bool:
        return self.options.on_error == "skip"

    def record_keys(self, rows: Rows, draw: Draw) -> Any:
        return hashed(self.request.seed, self.request.epoch, draw, rows.keys())
