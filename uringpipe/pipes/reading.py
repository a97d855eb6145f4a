"""What the pipes that read files have in common: options, files, and starting a pass."""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, TypeVar

from torch.utils.data import Dataset, IterDataPipe

from uringpipe.engine.pool import BufferPool
from uringpipe.integrations.frameworks import Host
from uringpipe.loader.epochs import Epochs
from uringpipe.machine import cores
from uringpipe.options import Options, changed
from uringpipe.pipes.base import Local
from uringpipe.pipes.cursor import Cursor
from uringpipe.pipes.sharded import NEEDS_LIST, ShardedPipe
from uringpipe.plan import state as states
from uringpipe.plan.request import Request
from uringpipe.plan.shards import Consumer
from uringpipe.plan.subsets import Subset
from uringpipe.stages import allowances
from uringpipe.stages.chain import Form, needs_threads
from uringpipe.stages.collate import TypeWatch
from uringpipe.stages.context import Context, Stats
from uringpipe.stages.reading_pass import ReadingPass
from uringpipe.stages.rows import Reading
from uringpipe.storage.file_set import FileSet, Seen
from uringpipe.storage.remote import FsspecStore
from uringpipe.storage.rules import Rule
from uringpipe.storage.streamed import StreamedPaths

Self = TypeVar("Self", bound="ReadingPipe")


class _Runtime:
    def __init__(self, pool: BufferPool, watch: TypeWatch) -> None:
        self.pool, self.watch = pool, watch
        self.last: ReadingPass | None = None
        self.subset: tuple[int, Subset] | None = None  # with how many records it was chosen among


def _another_worker_may_parse(epochs: Epochs, request: Request) -> bool:
    """Workers can't see each other's paths, so each notes that it had no record."""
    return epochs.tally("unparsed", request.epoch, request.workers) is None


