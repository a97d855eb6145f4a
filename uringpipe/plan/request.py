"""What one consumer asks of one epoch."""

from dataclasses import dataclass

from uringpipe.plan.keys import Draw, key_of
from uringpipe.plan.order import PIECE_RECORDS
from uringpipe.plan.shards import Assignment, Batching, Consumer, Position, assign


@dataclass(frozen=True)
class Request:
    """All that a pass's order depends on, apart from the files."""

    shuffle: bool | str
    shuffle_bytes: int
    seed: int
    epoch: int
    consumer: Consumer
    batching: Batching
    position: Position
    workers: int  # that divide the window, whether or not they divide the records
    piece_records: int = PIECE_RECORDS  # the most single reads to plan at a time; no order needs it

    @property
    def order_key(self) -> int:
        return key_of(self.seed, self.epoch, Draw.ORDER)

    @property
    def window_key(self) -> int:
        return key_of(self.seed, self.epoch, Draw.WINDOW, self.consumer.rank, self.consumer.worker)

    @property
    def steps_before(self) -> int:
        """The steps that the rank took in this world before its workers took over, if any did."""
        return self.position.in_world(self.consumer.world_size).history[-1][1]

    @property
    def half_window_bytes(self) -> int:
        """One half of the window fills while the other is handed over.

        Workers divide the window. When they take over a half-finished epoch, though, each uses the
        whole window, because the saved order was made with it.
        """
        return max(1, self.shuffle_bytes // 2 // (1 if self.steps_before else self.workers))

    def assign(self, total: int, windowed: bool) -> Assignment:
        return assign(total, self.consumer, self.batching, self.position, windowed)
