"""The passes and the states of a `rebatch`.

With `num_batches` each pass is a fixed part of a stream, so nothing depends on how far a worker had
read ahead when a pass was left. Without it, each epoch has a stream of its own.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from uringpipe.columns.collation import Collator
from uringpipe.integrations.host import Host
from uringpipe.loader.epochs import Epochs
from uringpipe.loader.ranks import Worker
from uringpipe.machine.cores import ranks_here
from uringpipe.pipes.combined.children import Composite
from uringpipe.pipes.producer import Local, Producer
from uringpipe.plan import state as states
from uringpipe.plan.shards import is_miscounted
from uringpipe.stages import allowances
from uringpipe.stages.collate import TypeWatch
from uringpipe.stages.executor import Executor
from uringpipe.stages.stats import Stats, on_top
from uringpipe.streams import restarts
from uringpipe.streams.bookmarks import Bookmarks, StreamBookmark
from uringpipe.streams.expand.buckets import Buckets
from uringpipe.streams.expand.chain import settings_of
from uringpipe.streams.expand.group import Batched
from uringpipe.streams.feed import no_items
from uringpipe.streams.place import ALONE, Progress, Step, Task
from uringpipe.streams.restarts import LoadedState, Restart, SavedJob
from uringpipe.streams.source import StreamSource
from uringpipe.streams.stream import Arguments, Stream
from uringpipe.streams.stream_pass import PassContext, StreamPass

_SHAPE = ("world_size", "batch_size")  # the settings that `exact=False` lets differ


@dataclass
class _Kept:
    """What a pipe keeps from pass to pass, in one process."""

    watch: TypeWatch
    parked: dict[int, Stream]  # at most one, under the digest of the settings that it was made for


class _Checked(NamedTuple):
    """A state that can be loaded."""

    progress: Progress | None
    bookmark: StreamBookmark | None
    note: LoadedState


def _refuse_nothing(epochs: Epochs, epoch: int, strands: int, had_records: bool) -> None:
    """Workers can't see each other's items, so each notes that it had none, and the last raises."""
    if any(epochs.tally("no items", [epoch, epochs.round()], strands, had_records) or ()):
        raise no_items()


class Rebatch(Composite):
    kind = "rebatch"
    STATE_FIELDS = ("position", "bookmark")

    def __init__(self, source: Any, given: Arguments) -> None:
        is_by_items = StreamSource(source).is_by_items
        if is_by_items and (len(given.expand) > 1 or isinstance(given.expand[0], Batched)):
            raise ValueError(
                'by="items" must know what each record gives, which Batched and a list of '
                "expanders hide. Leave by= out, or mix the pipes after a rebatch for each."
            )
        super().__init__([source])
        self.arguments = given
        self._alone = False  # whether the last pass in this process was one worker's for all
        self._local: Local[_Kept] = Local()

    @property
    def _source(self) -> StreamSource:
        return StreamSource(self.parts[0])

    @property
    def _kept(self) -> _Kept:
        return self._local.get(lambda: _Kept(TypeWatch(self.cursor.epochs.is_news), {}))

    def length(self) -> int:
        if self.arguments.num_batches is None:
            raise TypeError("len() is unavailable: rebatch has a length only with num_batches")
        return self.arguments.num_batches

    @property
    def shuffles(self) -> bool:
        return bool(self.arguments.num_batches or self.arguments.shuffle > 1) or super().shuffles

    @property
    def reshuffling(self) -> tuple[int, int] | None:
        given = self.arguments
        return (given.shuffle, given.seed) if given.shuffle > 1 else None

    @property
    def keeps_step(self) -> bool:
        return False

    @property
    def can_run_alone(self) -> bool:
        return True

    @property
    def rebatches(self) -> bool:
        return bool(self.arguments.batch_size) or isinstance(self.arguments.expand[-1], Buckets)

    def read_directly(self) -> list[Producer]:
        source = self._source
        return [*source.pipes, source.mix] if source.mix else [source.producer]

    def totals(self) -> Stats:
        below = self._source.producer.totals()
        return on_top(below, self.cursor.meter.total(), self.arguments.needs_threads)

    # Passes.

    def _worker(self) -> Worker:
        """A loader's only worker does just what the loader's own process would."""
        return ALONE if self._alone else self._source.pipes[0].sharding.worker() or ALONE

    def _task(self, epoch: int, progress: Progress | None) -> Task:
        progress = progress or Progress(0, self._worker())
        return Task.of(self._source.rank.rank, epoch, progress, self.arguments.num_batches)

    def _bookmarks(self) -> Bookmarks:
        return Bookmarks(self.cursor.epochs, self.cursor.settings(self.settings))

    def _check_workers(self, epoch: int, progress: Progress | None, here: int, host: Host) -> None:
        with self.cursor.epochs.note(LoadedState) as loaded:
            saved = loaded.strands if loaded.epoch == epoch else None
        if progress and progress.worker.num_workers != here:
            saved = progress.worker.num_workers
        if saved and saved != here:
            raise ValueError(
                f"this state is for num_workers={saved if saved > 1 else '0 or 1'}, not {here}. "
                "Each worker makes items from its own records, so another number would repeat some "
                f"and lose others. {states.INEXACT}"
            )
        length = self.arguments.num_batches
        if (
            length
            and host.trusts_length
            and is_miscounted(length, here, host.batch_size, host.drop_last)
        ):
            raise ValueError(
                "This loop ends after len(loader) batches, and the workers would make another "
                "number. Make num_batches a multiple of the loader's batch_size times num_workers."
            )

    def _stream(self, task: Task, restart: Restart | None, bookmarks: Bookmarks) -> Stream:
        """The one that the last pass parked, if this pass goes on from there."""
        given = self.arguments
        first_item = task.first_item(given.step_items)
        parked = self._kept.parked.get(bookmarks.digest)
        self._kept.parked.clear()
        if parked and parked.stands_at(task.stream, first_item):
            return parked
        start = bookmarks.nearest(task.stream, first_item)
        if restart and not start:
            start = restart.first_bookmark(task.stream, given.num_batches, given.step_items)
        source = self._source
        follows_lists = not any(pipe.options.transform for pipe in source.pipes)
        key_lists = {name for pipe in source.pipes for name in pipe.source.form.key_lists}
        collator = Collator(
            source.pipes[0].pool.empty, follows_lists=follows_lists, key_lists=key_lists
        )
        processes = task.stream.strands * ranks_here(source.pipes[0].sharding.processes)
        feed = source.feed(task.stream, restart, given.decode or {}, len(given.expand))
        return Stream(given, task.stream, start, feed, collator, processes)

    def _context(self, epoch: int, strands: int, bookmarks: Bookmarks) -> PassContext:
        """With what the first pipe would have for a transform of its own."""
        source = self._source
        first = source.pipes[0]
        allowance = allowances.current()
        channel_bytes = max(1, first.options.channel_bytes // strands)
        return PassContext(
            pool=first.pool,
            executor=allowance.shared.streams if allowance and allowance.shared else Executor(),
            threads=first.sharding.threads(strands),
            channel_bytes=allowance.bytes_of(channel_bytes, True) if allowance else channel_bytes,
            watch=self._kept.watch,
            bookmarks=bookmarks,
            skips=[pipe.options.on_error == "skip" for pipe in source.pipes],
            keeps_step=source.keeps_step,
            on_nothing=partial(_refuse_nothing, self.cursor.epochs, epoch, strands),
            on_parked=partial(self._kept.parked.__setitem__, bookmarks.digest),
        )

    def start(self, epoch: int, position: Any, alone: bool, host: Host) -> StreamPass:
        self._alone = alone
        worker = self._worker()
        strands = worker.num_workers
        length = self.arguments.num_batches
        progress = Progress.load(position)
        restart = restarts.settle(self.cursor.epochs, epoch, progress is not None, strands, length)
        if restart and epoch == restart.at.epoch and progress == Progress(restart.at.step, ALONE):
            # The workers share out the place of their rank.
            progress = Progress(len(range(worker.id, restart.at.step, strands)), worker)
        self._source.check_division(strands, length)
        self._check_workers(epoch, progress, strands, host)
        task = self._task(epoch, progress)
        bookmarks = self._bookmarks()
        stream = self._stream(task, restart, bookmarks)
        running = StreamPass(self.arguments, task, stream, self._context(epoch, strands, bookmarks))
        self.cursor.meter.follow(running.stats)
        return running

    def place_after(self, batches: int, host: Host) -> Any:
        first, strands = self._worker()
        length = self.arguments.num_batches
        steps = batches * host.batch_size
        if not host.takes_each_item_of(self) or (length is not None and steps > length):
            return None
        is_even = length is not None and (
            host.batch_size == 1 or not length % (host.batch_size * strands)
        )
        if strands > 1 and not is_even:
            return None
        # Workers give batches in turn, and a new loader asks its first worker first.
        turn = (first + batches) % strands
        steps = len(range(turn, batches, strands)) * host.batch_size
        return Progress(steps, Worker(turn, strands)).dump()

    def is_mid_epoch(self, position: Any) -> bool:
        return bool(position) and position["steps"] not in (0, self.arguments.num_batches)

    # States.

    def _own_settings(self) -> dict[str, Any]:
        given = self.arguments
        source = self._source
        return {
            **{n: getattr(given, n) for n in ("batch_size", "shuffle", "num_batches", "seed")},
            "expand": settings_of(given.expand),
            "source": source.producer.kind,
            "world_size": source.rank.world_size,
        }

    def settings(self) -> dict[str, Any]:
        settings = {"pipes": self.children[0].settings(), **self._own_settings()}
        restart = restarts.current(self.cursor.epochs)
        return settings | {"restart": restart.dump()} if restart else settings

    def accept_settings(self, saved: Mapping[str, Any]) -> None:
        own = self._own_settings()
        states.check_settings({**saved, **{name: own[name] for name in _SHAPE}}, own)
        self.children[0].accept_settings(saved.get("pipes"))

    def state_fields(self, position: Any) -> dict[str, Any]:
        progress = Progress.load(position)
        if position and "bookmark" in position:
            bookmark = position["bookmark"]
        else:  # no pass has begun from here
            task = self._task(self.cursor.place()[0], progress)
            first_item = task.first_item(self.arguments.step_items)
            nearest = self._bookmarks().nearest(task.stream, first_item)
            bookmark = nearest and nearest.dump()
        return {"position": progress and progress.dump(), "bookmark": bookmark}

    def _places_in(self, state: Mapping[str, Any]) -> tuple[StreamBookmark | None, Restart | None]:
        source = self._source
        restart = Restart.load(state["settings"].get("restart"))
        if restart and (len(restart.pipes), not restart.mix) != (len(source.pipes), not source.mix):
            raise states.damaged()
        if state["bookmark"] is None:
            return None, restart
        bookmark = StreamBookmark.load(state["bookmark"])
        place = bookmark.place
        if not source.has_place(place) or len(place.skips) != len(self.arguments.expand):
            raise states.damaged()
        return bookmark, restart

    def _other_shape(self, state: Mapping[str, Any]) -> str | None:
        """Says so if the state is for a job of another shape, or for another worker."""
        own = self._own_settings()
        for name in _SHAPE:
            if (value := state["settings"].get(name)) != own[name]:
                return f"this state was saved for {name}={value!r}, not {own[name]!r}"
        progress = Progress.load(state["position"])
        if progress and progress.worker not in (ALONE, self._source.pipes[0].sharding.worker()):
            return (
                f"this state is for worker {progress.worker.id} of {progress.worker.num_workers}, "
                "and loads only there: give it to a StatefulDataLoader with that num_workers"
            )
        return None

    def position_in(self, state: Mapping[str, Any]) -> _Checked:
        if cause := self._other_shape(state):
            raise ValueError(f"{cause}. {states.INEXACT}")
        progress = Progress.load(state["position"])
        length = self._task(0, progress).length
        if progress and length is not None and progress.steps > length:
            raise states.damaged()
        bookmark, restart = self._places_in(state)
        note = LoadedState(restart=restart.dump() if restart else None, **state.get("inexact", {}))
        if bookmark and length is not None:
            note.strands = bookmark.stream.strands
        return _Checked(progress, bookmark, note)

    def _job_in(self, state: Mapping[str, Any]) -> SavedJob:
        length = self.arguments.num_batches
        progress = Progress.load(state["position"]) or Progress(0, ALONE)
        bookmark, restart = self._places_in(state)
        strands = progress.worker.num_workers
        if strands == 1 and bookmark:
            strands = bookmark.stream.strands
        steps = progress.steps * strands
        return SavedJob(
            world_size=states.count_in(state["settings"].get("world_size"), 1),
            step_items=states.batch_size_in(state) or 1,
            strands=strands,
            at=Step(state["epoch"], steps if length is None else min(steps, length)),
            length=length,
            bookmark=bookmark,
            restart=restart,
        )

    def nearest_state(self, state: Mapping[str, Any]) -> tuple[Mapping[str, Any], int]:
        self.accept_settings(state["settings"])
        job = self._job_in(state)
        restart, doubtful = job.restarted(self._source.pipes)
        saved = restart.dump() if restart else None
        if not self._other_shape(state):
            inexact = {"saved_strands": job.strands, "other_restart": saved, "doubtful": doubtful}
            return {**state, "inexact": inexact}, 0
        return {
            **state,
            "settings": {**state["settings"], **self._own_settings(), "restart": saved},
            "position": Progress(job.at.step, ALONE).dump() if job.at.step else None,
            "bookmark": None,
        }, doubtful

    def load(self, epoch: int, position: _Checked) -> None:
        with self.cursor.epochs.note(LoadedState) as loaded:
            vars(loaded).update(vars(position.note), epoch=epoch)
        if position.bookmark:
            self._bookmarks().keep(position.bookmark)
        super().load(epoch, position.progress and position.progress.dump())
