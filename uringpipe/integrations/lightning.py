"""Keeps a pipe in step with Lightning's `fit`, which has counters but never calls `set_epoch`."""

import gc
import secrets
import sys
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, partialmethod
from typing import Any, NamedTuple

from torch.utils.data import get_worker_info

from uringpipe.columns import BytesColumn, Ragged
from uringpipe.integrations import versions
from uringpipe.integrations.host import Fit, Host, Hosted, pipes_within
from uringpipe.loader import stack, torch_internals
from uringpipe.loader.epochs import Notes, Numbering
from uringpipe.loader.ranks import Rank
from uringpipe.plan.state import Start

_PACKAGES = ("lightning.pytorch.", "pytorch_lightning.")
_FABRIC_PACKAGES = ("lightning.fabric.", "lightning_fabric.")
_SIZES = "_extract_batch_size"
_SHAPE_KEY = "uringpipe_loaders"

_ENDED = (
    "This checkpoint was saved on an epoch's last batch, and Lightning would take the next "
    "epoch from a loader that has nothing left. Keep the pipe in an attribute of the data set."
)

_NO_PLACE = (
    "Lightning goes on after batch {batches} of an epoch, but {cause}, so records would be "
    "repeated and others lost. Return pipe.as_dataset(), or torchdata's StatefulDataLoader over "
    "it, from train_dataloader(), and keep the pipe's index. {way_on}"
)
_START_AGAIN = "To start this epoch again instead, call pipe.load_state_dict(pipe.state_dict())."


@dataclass
class Callers:
    """Lightning's objects on the call stack."""

    fetcher: Any = None
    trainer: Any = None
    in_set_up: bool = False
    iterating_package: str | None = None

    def note(self, call: stack.Call) -> None:
        if not (call.module.startswith(_PACKAGES) and ".loops." in call.module):
            return
        owner = call.variable("self")
        if self.fetcher is None and hasattr(owner, "fetched"):
            self.fetcher = owner
        self.trainer = getattr(owner, "trainer", self.trainer)
        if call.function == "setup_data":
            self.in_set_up = True
        if call.function in ("__iter__", "__next__"):
            self.iterating_package = call.module.partition(".")[0]


class _KnownFit(NamedTuple):
    loaders: "weakref.ref[Any]"
    batches_taken: int
    fit: Fit


@dataclass
class _Shapes:
    """What a fit's count of batches stands for: its ranks, and each loader's length and workers."""

    now: list[Any] | None = None
    saved: list[Any] | None = None  # in the checkpoint that it was restored from


@dataclass
class _Followed:
    fit: str | None = None  # the name of the one that a pipe followed last
    shift: int | None = None  # the pipe's epoch less Lightning's


_fits: "weakref.WeakKeyDictionary[Any, _KnownFit]" = weakref.WeakKeyDictionary()
_shapes: "weakref.WeakKeyDictionary[Any, _Shapes]" = weakref.WeakKeyDictionary()
_data_ranks: dict[Rank, Rank | None] = {}  # by the process's rank


# Ranks.


def _trainers_strategy() -> Any:
    for call in stack.calls():
        if call.module.startswith(_PACKAGES) and call.module.endswith(".trainer.trainer"):
            return getattr(call.variable("self"), "strategy", None)
    return None


def _fabrics_strategy() -> Any:
    """Fabric is on no stack, and its loaders don't refer to it. So its object is searched for."""
    for package in _FABRIC_PACKAGES:
        if module := sys.modules.get(f"{package}strategies.model_parallel"):
            kind = module.ModelParallelStrategy
            for found in gc.get_referrers(kind, *kind.__subclasses__()):
                if issubclass(type(found), kind):
                    return found
    return None


