"""What a pipe over files does: it finds its part of each epoch, and has its source read that."""

import copy
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from torch.utils.data import IterDataPipe, get_worker_info

from uringpipe.engine.pool import BufferPool
from uringpipe.errors import CorruptRecordError
from uringpipe.features import EncodedFeature
from uringpipe.integrations import datapipes, frameworks
from uringpipe.integrations.host import Host
from uringpipe.loader import rounds
from uringpipe.loader.agreement import check_same_pipe
from uringpipe.loader.epochs import Epochs
from uringpipe.loader.ranks import AppliedSharding
from uringpipe.options import FOR_BATCHES, Options
from uringpipe.pipes import passes, skipping
from uringpipe.pipes.equal_steps import may_fall_out_of_step, refuse_unequal_steps
from uringpipe.pipes.producer import Lengths, Local, Producer
from uringpipe.pipes.sharding import Sharding
from uringpipe.pipes.skipping import CountingPass, Handed
from uringpipe.plan import state as states
from uringpipe.plan.keys import key_of
from uringpipe.plan.request import Request
from uringpipe.plan.shards import Consumer
from uringpipe.plan.state import Start
from uringpipe.sources.source import NEEDS_LIST, Source
from uringpipe.stages import allowances
from uringpipe.stages.chain import needs_threads
from uringpipe.stages.collate import TypeWatch
from uringpipe.stages.context import Context
from uringpipe.stages.reading_pass import ReadingPass
from uringpipe.stages.stats import Stats
from uringpipe.storage.file_set import FileSet

# The options that make a pipe give all of its records to anyone, singly and in order.
UNDIVIDED = {
    **dict.fromkeys((*FOR_BATCHES, "rank", "world_size")),
    **dict.fromkeys(("shuffle", "shard", "drop_last"), False),
}

_SKIPS_APART = (
    'With on_error="skip" and no batch_size, ranks stand at different places, so this state holds '
    f"only for the same ranks and workers. {states.INEXACT}"
)
_COUNTED_OTHERWISE = (
    "The job that saved this state counted another number of records, as happens when one index is "
    "from before some damage. Restore the files, or resume with that job's index. "
    f"{states.INEXACT}"
)


@dataclass
class _Kept:
    """What a pipe keeps from pass to pass, in one process."""

    pool: BufferPool
    watch: TypeWatch


def _another_worker_may_parse(epochs: Epochs, request: Request) -> bool:
    """Workers can't see each other's paths, so each notes that it had no record."""
    return epochs.tally("unparsed", request.epoch, request.workers) is None


