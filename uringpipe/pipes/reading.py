"""A pipe that reads files. It has a source, finds its part of each epoch, and starts a pass."""

import copy
import pickle
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, TypeVar

from torch.utils.data import IterDataPipe, get_worker_info

from uringpipe import arguments
from uringpipe.engine.pool import BufferPool
from uringpipe.errors import CorruptRecordError
from uringpipe.features import EncodedFeature
from uringpipe.integrations import frameworks
from uringpipe.integrations.host import Host
from uringpipe.loader.epochs import Epochs
from uringpipe.loader.ranks import RankFinder
from uringpipe.options import FOR_BATCHES, Options, changed
from uringpipe.pipes.base import Local, Pipe
from uringpipe.pipes.cursor import Cursor
from uringpipe.pipes.map_dataset import MapDataset
from uringpipe.pipes.random_access import FOR_MAP, RandomAccess
from uringpipe.pipes.sharding import Sharding
from uringpipe.pipes.split_checks import check_rest, check_split
from uringpipe.plan import state as states
from uringpipe.plan.records import RecordNumbers, part_sizes, split_positions
from uringpipe.plan.request import Request
from uringpipe.plan.shards import Consumer
from uringpipe.plan.subsets import Spans
from uringpipe.sources.source import NEEDS_LIST, Source
from uringpipe.stages import allowances
from uringpipe.stages.chain import needs_threads
from uringpipe.stages.collate import TypeWatch
from uringpipe.stages.context import Context
from uringpipe.stages.reading_pass import ReadingPass
from uringpipe.stages.stats import Stats
from uringpipe.storage.file_set import FileSet

Self = TypeVar("Self", bound="ReadingPipe")


@dataclass
class _Runtime:
    """What a pipe keeps from pass to pass, in one process."""

    pool: BufferPool
    watch: TypeWatch


def _another_worker_may_parse(epochs: Epochs, request: Request) -> bool:
    """Workers can't see each other's paths, so each notes that it had no record."""
    return epochs.tally("unparsed", request.epoch, request.workers) is None