def data_rank(process: Rank) -> Rank | None:
    """What the strategy would tell a sampler. It is kept for callers that can't see a trainer."""
    if not any(package.rstrip(".") in sys.modules for package in _PACKAGES + _FABRIC_PACKAGES):
        return None
    strategy = _trainers_strategy()
    if strategy is None and process not in _data_ranks:
        _data_ranks[process] = None
        strategy = _fabrics_strategy()
    with suppress(RuntimeError):  # it has yet to make its device mesh
        if sampling := getattr(strategy, "distributed_sampler_kwargs", None):
            _data_ranks[process] = Rank(sampling["rank"], sampling["num_replicas"])
    return _data_ranks.get(process)


# Where a fit goes on.


def _miscounts(loop: Any) -> bool:
    """Before release 2.5, a restored fit forgets the batch at whose end it was saved. If that was
    an epoch's last, it trains on one more batch and calls that the rest of the epoch."""
    return not hasattr(loop, "restarted_mid_epoch")


def _finish_counting(loop: Any, ends_epoch: bool) -> None:
    """Do for such a release what later ones do themselves as they restart."""
    epochs = loop.epoch_progress
    batches = loop.epoch_loop.batch_progress
    if batches.current.completed < batches.current.processed:
        batches.increment_completed()
    if ends_epoch:
        batches.reset_on_run()
        if epochs.current.processed < epochs.current.started:
            epochs.increment_processed()
        if epochs.current.completed < epochs.current.processed:
            epochs.increment_completed()


def _validates(trainer: Any) -> bool:
    every = trainer.check_val_every_n_epoch or 1
    return bool(trainer.enable_validation and (trainer.current_epoch + 1) % every == 0)


def _read_counters(loop: Any, in_set_up: bool) -> Fit:
    """After its set-up, Lightning has reset the counts of the current epoch."""
    epochs = loop.epoch_progress
    batches = loop.epoch_loop.batch_progress
    counter = epochs.current.processed
    shapes = _shapes.get(loop, _Shapes())
    fit = Fit(
        name=secrets.token_hex(8),
        counter=counter,
        epoch=counter,
        shown_epoch=epochs.current.completed,
        restored=loop.trainer.ckpt_path is not None,
        reshaped=None not in (shapes.saved, shapes.now) and shapes.saved != shapes.now,
    )
    if not loop.restarting or not batches.total.ready:
        # Each epoch but the first starts its own pass, also just after the loaders were made.
        keeps_pass = getattr(loop, "is_resuming", False) or not counter
        return replace(fit, drops_first_pass=not keeps_pass)
    # The totals also show how every earlier checkpoint of this job was saved.
    counts = batches.current if in_set_up else batches.total
    at_batch_end = counts.completed == counts.processed - 1
    in_step = counts.ready > counts.processed
    # An epoch that Lightning has counted as processed is no longer the current one.
    moved_on = not _miscounts(loop) and loop.restarted_mid_epoch
    running = epochs.total.started > epochs.total.processed or (at_batch_end and not moved_on)
    if batches.is_last_batch and not in_step:
        overruns = _miscounts(loop) and (at_batch_end or not running)
        if overruns and not in_set_up:
            raise ValueError(_ENDED)
        # Later releases overrun too, under `max_steps`, unless a validation is due in its place.
        overruns |= in_set_up and not (running or at_batch_end or _validates(loop.trainer))
        if overruns:
            _finish_counting(loop, ends_epoch=True)
        drops = not (at_batch_end or overruns)
        epoch = counter + 1 if running else counter
        return replace(fit, epoch=epoch, ended=True, drops_first_pass=drops)
    done = batches.current.completed + (1 if at_batch_end else 0)
    if _miscounts(loop) and in_set_up:
        _finish_counting(loop, ends_epoch=False)
    if not done and not in_step:  # Lightning has already moved on to the next epoch
        return replace(fit, ended=True)
    epoch = counter if running else max(counter - 1, 0)
    return replace(fit, epoch=epoch, batches=done, in_step=in_step)


