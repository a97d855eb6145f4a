"""All that this package knows of Lightning, Accelerate, the Hugging Face Trainer and torchdata.

None of them tells a data set what it does with it: that it splits the batches among ranks, reads
ahead, or goes on in the middle of an epoch. So a pipe looks for their objects on the call stack
when a pass begins, and a DataLoader worker is given what its parent found when it started that
worker. No framework is imported here.
"""

import os
import secrets
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from types import CodeType, FrameType, ModuleType
from typing import Any

import torch
from torch.utils.data import IterDataPipe, get_worker_info
from torch.utils.data.graph import traverse_dps
from torch.utils.data.graph_settings import get_all_graph_pipes

from uringpipe.columns import types as columns
from uringpipe.loader.marks import Marks
from uringpipe.plan.state import Start

_LIGHTNING = ("lightning.pytorch.", "pytorch_lightning.")
_ACCELERATE = "accelerate.data_loader"
_LOADERS = ("torch.utils.data.dataloader", "torchdata.stateful_dataloader.stateful_dataloader")
_FINISHED = "_iterator_finished"  # in a StatefulDataLoader's state

_SEARCH_DEPTH, _SEARCH_WIDTH = 6, 1000

# Data sets that hand on each item of the one inside them, and the attribute that holds it.
_FORWARDERS = {
    "_IterDataPipeSerializationWrapper": "_datapipe",
    "MapperIterDataPipe": "datapipe",
    "IterableDatasetShard": "dataset",
    "PipeDataset": "_pipe",
}

# The code by which one pipe drives another. What lies beyond it on the stack hosts the outer pipe.
boundaries: set[CodeType] = set()


@dataclass(frozen=True)
class Fit:
    """Where a Lightning `fit` goes on, as its own counters tell."""

    name: str
    counter: int  # the epochs that it had processed when the loaders were made
    epoch: int  # the first one that takes a batch
    batches: int = 0  # that this epoch had taken before the checkpoint
    ended: bool = False  # the checkpoint was saved after the last batch of the epoch before
    in_step: bool = False  # it was saved with a batch fetched and not yet trained on
    drops_first_pass: bool = False  # Lightning starts a pass over its loader, and takes nothing
    shown_epoch: int | None = None  # `current_epoch` then, which may be one behind
    under_way: bool = False  # it has taken batches since, so its counters only number new pipes


@dataclass(frozen=True)
class Host:
    """What the frameworks around a pipe do with its items."""

    fit: Fit | None = None
    iteration: int | None = None  # Accelerate's count of epochs
    skips: bool = False  # Accelerate drops the first batches of this pass
    splits: bool = False  # Accelerate divides the items among the ranks
    batch_size: int = 1  # the items that a loader makes into one batch
    collates_unseen: bool = False  # no code but torch's default collation sees those items
    drop_last: bool = False
    step_size: int = 1  # the items that one training step takes from this process
    trusts_length: bool = False  # the epoch ends after `len(loader)` batches, whatever is left
    has_length: bool = True
    restores: bool = False  # a StatefulDataLoader is loading its state
    saves_ahead: bool = False  # it saves the pipe's state in the middle of fetching a step
    dropped: bool = False  # this pass is started, and nothing of it is trained on
    # These stay in the process that found them.
    datasets: tuple[Any, ...] = field(default=(), compare=False)
    prepared: Any = field(default=None, compare=False)  # Accelerate's loader

    @property
    def turn(self) -> Any:
        """A pipe is set to the host's place only once for each value of this, other than None."""
        if self.fit:
            return self.fit.name, self.dropped
        return (self.iteration, id(self.prepared)) if self.skips or self.restores else None

    def takes_each_item_of(self, pipe: Any) -> bool:
        """Whether nothing between the pipe and the loop drops, adds or reorders items."""
        for dataset in self.datasets:
            while type(dataset).__name__ in _FORWARDERS:
                dataset = getattr(dataset, _FORWARDERS[type(dataset).__name__])
            if dataset is pipe:
                return True
        return False


