"""Which part of a source's epoch falls to this rank and this worker, and where a state stands."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch.utils.data import get_worker_info

from uringpipe.integrations import frameworks
from uringpipe.integrations.host import Host
from uringpipe.loader.ranks import AppliedSharding, Rank, Worker
from uringpipe.machine import cores
from uringpipe.pipes.producer import Lengths
from uringpipe.plan import state as states
from uringpipe.plan.lanes import LANES, TURN_BYTES
from uringpipe.plan.position import OWN_SIZE, Layer, Position
from uringpipe.plan.request import Request
from uringpipe.plan.shards import Consumer, is_miscounted, rank_share
from uringpipe.sources.source import Source


def _dumped(position: Position) -> Any:
    return states.dump_position(position) if position.history else None


def _is_for_this_worker(position: Position) -> bool:
    layer = position.current
    if layer.worker is None:
        return True
    worker = get_worker_info()
    return worker is not None and (layer.worker, layer.workers) == (worker.id, worker.num_workers)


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
            "only for the same world_size and batch_size. Use a later one, or call set_epoch() in "
            "place of loading it, to begin that epoch again."
        )


@dataclass(frozen=True)
class Sharding:
    source: Source
    applied: AppliedSharding
    count: Callable[[], int]  # the records in an epoch, over all ranks

    @property
    def is_on(self) -> bool:
        return self.source.files is not None and self.source.options.shard is not False

    @property
    def rank(self) -> Rank:
        options = self.source.options
        if not self.is_on:
            return Rank()
        if options.rank is not None and options.world_size is not None:
            return Rank(options.rank, options.world_size)
        found = frameworks.find_ranks()
        applied = self.applied.rank()
        # A DataLoader applies the process's rank, as it knows nothing of ranks that share a model.
        return found.data if found and applied in (Rank(), found.process) else applied

    def worker(self) -> Worker | None:
        return self.applied.worker()

    @property
    def processes(self) -> int:
        """All the job's ranks, whichever records they read."""
        found = frameworks.find_ranks()
        return found.process.world_size if found else 1

    def threads(self, workers: int) -> int:
        own_cores = cores.cores_for_rank(self.processes)
        return self.source.options.threads or max(1, own_cores // workers)

    def length(self) -> int:
        return rank_share(self.count(), *self.rank, self.source.options.batching).steps

    def length_range(self, request: Request | None = None) -> Lengths:
        """Of an epoch, or of what other shapes of job have left of it for this request."""
        count = request.records_left(self.count()) if request else self.count()
        world_size = self.rank.world_size
        batching = self.source.options.batching
        return Lengths(
            least=rank_share(count, world_size - 1, world_size, batching).steps,
            most=rank_share(count, 0, world_size, batching).steps,
        )

    def _grain(self, host: Host, workers: int) -> int:
        """A loop that stops at `len(loader)` would drop the workers' short last batches."""
        if workers == 1 or host.batch_size == 1:
            return 1
        if not (host.trusts_length and self.is_on and self.source.has_length):
            return 1
        # One rank's state must restore every rank, so they all decide alike.
        for length in self.length_range():
            if is_miscounted(length, workers, host.batch_size, host.drop_last):
                return host.batch_size
        return 1

    def request(self, epoch: int, loaded: Position, worker: Worker | None, host: Host) -> Request:
        options = self.source.options
        position = self._in_this_world(loaded)
        workers = worker.num_workers if worker else 1
        if len(position.history) > len(loaded.history):
            _check_workers_had_begun(loaded, host)
        if worker and position.current.worker is None:
            grain = self._grain(host, workers)
            layer = position.current._replace(worker=worker.id, workers=workers, grain=grain)
            position = position.with_current(layer)
        consumer = Consumer(*self.rank)
        if worker and options.shard is not False:
            consumer = Consumer(*self.rank, position.current.worker or 0, workers)
        return Request(
            shuffle=options.shuffle,
            shuffle_bytes=options.shuffle_bytes,
            seed=options.seed,
            epoch=epoch,
            consumer=consumer,
            batching=options.batching,
            position=position,
            workers=workers,
        )

    # Saved positions.

    def has_steps_after(self, position: Position) -> bool:
        """True too if that is unknown."""
        if not self.source.has_length:
            return True
        request = self.request(0, position, None, Host())
        try:
            return self.length_range(request).least > request.position.current.steps
        except ValueError:  # too few records are left to be shared out
            return False

    def place_after(self, batches: int, host: Host) -> Position | None:
        """The position after the host has taken this many batches, if that can be worked out."""
        worker = self.worker()
        world_size = self.rank.world_size
        steps = batches * host.batch_size
        if self.source.has_length:
            if steps > self.length():  # it was cycled beside a longer loader
                return None
        elif worker and worker.num_workers > 1:
            return None
        if worker is None:
            return Position((Layer(world_size, steps),))
        # Workers give batches in turn, and a new loader asks its first worker first.
        workers = worker.num_workers
        turn = (worker.id + batches) % workers
        start = Layer(world_size, workers=workers, grain=self._grain(host, workers), worker=turn)
        taken = len(range(turn, batches, workers))
        return Position((start,)).after(taken * host.batch_size)

    def _unknown_layers(self, position: Position) -> list[Layer]:
        """The layers of other shapes whose records would have to be estimated, without leave."""
        earlier = position.in_world(self.rank.world_size).history[:-1]
        layers = [each for each in earlier if not each.rough]
        return layers if layers and not self.source.can_change_world else []

    def _in_this_world(self, position: Position) -> Position:
        world_size = self.rank.world_size
        if unknown := self._unknown_layers(position):
            layer = unknown[-1]
            shape = f"world_size={layer.world_size}, not {world_size}"
            if layer.batch_size != OWN_SIZE:
                shape = f"batch_size={layer.batch_size}, not {self.source.options.batch_size}"
            raise ValueError(
                f"this state is for {shape}. In the middle of an epoch, such a change needs an "
                f"index, and with shuffle=True uncompressed TFRecord or tar files. {states.INEXACT}"
            )
        return position.in_world(world_size)

    def resized(self, saved: Any, batch_size: int | None) -> Position:
        """A position that was saved with that batch size, as this pipe counts."""
        position = states.load_position(saved)
        own = self.source.options.batch_size
        return position if batch_size == own else position.resized(batch_size, own)

    def loadable(self, saved: Any, batch_size: int | None) -> Any:
        """The position for this pipe, of one that was saved with that batch size."""
        position = self.resized(saved, batch_size)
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
        position = self.resized(saved, batch_size)
        doubtful = 0
        if not _is_for_this_worker(position):
            first, *later = (each for each in position.history if each.worker is not None)
            step = first._replace(steps=0, workers=first.workers - 1, worker_steps=first.grain)
            doubtful = self._taken(step) + sum(map(self._taken, later))
            position = Position(tuple(each._replace(worker=None) for each in position.history))
        if unknown := self._unknown_layers(position):
            doubtful += sum(min(self._taken(each), self._held(each)) for each in unknown)
            position = Position(tuple(each._replace(rough=True) for each in position.history))
        return _dumped(position), doubtful
