"""Keeps a pipe right under a loader that Accelerate has prepared, as the Trainer's are."""

import sys
import warnings
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch.utils.data import IterDataPipe
from torch.utils.data.graph import traverse_dps
from torch.utils.data.graph_settings import get_all_graph_pipes

from uringpipe.integrations.host import Host
from uringpipe.integrations.stack import callers
from uringpipe.loader.marks import Marks
from uringpipe.plan.state import Start

MODULE = "accelerate.data_loader"


def describe(host: Host, loader: Any, trainer: bool) -> Host:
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
    names = [frame.f_code.co_name for module, frame in callers() if module == MODULE]
    return "user" if "set_epoch" not in names else "accelerate" if "__iter__" in names else "loader"


def refuse_discarding(epoch: int, start: Start, marks: Marks) -> None:
    if marks.given == "state" and epoch == 0 < start[0]:
        raise ValueError(
            f"A state for epoch {start[0]} is loaded, and set_epoch(0) would discard it. Start the "
            f"loop at epoch {start[0]}. Under the Hugging Face Trainer, load no state: "
            "resume_from_checkpoint finds the place."
        )


def follow(host: Host, start: Start, marks: Marks) -> Start:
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
    last_iteration, last_epoch = marks.accelerate or (-1, 0)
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
