"""What the pipes that read files have in common: options, sharding, epochs and resume."""

import copy
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, TypeVar

from torch.utils.data import IterDataPipe, get_worker_info
from torch.utils.data.graph import traverse_dps
from torch.utils.data.graph_settings import get_all_graph_pipes

from uringpipe.columns import Ints
from uringpipe.distributed import frameworks
from uringpipe.distributed.agreement import check_same_pipe
from uringpipe.distributed.frameworks import Host
from uringpipe.engine.pool import Pool
from uringpipe.pipes import children, launches, listing, machine
from uringpipe.pipes.base import Local, Pipe
from uringpipe.pipes.epochs import Epochs
from uringpipe.pipes.options import Options, changed
from uringpipe.pipes.passes import Context, Pass, Shaper, Stats
from uringpipe.pipes.ranks import RankFinder
from uringpipe.pipes.rows import Source
from uringpipe.plan import state as states
from uringpipe.plan.files import Expand, PathList, Snapshot, is_url, names_in
from uringpipe.plan.reading import Request
from uringpipe.plan.shards import Batching, Consumer, Position, is_miscounted, rank_share
from uringpipe.runtime.cursor import Cursor

Self = TypeVar("Self", bound="ReadingPipe")

_NEEDS_LIST = (
    "a pipe over a datapipe doesn't know its files in advance; pass shard=True to list them once"
)


class _Runtime:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.last: Pass | None = None
        self.snapshot: Snapshot | None = None
        # These two are for the files as the snapshot has them.
        self.identity: dict[str, Any] | None = None
        self.catalog: Any = None


