"""Which part of a source's epoch falls to this rank and this worker, and where a state stands."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch.utils.data import get_worker_info

from uringpipe.integrations.host import Host
from uringpipe.loader.ranks import RankFinder
from uringpipe.machine import cores
from uringpipe.plan import state as states
from uringpipe.plan.lanes import LANES, TURN_BYTES
from uringpipe.plan.position import OWN_SIZE, Layer, Position
from uringpipe.plan.request import Request
from uringpipe.plan.shards import Consumer, is_miscounted, rank_share
from uringpipe.sources.source import Source


def _dumped(position: Position) -> Any:
    return states.dump_position(position) if position.history else None


def _is_for_this_worker(position: Position) -> bool:
    layer, worker = position.current, get_worker_info()
    here = (worker.id, worker.num_workers) if worker else None
    return layer.worker is None or (layer.worker, layer.workers) == here


def _check_workers_had_begun(loaded: Position, host: Host) -> None:
    """In a job of another shape, each worker goes on with what those of its number left.

    One that had given no batch has a state that knows of no such division. The first worker can
    tell, as a loader comes back to it only after it has asked all the others.
    """
    layer = loaded.current
    is_first = layer.worker == 0 and layer.workers > 1 and not loaded.is_divided
    if is_first and layer.worker_steps <= host.batch_size:
        raise ValueError(
            "this state was saved before each worker had begun its part of the epoch, so it holds "
            "only for the same world_size and batch_size. Use a later one, or call set_epoch() to "
            "begin that epoch again."
        )


@dataclass(frozen=True)
class Sharding:
    source: Source
    ranks: RankFinder
    count: Callable[[], int]  # the records in an epoch, over all ranks

    @property
    def is_on(self) -> bool:
        return self.source.files is not None and self.source.options.shard is not False

    @property
    def rank(self) -> tuple[int, int]:
        """With the number of ranks."""
        rank, world_size = self.source.options.rank, self.source.options.world_size
        if not self.is_on:
            return 0, 1
        return self.ranks.find() if rank is None or world_size is None else (rank, world_size)

    def threads(self, workers: int) -> int:
        own_cores = cores.cores_for_rank((self.ranks.in_group() or (0, 1))[1])
        return self.source.options.threads or max(1, own_cores // workers)

    def length(self) -> int:
        return rank_share(self.count(), *self.rank, self.source.options.batching).steps

    def length_range(self, request: Request | None = None) -> tuple[int, int]:
        """The least and the greatest length among the ranks: of an epoch, or of what other shapes
        of job have left of it for this request."""
        count, world_size, batching = self.count(), self.rank[1], self.source.options.batching
        count = request.records_left(count) if request else count
        first, last = (rank_share(count, r, world_size, batching) for r in (0, world_size - 1))
        return last.steps, first.steps

    def _grain(self, host: Host, workers: int) -> int:
        """A loop that stops at `len(loader)` would drop the workers' short last batches."""
        if not (host.trusts_length and self.is_on and self.source.has_length) or workers == 1:
            return 1
        # One rank's state must restore every rank, so they all decide alike.
        loader = workers, host.batch_size, host.drop_last
        wrong = any(is_miscounted(length, *loader) for length in self.length_range())
        return host.batch_size if wrong else 1

    def request(
        self, epoch: int, saved: Any, worker: tuple[int, int] | None, host: Host
    ) -> Request:
        options, loaded = self.source.options, states.load_position(saved)
        position, workers = self._in_this_world(loaded), worker[1] if worker else 1
        if len(position.history) > len(loaded.history):
            _check_workers_had_begun(loaded, host)
        if worker and position.current.worker is None:
            grain = self._grain(host, workers) if host.batch_size > 1 else 1
            layer = position.current._replace(worker=worker[0], workers=workers, grain=grain)
            position = position.with_current(layer)
        divides = worker and options.shard is not False
        split = (position.current.worker or 0, workers) if divides else (0, 1)
        return Request(
            *(options.shuffle, options.shuffle_bytes, options.seed, epoch),
            *(Consumer(*self.rank, *split), options.batching, position, workers),
        )

    # Saved positions.

    def steps_left(self, position: Any) -> int:
        """How many steps of its epoch come after a loaded position. 0 if that is unknown."""
        loaded = states.load_position(position)
        if self.source.has_length and len(loaded.history) == 1 and loaded.goes_on_in(self.rank[1]):
            return self.length() - loaded.current.steps
        return 0

    def place_after(self, batches: int, host: Host) -> Any:
        """The position after the host has taken this many batches, if that can be worked out."""
        workers, world_size = (self.ranks.worker() or (0, 0))[1], self.rank[1]
        steps, has_length = batches * host.batch_size, self.source.has_length
        if workers > 1 and not has_length:
            return None
        if has_length and steps > self.length():  # it was cycled beside a longer loader
            return None
        if (worker := self.ranks.worker()) is None:
            return states.dump_position(Position((Layer(world_size, steps),)))
        # Workers give batches in turn, and a new loader asks its first worker first.
        turn = (worker[0] + batches) % workers
        start = Layer(world_size, workers=workers, grain=self._grain(host, workers), worker=turn)
        taken = len(range(turn, batches, workers))
        return states.dump_position(Position((start,)).after(taken * host.batch_size))

    def _unknown_layers(self, position: Position) -> list[Layer]:
        """The layers of other shapes whose records would have to be estimated, without leave."""
        layers = [each for each in position.in_world(self.rank[1]).history[:-1] if not each.rough]
        return layers if layers and not self.source.can_change_world else []

    def _in_this_world(self, position: Position) -> Position:
        world_size, batch_size = self.rank[1], self.source.options.batch_size
        for layer in self._unknown_layers(position)[-1:]:
            shape = f"world_size={layer.world_size}, not {world_size}"
            if layer.batch_size != OWN_SIZE:
                shape = f"batch_size={layer.batch_size}, not {batch_size}"
            raise ValueError(
                f"this state is for {shape}. In the middle of an epoch, such a change needs an "
                f"index, and with shuffle=True uncompressed TFRecord files. {states.INEXACT}"
            )
        return position.in_world(world_size)

    def _resized(self, saved: Any, batch_size: int | None) -> Position:
        position, own = states.load_position(saved), self.source.options.batch_size
        return position if batch_size == own else position.resized(batch_size, own)

    def loadable(self, saved: Any, batch_size: int | None) -> Any:
        """The position for this pipe, of one that was saved with that batch size."""
        position = self._resized(saved, batch_size)
        if not _is_for_this_worker(position):
            raise ValueError(
                f"this state is for worker {position.current.worker} of "
                f"{position.current.workers}, and can be loaded only there: give it to a "
                f"StatefulDataLoader with that num_workers. {states.INEXACT}"
            )
        self._in_this_world(position)
        return saved if batch_size == self.source.options.batch_size else _dumped(position)

    def _taken(self, layer: Layer) -> int:
        """The records that all its ranks took."""
        size = self.source.options.batch_size if layer.batch_size == OWN_SIZE else layer.batch_size
        return layer.world_size * (layer.steps + layer.workers * layer.worker_steps) * (size or 1)

    def _held(self, layer: Layer) -> int:
        """About how many records its ranks had read and not yet handed over, at most."""
        source = self.source
        if not source.has_length:
            return self._taken(layer)
        assert source.files is not None
        record_bytes = source.files.snapshot.sizes.sum() / len(source.whole(source.files))
        held_bytes = source.options.shuffle_bytes // 2 + LANES * TURN_BYTES * (layer.workers or 1)
        return int(layer.world_size * held_bytes / record_bytes)

    def nearest(self, saved: Any, batch_size: int | None) -> tuple[Any, int]:
        """A position that this pipe can load, and about how many records it may get wrong."""
        position, doubtful = self._resized(saved, batch_size), 0
        if not _is_for_this_worker(position):
            first, *later = (each for each in position.history if each.worker is not None)
            step = first._replace(steps=0, workers=first.workers - 1, worker_steps=first.grain)
            doubtful = self._taken(step) + sum(map(self._taken, later))
            position = Position(tuple(each._replace(worker=None) for each in position.history))
        if unknown := self._unknown_layers(position):
            doubtful += sum(min(self._taken(each), self._held(each)) for each in unknown)
            position = Position(tuple(each._replace(rough=True) for each in position.history))
        return _dumped(position), doubtful
