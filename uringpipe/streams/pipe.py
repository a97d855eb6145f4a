"""Batches of what is made from a pipe's records: some of them, their parts, or packed rows.

A consumer's items are one *stream*, which is a pure function of the settings. With `num_batches`
each pass is a fixed part of that stream, and without it each epoch has a stream of its own. A
*strand* is one of the parts into which a rank's workers divide its records.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from uringpipe import arguments
from uringpipe.columns.collation import Collator
from uringpipe.features import EncodedFeature, ImageFeature
from uringpipe.integrations.host import Host
from uringpipe.loader.epochs import Epochs
from uringpipe.machine.cores import ranks_here
from uringpipe.options import refuse_without_batches
from uringpipe.pipes.base import Pipe
from uringpipe.pipes.combined.children import Composite, producer_of
from uringpipe.pipes.combined.mix import Mix
from uringpipe.pipes.file_producer import FileProducer
from uringpipe.pipes.producer import Local, Producer
from uringpipe.pipes.saving import warn_of_inexact
from uringpipe.plan import state as states
from uringpipe.plan.shards import is_miscounted
from uringpipe.sources.source import NEEDS_LIST
from uringpipe.stages import allowances
from uringpipe.stages.collate import TypeWatch
from uringpipe.stages.executor import Executor
from uringpipe.stages.stats import Stats, on_top
from uringpipe.streams import restarts
from uringpipe.streams.bookmarks import Bookmark, Bookmarks, Marks
from uringpipe.streams.expand.buckets import Buckets
from uringpipe.streams.expand.chain import Expand, checked_steps, settings_of
from uringpipe.streams.expand.group import Batched
from uringpipe.streams.feed import Feed, MixedFeed, no_items
from uringpipe.streams.ledger import Ledger
from uringpipe.streams.place import StreamName
from uringpipe.streams.reader import SourceReader, is_too_small, name_in_mix
from uringpipe.streams.restarts import Restart
from uringpipe.streams.stream import Arguments, Stream
from uringpipe.streams.stream_pass import PassContext, StreamPass, Task
from uringpipe.vision.decoder import check_features

_SHAPE = ("world_size", "batch_size")  # the settings that `exact=False` lets differ


@dataclass
class _Kept:
    """What a pipe keeps from pass to pass, in one process."""

    watch: TypeWatch
    parked: tuple[int, Stream] | None = None  # with the digest of the settings that it was made for

    def park(self, digest: int, stream: Stream) -> None:
        self.parked = digest, stream


def _pipe_of_records(given: Any) -> FileProducer:
    pipe = producer_of(given)
    if not isinstance(pipe, FileProducer):
        raise TypeError(
            "rebatch takes a pipe that reads files, or one mix of such pipes, not "
            f"{type(given).__name__}. Do the work of a .map() in the pipe's transform."
        )
    if pipe.options.batch_size is not None:
        raise ValueError("rebatch takes single records: leave batch_size out of the pipe's options")
    if not pipe.has_state:
        raise TypeError(f"rebatch can't keep its place in this pipe: {NEEDS_LIST}")
    return pipe


def _refuse_nothing(epochs: Epochs, epoch: int, strands: int, had_records: bool) -> None:
    """Workers can't see each other's items, so each notes that it had none, and the last raises."""
    if any(epochs.tally("no items", [epoch, epochs.round()], strands, had_records) or ()):
        raise no_items()


def _other_workers(saved: int, here: int) -> ValueError:
    return ValueError(
        f"this state is for num_workers={saved if saved > 1 else '0 or 1'}, not {here}. Each "
        "worker makes items from its own records, so another number would repeat some and lose "
        f"others. {states.INEXACT}"
    )


def _position_of(saved: Any) -> dict[str, Any]:
    if not isinstance(saved, Mapping) or not {"steps", "worker"} <= saved.keys():
        raise states.damaged()
    if (worker := saved["worker"]) is not None:
        if not isinstance(worker, list) or len(worker) != 2:
            raise states.damaged()
        worker = [states.count_in(worker[0]), states.count_in(worker[1], 1)]
    return {"steps": states.count_in(saved["steps"]), "worker": worker}


class Rebatch(Composite):
    kind = "rebatch"
    STATE_FIELDS = ("position", "bookmark")

    def __init__(self, source: Any, recipe: Arguments) -> None:
        mix = producer_of(source)
        for part in mix.parts if isinstance(mix, Mix) else [source]:
            _pipe_of_records(part)
        super().__init__([source])
        self.arguments = recipe
        if self._is_by_items and (len(recipe.expand) > 1 or isinstance(recipe.expand[0], Batched)):
            raise ValueError(
                'by="items" must know what each record gives, which Batched and a list of '
                "expanders hide. Leave by= out, or mix the pipes after a rebatch for each."
            )
        self._alone = False  # whether the last pass in this process was one worker's for all
        self._local: Local[_Kept] = Local()

    @property
    def _mix(self) -> Mix | None:
        source = producer_of(self.parts[0])
        return source if isinstance(source, Mix) else None

    @property
    def _pipes(self) -> list[FileProducer]:
        return list(map(_pipe_of_records, (self._mix or self).parts))

    @property
    def shuffles(self) -> bool:
        return bool(self.arguments.num_batches or self.arguments.shuffle > 1) or super().shuffles

    @property
    def keeps_step(self) -> bool:
        return False

    def is_mid_epoch(self, position: Any) -> bool:
        return bool(position) and position["steps"] not in (0, self.arguments.num_batches)

    @property
    def _kept(self) -> _Kept:
        return self._local.get(lambda: _Kept(TypeWatch(self.cursor.epochs.is_news)))

    @property
    def _source(self) -> Producer:
        return self._mix or self._pipes[0]

    def read_directly(self) -> list[Producer]:
        return [*self._pipes, *filter(None, [self._mix])]

    def totals(self) -> Stats:
        return on_top(
            self._source.totals(), self.cursor.meter.total(), self.arguments.needs_threads
        )

    def length(self) -> int:
        if self.arguments.num_batches is None:
            raise TypeError("len() is unavailable: rebatch has a length only with num_batches")
        return self.arguments.num_batches

    def _rank(self) -> tuple[int, int]:
        return max((pipe.sharding.rank for pipe in self._pipes), key=lambda place: place[1])

    def splits_ranks(self) -> bool:
        return self._rank()[1] > 1

    @property
    def can_run_alone(self) -> bool:
        return True

    def _worker(self) -> list[int] | None:
        """A loader's only worker does just what the loader's own process would."""
        worker = None if self._alone else self._pipes[0].sharding.worker()
        return list(worker) if worker and worker[1] > 1 else None

    # Passes.

    def _task(self, epoch: int, position: Any) -> Task:
        """Batch n of a rank comes from the stream in strand n % strands, whatever pass it is in."""
        worker = position["worker"] if position else self._worker()
        (turn, strands), done = worker or (0, 1), position["steps"] if position else 0
        rank, length = self._rank()[0], self.arguments.num_batches
        if length is None:
            return Task(StreamName(rank, turn, strands, epoch), worker, 0, done, None)
        strand = (epoch * length + turn) % strands
        before = len(range(strand, epoch * length, strands))
        return Task(
            StreamName(rank, strand, strands, 0),
            worker,
            before,
            done,
            len(range(turn, length, strands)),
        )

    def _check_ranks(self, strands: int) -> None:
        """Every rank comes to the same answer."""
        endless_mix = self._mix is not None and self._mix.num_batches is None
        pipes = self._pipes
        drawn = {n: pipes[n] for n in (self._mix.drawn() if self._mix else [0])}
        if self.arguments.num_batches is None and not endless_mix:
            if any(pipe.splits_ranks() and pipe.options.even_batches for pipe in drawn.values()):
                raise ValueError(
                    "Ranks would get different numbers of batches from rebatch, and wait for each "
                    "other for ever. Pass num_batches. If the ranks needn't keep in step, give the "
                    "pipe even_batches=False."
                )
            if not self._mix:
                return
        for number, pipe in drawn.items() if not self._is_by_items else ():
            if is_too_small(pipe, strands):
                consumers, parts = (
                    strands * pipe.sharding.rank[1],
                    "records" if pipe.source.has_length else "files",
                )
                name = name_in_mix(pipe, number) if self._mix else "the pipe"
                way = 'Pass by="items" to mix' if self._mix else 'Put it in a mix with by="items"'
                raise ValueError(
                    f"Each consumer of rebatch needs some of {name}, which has fewer {parts} than "
                    f"the {consumers} ranks and workers. {way}, and each then reads all of it."
                )

    @property
    def _is_by_items(self) -> bool:
        return self._mix is not None and self._mix.by == "items"

    def _check_workers(self, epoch: int, position: Any, strands: int, host: Host) -> None:
        length = self.arguments.num_batches
        with self.cursor.epochs.note(Marks) as marks:
            loaded_for = marks.strands
        if position and (saved := (position["worker"] or (0, 1))[1]) != strands:
            raise _other_workers(saved, strands)
        if loaded_for and loaded_for[0] == epoch and loaded_for[1] != strands:
            raise _other_workers(loaded_for[1], strands)
        if strands > 1 and not all(
            pipe.sharding.is_on or pipe.made_in_worker for pipe in self._pipes
        ):
            raise ValueError("With shard=False, rebatch's workers would all read the same records.")
        loader = strands, host.batch_size, host.drop_last
        if length and host.trusts_length and is_miscounted(length, *loader):
            raise ValueError(
                "This loop ends after len(loader) batches, and the workers would make another "
                "number. Make num_batches a multiple of the loader's batch_size times num_workers."
            )

    def _restarted(self, epoch: int, position: Any, strands: int) -> Any:
        """Settle which restart this pass lies after, if any. Returns this worker's position."""
        with self.cursor.epochs.note(Marks) as marks:
            saved_strands, spare, doubtful = marks.spare_restart or (strands, None, 0)
            if saved_strands == strands:
                marks.spare_restart, doubtful = None, 0
            else:
                marks.restart, marks.strands = spare, None
                doubtful *= self.cursor.epochs.is_news("restart", spare)
            restart = marks.restart
            if restart and not restarts.holds_for(
                restart, epoch, position, self.arguments.num_batches
            ):
                marks.restart = marks.spare_restart = restart = None
        warn_of_inexact(doubtful)
        if position and position["worker"] is None and (worker := self._worker()):
            is_at_restart = restart and [epoch, position["steps"]] == [
                restart["epoch"],
                restart["steps"],
            ]
            if is_at_restart:
                return {
                    "steps": len(range(worker[0], position["steps"], strands)),
                    "worker": worker,
                }
        return position

    @property
    def _restart(self) -> Restart | None:
        with self.cursor.epochs.note(Marks) as marks:
            return marks.restart

    def _feed(self, stream: StreamName, restart: Restart | None) -> Feed:
        parts = self._mix.allowances() if self._mix else [allowances.current()]
        pipes = [pipe.leaving_encoded(self.arguments.decode or {}) for pipe in self._pipes]
        readers = [SourceReader(pipe, n, stream, parts[n]) for n, pipe in enumerate(pipes)]
        for reader, (epoch, saved) in zip(
            readers, restart["pipes"] if restart else (), strict=False
        ):
            reader.begun = (epoch, states.load_position(saved)) if saved else None
        for number in self._mix.drawn() if self._mix and self._is_by_items else ():
            if is_too_small(pipes[number], stream.strands):
                readers[number].read_whole()
        ledger = Ledger(len(readers), len(self.arguments.expand))
        if self._mix:
            return MixedFeed(self._mix, readers, stream, ledger)
        return Feed(readers, stream, ledger)

    def _stream(self, task: Task, bookmarks: Bookmarks) -> Stream:
        """The one that the last pass parked, if this pass goes on from there."""
        given = self.arguments
        first_item = task.first_item(given.step_items)
        (digest, parked), self._kept.parked = self._kept.parked or (None, None), None
        if parked and digest == bookmarks.digest and parked.stands_at(task.stream, first_item):
            return parked
        restart = self._restart
        start = bookmarks.nearest(task.stream, first_item)
        if restart and not start:
            start = restarts.first_bookmark(
                restart, task.stream, given.num_batches, given.step_items
            )
        follows_lists = not any(pipe.options.transform for pipe in self._pipes)
        collator = Collator(self._pipes[0].pool.empty, follows_lists=follows_lists)
        processes = task.stream.strands * ranks_here(self._pipes[0].sharding.processes)
        feed = self._feed(task.stream, restart)
        return Stream(given, task.stream, start, feed, collator, processes)

    def _context(self, epoch: int, strands: int, bookmarks: Bookmarks) -> PassContext:
        """With what the first pipe would have for a transform of its own."""
        first = self._pipes[0]
        allowance = allowances.current()
        channel_bytes = max(1, first.options.channel_bytes // strands)
        return PassContext(
            pool=first.pool,
            executor=allowance.crowd.streams if allowance and allowance.crowd else Executor(),
            threads=first.sharding.threads(strands),
            channel_bytes=allowance.bytes_of(channel_bytes, True) if allowance else channel_bytes,
            watch=self._kept.watch,
            bookmarks=bookmarks,
            skips=[pipe.options.on_error == "skip" for pipe in self._pipes],
            keeps_step=any(p.splits_ranks() and p.options.even_batches for p in self._pipes),
            on_nothing=partial(_refuse_nothing, self.cursor.epochs, epoch, strands),
            on_parked=partial(self._kept.park, bookmarks.digest),
        )

    def _bookmarks(self) -> Bookmarks:
        return Bookmarks(self.cursor.epochs, self.cursor.settings(self.settings))

    @property
    def rebatches(self) -> bool:
        return self.arguments.batch_size is not None or isinstance(
            self.arguments.expand[-1], Buckets
        )

    def start(self, epoch: int, position: Any, alone: bool, host: Host) -> StreamPass:
        self._alone = alone
        strands = (self._worker() or (0, 1))[1]
        position = self._restarted(epoch, position, strands)
        self._check_ranks(strands)
        self._check_workers(epoch, position, strands, host)
        task, bookmarks = self._task(epoch, position), self._bookmarks()
        context = self._context(epoch, strands, bookmarks)
        running = StreamPass(self.arguments, task, self._stream(task, bookmarks), context)
        self.cursor.meter.follow(running.stats)
        return running

    def place_after(self, batches: int, host: Host) -> Any:
        worker, length = self._worker(), self.arguments.num_batches
        steps = batches * host.batch_size
        if not host.takes_each_item_of(self) or (length is not None and steps > length):
            return None
        if worker is None:
            return {"steps": steps, "worker": None}
        if length is None or (host.batch_size > 1 and length % (host.batch_size * worker[1])):
            return None
        # Workers give batches in turn, and a new loader asks its first worker first.
        turn, strands = (worker[0] + batches) % worker[1], worker[1]
        return {
            "steps": len(range(turn, batches, strands)) * host.batch_size,
            "worker": [turn, strands],
        }

    # States.

    def _own_settings(self) -> dict[str, Any]:
        recipe = self.arguments
        return {
            **{n: getattr(recipe, n) for n in ("batch_size", "shuffle", "num_batches", "seed")},
            "expand": settings_of(recipe.expand),
            "source": self._source.kind,
            "world_size": self._rank()[1],
        }

    def settings(self) -> dict[str, Any]:
        settings = {"pipes": self.children[0].settings(), **self._own_settings()}
        return settings | {"restart": restart} if (restart := self._restart) else settings

    def accept_settings(self, saved: Mapping[str, Any]) -> None:
        own = self._own_settings()
        states.check_settings({**saved, **{name: own[name] for name in _SHAPE}}, own)
        self.children[0].accept_settings(saved.get("pipes"))

    def state_fields(self, position: Any) -> dict[str, Any]:
        if position and "bookmark" in position:
            bookmark = position["bookmark"]
        else:  # no pass has begun from here
            task = self._task(self.cursor.place()[0], position)
            first_item = task.first_item(self.arguments.step_items)
            nearest = self._bookmarks().nearest(task.stream, first_item)
            bookmark = nearest and nearest.dump()
        position = position and {"steps": position["steps"], "worker": position["worker"]}
        return {"position": position, "bookmark": bookmark}

    def _is_for_this_worker(self, position: Any) -> bool:
        worker = position and position["worker"]
        return not worker or worker == list(self._pipes[0].sharding.worker() or ())

    def _checked_position(self, saved: Any) -> Any:
        position = _position_of(saved)
        if not self._is_for_this_worker(position):
            raise ValueError(
                "this state is for worker {} of {}, and can be loaded only there: give it to a "
                "StatefulDataLoader with that num_workers. {}".format(
                    *position["worker"], states.INEXACT
                )
            )
        length = self._task(0, position).length
        if length is not None and position["steps"] > length:
            raise states.damaged()
        return position

    def _places_in(self, state: Mapping[str, Any]) -> tuple[Bookmark | None, Restart | None]:
        pipes = len(self._pipes)
        restart = restarts.checked(state["settings"].get("restart"), pipes, self._mix is not None)
        if state["bookmark"] is None:
            return None, restart
        bookmark = Bookmark.load(state["bookmark"])
        place = bookmark.place
        if (
            len(place.pipes) != pipes
            or (place.mix is None) != (self._mix is None)
            or (place.credits is not None) != self._is_by_items
            or len(place.skips) != len(self.arguments.expand)
        ):
            raise states.damaged()
        return bookmark, restart

    def position_in(self, state: Mapping[str, Any]) -> Any:
        own, saved = self._own_settings(), state["position"]
        for name in _SHAPE:
            if (value := state["settings"].get(name)) != own[name]:
                difference = f"{name}={value!r}, not {own[name]!r}"
                raise ValueError(f"this state was saved for {difference}. {states.INEXACT}")
        position = None if saved is None else self._checked_position(saved)
        return position, *self._places_in(state), state.get("spare_restart")

    def _saved_in(self, state: Mapping[str, Any]) -> restarts.Saved:
        settings, length = state["settings"], self.arguments.num_batches
        position = _position_of(state["position"] or {"steps": 0, "worker": None})
        bookmark, restart = self._places_in(state)
        strands = (position["worker"] or (0, bookmark.stream.strands if bookmark else 1))[1]
        steps = position["steps"] * strands
        return restarts.Saved(
            world_size=states.count_in(settings.get("world_size"), 1),
            step_items=states.batch_size_in(state) or 1,
            strands=strands,
            epoch=state["epoch"],
            steps=steps if length is None else min(steps, length),
            length=length,
            bookmark=bookmark,
            restart=restart,
        )

    def nearest_state(self, state: Mapping[str, Any]) -> tuple[Mapping[str, Any], int]:
        self.accept_settings(state["settings"])
        saved, own = self._saved_in(state), self._own_settings()
        restart, doubtful = saved.restarted(self._pipes)
        has_shape = all(state["settings"].get(name) == own[name] for name in _SHAPE)
        if has_shape and self._is_for_this_worker(state["position"]):
            # Only the pass will show how many workers there are.
            return {**state, "spare_restart": [saved.strands, restart, doubtful]}, 0
        return {
            **state,
            "settings": {**state["settings"], **own, "restart": restart},
            "position": {"steps": saved.steps, "worker": None} if saved.steps else None,
            "bookmark": None,
        }, doubtful

    def load(self, epoch: int, position: Any) -> None:
        position, bookmark, restart, spare_restart = position
        with self.cursor.epochs.note(Marks) as marks:
            marks.restart, marks.spare_restart = restart, spare_restart
        if bookmark:
            self._bookmarks().keep(bookmark)
        with self.cursor.epochs.note(Marks) as marks:
            goes_on = bookmark and self.arguments.num_batches is not None
            marks.strands = [epoch, bookmark.stream.strands] if goes_on else None
        super().load(epoch, position)


class _Rebatch(Pipe):
    producer: Rebatch

    @property
    def _recipe(self) -> Arguments:
        return self.producer.arguments


def _checked_decode(decode: Any) -> dict[str, EncodedFeature] | None:
    if decode is None:
        return None
    if not isinstance(decode, Mapping) or not all(
        isinstance(name, str) and isinstance(spec, EncodedFeature) for name, spec in decode.items()
    ):
        raise TypeError(f"decode must be a dict from names to ImageFeatures, not {decode!r}")
    check_features({name: spec for name, spec in decode.items() if isinstance(spec, ImageFeature)})
    return dict(decode)


def rebatch(
    pipe: Any,
    batch_size: int | None,
    expand: Expand | Sequence[Expand] | None = None,
    *,
    shuffle: int = 0,
    transform: Callable[..., Any] | None = None,
    decode: Mapping[str, EncodedFeature] | None = None,
    collate: Callable[[list[Any]], Any] | None = None,
    batch_transform: Callable[..., Any] | None = None,
    ragged: str | int | Sequence[str | int] | None = None,
    num_batches: int | None = None,
    seed: int = 0,
) -> Pipe:
    """Batches of `batch_size` items, made from a pipe of single records or a `mix` of such pipes.

    `expand(record, rng)` returns any number of items for a record; `Batched`, `Windows`, `Pack`,
    `Group` and `Buckets` are ready-made ones, and a list of them works in a row. Items are mixed
    `shuffle` at a time, changed by `transform(item, rng)`, and batched by `collate`. The images in
    the fields that `decode` names are decoded last.

    `ragged` and `batch_transform` are as for a pipe. With `batch_size=None`, the
    items themselves are handed over. `seed` decides the mixing and each `rng`.

    Without `num_batches`, a pass is one epoch of the pipe. With it, a pass is that many full
    batches on every rank, and the next pass goes on after them. docs/streams.md has more.
    """
    if isinstance(shuffle, bool) and shuffle:
        raise TypeError("shuffle must be the number of items to mix at a time, not True")
    given = Arguments(
        batch_size=None
        if batch_size is None
        else arguments.integer("batch_size", batch_size, 1, 2**24),
        expand=checked_steps(expand),
        shuffle=0 if shuffle is False else arguments.integer("shuffle", shuffle, 0),
        transform=arguments.function("transform", transform),
        decode=_checked_decode(decode),
        collate=arguments.function("collate", collate),
        batch_transform=arguments.function("batch_transform", batch_transform),
        ragged=arguments.field_names("ragged", ragged),
        num_batches=None
        if num_batches is None
        else arguments.integer("num_batches", num_batches, 0),
        seed=arguments.seed(seed),
    )
    if isinstance(given.expand[-1], Buckets):
        return _Rebatch(Rebatch(pipe, _for_buckets(given)))
    if batch_size is None:
        refuse_without_batches(given)
    return _Rebatch(Rebatch(pipe, given))


def _for_buckets(given: Arguments) -> Arguments:
    if given.batch_size is not None:
        raise ValueError("each item of Buckets is a whole batch, so pass batch_size=None")
    if given.decode or given.collate or given.batch_transform or given.ragged:
        raise ValueError(
            "each item of Buckets is a whole batch, so transform= gets batches, and stands in for "
            "collate=, batch_transform= and ragged=. Decode images in the source's features."
        )
    return given