class FileProducer(Producer):
    """Its one part, if it has any, is a datapipe that hands it paths."""

    def __init__(self, source: Source, files: Any) -> None:
        super().__init__([files] if isinstance(files, IterDataPipe) else [])
        self.kind = source.KIND
        self.source = source
        self.applied = AppliedSharding()
        self.made_in_worker = get_worker_info() is not None
        self.checks_itself = True  # false for one that only samples what another pipe reads
        self._local: Local[_Kept] = Local()
        self._loaded_for: dict[str, Any] | None = None  # the files' identity at the last load
        self.settle(files)

    # Options.

    @property
    def options(self) -> Options:
        return self.source.options

    def settle(self, files: Any) -> None:
        """List the files, unless they are listed or stay with a datapipe, and check the options."""
        with self.source.store.at_one_moment():
            if self.source.files is None and (not self.parts or self.options.shard):
                self.source.list_files(files)
                self.parts = []
            self.source.accept_options()

    def afresh(self, parts: list[Any]) -> "FileProducer":
        twin = super().afresh(parts)
        twin.source = self.source.with_options(self.options)
        twin.applied = copy.copy(self.applied)
        return twin

    def with_options(self, **changes: Any) -> "FileProducer":
        """A copy at the same epoch, and at the same position if the order is the same."""
        twin = super().afresh(self.parts)
        twin.source = self.source.with_options(replace(self.options, **changes))
        twin.is_shuffled_by_loader = self.is_shuffled_by_loader and "shuffle" not in changes
        twin.applied = copy.copy(self.applied)
        twin.settle(self.parts[0] if self.parts else None)
        start = self.upcoming()
        if start.position and twin.source.order_settings() != self.source.order_settings():
            start = Start(start.epoch)
        twin.cursor = self.cursor.copy_at(start)
        return twin

    def start_shuffling(self) -> None:
        self.source = self.source.with_options(replace(self.options, shuffle=True))
        self.is_shuffled_by_loader = True
        self._local = Local()

    def leaving_encoded(self, decode: Mapping[str, EncodedFeature]) -> "FileProducer":
        """One that doesn't itself decode the images which `rebatch` is to decode last."""
        names = {name if spec.key is None else spec.key for name, spec in decode.items()}
        source = self.source.leaving_encoded(names)
        if source is self.source:
            return self
        twin = copy.copy(self)
        twin.source = source
        return twin

    # The files, and this rank's part of them.

    def look(self) -> FileSet:
        """The files as they are now."""
        return self.source.look()

    def count(self) -> int:
        """The records in an epoch, over all ranks."""
        if not self.source.has_length:
            cause = " with index=False" if self.has_state else f": {NEEDS_LIST}"
            raise TypeError(f"len() is unavailable{cause}")
        return len(self.source.subset(self.look()))

    @property
    def sharding(self) -> Sharding:
        return Sharding(self.source, self.applied, self.count)

    def length(self) -> int:
        return self.sharding.length()

    def length_range(self) -> Lengths:
        return self.sharding.length_range()

    def splits_ranks(self) -> bool:
        return self.sharding.rank.world_size > 1

    def division(self) -> Hashable:
        sharding = self.sharding
        worker = sharding.worker()
        has_workers = worker is not None and worker.num_workers > 1
        if not (sharding.is_on and (has_workers or self.splits_ranks())):
            return None
        units = self.count() if self.source.has_length else f"{len(self.look().paths)} files"
        return units, sharding.rank, self.options.batching

    @property
    def shuffles(self) -> bool:
        return bool(self.options.shuffle)

    @property
    def keeps_step(self) -> bool:
        return self.source.has_length and self.options.even_batches

    @property
    def has_state(self) -> bool:
        return not self.parts

    @property
    def can_run_alone(self) -> bool:
        return not self.parts

    # Passes.

    @property
    def _kept(self) -> _Kept:
        return self._local.get(self._make_kept)

    def _make_kept(self) -> _Kept:
        # Batches that the user holds come back to the pool too.
        keep_bytes = 2 * self.options.channel_bytes
        if self.options.shuffle is True:
            keep_bytes += self.options.shuffle_bytes
        return _Kept(BufferPool(keep_bytes), TypeWatch(self.cursor.epochs.is_news))

    @property
    def pool(self) -> BufferPool:
        return self._kept.pool

    def start(
        self, epoch: int, position: Any, alone: bool, host: Host
    ) -> ReadingPass | CountingPass:
        if not alone and self.cursor.epochs.is_lost_with_worker:
            epoch = self._epoch_for_draws(epoch)
        if self._miscounted(position):
            raise ValueError(_COUNTED_OTHERWISE)
        handed = skipping.handed_in(position)
        if handed is None and not (self.skips_records and self.splits_ranks()):
            return self.read(epoch, position, alone, host)
        loaded = states.load_position(position)
        rank = self.sharding.rank.rank
        if handed is None or handed.rank == rank:
            reading = self.read(epoch, position, alone, host)
            begun = reading.request.position
            is_same_layer = handed and begun.history == loaded.history
            records = handed.records if handed and is_same_layer else skipping.own_steps(begun)
            return CountingPass(reading, Handed(rank, records), catches_up_with=None)
        if loaded.current.worker is None and not alone and self.sharding.worker():
            raise ValueError(_SKIPS_APART)
        reading = self.read(epoch, states.dump_position(skipping.rewound(loaded)), alone, host)
        return CountingPass(reading, Handed(rank, handed.records), catches_up_with=position)

    @property
    def skips_records(self) -> bool:
        return self.options.on_error == "skip" and self.options.batch_size is None

    def read(self, epoch: int, position: Any, alone: bool, host: Host) -> ReadingPass:
        """A pass from this place, which needn't be the pipe's own."""
        worker = None if alone else self.sharding.worker()
        with self.source.store.at_one_moment():
            self._check_division(epoch, alone, host)
            self._note_files(resumes=position is not None)
        request = self.sharding.request(epoch, states.load_position(position), worker, host)
        self._check_leftovers(request, host)
        context = self.context(request)
        if host.collates_unseen and not self.options.batch_size:
            context = replace(context, collated_size=host.batch_size)
        if allowance := allowances.current():
            context = context.within(allowance)
        reading = self.source.read(context, self.parts[0] if self.parts else ())
        running = ReadingPass(reading, self.source.form, context)
        self.cursor.meter.follow(running.stats)
        return running

    def _epoch_for_draws(self, epoch: int) -> int:
        """A pipe that is made in a worker can't know the epoch. Its augmentation goes by the
        loader's seed instead, as that of torch's own data sets does. It has no order to change."""
        worker = get_worker_info()
        if worker is None or self.shuffles:
            return epoch
        return key_of(worker.seed - worker.id, rounds.earlier_rounds(), epoch) % 2**31

    def _check_division(self, epoch: int, alone: bool, host: Host) -> None:
        """Raise if a pass would lose records, repeat them, or leave a rank waiting."""
        options = self.options
        worker = None if alone else get_worker_info()
        workers = worker.num_workers if worker else 1
        if self.sharding.is_on and options.rank is None and not self.splits_ranks():
            frameworks.data_rank()
        if options.shard is None and self.parts:
            self._check_graph(workers, host)
        elif options.shard is None and self.made_in_worker and workers > 1:
            assert self.source.files is not None
            order = (options.shuffle, options.seed, epoch) if options.shuffle else None
            records = self.source.files.paths.absolute(), self.source.subset_settings()
            description = records, self.sharding.rank, options.batching, order
            check_same_pipe(worker, rounds.earlier_rounds(), description)
        if may_fall_out_of_step(self, host):
            refuse_unequal_steps(self.length_range(), host, 1 if host.trusts_length else workers)

    def _check_graph(self, workers: int, host: Host) -> None:
        is_whole = self.options.world_size == 1 or (host.prepared and host.prepared.splits)
        ranks = 1 if is_whole else frameworks.data_rank().world_size
        has_peers = not is_whole and ranks < self.sharding.processes
        if ranks * workers > 1 or has_peers:
            worker = get_worker_info()
            datasets = [*self.parts, *([worker.dataset] if worker else host.datasets)]
            graph = [*datapipes.in_graphs_of(datasets), *host.datapipes]
            datapipes.refuse_unsharded(self, self.parts[0], graph, ranks * workers, has_peers)

    def _check_leftovers(self, request: Request, host: Host) -> None:
        """What a job of another shape left has a length of its own, which no loop knows."""
        position = request.position
        if len(position.history) > 1 and may_fall_out_of_step(self, host):
            workers = 1 if position.is_divided or position.current.grain > 1 else request.workers
            refuse_unequal_steps(self.sharding.length_range(request), host, workers)

    def _note_files(self, resumes: bool) -> None:
        """States must name the files that this pass reads, whatever becomes of them."""
        if self.source.files is None or not (files := self.look()).seen.snapshot:
            return
        with suppress(OSError):  # the pass reports that, once it has come to the file
            if resumes and self._loaded_for not in (None, self.source.identity(files)):
                raise ValueError("the files have changed since this pipe's state was loaded")
            self.cursor.settings(partial(self.source.settings, files))

    def context(self, request: Request) -> Context:
        options = self.options
        context = Context(
            options,
            request,
            self.pool,
            threads=self.sharding.threads(request.workers),
            channel_bytes=max(1, options.channel_bytes // request.workers),
            threaded=needs_threads(self.source.form, options),
            watch=self._kept.watch,
        )
        if not self.checks_itself:
            return context
        is_news = self.cursor.epochs.is_news
        return replace(context, is_news=is_news, any_record_parses=self._parse_check(request))

    def _parse_check(self, request: Request) -> Callable[[], bool]:
        """For a pass that skips all that it reads: whether any other record is better."""
        is_whole = request.consumer == Consumer() and not request.position.started
        if not self.has_state and request.workers > 1:
            return partial(_another_worker_may_parse, self.cursor.epochs, request)
        if is_whole or not self.has_state or self.options.on_error != "skip":
            return lambda: False
        sampler = self.with_options(**UNDIVIDED)
        sampler.checks_itself = False
        return lambda: any(True for _ in passes.read_aside(sampler))

    def totals(self) -> Stats:
        return self.cursor.meter.total()

    def last_stats(self) -> Stats:
        return self.cursor.meter.last()

    # States.

    def settings(self) -> dict[str, Any]:
        source = self.source
        if source.files is None:
            raise TypeError(f"there is no state to save or load: {NEEDS_LIST}")
        is_known = bool(source.files.seen.identity)
        try:
            self.look()
        except (OSError, CorruptRecordError):
            # Files that can't be reached just now, or have shrunk, are taken to be as they were.
            if not is_known:
                raise
        return source.settings(source.files)

    def accept_settings(self, saved: Mapping[str, Any]) -> None:
        settings = self.settings()
        assert self.source.files is not None
        saved = self.source.migrated(dict(saved), self.source.files)
        # Whether the batch size may differ depends on the position.
        states.check_settings({**saved, "batch_size": settings["batch_size"]}, settings)

    def _stands_apart(self, state: Mapping[str, Any]) -> bool:
        """Whether ranks that skipped records saved it, in a job of another shape."""
        position = self.sharding.resized(state["position"], states.batch_size_in(state))
        is_own_shape = position.goes_on_in(self.sharding.rank.world_size)
        return skipping.handed_in(state["position"]) is not None and not is_own_shape

    def state_fields(self, position: Any) -> dict[str, Any]:
        if position is not None and (count := self.source.indexed_count()) is not None:
            position = {**position, "count": position.get("count", count)}
        return {"position": position}

    def _miscounted(self, position: Any) -> int:
        """How far this pipe's count of the records is from the one that the position goes by."""
        if position is None or "count" not in position:
            return 0
        return abs(states.count_in(position["count"]) - len(self.source.whole(self.look())))

    def position_in(self, state: Mapping[str, Any]) -> Any:
        if self._stands_apart(state):
            raise ValueError(_SKIPS_APART)
        saved = state["position"]
        position = self.sharding.loadable(saved, states.batch_size_in(state))
        if position is None or "count" not in saved:
            return position
        return {**position, "count": states.count_in(saved["count"])}

    def nearest_state(self, state: Mapping[str, Any]) -> tuple[Mapping[str, Any], int]:
        self.accept_settings(state["settings"])
        saved = state["position"]
        position, doubtful = self.sharding.nearest(saved, states.batch_size_in(state))
        if handed := skipping.handed_in(saved):
            loaded = states.load_position(saved)
            if self._stands_apart(state):
                skipped = skipping.own_steps(loaded) - handed.records
                doubtful += (skipped + 1) * loaded.current.world_size
            elif states.load_position(position) == loaded:
                position = saved
        if lost := self._miscounted(saved):
            position = position and {name: position[name] for name in position if name != "count"}
            doubtful = self.count() if self.shuffles else doubtful + lost * self.sharding.processes
        settings = {**state["settings"], "batch_size": self.options.batch_size}
        return {**state, "settings": settings, "position": position}, doubtful

    def load(self, epoch: int, position: Any) -> None:
        files = self.source.files
        self._loaded_for = self.source.identity(files) if files else None
        super().load(epoch, position)

    def is_mid_epoch(self, position: Any) -> bool:
        loaded = states.load_position(position)
        return loaded.started and self.sharding.has_steps_after(loaded)

    def place_after(self, batches: int, host: Host) -> Any:
        if not host.takes_each_item_of(self):
            return None
        position = self.sharding.place_after(batches, host)
        if position is None:
            return None
        saved = states.dump_position(position)
        if self.skips_records:
            return skipping.with_handed(saved, Handed(None, skipping.own_steps(position)))
        return saved
