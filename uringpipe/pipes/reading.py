"""What the pipes that read files have in common: options, sharding, epochs and resume."""

import copy
import warnings
from collections.abc import Callable, Generator
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

from torch.utils.data import IterDataPipe, get_worker_info
from torch.utils.data.graph import traverse_dps
from torch.utils.data.graph_settings import get_all_graph_pipes

from uringpipe.engine.pool import Pool
from uringpipe.pipes import machine
from uringpipe.pipes.base import Local, Pipe
from uringpipe.pipes.epochs import Epochs
from uringpipe.pipes.options import Options, changed
from uringpipe.pipes.passes import Context, Pass, Shaper, Stats
from uringpipe.pipes.ranks import RankFinder
from uringpipe.pipes.rows import Source
from uringpipe.plan import state as states
from uringpipe.plan.files import Expand, PathList, names_in
from uringpipe.plan.reading import Request
from uringpipe.plan.shards import Batching, Consumer, Position, rank_share

Self = TypeVar("Self", bound="ReadingPipe")

_NEEDS_LIST = (
    "a pipe over a datapipe doesn't know its files in advance; pass shard=True to list them once"
)


class _Runtime:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.last: Pass | None = None
        self.in_progress = False  # whether the state is the last pass's place
        self.round: list[int] | None = None
        self.worker: list[int] | None = None
        self.fingerprint: str | None = None
        self.catalog: Any = None