def _callers(frame: FrameType | None = None) -> Iterator[tuple[str, FrameType]]:
    """Each frame's module and the frame, from the innermost up to the first boundary."""
    frame = frame or sys._getframe(1)
    while frame:
        if frame.f_code in boundaries:
            yield "", frame
            return
        module = frame.f_globals.get("__name__") or "?"
        # Beyond this lies a copy of the parent's stack, in a process that was forked.
        if module == "multiprocessing.process" and frame.f_code.co_name == "_bootstrap":
            return
        yield module, frame
        frame = frame.f_back


# Lightning.

_fits: "weakref.WeakKeyDictionary[Any, tuple[Any, int, Fit]]" = weakref.WeakKeyDictionary()


def _read_counters(loop: Any) -> Fit:
    epochs, batches = loop.epoch_progress, loop.epoch_loop.batch_progress
    counter = epochs.current.processed
    fit = Fit(secrets.token_hex(8), counter, counter, shown_epoch=epochs.current.completed)
    if not loop.restarting or not batches.total.ready:
        # Each epoch but the first starts its own pass, also just after the loaders were made.
        return replace(fit, drops_first_pass=counter > 0 and not getattr(loop, "is_resuming", True))
    at_batch_end = batches.total.completed == batches.total.processed - 1
    # An epoch that Lightning has counted as processed is no longer the current one.
    moved_on = getattr(loop, "restarted_mid_epoch", False)
    running = epochs.total.started > epochs.total.processed or (at_batch_end and not moved_on)
    if batches.is_last_batch and batches.total.ready == batches.total.processed:
        epoch = counter + running
        return replace(fit, epoch=epoch, ended=True, drops_first_pass=not at_batch_end)
    done = batches.current.completed + at_batch_end
    in_step = batches.total.ready > batches.total.processed
    if not done and not in_step:  # Lightning has already moved on to the next epoch
        return replace(fit, ended=True)
    return replace(fit, epoch=max(counter - (not running), 0), batches=done, in_step=in_step)


def _fit_of(loop: Any) -> Fit:
    """Lightning changes its counters as it restarts, so they are read once for its loaders."""
    taken = loop.epoch_loop.batch_progress.total.ready
    known = _fits.get(loop)
    if known is None or known[0]() is not loop._combined_loader:
        known = _fits[loop] = weakref.ref(loop._combined_loader), taken, _read_counters(loop)
    _, taken_before, fit = known
    if taken == taken_before:
        return fit
    counter = loop.epoch_progress.current.processed
    return Fit(fit.name, counter, counter, under_way=True)


def _under_lightning(host: Host, fetcher: Any, trainer: Any, in_set_up: bool) -> Host:
    loop, sized = trainer.fit_loop, all(map(_has_length, fetcher._combined_loader.flattened))
    host = replace(
        host,
        trusts_length=sized,
        has_length=sized,
        datasets=host.datasets or tuple(fetcher._combined_loader.flattened),
    )
    if fetcher is not loop._data_fetcher:
        return host
    fit = _fit_of(loop)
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
    for module, frame in _callers():
        if module.startswith(_LIGHTNING) and module.endswith(".fit_loop"):
            loop = frame.f_locals["self"]
            if frame.f_code.co_name == "setup_data" and loop._combined_loader is not None:
                fit = _fit_of(loop)
                for state in loop._combined_loader_states_to_load:
                    if fit.ended and not fit.drops_first_pass and _FINISHED in state:
                        state[_FINISHED] = True
            return


def _stand_in(caller: FrameType, rows: int) -> list[torch.Tensor] | None:
    """Lightning takes the length of the first tensor inside a column for the batch's size."""
    if caller.f_code.co_name != "_extract_batch_size":
        return None
    return [torch.empty(rows, 0)]


columns.stand_in = _stand_in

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