class ReadingPipe(ShardedPipe):
    _UNUSED_OPTIONS: ClassVar[tuple[str, ...]] = ()
    _HAS_SHARDS: ClassVar[bool] = True  # whether a file holds many records

    _store = FsspecStore()
    _loaded_for: dict[str, Any] | None = None  # the identity of the files at the last load
    _checks_itself = True  # false for one that only samples what another pipe reads

    def __init__(self, files: Any, options: dict[str, Any]) -> None:
        checked = changed(Options(), options, type(self).__name__, self._UNUSED_OPTIONS)
        super().__init__(checked, files if isinstance(files, IterDataPipe) else None)
        self._local: Local[_Runtime] = Local()
        self._store = FsspecStore(checked.storage_options, checked.cache_bytes)
        with self._store.at_one_moment():
            if self._upstream is None:
                self._list(files)
            self._accept_options()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_paths" in state:  # pickled by release 0.1
            paths = vars(self).pop("_paths")
            self._files = paths and FileSet(self._store, paths)

    # What each kind of pipe supplies, besides `_count`.

    def _rule(self) -> Rule:
        raise NotImplementedError

    def _identify(self, files: FileSet) -> dict[str, Any]:
        """The settings that tell these files from others."""
        raise NotImplementedError

    def _source(self, context: Context) -> Reading:
        raise NotImplementedError

    def _form(self) -> Form:
        return Form()

    # Options.

    def _accept_options(self) -> None:
        if self.options.records is not None and (cause := self._lacks_subsets()):
            raise ValueError(f"records= is unavailable: {cause}")
        if self._upstream is not None and self.options.shard:
            self._list(self._upstream)
            self._upstream = None
        if self._upstream is not None:
            if self.options.shuffle == "global":
                raise ValueError(f"shuffle='global' is unavailable: {NEEDS_LIST}")
            if (self.options.world_size or 1) > 1:
                raise ValueError(f"rank and world_size are unavailable: {NEEDS_LIST}")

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

    def replace(self: Self, **options: Any) -> Self:
        """A copy with other options, at the same epoch."""
        pipe = copy.copy(self)
        pipe.options = changed(self.options, options, type(self).__name__, self._UNUSED_OPTIONS)
        pipe._ranks, pipe._local = copy.copy(self._ranks), Local()
        pipe._files = copy.copy(self._files)
        if options.keys() & {"storage_options", "cache_bytes"}:
            pipe._store = FsspecStore(pipe.options.storage_options, pipe.options.cache_bytes)
            pipe._files = self._files and self._files.through(pipe._store)
        pipe._accept_options()
        epoch, position = self._cursor.epochs.upcoming()
        same_order = position is not None and pipe._order_settings() == self._order_settings()
        pipe._cursor = Cursor(Epochs(epoch, position if same_order else None))
        with self._cursor.epochs.marks() as marks, pipe._cursor.epochs.marks() as copied:
            vars(copied).update(copy.deepcopy(vars(marks)))
        return pipe

    # Subsets, which `SelectingPipe` supplies.

    def _lacks_subsets(self) -> str | None:
        """Why this pipe can't read chosen records, if it can't."""
        return f"{type(self).__name__} can't read single records; give each part its own files"

    def split(self: Self, lengths: Sequence[float], seed: int = 0) -> list[Self]:
        """Not available for this kind of pipe."""
        raise TypeError(f"split() is unavailable: {self._lacks_subsets()}")

    def as_map(self) -> Dataset[Any]:
        """Not available for this kind of pipe."""
        raise TypeError(f"as_map() is unavailable: {self._lacks_subsets()}")

    # The files.

    def _list(self, files: Any) -> None:
        self._files = FileSet.find(self._store, files, self._rule())
        if self._HAS_SHARDS:
            self._files.look()
        if self._HAS_SHARDS and self._checks_itself and (gaps := self._files.gaps()):
            warnings.warn(
                f"These files aren't one whole data set: {'; '.join(gaps)}.", stacklevel=4
            )

    def _streamed_paths(self, urls_ahead: int = 1) -> StreamedPaths:
        assert self._upstream is not None
        return StreamedPaths(self._upstream, self._store, self._rule(), urls_ahead)

    def _look(self) -> FileSet:
        """The files as they are now."""
        assert self._files is not None
        # A state that a worker loaded decides the list for its parent's later workers too.
        with self._cursor.epochs.marks() as marks:
            goes_back = marks.former_list
        if goes_back and (former := self._files.under(self._rule().former)):
            self._use_files(former)
        if not self._HAS_SHARDS:  # too many to look at, so nothing that was known of them is kept
            self._files.seen = Seen()
        shrinking = self._HAS_SHARDS and self._files.look()
        if shrinking and self._cursor.epochs.is_news("shrunk", shrinking):
            warnings.warn(shrinking, stacklevel=2)
        return self._files

    def _use_files(self, files: FileSet) -> None:
        self._files = files
        self._accept_options()

    def _identity(self, files: FileSet) -> dict[str, Any]:
        identity = files.seen.identity or self._identify(files)
        files.seen.identity = identity
        return identity

    # Passes.

    @property
    def _runtime(self) -> _Runtime:
        window_bytes = self.options.shuffle_bytes * (self.options.shuffle is True)
        # Batches that the user holds come back to the pool too.
        keep_bytes = 2 * self.options.channel_bytes + window_bytes
        return self._local.get(
            lambda: _Runtime(BufferPool(keep_bytes), TypeWatch(self._cursor.epochs.is_news))
        )

    def _note_files(self, resumes: bool) -> None:
        """States must name the files that this pass reads, whatever becomes of them."""
        if self._files is None or not (files := self._look()).seen.snapshot:
            return
        with suppress(OSError):  # the pass reports that, once it has come to the file
            if resumes and self._loaded_for not in (None, self._identity(files)):
                raise ValueError("the files have changed since this pipe's state was loaded")
            self._cursor.settings(partial(self._settings_for, files))

    def _start(self, epoch: int, position: Any, alone: bool, host: Host) -> ReadingPass:
        form = self._form()
        with self._store.at_one_moment():
            self._check_split(epoch, alone, host)
            self._note_files(resumes=position is not None)
        worker = None if alone else self._ranks.worker()
        request = self._request(epoch, position, worker, host)
        collated_size = host.batch_size * (host.collates_unseen and not self.options.batch_size)
        context = self._context(request, worker, form, collated_size)
        if allowance := allowances.current():
            context = context.within(allowance)
        self._runtime.last = ReadingPass(self._source(context), form, context)
        return self._runtime.last

    def _context(
        self, request: Request, worker: tuple[int, int] | None, form: Form, collated_size: int
    ) -> Context:
        options = self.options
        own_cores = cores.cores_for_rank((self._ranks.in_group() or (0, 1))[1])
        return Context(
            options,
            request,
            self._runtime.pool,
            worker=list(worker) if worker else None,
            threads=options.threads or max(1, own_cores // request.workers),
            channel_bytes=max(1, options.channel_bytes // request.workers),
            collated_size=collated_size,
            threaded=needs_threads(form, options),
            any_record_parses=self._parse_check(request),
            watch=self._runtime.watch,
        )

    def _parse_check(self, request: Request) -> Callable[[], bool] | None:
        """For a pass that skips all that it reads: whether the rest of the data set is better."""
        if not self._checks_itself:
            return None
        whole = request.consumer == Consumer() and not request.position.started
        if self._files is None and request.workers > 1:
            return partial(_another_worker_may_parse, self._cursor.epochs, request)
        if whole or self._files is None or self.options.on_error != "skip":
            return lambda: False
        unsplit = dict.fromkeys(
            ("rank", "world_size", "batch_size", "collate", "batch_transform", "ragged")
        )
        probe = self.replace(shard=False, shuffle=False, drop_last=False, **unsplit)
        probe._checks_itself = False
        return lambda: any(True for _ in probe._read_aside())

    def stats(self) -> Stats:
        """Counts and waits for the current or last pass in this process."""
        last = self._runtime.last
        return last.stats() if last else Stats()

    # States.

    def _order_settings(self) -> dict[str, Any]:
        options = self.options
        names = ("batch_size", "drop_last", "even_batches", "shuffle", "seed")
        return {
            **{name: getattr(options, name) for name in names},
            "shuffle_bytes": options.shuffle_bytes if options.shuffle is True else None,
            "index": options.index is not False,
            **self._subset_settings(),
        }

    def _settings_for(self, files: FileSet) -> dict[str, Any]:
        return {**self._identity(files), **self._order_settings()}

    def _settings(self) -> dict[str, Any]:
        if self._files is None:
            raise TypeError(f"there is no state to save or load: {NEEDS_LIST}")
        # Files that can't be reached just now are taken to be as they were.
        with suppress(OSError) if self._files.seen.identity else nullcontext():
            self._look()
        return self._settings_for(self._files)

    def _accept_settings(self, saved: Mapping[str, Any]) -> None:
        settings, files = self._settings(), self._files
        assert files is not None
        former = saved.get("files") != settings["files"] and files.under(self._rule().former)
        states.check_settings(saved, self._settings_for(former) if former else settings)
        if not former:
            return
        differing = sorted(set(files.paths.all()) ^ set(former.paths.all()))
        warnings.warn(
            "This state was saved when every name that starts with '_' was left out of a listing. "
            f"The pipe goes on with the list of that time, which differs in {len(differing):,} "
            f"files, such as {differing[0]!r}. To read the whole list, make a new pipe and call "
            "set_epoch() in place of loading this state.",
            stacklevel=2,
        )
        self._use_files(former)
        with self._cursor.epochs.marks() as marks:
            marks.former_list = True

    def _load(self, epoch: int, position: Any) -> None:
        self._loaded_for = self._identity(self._files) if self._files else None
        super()._load(epoch, position)
