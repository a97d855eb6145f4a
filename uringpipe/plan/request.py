"""What one consumer asks of one epoch."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from uringpipe.plan.keys import Draw, key_of
from uringpipe.plan.order import PIECE_RECORDS
from uringpipe.plan.position import OWN_SIZE, Position
from uringpipe.plan.shards import Assignment, Batching, Consumer, assign


@dataclass(frozen=True)
class Request:
    """All that a pass's order depends on, apart from the files."""

    shuffle: bool | str
    shuffle_bytes: int
    seed: int
    epoch: int
    consumer: Consumer
    batching: Batching
    position: Position  # whose last layer, if it has any, is that of this consumer's world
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
        return self.position.current.steps

    @property
    def half_window_bytes(self) -> int:
        """One half of the window fills while the other is handed over.

        Workers divide the window. When they take over a half-finished epoch, though, each uses the
        whole window, because the saved order was made with it.
        """
        return max(1, self.shuffle_bytes // 2 // (1 if self.steps_before else self.workers))

    @property
    def reader(self) -> tuple[int, ...]:
        """Tells apart the consumers whose bookmarks differ."""
        consumer = self.consumer
        workers = 1 if self.steps_before else self.workers
        return consumer.rank, consumer.world_size, consumer.worker, workers

    @property
    def first_world_size(self) -> int:
        """An epoch's order is made for the world that begins it."""
        history = self.position.history
        return history[0].world_size if history else self.consumer.world_size

    def earlier(self) -> Iterator[list["Request"]]:
        """For each layer before this world's, the requests of its consumers, as they had ended."""
        history = self.position.history
        for number, layer in enumerate(history[:-1], 1):
            size = self.batching.batch_size if layer.batch_size == OWN_SIZE else layer.batch_size
            workers = layer.workers or 1
            old = replace(
                self,
                batching=replace(self.batching, batch_size=size),
                position=Position(history[:number]),
                workers=workers,
            )
            parts = [(worker, workers) for worker in range(workers)]
            if layer.worker is not None:
                parts = [(self.consumer.worker, self.consumer.workers)]
            yield [
                replace(old, consumer=Consumer(rank, layer.world_size, *part))
                for rank in range(layer.world_size)
                for part in parts
            ]

    def records_left(self, total: int) -> int:
        """What the earlier layers have left of an epoch of this many records."""
        for consumers in self.earlier():
            parts = (each.assign(total, self.shuffle is True) for each in consumers)
            total = sum(part.length - part.done for part in parts)
        return total

    def assign(self, total: int, windowed: bool) -> Assignment:
        return assign(total, self.consumer, self.batching, self.position, windowed)