def follow_lightning(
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
        raise ValueError(
            "This checkpoint was saved on an epoch's last batch, and Lightning would take the next "
            "epoch from a loader that has nothing left. Let the data set's __len__ call len(pipe)."
        )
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


# Accelerate, which the Hugging Face Trainer runs on.


def _under_accelerate(host: Host, loader: Any, trainer: bool) -> Host:
    dataset, size = loader.dataset, loader.batch_size or 1
    if type(dataset).__name__ == "IterableDatasetShard":
        ranks = dataset.num_processes
        step_size = dataset.batch_size and dataset.batch_size * (
            1 if dataset.split_batches else ranks
        )
        size = step_size = step_size or 1
    else:
        dispatches = type(loader).__name__ == "DataLoaderDispatcher"
        ranks = sys.modules["accelerate.state"].PartialState().num_processes if dispatches else 1
        step_size = size * (1 if getattr(loader, "split_batches", False) else ranks)
    return replace(
        host,
        iteration=getattr(loader, "iteration", 0),
        skips=bool(getattr(loader, "skip_batches", 0)),
        splits=ranks > 1,
        saves_ahead=loader.use_stateful_dataloader and step_size > size,
        batch_size=size,
        step_size=step_size,
        trusts_length=trainer or size != (loader.batch_size or 1),
        datasets=(dataset,),
        prepared=loader,
    )


def refuse_second_split(host: Host, splits_ranks: Callable[[], bool]) -> None:
    if not host.splits:
        return
    graphs = [traverse_dps(d) for d in host.datasets if isinstance(d, IterDataPipe)]
    parts = (type(pipe).__name__ for graph in graphs for pipe in get_all_graph_pipes(graph))
    if "ShardingFilterIterDataPipe" in parts:
        raise ValueError(
            "This graph's sharding_filter splits the data among the ranks, and Accelerate would "
            "split it again, dropping records. Leave this loader out of accelerator.prepare(), or "
            "make the pipe from paths with rank=0, world_size=1."
        )
    if splits_ranks():
        raise ValueError(
            "This pipe splits its records among the ranks, and Accelerate would split them again, "
            "dropping records. Give the pipe rank=0, world_size=1, as the Hugging Face Trainer "
            "needs, or leave its loader out of accelerator.prepare()."
        )


def caller_of_set_epoch() -> str:
    """ "accelerate" if a prepared loader is numbering the pass that it starts, "loader" if it only
    forwards a call, and else "user"."""
    names = [frame.f_code.co_name for module, frame in _callers() if module == _ACCELERATE]
    return "user" if "set_epoch" not in names else "accelerate" if "__iter__" in names else "loader"


def refuse_discarding(epoch: int, start: Start, marks: Marks) -> None:
    if marks.given == "state" and epoch == 0 < start[0]:
        raise ValueError(
            f"A state for epoch {start[0]} is loaded, and set_epoch(0) would discard it. Start the "
            f"loop at epoch {start[0]}. Under the Hugging Face Trainer, load no state: "
            "resume_from_checkpoint finds the place."
        )


def follow_accelerate(host: Host, start: Start, marks: Marks) -> Start:
    """Where a pass under a prepared loader starts.

    Accelerate's own count starts at 0 in a resumed job, and stands still after a `break`. So it
    only moves a pipe forward, unless Accelerate is about to read an epoch again up to some place.
    """
    assert host.iteration is not None
    (epoch, position), given = start, marks.given
    if given == "state" and position is not None and host.skips:
        raise ValueError(
            "This pipe has a loaded state, and Accelerate would skip batches as well. Use either "
            "load_state_dict() or skip_first_batches(), which resume_from_checkpoint calls."
        )
    last_iteration, last_epoch = marks.accelerate or (None, None)
    replays = host.skips or (host.restores and not marks.numbered)
    if given is None and position is None and replays:
        epoch = last_epoch if host.skips and last_iteration == host.iteration else host.iteration
    elif last_iteration != host.iteration and (given is None or host.skips):
        epoch = max(epoch, host.iteration)
    marks.given = None
    marks.accelerate = [host.iteration, epoch]
    return epoch, position if epoch == start[0] else None


def check_saving(host: Host, loading: bool) -> None:
    if not host.saves_ahead or host.dropped:
        return
    message = (
        "When Accelerate dispatches batches, use_stateful_dataloader saves a place that is some "
        "batches ahead, so such a state can't be resumed in the middle of an epoch. Pass "
        "split_batches=True, or resume with the loader's set_epoch() and skip_first_batches()."
    )
    if loading:
        raise ValueError(message)
    warnings.warn(message, stacklevel=2)


def read_ahead(host: Host) -> Callable[[], bool] | None:
    """Accelerate fetches each batch a step early. This tells whether it still holds one."""
    if host.prepared is None or host.prepared.use_stateful_dataloader:
        return None
    loader = weakref.ref(host.prepared)
    return lambda: not getattr(loader(), "end_of_dataloader", False)


# Loaders.


def warn_of_replay(host: Host, numbered: bool) -> None:
    if host.restores and not numbered and host.fit is None:
        warnings.warn(
            "This StatefulDataLoader's state doesn't hold the pipe's, so it resumes by reading "
            "epoch 0 again. For a later epoch that repeats records and loses others. Give the "
            "loader pipe.as_dataset(), or call set_epoch() before resuming.",
            stacklevel=2,
        )


def _under_loader(host: Host, frame: FrameType) -> Host:
    iterator: Any = frame.f_locals.get("self")
    if not hasattr(iterator, "_index_sampler") or not hasattr(iterator, "_dataset"):
        return host
    if not host.datasets:
        size = getattr(iterator._index_sampler, "batch_size", None) or 1
        host = replace(
            host,
            batch_size=size,
            step_size=size,
            drop_last=iterator._drop_last,
            datasets=(iterator._dataset,),
        )
    if frame.f_code.co_name == "__init__" and (state := frame.f_locals.get("next_iter_state")):
        host = replace(host, restores=True, dropped=bool(state.get(_FINISHED)))
    return host


_inherited = Host()


def _host_of(innermost: FrameType | None) -> Host | None:
    """None if no loader, framework or other pipe is on that stack."""
    host, fetcher, trainer, prepared = Host(), None, None, None
    in_set_up = in_trainer = in_pipe = False
    for module, frame in _callers(innermost):
        if not module:
            in_pipe = True
        elif module in _LOADERS:
            host = _under_loader(host, frame)
        elif module == _ACCELERATE and hasattr(frame.f_locals.get("self"), "base_dataloader"):
            prepared = frame.f_locals["self"]
        elif module == "transformers.trainer":
            in_trainer = True
        elif module.startswith(_LIGHTNING) and ".loops." in module:
            owner = frame.f_locals.get("self")
            if fetcher is None and hasattr(owner, "fetched"):
                fetcher = owner
            trainer = getattr(owner, "trainer", trainer)
            in_set_up |= frame.f_code.co_name == "setup_data"
    if (worker := get_worker_info()) and not in_pipe:
        return replace(_inherited, datasets=(worker.dataset,))
    if prepared is not None:
        return _under_accelerate(host, prepared, in_trainer)
    if fetcher is not None and trainer is not None:
        return _under_lightning(host, fetcher, trainer, in_set_up)
    return host if host.datasets or in_pipe else None


def pipes_within(holders: Iterable[Any]) -> Iterator[Any]:
    """The outermost pipes among these objects, their attributes, and so on for a few steps."""
    level = list(holders)
    for _ in range(_SEARCH_DEPTH):
        inner: list[Any] = []
        for holder in level[:_SEARCH_WIDTH]:
            if isinstance(holder, list | tuple | dict):
                inner += islice(
                    holder.values() if isinstance(holder, dict) else holder, _SEARCH_WIDTH
                )
            elif "_cursor" in (attributes := getattr(holder, "__dict__", {})):
                yield holder
            elif not isinstance(holder, type | ModuleType):
                inner += attributes.values()
        level = inner


def find_host(pipe: Any = None) -> Host:
    """The frameworks that are asking for this thread's next item.

    A wrapper may iterate over the pipe on a thread of its own, while the main thread waits for it.
    """
    host, main = _host_of(None), threading.main_thread()
    if host is None and threading.current_thread() is not main:
        host = _host_of(sys._current_frames().get(main.ident or 0))
        if host and not any(held is pipe for held in pipes_within(host.datasets)):
            host = None
    return host or Host()


def for_worker() -> Host:
    """What a worker that is being started should be given, through `inherit`."""
    return replace(find_host(), datasets=(), prepared=None)


def inherit(host: Host) -> None:
    global _inherited
    _inherited = host


os.register_at_fork(before=lambda: inherit(for_worker()))