class ReadingPipe(Pipe):
    _UNUSED_OPTIONS: ClassVar[tuple[str, ...]] = ()
    _HAS_SHARDS: ClassVar[bool] = True  # whether a file holds many records

    _names: PathList | None = None  # the directories and patterns that the paths came from
    _sizes: Ints | None = None  # of the files, when they were last looked at
    _loaded_for: dict[str, Any] | None = None  # the identity of the files at the last load
    _made_in_worker = False
    _checks_itself = True  # false for one that only samples what another pipe reads

    def __init__(self, files: Any, options: dict[str, Any]) -> None:
        super().__init__()
        self.options = changed(Options(), options, type(self).__name__, self._UNUSED_OPTIONS)
        self._upstream = files if isinstance(files, IterDataPipe) else None
        self._paths: PathList | None = None
        self._ranks = RankFinder()
        self._local: Local[_Runtime] = Local()
        self._made_in_worker = get_worker_info() is not None
        if self._upstream is None:
            self._list(files)
        self._accept_options()

    # What each kind of pipe supplies.

    def _lister(self, former: bool = False) -> Expand:
        """With `former`, by the rule that left out every name that starts with an underscore."""
        raise NotImplementedError

    def _count(self) -> int:
        """The records in all the files."""
        raise NotImplementedError

    def _identify(self) -> dict[str, Any]:
        """The settings that tell these files from others."""
        raise NotImplementedError

    def _source(self, context: Context) -> Source:
        raise NotImplementedError

    def _shaper(self) -> Shaper:
        return Shaper()

    @property
    def _can_change_world(self) -> bool:
        return self.options.shuffle is not True

    # The files.

    def _list(self, files: Any) -> None:
        self._paths, self._names = listing.list_files(list(names_in(files)), self._lister())
        if self._HAS_SHARDS:
            self._sizes = Snapshot.take(self._local_paths()).sizes
        if self._HAS_SHARDS and self._checks_itself:
            listing.warn_of_gaps(listing.gaps_in(self._paths, self._names))

    def _local_paths(self) -> list[str]:
        assert self._paths is not None
        return [path for path in self._paths.absolute() if not is_url(path)]

    def _snapshot(self) -> Snapshot:
        """The local files as they are now. What was known of them is dropped if they changed."""
        self._follow_former_list()
        runtime, snapshot = self._runtime, Snapshot.take(self._local_paths())
        if runtime.snapshot is None or not snapshot.is_like(runtime.snapshot):
            runtime.snapshot, runtime.identity, runtime.catalog = snapshot, None, None
            before, self._sizes = self._sizes, snapshot.sizes
            message = before is not None and listing.describe_shrinking(before, snapshot)
            if message and self._cursor.epochs.is_news("shrunk", message):
                warnings.warn(message, stacklevel=2)
        return runtime.snapshot

    def _identity(self, look: bool = True) -> dict[str, Any]:
        """Files that can't be reached just now are taken to be as they were."""
        runtime = self._runtime
        try:
            if self._HAS_SHARDS and (look or runtime.snapshot is None):
                self._snapshot()
        except OSError:
            if runtime.identity is None:
                raise
        runtime.identity = runtime.identity or self._identify()
        return runtime.identity

    def _with_former_list(self: Self) -> Self | None:
        paths = self._names and listing.list_again(self._names, self._lister(former=True))
        if not paths or not self._paths or paths.all() == self._paths.all():
            return None
        pipe = copy.copy(self)
        pipe._paths, pipe._names, pipe._sizes = paths, None, None
        pipe._local, pipe._cursor = Local(), Cursor()
        pipe._accept_options()
        return pipe

    def _take_list_of(self: Self, other: Self) -> None:
        self._paths, self._names, self._sizes, self._local = other._paths, None, None, other._local
        self._accept_options()

    def _follow_former_list(self) -> None:
        """A state that a worker loaded decides the list for its parent's later workers too."""
        with self._cursor.epochs.marks() as marks:
            wanted = self._names is not None and marks.get("former_list")
        if wanted and (former := self._with_former_list()):
            self._take_list_of(former)

    def _accept_options(self) -> None:
        if self._upstream is not None and self.options.shard:
            self._list(self._upstream)
            self._upstream = None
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

    def _splits_ranks(self) -> bool:
        return self._rank()[1] > 1

    def _check_workers_agree(self, worker: Any, epoch: int) -> None:
        options = self.options
        if (
            self._made_in_worker
            and self._paths
            and options.shard is None
            and worker.num_workers > 1
        ):
            order = (options.shuffle, options.seed, epoch) if options.shuffle else None
            description = self._paths.absolute(), self._rank(), self._batching, order
            check_same_pipe(worker, launches.round_name(0)[-1], description)

    def _check_ranks_keep_step(self, host: Host) -> None:
        spare = 0 if host.drop_last else host.batch_size - 1
        if len({(length + spare) // host.batch_size for length in self._length_range()}) > 1:
            raise ValueError(
                "Some ranks would take one more step than others, and wait for them for ever. "
                "Give the pipe drop_last=True, or a batch_size and the loader batch_size=None. If "
                "the ranks needn't keep in step, pass even_batches=False."
            )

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
        with self._cursor.epochs.marks() as marks:
            numbered = marks.get("numbered")
        if self.options.shuffle and not self._cursor.epochs.in_worker and not numbered:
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
        self._cursor.epochs.count_seed_call()
        # When Accelerate dispatches a datapipe's batches, only this call comes on every rank.
        frameworks.refuse_second_split(frameworks.find_host(), self._splits_ranks)
        return self

    @property
    def _batching(self) -> Batching:
        return Batching(self.options.batch_size, self.options.drop_last, self.options.even_batches)

    def _length(self) -> int:
        if self._upstream is not None:
            raise TypeError(f"len() is unavailable: {_NEEDS_LIST}")
        self._follow_former_list()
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

    def _note_files(self, resumes: bool) -> None:
        """States must name the files that this pass reads, whatever becomes of them."""
        self._follow_former_list()
        if self._paths is None or not self._HAS_SHARDS:
            return
        self._snapshot()
        with suppress(OSError):  # the pass reports that, once it has come to the file
            identity = self._identity(look=False)
            if resumes and self._loaded_for not in (None, identity):
                raise ValueError("the files have changed since this pipe's state was loaded")
            self._cursor.settings(partial(self._settings, look=False))

    def _start(self, epoch: int, position: Any, alone: bool, host: Host) -> Pass:
        options, shaper = self.options, self._shaper()
        worker = None if alone else self._ranks.worker()
        loader_worker = None if alone else get_worker_info()
        self._warn_of_repeats(loader_worker)
        if loader_worker:
            self._check_workers_agree(loader_worker, epoch)
        self._note_files(resumes=position is not None)
        if host.fit and self._has_length and options.even_batches and host.takes_each_item_of(self):
            self._check_ranks_keep_step(host)
        request = self._request(epoch, position, worker, host)
        cores = machine.cores_for_rank((self._ranks.in_group() or (0, 1))[1])
        context = Context(
            options,
            request,
            self._runtime.pool,
            worker=list(worker) if worker else None,
            threads=options.threads or max(1, cores // request.workers),
            channel_bytes=max(1, options.channel_bytes // request.workers),
            staged=any(
                step is not None for step in (shaper.decode, options.transform, options.collate)
            ),
            any_record_parses=self._parse_check(request),
        )
        self._runtime.last = Pass(self._source(context), shaper, context)
        return self._runtime.last

    def _parse_check(self, request: Request) -> Callable[[], bool] | None:
        """For a pass that skips all that it reads: whether the rest of the data set is better."""
        if not self._checks_itself:
            return None
        whole = request.consumer == Consumer() and not request.position.started
        if whole or self._paths is None or self.options.on_error != "skip":
            return lambda: False
        unsplit = dict.fromkeys(("rank", "world_size", "batch_size", "collate"))
        probe = self.replace(shard=False, shuffle=False, drop_last=False, **unsplit)
        probe._checks_itself = False
        return lambda: any(True for _ in children.Lap(probe, alone=True))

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
        epoch, position = self._cursor.epochs.upcoming()
        same_order = position is not None and pipe._order_settings() == self._order_settings()
        pipe._cursor = Cursor(Epochs(epoch, position if same_order else None))
        with self._cursor.epochs.marks() as marks, pipe._cursor.epochs.marks() as copied:
            copied.update(marks)
        return pipe

    # States.

    def _order_settings(self) -> dict[str, Any]:
        options = self.options
        names = ("batch_size", "drop_last", "even_batches", "shuffle", "seed")
        return {
            **{name: getattr(options, name) for name in names},
            "shuffle_bytes": options.shuffle_bytes if options.shuffle is True else None,
            "index": options.index is not False,
        }

    def _settings(self, look: bool = True) -> dict[str, Any]:
        if self._paths is None:
            raise TypeError(f"there is no state to save or load: {_NEEDS_LIST}")
        return {**self._identity(look), **self._order_settings()}

    def _accept_settings(self, saved: Mapping[str, Any]) -> None:
        settings = self._settings()
        if saved.get("files") == settings["files"] or not (former := self._with_former_list()):
            states.check_settings(saved, settings)
            return
        states.check_settings(saved, former._settings())
        assert self._paths is not None and former._paths is not None
        differing = sorted(set(self._paths.all()) ^ set(former._paths.all()))
        warnings.warn(
            "This state was saved when every name that starts with '_' was left out of a listing. "
            f"The pipe goes on with the list of that time, which differs in {len(differing):,} "
            f"files, such as {differing[0]!r}. To read the whole list, make a new pipe and call "
            "set_epoch() in place of loading this state.",
            stacklevel=2,
        )
        self._take_list_of(former)
        self._cursor.epochs.is_news("former_list")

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

    def _load(self, epoch: int, position: Any) -> None:
        self._loaded_for = self._identity(look=False)
        super()._load(epoch, position)