def _fit_of(loop: Any, in_set_up: bool) -> Fit:
    """Lightning changes its counters as it restarts, so they are read once for its loaders."""
    taken = loop.epoch_loop.batch_progress.total.ready
    known = _fits.get(loop)
    if known is None or known.loaders() is not loop._combined_loader:
        fit = _read_counters(loop, in_set_up)
        known = _fits[loop] = _KnownFit(weakref.ref(loop._combined_loader), taken, fit)
    if taken == known.batches_taken:
        return known.fit
    counter = loop.epoch_progress.current.processed
    return Fit(known.fit.name, counter=counter, epoch=counter, under_way=True)


def _length_of(loader: Any) -> int | None:
    try:
        return len(loader)
    except (TypeError, NotImplementedError):
        return None


def describe(host: Host, callers: Callers) -> Host | None:
    """None unless one of Lightning's loops is among the callers."""
    fetcher = callers.fetcher
    if fetcher is None or callers.trainer is None:
        if callers.iterating_package:
            raise versions.unknown_loop(callers.iterating_package)
        return None
    install()
    loop = callers.trainer.fit_loop
    loaders = tuple(fetcher._combined_loader.flattened)
    sized = None not in map(_length_of, loaders)
    host = replace(
        host,
        releases=host.releases | versions.releases(type(fetcher).__module__.partition(".")[0]),
        trusts_length=sized,
        datasets=host.datasets or loaders,
    )
    if fetcher is not loop._data_fetcher:
        return host
    fit = _fit_of(loop, callers.in_set_up)
    dropped = callers.in_set_up and (fit.drops_first_pass or (fit.ended and not sized))
    return replace(host, fit=fit, dropped=host.dropped or dropped)


def _first_epoch(fit: Fit, start: Start, notes: Notes) -> int:
    """The pipe's epoch for the first Lightning epoch that takes a batch."""
    followed = notes.of(_Followed)
    given = notes.of(Numbering).take()
    is_new_job = followed.fit != fit.name and fit.counter == 0 and fit.batches == 0
    if given == "state":
        has_finished = fit.ended and start.position is not None
        followed.shift = (start.epoch + 1 if has_finished else start.epoch) - fit.epoch
    elif given == "epoch":
        # `set_epoch(current_epoch)` is behind when Lightning moves on as it restarts.
        is_lightnings = start.epoch in (fit.counter, fit.shown_epoch)
        followed.shift = 0 if is_lightnings else start.epoch - fit.epoch
    elif followed.shift is None or is_new_job:
        followed.shift = start.epoch
    followed.fit = fit.name
    return followed.shift + fit.epoch


def follow(host: Host, pipe: Hosted, start: Start, notes: Notes) -> Start:
    """Where a pass must start to be the one that Lightning expects."""
    fit = host.fit
    assert fit is not None
    loaded = notes.of(Numbering).given == "state"
    if fit.under_way and notes.of(_Followed).shift is not None:
        return start
    epoch = _first_epoch(fit, start, notes)
    if host.dropped:
        return start if loaded or (host.restores and start.position) else Start(max(epoch - 1, 0))
    if fit.ended and host.restores and get_worker_info():
        raise ValueError(_ENDED)
    if epoch != start.epoch:
        start = Start(epoch)
    begins_again = loaded and start.position is None and not host.restores
    is_mid_epoch = fit.batches or (fit.in_step and start.position)
    if not is_mid_epoch or begins_again:
        return start
    if fit.reshaped and start.position is None:
        cause = "the ranks, workers or batches are no longer those that it counted"
        raise ValueError(_NO_PLACE.format(batches=fit.batches, cause=cause, way_on=_START_AGAIN))
    if not pipe.has_state and not host.restores:
        raise ValueError(
            "Lightning goes on in the middle of an epoch, and a pipe over a datapipe of paths "
            "would begin that epoch again. Pass the pipe shard=True from the start of a job. "
            "Meanwhile, restore a checkpoint from the end of an epoch."
        )
    if not pipe.has_state:  # its StatefulDataLoader reads the epoch again up to the place
        return start
    has_place = loaded or host.restores or start.position is not None
    # Without a length Lightning reads one batch ahead, and a saved state counts that batch.
    is_usable = has_place and host.trusts_length
    if is_usable and not fit.in_step:
        return start
    can_count = not host.restores and not fit.reshaped
    if can_count and (place := pipe.place_after(fit.batches, host)) is not None:
        return Start(epoch, place)
    if is_usable:
        return start
    if has_place:
        cause = "it had read ahead"
        way_on = "Meanwhile, restore a checkpoint from the end of an epoch."
    else:
        cause = "the checkpoint has no state for this pipe"
        way_on = _START_AGAIN
    raise ValueError(_NO_PLACE.format(batches=fit.batches, cause=cause, way_on=way_on))


