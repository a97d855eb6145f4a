"""Keeps a pipe in step with Lightning's `fit`, which has counters but never calls `set_epoch`."""

import secrets
import sys
import warnings
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from torch.utils.data import get_worker_info

from uringpipe.columns import BytesColumn, Ragged
from uringpipe.integrations import versions
from uringpipe.integrations.host import Fit, Host
from uringpipe.integrations.stack import callers
from uringpipe.loader import torch_internals
from uringpipe.loader.marks import Marks
from uringpipe.plan.state import Start

PACKAGES = ("lightning.pytorch.", "pytorch_lightning.")
_SIZES = "_extract_batch_size"

_ENDED = (
    "This checkpoint was saved on an epoch's last batch, and Lightning would take the next "
    "epoch from a loader that has nothing left. Let the data set's __len__ call len(pipe)."
)

_fits: "weakref.WeakKeyDictionary[Any, tuple[Any, int, Fit]]" = weakref.WeakKeyDictionary()


def _miscounts(loop: Any) -> bool:
    """Before release 2.5, a restored fit forgets the batch at whose end it was saved. If that was
    an epoch's last, it trains on one more batch and calls that the rest of the epoch."""
    return not hasattr(loop, "restarted_mid_epoch")


def _finish_counting(loop: Any, ends_epoch: bool) -> None:
    """Do for such a release what later ones do themselves as they restart."""
    epochs, batches = loop.epoch_progress, loop.epoch_loop.batch_progress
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
    epochs, batches = loop.epoch_progress, loop.epoch_loop.batch_progress
    counter, restored = epochs.current.processed, loop.trainer.ckpt_path is not None
    shown = epochs.current.completed
    fit = Fit(secrets.token_hex(8), counter, counter, shown_epoch=shown, restored=restored)
    if not loop.restarting or not batches.total.ready:
        # Each epoch but the first starts its own pass, also just after the loaders were made.
        keeps_pass = getattr(loop, "is_resuming", False) or not counter
        return replace(fit, drops_first_pass=not keeps_pass)
    # The totals also show how every earlier checkpoint of this job was saved.
    counts = batches.current if in_set_up else batches.total
    at_batch_end, in_step = (
        counts.completed == counts.processed - 1,
        counts.ready > counts.processed,
    )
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
        return replace(fit, epoch=counter + running, ended=True, drops_first_pass=drops)
    done = batches.current.completed + at_batch_end
    if _miscounts(loop) and in_set_up:
        _finish_counting(loop, ends_epoch=False)
    if not done and not in_step:  # Lightning has already moved on to the next epoch
        return replace(fit, ended=True)
    return replace(fit, epoch=max(counter - (not running), 0), batches=done, in_step=in_step)


def _fit_of(loop: Any, in_set_up: bool) -> Fit:
    """Lightning changes its counters as it restarts, so they are read once for its loaders."""
    taken = loop.epoch_loop.batch_progress.total.ready
    known = _fits.get(loop)
    if known is None or known[0]() is not loop._combined_loader:
        fit = _read_counters(loop, in_set_up)
        known = _fits[loop] = weakref.ref(loop._combined_loader), taken, fit
    _, taken_before, fit = known
    if taken == taken_before:
        return fit
    counter = loop.epoch_progress.current.processed
    return Fit(fit.name, counter, counter, under_way=True)


def describe(host: Host, fetcher: Any, trainer: Any, in_set_up: bool) -> Host:
    declare_columns()
    loop, sized = trainer.fit_loop, all(map(_has_length, fetcher._combined_loader.flattened))
    host = replace(
        host,
        releases=host.releases | versions.releases(type(fetcher).__module__.partition(".")[0]),
        trusts_length=sized,
        has_length=sized,
        datasets=host.datasets or tuple(fetcher._combined_loader.flattened),
    )
    if fetcher is not loop._data_fetcher:
        return host
    fit = _fit_of(loop, in_set_up)
    dropped = in_set_up and (fit.drops_first_pass or (fit.ended and not sized))
    return replace(host, fit=fit, dropped=host.dropped or dropped)


def _has_length(loader: Any) -> bool:
    try:
        len(loader)
    except (TypeError, NotImplementedError):
        return False
    return True


