"""Which part of a source's epoch falls to this rank and this worker, and where a state stands."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from torch.utils.data import get_worker_info

from uringpipe.integrations.host import Host
from uringpipe.loader.ranks import RankFinder
from uringpipe.machine import cores
from uringpipe.plan import state as states
from uringpipe.plan.request import Request
from uringpipe.plan.shards import Consumer, Position, is_miscounted, rank_share
from uringpipe.sources.source import Source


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

    def length_range(self) -> tuple[int, int]:
        """The least and the greatest length among the ranks."""
        count, world_size, batching = self.count(), self.rank[1], self.source.options.batching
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
        options, position = self.source.options, self._checked_position(saved)
        workers = worker[1] if worker else 1
        if saved and saved["worker"]:
            worker = saved["worker"][0], workers
        elif host.batch_size > 1:
            position = replace(position, grain=self._grain(host, workers))
        split = worker if worker and options.shard is not False else (0, 1)
        return Request(
            *(options.shuffle, options.shuffle_bytes, options.seed, epoch),
            *(Consumer(*self.rank, *split), options.batching, position, workers),
        )

    # Saved positions.

    def steps_left(self, position: Any) -> int:
        """How many steps of its epoch come after a loaded position. 0 if that is unknown."""
        history = states.load_position(position).history
        if not self.source.has_length or len(history) != 1 or history[0][0] != self.rank[1]:
            return 0
        return self.length() - history[0][1]

    def place_after(self, batches: int, host: Host) -> Any:
        """The position after the host has taken this many batches, if that can be worked out."""
        workers, world_size = (self.ranks.worker() or (0, 0))[1], self.rank[1]
        steps, has_length = batches * host.batch_size, self.source.has_length
        if workers > 1 and not has_length:
            return None
        if has_length and steps > self.length():  # it was cycled beside a longer loader
            return None
        if (worker := self.ranks.worker()) is None:
            return states.dump_position(Position(((world_size, 0),)), steps, None)
        # Workers give batches in turn, and a new loader asks its first worker first.
        turn = (worker[0] + batches) % workers
        start = Position(((world_size, 0),), grain=self._grain(host, workers))
        taken = len(range(turn, batches, workers))
        return states.dump_position(start, taken * host.batch_size, [turn, workers])

    def _checked_position(self, saved: Any) -> Position:
        position, world_size = states.load_position(saved), self.rank[1]
        worlds = {world for world, steps in position.history if steps}
        if position.worker_steps:
            worlds = {saved["worker"][2]}
        if worlds - {world_size} and (position.worker_steps or not self.source.can_change_world):
            raise ValueError(
                f"this state is for world_size={max(worlds - {world_size})}, not {world_size}. "
                "Only a state saved without workers, with an index, and with shuffle=False or "
                "'global' moves to another world size in mid-epoch."
            )
        return position.in_world(world_size)

    def check_loadable(self, saved: Any) -> None:
        self._checked_position(saved)
        worker = get_worker_info()
        here = [worker.id, worker.num_workers] if worker else None
        if saved and saved["worker"] and saved["worker"][:2] != here:
            raise ValueError(
                "this state is for worker {} of {}, and can be loaded only there: give it to a "
                "StatefulDataLoader with that num_workers".format(*saved["worker"])
            )
