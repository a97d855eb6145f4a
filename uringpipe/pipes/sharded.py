"""How a pipe that reads files finds its part of an epoch, among ranks and workers."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from torch.utils.data import IterDataPipe, get_worker_info
from torch.utils.data.graph import traverse_dps
from torch.utils.data.graph_settings import get_all_graph_pipes

from uringpipe.integrations import frameworks
from uringpipe.integrations.frameworks import Host
from uringpipe.loader import rounds
from uringpipe.loader.agreement import check_same_pipe
from uringpipe.loader.ranks import RankFinder
from uringpipe.options import Options
from uringpipe.pipes.base import Pipe
from uringpipe.plan import state as states
from uringpipe.plan.records import describe
from uringpipe.plan.request import Request
from uringpipe.plan.shards import (
    Batching,
    Consumer,
    Position,
    is_miscounted,
    loader_batches,
    rank_share,
)
from uringpipe.storage.file_set import FileSet

Self = TypeVar("Self", bound="ShardedPipe")

NEEDS_LIST = (
    "a pipe over a datapipe doesn't know its files in advance; pass shard=True to list them once"
)


class ShardedPipe(Pipe):
    """It has either `_files`, or an `_upstream` datapipe that hands it paths during a pass."""

    _made_in_worker = False

    def __init__(self, options: Options, upstream: IterDataPipe[Any] | None) -> None:
        super().__init__()
        self.options, self._upstream = options, upstream
        self._files: FileSet | None = None
        self._ranks = RankFinder()
        self._made_in_worker = get_worker_info() is not None

    def _count(self) -> int:
        """The records in an epoch, over all ranks."""
        raise NotImplementedError

    def _subset_settings(self) -> dict[str, Any]:
        """What tells this pipe's records from others of the same files. Empty if it has all."""
        records = self.options.records
        return {} if records is None else {"records": describe(records)}

    @property
    def _can_change_world(self) -> bool:
        return self.options.shuffle is not True

    @property
    def _shards(self) -> bool:
        return self._upstream is None and self.options.shard is not False

    @property
    def _can_run_alone(self) -> bool:
        return self._upstream is None

    @property
    def _has_state(self) -> bool:
        return self._upstream is None

    def _apply_sharding(
        self, num_of_instances: int, instance_id: int, sharding_group: int = 1
    ) -> None:
        self._ranks.apply(num_of_instances, instance_id, sharding_group)

    @property
    def apply_sharding(self) -> Callable[..., None]:
        """Present only if this pipe shards itself, which is how a DataLoader finds that out."""
        if not self._shards:
            raise AttributeError("apply_sharding")
        return self._apply_sharding

    def _rank(self) -> tuple[int, int]:
        rank, world_size = self.options.rank, self.options.world_size
        if not self._shards:
            return 0, 1
        return self._ranks.find() if rank is None or world_size is None else (rank, world_size)

    def _splits_ranks(self) -> bool:
        return self._rank()[1] > 1

    def _check_workers_agree(self, worker: Any, epoch: int) -> None:
        options = self.options
        if (
            self._made_in_worker
            and self._files
            and options.shard is None
            and worker.num_workers > 1
        ):
            order = (options.shuffle, options.seed, epoch) if options.shuffle else None
            description = (
                self._files.paths.absolute(),
                self._rank(),
                self._batching,
                order,
                self._subset_settings(),
            )
            check_same_pipe(worker, rounds.round_name(0)[-1], description)

    def _check_ranks_keep_step(self, host: Host, worker: Any) -> None:
        """Lightning would hang for certain. A loop of the user's own may not wait at each step."""
        workers = worker.num_workers if worker and not host.trusts_length else 1
        loader = workers, host.batch_size, host.drop_last
        if len({loader_batches(length, *loader) for length in self._length_range()}) == 1:
            return
        message = (
            "Some ranks would take one more step than others, and wait for them for ever. "
            "Give the pipe drop_last=True, or a batch_size and the loader batch_size=None. If "
            "the ranks needn't keep in step, pass even_batches=False."
        )
        if host.fit:
            raise ValueError(message)
        if not (worker and worker.id):
            warnings.warn(message, stacklevel=2)

    def _warn_of_repeats(self, worker: Any) -> None:
        if self._shards and self.options.rank is None:
            self._ranks.warn_if_ungrouped()
        if not worker or worker.id:
            return
        if self._upstream is not None and self.options.shard is None and worker.num_workers > 1:
            graph = worker.dataset if isinstance(worker.dataset, IterDataPipe) else self
            if not any(
                hasattr(p, "apply_sharding") for p in get_all_graph_pipes(traverse_dps(graph))
            ):
                warnings.warn(
                    "This graph has no sharding_filter, so every worker will read every record. "
                    "Add one after listing the files, or pass shard=True.",
                    stacklevel=2,
                )
        with self._cursor.epochs.marks() as marks:
            numbered = marks.numbered
        if self.options.shuffle and not self._cursor.epochs.in_worker and not numbered:
            warnings.warn(
                "This pipe was made inside a worker, so it may have the same order in every "
                "epoch. Make it in the main process, or call set_epoch().",
                stacklevel=2,
            )

    def set_seed(self: Self, seed: int) -> Self:
        """A DataLoader calls this in each epoch. The order depends on the `seed` option alone."""
        self._cursor.epochs.count_seed_call()
        # When Accelerate dispatches a datapipe's batches, only this call comes on every rank.
        frameworks.refuse_second_split(frameworks.find_host(), self._splits_ranks)
        return self

    @property
    def _batching(self) -> Batching:
        return Batching(self.options.batch_size, self.options.drop_last, self.options.even_batches)

    def _length(self) -> int:
        if self._upstream is not None:
            raise TypeError(f"len() is unavailable: {NEEDS_LIST}")
        return rank_share(self._count(), *self._rank(), self._batching).steps

    def _length_range(self) -> tuple[int, int]:
        most, world_size = len(self), self._rank()[1]
        if world_size == 1:
            return most, most
        count = self._count()
        first, last = (
            rank_share(count, r, world_size, self._batching) for r in (0, world_size - 1)
        )
        return last.steps, first.steps

    @property
    def _has_length(self) -> bool:
        return self._upstream is None and self.options.index is not False

    def _grain(self, host: Host, workers: int) -> int:
        """A loop that stops at `len(loader)` would drop the workers' short last batches."""
        if not (host.trusts_length and self._shards and self._has_length) or workers == 1:
            return 1
        # One rank's state must restore every rank, so they all decide alike.
        loader = workers, host.batch_size, host.drop_last
        wrong = any(is_miscounted(length, *loader) for length in self._length_range())
        return host.batch_size if wrong else 1

    def _steps_left(self, position: Any) -> int:
        history = states.load_position(position).history
        if not self._has_length or len(history) != 1 or history[0][0] != self._rank()[1]:
            return 0
        return self._length() - history[0][1]

    def _place_after(self, batches: int, host: Host) -> Any:
        workers, world_size = (self._ranks.worker() or (0, 0))[1], self._rank()[1]
        steps = batches * host.batch_size
        if not host.takes_each_item_of(self) or (workers > 1 and not self._has_length):
            return None
        if self._has_length and steps > self._length():  # it was cycled beside a longer loader
            return None
        if (worker := self._ranks.worker()) is None:
            return states.dump_position(Position(((world_size, 0),)), steps, None)
        # Workers give batches in turn, and a new loader asks its first worker first.
        turn = (worker[0] + batches) % workers
        start = Position(((world_size, 0),), grain=self._grain(host, workers))
        taken = len(range(turn, batches, workers))
        return states.dump_position(start, taken * host.batch_size, [turn, workers])

    def _check_split(self, epoch: int, alone: bool, host: Host) -> None:
        """Raise or warn if this pass would lose records, repeat them, or leave a rank waiting."""
        worker = None if alone else get_worker_info()
        self._warn_of_repeats(worker)
        if worker:
            self._check_workers_agree(worker, epoch)
        keeps_step = self._has_length and self.options.even_batches
        batched = host.fit or (host.batch_size > 1 and self._splits_ranks())
        if batched and keeps_step and host.takes_each_item_of(self):
            self._check_ranks_keep_step(host, worker)

    def _request(
        self, epoch: int, saved: Any, worker: tuple[int, int] | None, host: Host
    ) -> Request:
        options, position = self.options, self._checked_position(saved)
        workers = worker[1] if worker else 1
        if saved and saved["worker"]:
            worker = saved["worker"][0], workers
        elif host.batch_size > 1:
            position = replace(position, grain=self._grain(host, workers))
        split = worker if worker and options.shard is not False else (0, 1)
        return Request(
            *(options.shuffle, options.shuffle_bytes, options.seed, epoch),
            *(Consumer(*self._rank(), *split), self._batching, position, workers),
        )

    def _checked_position(self, saved: Any) -> Position:
        position, world_size = states.load_position(saved), self._rank()[1]
        worlds = {world for world, steps in position.history if steps}
        if position.worker_steps:
            worlds = {saved["worker"][2]}
        if worlds - {world_size} and (position.worker_steps or not self._can_change_world):
            raise ValueError(
                f"this state is for world_size={max(worlds - {world_size})}, not {world_size}. "
                "Only a state saved without workers, with an index, and with shuffle=False or "
                "'global' moves to another world size in mid-epoch."
            )
        return position.in_world(world_size)

    def _position_in(self, state: Mapping[str, Any]) -> Any:
        saved = state["position"]
        self._checked_position(saved)
        worker = get_worker_info()
        here = [worker.id, worker.num_workers] if worker else None
        if saved and saved["worker"] and saved["worker"][:2] != here:
            raise ValueError(
                "this state is for worker {} of {}, and can be loaded only there: give it to a "
                "StatefulDataLoader with that num_workers".format(*saved["worker"])
            )
        return saved