def before_length() -> None:
    """Lightning asks for a loader's length just before it restores that loader.

    After a checkpoint on an epoch's last batch, it takes its next epoch from the restored
    iterator, which has nothing left. Marking a StatefulDataLoader's state as finished makes that
    loader start a new epoch instead.
    """
    for module, frame in callers():
        if module.startswith(PACKAGES) and module.endswith(".fit_loop"):
            loop = frame.f_locals["self"]
            if frame.f_code.co_name == "setup_data" and loop._combined_loader is not None:
                fit = _fit_of(loop, in_set_up=True)
                if fit.ended and not fit.drops_first_pass:
                    for state in loop._combined_loader_states_to_load:
                        torch_internals.mark_finished(state)
            return


def _sizes_in(usual: Callable[[Any], Iterator[Any]], batch: Any) -> Iterator[Any]:
    return iter([len(batch)]) if isinstance(batch, BytesColumn | Ragged) else usual(batch)


def declare_columns() -> None:
    """Have `self.log` take a column's length for the size of its batch.

    Lightning has no hook for that. Left alone, it takes the length of a Ragged's first row, and
    goes through a BytesColumn byte by byte.
    """
    for package in PACKAGES:
        module: Any = sys.modules.get(f"{package}utilities.data")
        if module is None or isinstance(vars(module).get(_SIZES), partial):
            continue
        if _SIZES in vars(module):
            setattr(module, _SIZES, partial(_sizes_in, getattr(module, _SIZES)))
        else:
            warnings.warn(
                "This release of Lightning may take a wrong batch size from a Ragged or a "
                "BytesColumn. Pass batch_size to self.log().",
                stacklevel=2,
            )


declare_columns()

_NO_PLACE = (
    "Lightning goes on after batch {batches} of an epoch, but {cause}, so records would be "
    "repeated and others lost. Return pipe.as_dataset(), or torchdata's StatefulDataLoader over "
    "it, from train_dataloader(), and keep the pipe's index. {way_on}"
)


def _first_epoch(fit: Fit, start: Start, marks: Marks) -> int:
    """The pipe's epoch for the first Lightning epoch that takes a batch."""
    (epoch, position), given = start, marks.given
    marks.given = None
    if given == "state":
        marks.shift = epoch + (fit.ended and position is not None) - fit.epoch
    elif given == "epoch":
        # `set_epoch(current_epoch)` is behind when Lightning moves on as it restarts.
        marks.shift = 0 if epoch in (fit.counter, fit.shown_epoch) else epoch - fit.epoch
    elif marks.shift is None or (marks.fit != fit.name and not fit.counter + fit.batches):
        marks.shift = epoch
    marks.fit = fit.name
    return marks.shift + fit.epoch


def follow(
    host: Host, start: Start, marks: Marks, place_after: Callable[[int], Any] | None
) -> Start:
    """Where a pass must start to be the one that Lightning expects.

    `marks` is kept with the pipe's epoch count. `place_after` gives the position after a number
    of batches, or None if that can't be worked out; it is None itself for a pipe with no state.
    """
    fit, loaded = host.fit, marks.given == "state"
    assert fit is not None
    if fit.under_way and marks.shift is not None:
        return start
    epoch = _first_epoch(fit, start, marks)
    if host.dropped:
        return start if loaded or (host.restores and start[1]) else (max(epoch - 1, 0), None)
    if fit.ended and host.restores and get_worker_info():
        raise ValueError(_ENDED)
    position = start[1] if epoch == start[0] else None
    restarts = loaded and position is None and not host.restores
    if not (fit.batches or (fit.in_step and position)) or place_after is None or restarts:
        return epoch, position
    has_place = loaded or host.restores or position is not None
    # Without a length Lightning reads one batch ahead, and a saved state counts that batch.
    if has_place and host.has_length and not fit.in_step:
        return epoch, position
    if not host.restores and (place := place_after(fit.batches)) is not None:
        return epoch, place
    if has_place and host.has_length:
        return epoch, position
    raise ValueError(
        _NO_PLACE.format(
            batches=fit.batches,
            cause="it had read ahead" if has_place else "the checkpoint has no state for this pipe",
            way_on="Meanwhile, restore a checkpoint from the end of an epoch."
            if has_place
            else "To start this epoch again instead, call pipe.load_state_dict(pipe.state_dict()).",
        )
    )