class ReadingPipe(Pipe):
    _KIND: ClassVar[str]
    _UNUSED_OPTIONS: ClassVar[tuple[str, ...]] = ()

    def __init__(self, files: Any, options: dict[str, Any]) -> None:
        self.options = changed(Options(), options, type(self).__name__, self._UNUSED_OPTIONS)
        self._upstream = files if isinstance(files, IterDataPipe) else None
        self._paths = None if self._upstream is not None else self._list(files)
        self._epochs = Epochs()
        self._ranks = RankFinder()
        self._local: Local[_Runtime] = Local()
        self._accept_options()

    # What each kind of pipe supplies.

    def _lister(self) -> Expand:
        raise NotImplementedError

    def _count(self) -> int:
        """The records in all the files."""
        raise NotImplementedError

    def _fingerprint(self, paths: PathList) -> str:
        raise NotImplementedError

    def _source(self, context: Context) -> Source:
        raise NotImplementedError

    def _shaper(self) -> Shaper:
        return Shaper()

    @property
    def _can_change_world(self) -> bool:
        return self.options.shuffle is not True

    # The files.

    def _list(self, files: Any) -> PathList:
        expand = self._lister()
        return PathList(path for name in names_in(files) for path in expand(name))

    def _accept_options(self) -> None:
        if self._upstream is not None and self.options.shard:
            self._paths, self._upstream = self._list(self._upstream), None
        if self._upstream is not None:
            if self.options.shuffle == "global":
                raise ValueError(f"shuffle='global' is unavailable: {_NEEDS_LIST}")
            if (self.options.world_size or 1) > 1:
                raise ValueError(f"rank and world_size are unavailable: {_NEEDS_LIST}")

    @property
    def _runtime(self) -> _Runtime:
        window_bytes = self.options.shuffle_bytes * (self.options.shuffle is True)
        # Batches that the user holds come back to the pool too.
        keep_bytes = 2 * self.options.channel_bytes + window_bytes
        return self._local.get(lambda: _Runtime(Pool(keep_bytes)))

    # Sharding.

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
        return self._ranks.find(self.options) if self._shards else (0, 1)

    def _warn_of_repeats(self, worker: Any) -> None:
        if self._shards:
            self._ranks.warn_if_ungrouped(self.options)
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
        if self.options.shuffle and not self._epochs.in_worker and not self._epochs.numbered:
            warnings.warn(
                "This pipe was made inside a worker, so it may have the same order in every "
                "epoch. Make it in the main process, or call set_epoch().",
                stacklevel=2,
            )

    def set_shuffle(self: Self, shuffle: bool = True) -> Self:
        """What `DataLoader(shuffle=...)` calls."""
        if self.options.shuffle and not shuffle:
            warnings.warn(
                "DataLoader(shuffle=False) turns this pipe's shuffling off; leave that argument "
                "out to keep it.",
                stacklevel=2,
            )
        if bool(shuffle) != bool(self.options.shuffle):
            self.options = replace(self.options, shuffle=bool(shuffle))
            self._local = Local()
        return self

    def set_seed(self: Self, seed: int) -> Self:
        """A DataLoader calls this in each epoch. The order depends on the `seed` option alone."""
        self._epochs.count_seed_call()
        return self

    @property
    def _batching(self) -> Batching:
        return Batching(self.options.batch_size, self.options.drop_last, self.options.even_batches)

    def __len__(self) -> int:
        if self._upstream is not None:
            raise TypeError(f"len() is unavailable: {_NEEDS_LIST}")
        return rank_share(self._count(), *self._rank(), self._batching).steps

    def _length_range(self) -> tuple[int, int]:
        most, world_size = len(self), self._rank()[1]
        if world_size == 1:
            return most, most
        first, last = (
            rank_share(self._count(), r, world_size, self._batching) for r in (0, world_size - 1)
        )
        return last.steps, first.steps

    # Passes.

    def _context(self, alone: bool, decodes: bool) -> Context:
        options, worker = self.options, None if alone else get_worker_info()
        self._warn_of_repeats(worker)
        workers = worker.num_workers if worker else 1
        split = (worker.id, workers) if worker and self.options.shard is not False else (0, 1)
        consumer = Consumer(*self._rank(), *split)
        epoch, saved = self._epochs.begin()
        position = self._checked_position(saved)
        request = Request(
            *(options.shuffle, options.shuffle_bytes, options.seed, epoch),
            *(consumer, self._batching, position, workers),
        )
        sharers = workers * machine.ranks_here((self._ranks.in_group() or (0, 1))[1])
        self._runtime.worker = [worker.id, workers] if worker else None
        return Context(
            options,
            request,
            self._runtime.pool,
            threads=options.threads or max(1, machine.usable_cores() // sharers),
            channel_bytes=max(1, options.channel_bytes // workers),
            staged=decodes or options.transform is not None or options.collate is not None,
        )

    def _steps(self, alone: bool) -> Generator[Any, None, None]:
        runtime, shaper = self._runtime, self._shaper()
        context = self._context(alone, decodes=shaper.decode is not None)
        runtime.last = current = Pass(self._source(context), shaper, context)
        runtime.in_progress, runtime.round = True, self._epochs.round()
        try:
            yield from current.run()
        finally:
            current.close()  # again, in case a Ctrl-C landed in the pass's own closing
        # A worker that has finished must stay in this epoch while the others finish theirs.
        if runtime.last is current and runtime.worker is None:
            runtime.in_progress = False

    def _end_pass(self) -> None:
        if last := self._runtime.last:
            last.close()

    def _forget_pass(self) -> None:
        self._runtime.in_progress = False

    def stats(self) -> Stats:
        """Counts and waits for the current or last pass in this process."""
        last = self._runtime.last
        return last.stats() if last else Stats()

    def replace(self: Self, **options: Any) -> Self:
        """A copy with other options, at the same epoch."""
        pipe = copy.copy(self)
        pipe.options = changed(self.options, options, type(self).__name__, self._UNUSED_OPTIONS)
        pipe._ranks, pipe._local = copy.copy(self._ranks), Local()
        pipe._accept_options()
        epoch, position = self._epochs.upcoming()
        same_order = position is not None and pipe._settings() == self._settings()
        pipe._epochs = Epochs(epoch, position if same_order else None)
        return pipe

    # Epochs and resume.

    @property
    def epoch(self) -> int:
        """The number of the next pass. Starting a pass advances it."""
        return self._epochs.upcoming()[0]

    def _set_epoch(self, epoch: int) -> None:
        self._epochs.set_epoch(epoch)
        if not (self._runtime.last and self._runtime.last.open):
            self._forget_pass()

    def _settings(self) -> dict[str, Any]:
        if self._paths is None:
            raise TypeError(f"there is no state to save or load: {_NEEDS_LIST}")
        options, runtime = self.options, self._runtime
        runtime.fingerprint = runtime.fingerprint or self._fingerprint(self._paths)
        names = ("batch_size", "drop_last", "even_batches", "shuffle", "seed")
        return {
            "files": runtime.fingerprint,
            **{name: getattr(options, name) for name in names},
            "shuffle_bytes": options.shuffle_bytes if options.shuffle is True else None,
            "index": options.index is not False,
        }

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

    def state_dict(self) -> dict[str, Any]:
        """The place after what was handed over, as small JSON."""
        settings, runtime = self._settings(), self._runtime
        self._epochs.refuse_state_after_workers()
        if runtime.last and runtime.in_progress and runtime.round == self._epochs.round():
            request = runtime.last.request
            epoch = request.epoch
            position = states.dump_position(request.position, runtime.last.steps, runtime.worker)
        else:
            epoch, position = self._epochs.upcoming()
        return states.new_state(self._KIND, epoch, settings=settings, position=position)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next pass the rest of the saved epoch."""
        epoch = states.check_state(state, self._KIND, self._settings(), "position")
        saved = copy.deepcopy(state["position"])
        self._checked_position(saved)
        worker = get_worker_info()
        here = [worker.id, worker.num_workers] if worker else None
        if saved and saved["worker"] and saved["worker"][:2] != here:
            raise ValueError(
                "this state is for worker {} of {}, and can be loaded only there: give it to a "
                "StatefulDataLoader with that num_workers".format(*saved["worker"])
            )
        self._end_pass()
        self._forget_pass()
        self._epochs.load(epoch, saved)