# What is wrapped in Lightning, which has no hooks that a data set can use. A fit that has no pipe
# is left as it is.


def _shape_of(loop: Any) -> list[Any]:
    shape = [loop.trainer.world_size]
    for loader in loop._combined_loader.flattened:
        workers = max(getattr(loader, "num_workers", 0), 1)
        shape.append([_length_of(loader), getattr(loader, "batch_size", None), workers])
    return shape


def _restore_loaders(loop: Any, usual: Callable[[Any], None]) -> None:
    """After a checkpoint on an epoch's last batch, Lightning takes its next epoch from the restored
    iterator, which has nothing left. Marking a StatefulDataLoader's state as finished makes that
    loader start a new epoch instead."""
    loaders = loop._combined_loader
    if loaders is not None and any(pipes_within(loaders.flattened)):
        _shapes.setdefault(loop, _Shapes()).now = _shape_of(loop)
        fit = _fit_of(loop, in_set_up=True)
        if fit.ended and not fit.drops_first_pass:
            for state in loop._combined_loader_states_to_load:
                torch_internals.mark_finished(state)
    usual(loop)


def _save_shape(loop: Any, usual: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
    shape = _shapes.get(loop, _Shapes()).now
    return {**usual(loop), _SHAPE_KEY: shape} if shape else usual(loop)


def _load_shape(loop: Any, usual: Callable[..., None], state_dict: dict[str, Any]) -> None:
    _shapes[loop] = _Shapes(saved=state_dict.get(_SHAPE_KEY))
    usual(loop, state_dict)


_LOOP_METHODS: dict[str, Callable[..., Any]] = {
    "_load_combined_loader_states": _restore_loaders,
    "on_save_checkpoint": _save_shape,
    "on_load_checkpoint": _load_shape,
}


def _sizes_in(usual: Callable[[Any], Iterator[Any]], batch: Any) -> Iterator[Any]:
    """Left alone, `self.log` takes the length of a Ragged's first row for the size of its batch,
    and goes through a BytesColumn byte by byte."""
    return iter([len(batch)]) if isinstance(batch, BytesColumn | Ragged) else usual(batch)


def install() -> None:
    """Wrap those functions, if Lightning is imported and that isn't done yet."""
    for package in _PACKAGES:
        sizes = sys.modules.get(f"{package}utilities.data")
        if sizes and _SIZES not in vars(sizes):
            warnings.warn(
                "This release of Lightning may take a wrong batch size from a Ragged or a "
                "BytesColumn. Pass batch_size to self.log().",
                stacklevel=2,
            )
        elif sizes and not isinstance(vars(sizes)[_SIZES], partial):
            setattr(sizes, _SIZES, partial(_sizes_in, vars(sizes)[_SIZES]))
        loop = getattr(sys.modules.get(f"{package}loops.fit_loop"), "_FitLoop", object)
        for name, wrapper in _LOOP_METHODS.items():
            usual = vars(loop).get(name)
            if usual and not isinstance(usual, partialmethod):
                setattr(loop, name, partialmethod(wrapper, usual))


install()
