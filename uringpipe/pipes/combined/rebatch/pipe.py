"""Batches of what is made from a pipe's records: some of them, their parts, or packed rows.

A consumer's items are one *stream*, which is a pure function of the settings. With `num_batches`
each pass is a fixed part of that stream, and without it each epoch has a stream of its own. A
*strand* is one of the parts into which a rank's workers divide its records.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from torch.utils.data import get_worker_info

from uringpipe import arguments
from uringpipe.integrations.host import Host
from uringpipe.loader.epochs import Epochs
from uringpipe.pipes.base import Pipe
from uringpipe.pipes.combined import children
from uringpipe.pipes.combined.mix import Mix
from uringpipe.pipes.combined.rebatch import bookmarks
from uringpipe.pipes.combined.rebatch.bookmarks import Bookmarks
from uringpipe.pipes.combined.rebatch.feed import REJECTED, Feed
from uringpipe.pipes.combined.rebatch.stream_pass import Arguments, Resources, StreamPass, Task
from uringpipe.pipes.reading import ReadingPipe
from uringpipe.plan import state as states
from uringpipe.plan.keys import Draw, StreamDraw, key_of
from uringpipe.plan.shards import is_miscounted
from uringpipe.sources.source import NEEDS_LIST
from uringpipe.stages.collate import TypeWatch
from uringpipe.stages.expand.each_record import ByFunction, ByWindows, EachRecord
from uringpipe.stages.expand.expander import Expander
from uringpipe.stages.expand.pack.pack import Pack
from uringpipe.stages.expand.pack.packing import ByPacking
from uringpipe.stages.expand.windows import Windows


def _pipe_of_records(given: Any) -> ReadingPipe:
    pipe = children.own_pipe(given)
    if not isinstance(pipe, ReadingPipe):
        raise TypeError(
            "rebatch takes a pipe that reads files, or one mix of such pipes, not "
            f"{type(given).__name__}. Do the work of a .map() in the pipe's transform."
        )
    if pipe.options.batch_size is not None:
        raise ValueError("rebatch takes single records: leave batch_size out of the pipe's options")
    if not pipe._has_state:
        raise TypeError(f"rebatch can't keep its place in this pipe: {NEEDS_LIST}")
    return pipe


def _least_share(pipe: ReadingPipe) -> int:
    """The records that every rank has, or the files where ranks divide those."""
    if pipe._source.has_length:
        return pipe._length_range()[0]
    assert pipe._source.files is not None
    return len(pipe._source.files.paths.all()) // pipe._sharding.rank[1]


def _refuse_nothing(epochs: Epochs, epoch: int, strands: int, had_records: bool) -> None:
    """Workers can't see each other's items, so each notes that it had none, and the last raises."""
    if any(epochs.tally("no items", [epoch, epochs.round()], strands, had_records) or ()):
        raise ValueError(REJECTED.format(whose=""))


def _other_workers(saved: int, here: int) -> ValueError:
    return ValueError(
        f"this state is for num_workers={saved if saved > 1 else '0 or 1'}, not {here}. Each "
        "worker makes items from its own records, so another number would repeat some and lose "
        "others. To go on regardless, call set_epoch() on a new pipe."
    )


class _Rebatch(Pipe):
    _KIND = "rebatch"
    _STATE_FIELDS = ("position", "bookmark")

    def __init__(self, source: Any, recipe: Arguments) -> None:
        pipe = children.own_pipe(source)
        self._mix = pipe if isinstance(pipe, Mix) else None
        self._pipes = list(map(_pipe_of_records, self._mix._pipes if self._mix else [source]))
        self._recipe = recipe
        self._alone = False  # whether the last pass in this process was one worker's for all
        super().__init__()

    @property
    def _source(self) -> Pipe:
        return self._mix or self._pipes[0]

    def _sources(self) -> list[Any]:
        return children.sources_of(self._source)

    def _length(self) -> int:
        if self._recipe.num_batches is None:
            raise TypeError("len() is unavailable: rebatch has a length only with num_batches")
        return self._recipe.num_batches

    def _rank(self) -> tuple[int, int]:
        return max((pipe._sharding.rank for pipe in self._pipes), key=lambda place: place[1])

    def _splits_ranks(self) -> bool:
        return self._rank()[1] > 1

    @property
    def _can_run_alone(self) -> bool:
        return True

    def _worker(self) -> list[int] | None:
        """A loader's only worker does just what the loader's own process would."""
        worker = None if self._alone else self._pipes[0]._ranks.worker()
        return list(worker) if worker and worker[1] > 1 else None

    # Passes.

    def _task(self, epoch: int, position: Any) -> Task:
        """Batch n of a rank comes from the stream in strand n % strands, whatever pass it is in."""
        worker = position["worker"] if position else self._worker()
        (turn, strands), done = worker or (0, 1), position["steps"] if position else 0
        rank, length = self._rank()[0], self._recipe.num_batches
        if length is None:
            return Task([rank, turn, strands, epoch], worker, 0, done, None)
        strand = (epoch * length + turn) % strands
        before = len(range(strand, epoch * length, strands))
        return Task(
            [rank, strand, strands, 0], worker, before, done, len(range(turn, length, strands))
        )

    def _check_ranks(self, strands: int) -> None:
        """Every rank comes to the same answer."""
        endless_mix = self._mix is not None and self._mix._num_batches is None
        drawn = [self._pipes[n] for n in (self._mix._drawn() if self._mix else [0])]
        if self._recipe.num_batches is None and not endless_mix:
            if any(pipe._splits_ranks() and pipe.options.even_batches for pipe in drawn):
                raise ValueError(
                    "Ranks would get different numbers of batches from rebatch, and wait for each "
                    "other for ever. Pass num_batches. If the ranks needn't keep in step, give the "
                    "pipe even_batches=False."
                )
            if not self._mix:
                return
        for pipe in drawn:
            if (consumers := strands * pipe._sharding.rank[1]) > 1 and _least_share(pipe) < strands:
                parts = "records" if pipe._source.has_length else "files"
                raise ValueError(
                    f"A pipe has fewer {parts} than the {consumers} ranks and workers that divide "
                    "them, and rebatch needs some for each. Use fewer workers."
                )

    def _check_workers(self, epoch: int, position: Any, strands: int, host: Host) -> None:
        length = self._recipe.num_batches
        with self._cursor.epochs.marks() as marks:
            loaded_for, numbered = marks.strands, marks.numbered
        if position and (saved := (position["worker"] or (0, 1))[1]) != strands:
            raise _other_workers(saved, strands)
        if loaded_for and loaded_for[0] == epoch and loaded_for[1] != strands:
            raise _other_workers(loaded_for[1], strands)
        if strands > 1 and not all(
            pipe._sharding.is_on or pipe._made_in_worker for pipe in self._pipes
        ):
            raise ValueError("With shard=False, rebatch's workers would all read the same records.")
        loader = strands, host.batch_size, host.drop_last
        if length and host.trusts_length and is_miscounted(length, *loader):
            raise ValueError(
                "This loop ends after len(loader) batches, and the workers would make another "
                "number. Make num_batches a multiple of the loader's batch_size times num_workers."
            )
        if length and get_worker_info() and not (self._cursor.epochs.in_worker or numbered):
            warnings.warn(
                "This rebatch was made inside a worker, so it may give the same batches in every "
                "epoch. Make it in the main process, or call set_epoch().",
                stacklevel=2,
            )

    def _expander(self) -> Expander:
        recipe = self._recipe
        names_records = recipe.transform is not None or recipe.batch_transform is not None
        if isinstance(recipe.expand, Pack):
            endless = recipe.num_batches is not None
            return ByPacking(recipe.expand, endless, self._pipes[0]._runtime.pool)
        if type(recipe.expand) is Windows:
            return ByWindows(recipe.expand, names_records)
        if recipe.expand is None:
            return EachRecord(names_records)
        key = key_of(recipe.seed, 0, Draw.STREAM, StreamDraw.EXPAND)
        return ByFunction(recipe.expand, key, names_records)

    def _resources(self, strands: int) -> Resources:
        """As the first pipe would have for a transform of its own."""
        pipe = self._pipes[0]
        threads = pipe._sharding.threads(strands)
        channel_bytes = max(1, pipe.options.channel_bytes // strands)
        watch = TypeWatch(self._cursor.epochs.is_news)
        return Resources(pipe._runtime.pool, threads, channel_bytes, watch)

    def _bookmarks(self) -> Bookmarks:
        return Bookmarks(self._cursor.epochs, self._cursor.settings(self._settings))

    def _start(self, epoch: int, position: Any, alone: bool, host: Host) -> StreamPass:
        self._alone = alone
        strands = (self._worker() or (0, 1))[1]
        self._check_ranks(strands)
        self._check_workers(epoch, position, strands, host)
        task = self._task(epoch, position)
        feed = Feed(self._pipes, self._mix, task.stream[1], strands)
        on_nothing = partial(_refuse_nothing, self._cursor.epochs, epoch, strands)
        parts = feed, self._expander(), self._bookmarks(), self._resources(strands), on_nothing
        return StreamPass(self._recipe, task, *parts)

    def _place_after(self, batches: int, host: Host) -> Any:
        worker, length = self._worker(), self._recipe.num_batches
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
        recipe = self._recipe
        expand = recipe.expand
        return {
            **{n: getattr(recipe, n) for n in ("batch_size", "shuffle", "num_batches", "seed")},
            "expand": expand._settings()
            if isinstance(expand, Pack | Windows)
            else None
            if expand is None
            else "a function",
            "source": self._source._kind,
            "world_size": self._rank()[1],
        }

    def _settings(self) -> dict[str, Any]:
        return {"pipes": children.settings_of(self._source), **self._own_settings()}

    def _accept_settings(self, saved: Mapping[str, Any]) -> None:
        states.check_settings(saved, self._own_settings())
        children.accept_settings(self._source, saved.get("pipes"))

    def _state_fields(self, position: Any) -> dict[str, Any]:
        if position and "bookmark" in position:
            bookmark = position["bookmark"]
        else:  # no pass has begun from here
            task = self._task(self._cursor.place()[0], position)
            first_item = task.first_item(self._recipe.batch_size)
            bookmark = self._bookmarks().nearest(task.stream, first_item)
        position = position and {"steps": position["steps"], "worker": position["worker"]}
        return {"position": position, "bookmark": bookmark}

    def _checked_position(self, saved: Any) -> Any:
        if not isinstance(saved, Mapping) or not {"steps", "worker"} <= saved.keys():
            raise states.damaged()
        position = {"steps": states.count_in(saved["steps"]), "worker": saved["worker"]}
        if (worker := saved["worker"]) is not None:
            if not isinstance(worker, list) or len(worker) != 2:
                raise states.damaged()
            if worker != list(self._pipes[0]._ranks.worker() or ()):
                raise ValueError(
                    "this state is for worker {} of {}, and can be loaded only there: give it to "
                    "a StatefulDataLoader with that num_workers".format(*worker)
                )
        length = self._task(0, position).length
        if length is not None and position["steps"] > length:
            raise states.damaged()
        return position

    def _position_in(self, state: Mapping[str, Any]) -> Any:
        saved, pairs = state["position"], len(self._pipes) + (self._mix is not None)
        position = None if saved is None else self._checked_position(saved)
        return position, bookmarks.checked(state["bookmark"], pairs)

    def _load(self, epoch: int, position: Any) -> None:
        position, bookmark = position
        self._bookmarks().keep(bookmark)
        with self._cursor.epochs.marks() as marks:
            goes_on = bookmark and self._recipe.num_batches is not None
            marks.strands = [epoch, bookmark["stream"][2]] if goes_on else None
        super()._load(epoch, position)


def rebatch(
    pipe: Any,
    batch_size: int,
    expand: Callable[..., Any] | Pack | None = None,
    *,
    shuffle: int = 0,
    transform: Callable[..., Any] | None = None,
    collate: Callable[[list[Any]], Any] | None = None,
    batch_transform: Callable[..., Any] | None = None,
    ragged: str | int | Sequence[str | int] | None = None,
    num_batches: int | None = None,
    seed: int = 0,
) -> Pipe:
    """Batches of `batch_size` items, made from a pipe of single records or a `mix` of such pipes.

    `expand(record, rng)` returns any number of items for a record; `Windows` and `Pack` are two
    ready-made ones. Items are mixed `shuffle` at a time, changed by `transform(item, rng)`, and
    batched by `collate`. `seed` decides the mixing and each `rng`.

    Without `num_batches`, a pass is one epoch of the pipe. With it, a pass is that many full
    batches on every rank, and the next pass goes on after them. docs/streams.md has more.
    """
    functions = {"expand": expand, "transform": transform, "collate": collate}
    for name, function in functions.items():
        is_pack = name == "expand" and isinstance(function, Pack)
        if function is not None and not is_pack and not callable(function):
            raise TypeError(f"{name} must be callable, not {function!r}")
    if isinstance(shuffle, bool) and shuffle:
        raise TypeError("shuffle must be the number of items to mix at a time, not True")
    recipe = Arguments(
        arguments.integer("batch_size", batch_size, 1, 2**24),
        expand,
        0 if shuffle is False else arguments.integer("shuffle", shuffle, 0),
        transform,
        collate,
        None if num_batches is None else arguments.integer("num_batches", num_batches, 0),
        arguments.seed(seed),
        arguments.function("batch_transform", batch_transform),
        arguments.field_names("ragged", ragged),
    )
    return _Rebatch(pipe, recipe)
