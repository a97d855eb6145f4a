"""Keeps a pipe right under a loader that Accelerate has prepared, as the Trainer's are."""

import inspect
import sys
import warnings
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch.utils.data import IterDataPipe
from torch.utils.data.graph import traverse_dps
from torch.utils.data.graph_settings import get_all_graph_pipes

from uringpipe.integrations import versions
from uringpipe.integrations.host import Host
from uringpipe.integrations.stack import callers
from uringpipe.loader.marks import Marks
from uringpipe.plan.state import Start

MODULE = "accelerate.data_loader"


_SAVES_AHEAD = (
    "When Accelerate dispatches batches, use_stateful_dataloader saves a place that is some "
    "batches ahead, so such a state can't be resumed in the middle of an epoch. Pass "
    "split_batches=True, or resume with the loader's set_epoch() and skip_first_batches()."
)
_SAVES_BEHIND = (
    "With dispatch_batches=False, this release of Accelerate saves a place that is some batches "
    "behind, so such a state can't be resumed in the middle of an epoch. Upgrade Accelerate, or "
    "resume with the loader's set_epoch() and skip_first_batches()."
)
_FORGETS_EPOCH = (
    "In this release of Accelerate, skip_first_batches() forgets the loader's epoch and goes on "
    "in epoch 0, which for any later epoch repeats records and loses others. Call "
    "pipe.set_epoch() first, or upgrade Accelerate."
)


def is_prepared(loader: Any) -> bool:
    """It claims the class of the loader inside it, so `isinstance` can't tell."""
    names = {kind.__name__ for kind in type(loader).__mro__}
    return bool(names & {"DataLoaderShard", "DataLoaderDispatcher", "SkipDataLoader"})


def _setting(loader: Any, name: str) -> Any:
    """0 where the loader has none: a stateful one starts a pass before it has its settings, and a
    SkipDataLoader, which stands for a loader that was never prepared, counts no epochs."""
    is_whole = "gradient_state" in vars(loader) and type(loader).__name__ != "SkipDataLoader"
    return getattr(loader, name) if is_whole else getattr(loader, name, 0)


def _is_stateful(loader: Any) -> bool:
    return hasattr(getattr(loader, "base_dataloader", loader), "state_dict")


def _wrong_state(loader: Any, ranks: int, fetches: int) -> str | None:
    """`fetches` counts the loader's batches that make one step."""
    if not _is_stateful(loader):
        return None
    if fetches > 1:
        return _SAVES_AHEAD
    # Older releases take back batches that only a dispatcher has read ahead.
    is_shard = type(loader).__name__ == "DataLoaderShard"
    takes_back = is_shard and "adjust_state_dict_for_prefetch" not in vars(type(loader))
    return _SAVES_BEHIND if takes_back and ranks > 1 else None


def describe(host: Host, loader: Any, trainer: Any) -> Host:
    """`trainer` is the Hugging Face Trainer that is iterating over the prepared loader, if any."""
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
        step_size = size * (1 if dispatches and _setting(loader, "split_batches") else ranks)
    iteration, skips = _setting(loader, "iteration"), bool(_setting(loader, "skip_batches"))
    forgets = (
        skips and not iteration and "iteration" not in inspect.signature(type(loader)).parameters
    )
    if forgets and trainer:
        iteration, forgets = trainer.callback_handler.train_dataloader.iteration, False
    packages = ("accelerate", "transformers") if trainer else ("accelerate",)
    return replace(
        host,
        releases=host.releases | versions.releases(*packages),
        iteration=iteration,
        skips=skips,
        forgets_epoch=forgets,
        splits=ranks > 1,
        wrong_state=_wrong_state(loader, ranks, step_size // size),
        batch_size=size,
        step_size=step_size,
        trusts_length=bool(trainer) or size != (loader.batch_size or 1),
        collator=_package_of(trainer.data_collator) if trainer else None,
        datasets=(dataset,),
        prepared=loader,
    )


def _package_of(function: Any) -> str:
    return str(getattr(function, "__module__", None)).partition(".")[0]


def refuse_second_batching(host: Host) -> None:
    """For a `rebatch` that makes batches. A collator of the user's own may know what to do."""
    if host.collator is None:
        return
    message = (
        "The Hugging Face Trainer batches what it is given, so it would stack this rebatch's "
        "batches once more. Give rebatch batch_size=None, so that it hands over single items."
    )
    if host.collator == "transformers":
        raise ValueError(
            f"{message} To keep these batches, as for Buckets, pass the Trainer "
            "data_collator=lambda batches: batches[0] and a batch size of 1."
        )
    if host.batch_size > 1:
        warnings.warn(message, stacklevel=2)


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
    if host.forgets_epoch and given is None and position is None:
        if last_iteration > 0:
            raise ValueError(_FORGETS_EPOCH)
        if last_iteration < 0 and not hasattr(host.datasets[0], "set_epoch"):
            warnings.warn(_FORGETS_EPOCH, stacklevel=2)
    replays = host.skips or (host.restores and not marks.numbered)
    if given is None and position is None and replays:
        epoch = last_epoch if host.skips and last_iteration == host.iteration else host.iteration
    elif last_iteration != host.iteration and (given is None or host.skips):
        epoch = max(epoch, host.iteration)
    marks.given = None
    marks.accelerate = [host.iteration, epoch]
    return epoch, position if epoch == start[0] else None


def check_saving(host: Host, loading: bool) -> None:
    if host.wrong_state is None or host.dropped:
        return
    if loading or host.restores:
        raise ValueError(host.wrong_state)
    warnings.warn(host.wrong_state, stacklevel=2)


def read_ahead(host: Host) -> Callable[[], bool] | None:
    """Accelerate fetches each batch a step early. This tells whether it still holds one."""
    if host.prepared is None or _is_stateful(host.prepared):
        return None
    loader = weakref.ref(host.prepared)
    return lambda: not getattr(loader(), "end_of_dataloader", False)
