"""What one consumer's pass over some files is given."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

from uringpipe.engine.pool import BufferPool
from uringpipe.machine.cores import cores_for_rank
from uringpipe.options import Options
from uringpipe.plan.keys import Draw, Words, hashed
from uringpipe.plan.order import PIECE_RECORDS
from uringpipe.plan.request import Request
from uringpipe.stages.allowances import Allowance, SharedResources
from uringpipe.stages.collate import TypeWatch
from uringpipe.stages.rows import Rows
from uringpipe.work import Clock

# A global shuffle's plan is read-ahead too, and among many pipes gets a quarter of one's part.
_BYTES_FOR_PLANNED = 1024
_LEAST_PLANNED = 256


class IsNews(Protocol):
    def __call__(self, name: str, fact: object = True) -> bool:
        """Notes a fact for all workers, and tells whether it differs from the last of that name."""


def _is_never_news(name: str, fact: object = True) -> bool:
    return False


@dataclass(frozen=True)
class Context:
    """What one consumer's pass is given to work with."""

    options: Options
    request: Request
    pool: BufferPool
    threads: int
    channel_bytes: int
    threaded: bool = False  # whether its stages run ahead, on Python threads
    collated_size: int = 0  # if not 0, a loader collates this many unseen records at a time
    # The defaults of these three make a pass that gives no warning.
    is_news: IsNews = _is_never_news
    any_record_parses: Callable[[], bool] | None = None  # asked when every record was skipped
    watch: TypeWatch = field(default_factory=lambda: TypeWatch(_is_never_news))
    allowance: Allowance = field(default_factory=Allowance)
    clock: Clock = field(default_factory=Clock)

    @staticmethod
    def alone(options: Options) -> "Context":
        """For a quiet look at the records in their order, apart from any pipe."""
        pool = BufferPool(options.channel_bytes)
        threads = options.threads or cores_for_rank(1)
        return Context(options, options.whole(), pool, threads, options.channel_bytes)

    def afresh(self) -> "Context":
        """For another pass, which shares nothing with this one's."""
        return replace(self, allowance=Allowance(), clock=Clock())

    def within(self, allowance: Allowance) -> "Context":
        """For a pass under a combination."""
        part = allowance.bytes_of(self.channel_bytes, self.threaded)
        context = replace(self, allowance=allowance, channel_bytes=part)
        if allowance.shared is None:
            return context
        piece = min(max(part // _BYTES_FOR_PLANNED, _LEAST_PLANNED), PIECE_RECORDS)
        request = replace(self.request, piece_records=piece)
        return replace(context, request=request, pool=allowance.shared.pool(self.channel_bytes))

    @property
    def shared(self) -> SharedResources | None:
        return self.allowance.shared

    @property
    def reading_threads(self) -> int:
        if self.options.threads:
            return self.threads
        return self.allowance.reading_threads(self.threads)

    @property
    def source_bytes(self) -> int:
        """Decoded batches are the large ones, so they get most of the channel."""
        return max(1, self.channel_bytes // 4 if self.threaded else self.channel_bytes)

    @property
    def skips(self) -> bool:
        return self.options.on_error == "skip"

    def record_keys(self, rows: Rows, draw: Draw) -> Words:
        return hashed(self.request.seed, self.request.epoch, draw, rows.keys())