class ReadingPipe(Pipe):
    """A new kind of pipe gives this class its source."""

    _UNUSED_OPTIONS: ClassVar[tuple[str, ...]] = ()

    _made_in_worker = False
    _loaded_for: dict[str, Any] | None = None  # the identity of the files at the last load
    _checks_itself = True  # false for one that only samples what another pipe reads

    def __init__(
        self, source: Callable[[Options], Source], files: Any, options: Mapping[str, Any]
    ) -> None:
        super().__init__()
        self._source = source(self._changed(Options(), options))
        # It is an attribute of the pipe, where torch looks for the other datapipes of a graph.
        self._upstream = files if isinstance(files, IterDataPipe) else None
        self._ranks, self._made_in_worker = RankFinder(), get_worker_info() is not None
        self._local: Local[_Runtime] = Local()
        self._settle(files)

    @property
    def _kind(self) -> str:
        return self._source.KIND

    # Options.

    @property
    def options(self) -> Options:
        return self._source.options

    def _changed(self, options: Options, changes: Mapping[str, Any]) -> Options:
        return changed(options, changes, type(self).__name__, self._UNUSED_OPTIONS)

    def _settle(self, files: Any) -> None:
        """List the files, unless they are listed or stay with a datapipe, and check the options."""
        source = self._source
        with source.store.at_one_moment():
            if source.files is None and (self._upstream is None or self.options.shard):
                source.list_files(files)
                self._upstream = None
            source.accept_options()

    def replace(self: Self, **options: Any) -> Self:
        """A copy with other options, at the same epoch."""
        pipe = copy.copy(self)
        pipe._source = self._source.with_options(self._changed(self.options, options))
        pipe._ranks, pipe._local = copy.copy(self._ranks), Local()
        pipe._settle(self._upstream)
        epoch, position = self._cursor.epochs.upcoming()
        is_kept = position is not None and (
            pipe._source.order_settings() == self._source.order_settings()
        )
        pipe._cursor = Cursor(Epochs(epoch, position if is_kept else None))
        with self._cursor.epochs.marks() as marks, pipe._cursor.epochs.marks() as copied:
            vars(copied).update(copy.deepcopy(vars(marks)), counted_round=None, counts={})
        return pipe

    def _leaving_encoded(self: Self, decode: Mapping[str, EncodedFeature]) -> Self:
        """A pipe that doesn't itself decode the images which `rebatch` is to decode last."""
        names = {name if spec.key is None else spec.key for name, spec in decode.items()}
        if (source := self._source.leaving_encoded(names)) is self._source:
            return self
        pipe = copy.copy(self)
        pipe._source = source
        return pipe

    # What a DataLoader calls.

    def set_shuffle(self: Self, shuffle: bool = True) -> Self:
        """What `DataLoader(shuffle=...)` calls."""
        if self.options.shuffle and not shuffle:
            warnings.warn(
                "DataLoader(shuffle=False) turns this pipe's shuffling off; leave that argument "
                "out to keep it.",
                stacklevel=2,
            )
        if bool(shuffle) != bool(self.options.shuffle):
            self._source = self._source.with_options(replace(self.options, shuffle=bool(shuffle)))
            self._local = Local()
        return self

    def set_seed(self: Self, seed: int) -> Self:
        """A DataLoader calls this in each epoch. The order depends on the `seed` option alone."""
        self._cursor.epochs.count_seed_call()
        # When Accelerate dispatches a datapipe's batches, only this call comes on every rank.
        self._check_host(frameworks.find_host())
        return self

    @property
    def apply_sharding(self) -> Callable[..., None]:
        """Present only if this pipe shards itself, which is how a DataLoader finds that out."""
        if not self._sharding.is_on:
            raise AttributeError("apply_sharding")
        return self._apply_sharding

    def _apply_sharding(
        self, num_of_instances: int, instance_id: int, sharding_group: int = 1
    ) -> None:
        self._ranks.apply(num_of_instances, instance_id, sharding_group)

    # Subsets.

    def _check_subsets(self, call: str) -> None:
        if cause := self._source.lacks_subsets():
            raise ValueError(f"{call} is unavailable: {cause}")

    def split(self: Self, lengths: Sequence[float], seed: int = 0) -> list[Self]:
        """Pipes over disjoint random subsets that together hold all of this pipe's records.

        `lengths` are fractions that add up to 1, or counts that add up to the number of records.
        The subsets depend only on those and on `seed`, so every rank gets the same ones. Each pipe
        has this one's options, and keeps its records in this one's order.
        """
        self._check_subsets("split()")
        seed, records = arguments.seed(seed), self.options.records
        # The parts' numbers count among the same records as this pipe's own do.
        own = Spans.over([(0, len(self._source.whole(self._look())))]).select(records)
        parts = split_positions(part_sizes(lengths, len(own)), seed)
        numbers = parts if records is None else map(own.at, parts)
        return [self.replace(records=RecordNumbers(part)) for part in numbers]

    def as_map(self) -> MapDataset:
        """A map-style `Dataset` of this pipe's single records, for samplers and trainers.

        It neither shards, shuffles nor batches, and a record that can't be read always raises.
        Random draws come from torch's generator. The files must not be compressed.
        """
        self._check_subsets("as_map()")
        return MapDataset(RandomAccess(self.replace(**FOR_MAP)))

    # The files, and this rank's part of them.

    def _look(self) -> FileSet:
        """The files as they are now."""
        return self._source.look()

    def _count(self) -> int:
        if not self._source.has_length:
            cause = " with index=False" if self._has_state else f": {NEEDS_LIST}"
            raise TypeError(f"len() is unavailable{cause}")
        return len(self._source.subset(self._look()))

    @property
    def _sharding(self) -> Sharding:
        return Sharding(self._source, self._ranks, self._count)

    def _length(self) -> int:
        return self._sharding.length()

    def _length_range(self) -> tuple[int, int]:
        return self._sharding.length_range()

    def _splits_ranks(self) -> bool:
        return self._sharding.rank[1] > 1

    @property
    def _can_run_alone(self) -> bool:
        return self._upstream is None

    # Passes.

    @property
    def _runtime(self) -> _Runtime:
        window_bytes = self.options.shuffle_bytes * (self.options.shuffle is True)
        # Batches that the user holds come back to the pool too.
        keep_bytes = 2 * self.options.channel_bytes + window_bytes
        is_news = self._cursor.epochs.is_news
        return self._local.get(lambda: _Runtime(BufferPool(keep_bytes), TypeWatch(is_news)))

    def _start(self, epoch: int, position: Any, alone: bool, host: Host) -> ReadingPass:
        source, sharding = self._source, self._sharding
        with source.store.at_one_moment():
            check_split(self, epoch, alone, host)
            self._note_files(resumes=position is not None)
        worker = None if alone else self._ranks.worker()
        request = sharding.request(epoch, position, worker, host)
        check_rest(self, request, host)
        context = replace(
            self._context(request),
            collated_size=host.batch_size * (host.collates_unseen and not self.options.batch_size),
        )
        if allowance := allowances.current():
            context = context.within(allowance)
        reading = source.read(context, () if self._upstream is None else self._upstream)
        running = ReadingPass(reading, source.form, context)
        self._cursor.meter.follow(running.stats)
        return running

    def _note_files(self, resumes: bool) -> None:
        """States must name the files that this pass reads, whatever becomes of them."""
        if self._source.files is None or not (files := self._look()).seen.snapshot:
            return
        with suppress(OSError):  # the pass reports that, once it has come to the file
            if resumes and self._loaded_for not in (None, self._source.identity(files)):
                raise ValueError("the files have changed since this pipe's state was loaded")
            self._cursor.settings(partial(self._source.settings, files))

    def _context(self, request: Request) -> Context:
        options, runtime = self.options, self._runtime
        context = Context(
            options,
            request,
            runtime.pool,
            threads=self._sharding.threads(request.workers),
            channel_bytes=max(1, options.channel_bytes // request.workers),
            threaded=needs_threads(self._source.form, options),
            watch=runtime.watch,
        )
        if not self._checks_itself:
            return context
        is_news = self._cursor.epochs.is_news
        return replace(context, is_news=is_news, any_record_parses=self._parse_check(request))

    def _parse_check(self, request: Request) -> Callable[[], bool]:
        """For a pass that skips all that it reads: whether the rest of the data set is better."""
        is_whole = request.consumer == Consumer() and not request.position.started
        if not self._has_state and request.workers > 1:
            return partial(_another_worker_may_parse, self._cursor.epochs, request)
        if is_whole or not self._has_state or self.options.on_error != "skip":
            return lambda: False
        unsplit = dict.fromkeys(("rank", "world_size", *FOR_BATCHES))
        probe = self.replace(shard=False, shuffle=False, drop_last=False, **unsplit)
        probe._checks_itself = False
        return lambda: any(True for _ in probe._read_aside())

    def _totals(self) -> Stats:
        return self._cursor.meter.total()

    def _stats_here(self) -> Stats:
        return self._cursor.meter.last()

    # States.

    @property
    def _has_state(self) -> bool:
        return self._upstream is None

    def _settings(self) -> dict[str, Any]:
        source = self._source
        if source.files is None:
            raise TypeError(f"there is no state to save or load: {NEEDS_LIST}")
        # Files that can't be reached just now, or have shrunk, are taken to be as they were.
        with suppress(OSError, CorruptRecordError) if source.files.seen.identity else nullcontext():
            self._look()
        return source.settings(source.files)

    def _accept_settings(self, saved: Mapping[str, Any]) -> None:
        settings, source = self._settings(), self._source
        assert source.files is not None
        saved = source.migrated(dict(saved), source.files)
        # Whether the batch size may differ depends on the position.
        states.check_settings({**saved, "batch_size": settings["batch_size"]}, settings)

    def _position_in(self, state: Mapping[str, Any]) -> Any:
        return self._sharding.loadable(state["position"], states.batch_size_in(state))

    def _nearest_state(self, state: Mapping[str, Any]) -> tuple[Mapping[str, Any], int]:
        self._accept_settings(state["settings"])
        position, doubtful = self._sharding.nearest(state["position"], states.batch_size_in(state))
        settings = {**state["settings"], "batch_size": self.options.batch_size}
        return {**state, "settings": settings, "position": position}, doubtful

    def _copied(self, fields: dict[str, Any]) -> dict[str, Any]:
        """They are JSON, which this copies ten times as fast."""
        copied: dict[str, Any] = pickle.loads(pickle.dumps(fields))
        return copied

    def _deferred_state(self) -> Callable[[], dict[str, Any]]:
        running = self._cursor.running()
        # A user's subclass may add to the state.
        if not isinstance(running, ReadingPass) or type(self).state_dict is not Pipe.state_dict:
            return super()._deferred_state()
        kind, epoch, position = self._kind, running.request.epoch, running.deferred_position()
        settings = self._cursor.settings(self._settings)
        return lambda: states.new_state(kind, epoch, settings=settings, position=position())

    def _steps_left(self, position: Any) -> int:
        return self._sharding.steps_left(position)

    def _place_after(self, batches: int, host: Host) -> Any:
        return self._sharding.place_after(batches, host) if host.takes_each_item_of(self) else None

    def _load(self, epoch: int, position: Any) -> None:
        files = self._source.files
        self._loaded_for = self._source.identity(files) if files else None
        super()._load(epoch, position)
