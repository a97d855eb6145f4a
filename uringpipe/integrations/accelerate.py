"""Keeps a pipe right under a loader that Accelerate has prepared, as the Trainer's are."""

import inspect
import math
import sys
import warnings
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, Literal

from uringpipe.integrations import datapipes, versions
from uringpipe.integrations.host import Host, Hosted, Prepared
from uringpipe.loader import stack
from uringpipe.loader.epochs import Notes, Numbering
from uringpipe.loader.ranks import Rank
from uringpipe.plan.state import Start

_MODULE = "accelerate.data_loader"
# The ranks along these dimensions of a device mesh must get the same batch. They are its last.
_PEER_DIMENSIONS = ("tp", "cp")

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
_SKIPS_IN_UNKNOWN_EPOCH = (
    "skip_first_batches() doesn't say in which epoch it skips, and skipping in another would "
    "repeat records and lose others. Call pipe.set_epoch() first, with the epoch that is resumed."
)


@dataclass
class Callers:
    """Accelerate's objects on the call stack."""

    loader: Any = None
    trainer: Any = None  # Hugging Face's
    iterates: bool = False

    def note(self, call: stack.Call) -> None:
        if call.module == _MODULE:
            if _is_prepared(owner := call.variable("self")):
                self.loader = owner
            if call.function == "__iter__":
                self.iterates = True
        elif call.module == "transformers.trainer":
            self.trainer = call.variable("self") or self.trainer


@dataclass
class _LastPass:
    iteration: int | None = None  # Accelerate's count then
    epoch: int = 0


def _is_prepared(loader: Any) -> bool:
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


def _peers() -> int:
    """How many neighbouring ranks share one copy of the model."""
    module = sys.modules.get("accelerate.state")
    if module is None or not module.is_initialized():
        return 1
    state = vars(module.AcceleratorState())
    mesh = state.get("ds_device_mesh") or state.get("device_mesh")
    if mesh is None:
        return 1
    sizes = dict(zip(mesh.mesh_dim_names, mesh.shape, strict=True))
    return math.prod(sizes.get(name, 1) for name in _PEER_DIMENSIONS)


def data_rank(process: Rank) -> Rank | None:
    """None unless Accelerate's device mesh gives several ranks one batch."""
    peers = _peers()
    return Rank(process.rank // peers, process.world_size // peers) if peers > 1 else None


def describe(host: Host, callers: Callers) -> Host | None:
    """None unless a prepared loader is among the callers."""
    loader = callers.loader
    trainer = callers.trainer
    if loader is None:
        if callers.iterates:
            raise versions.unknown_loop("accelerate")
        return None
    dataset = loader.dataset
    own_size = loader.batch_size or 1
    size = step_size = own_size
    ranks = 1
    parts_peers = False
    if type(dataset).__name__ == "IterableDatasetShard":
        ranks = dataset.num_processes
        size = dataset.batch_size or 1
        if dataset.batch_size and not dataset.split_batches:
            size *= ranks
        step_size = size
    elif type(loader).__name__ == "DataLoaderDispatcher":
        ranks = sys.modules["accelerate.state"].PartialState().num_processes
        splits_batches = _setting(loader, "split_batches")
        copies_batches = vars(loader).get("submesh_tp") is not None and not splits_batches
        if not splits_batches and not copies_batches:
            step_size *= ranks
        parts_peers = _peers() > 1 and not copies_batches and "submesh_tp" in vars(loader)
    iteration = _setting(loader, "iteration")
    skips = bool(_setting(loader, "skip_batches"))
    forgets = (
        skips and not iteration and "iteration" not in inspect.signature(type(loader)).parameters
    )
    if forgets and trainer:
        iteration = trainer.callback_handler.train_dataloader.iteration
        forgets = False
    prepared = Prepared(
        identity=id(loader),
        iteration=iteration,
        skips=skips,
        forgets_epoch=forgets,
        splits=ranks > 1,
        parts_peers=parts_peers,
        step_size=step_size,
        wrong_state=_wrong_state(loader, ranks, step_size // size),
        collator=_package_of(trainer.data_collator) if trainer else None,
    )
    packages = ("accelerate", "transformers") if trainer else ("accelerate",)
    return replace(
        host,
        releases=host.releases | versions.releases(*packages),
        prepared=prepared,
        batch_size=size,
        trusts_length=bool(trainer) or size != own_size,
        datasets=(dataset,),
        prepared_loader=loader,
    )


def _package_of(function: object) -> str:
    return str(getattr(function, "__module__", None)).partition(".")[0]


def refuse_second_batching(host: Host) -> None:
    """A collator of the user's own may take one batch of a `rebatch` for the Trainer's batch."""
    collator = host.prepared.collator if host.prepared else None
    if collator is None or (collator != "transformers" and host.batch_size == 1):
        return
    if any(pipe.rebatches for pipe in host.givers()):
        raise ValueError(
            "The Hugging Face Trainer batches what it is given, so it would stack this rebatch's "
            "batches once more. Give rebatch batch_size=None, so that it hands over single items. "
            "To keep these batches, as for Buckets, pass the Trainer "
            "data_collator=lambda batches: batches[0] and a batch size of 1."
        )


def refuse_second_split(host: Host, pipe: Hosted) -> None:
    if not (host.prepared and host.prepared.splits):
        return
    if host.prepared.parts_peers:
        raise ValueError(
            "Accelerate would dispatch different records to ranks that share one model. Pass it "
            "dispatch_batches=False, or leave this loader out of accelerator.prepare()."
        )
    graph = datapipes.in_graphs_of(host.datasets)
    if any(type(datapipe).__name__ == "ShardingFilterIterDataPipe" for datapipe in graph):
        raise ValueError(
            "This graph's sharding_filter splits the data among the ranks, and Accelerate would "
            "split it again, dropping records. Leave this loader out of accelerator.prepare(), or "
            "make the pipe from paths with rank=0, world_size=1."
        )
    if pipe.splits_ranks():
        raise ValueError(
            "This pipe splits its records among the ranks, and Accelerate would split them again, "
            "dropping records. Give the pipe rank=0, world_size=1, as the Hugging Face Trainer "
            "needs, or leave its loader out of accelerator.prepare()."
        )


def caller_of_set_epoch() -> Literal["pass", "loader", "user"]:
    """A prepared loader numbers each pass that it starts, and forwards the calls that it gets."""
    if _MODULE not in sys.modules:
        return "user"
    calls = takewhile(lambda call: not call.is_boundary, stack.calls())
    functions = [call.function for call in calls if call.module == _MODULE]
    if "set_epoch" not in functions:
        return "user"
    return "pass" if "__iter__" in functions else "loader"


def refuse_discarding(epoch: int, start: Start, numbering: Numbering) -> None:
    if numbering.given == "state" and epoch == 0 and start.epoch > 0:
        raise ValueError(
            f"A state for epoch {start.epoch} is loaded, and set_epoch(0) would discard it. Start "
            f"the loop at epoch {start.epoch}. Under the Hugging Face Trainer, load no state: "
            "resume_from_checkpoint finds the place."
        )


def resumes(host: Host, notes: Notes) -> bool:
    """Whether Accelerate goes on with an earlier job."""
    if host.prepared is None:
        return False
    starts_late = host.prepared.iteration > 0 and notes.of(_LastPass).iteration is None
    return host.prepared.skips or starts_late


def _skips_in_unknown_epoch(prepared: Prepared, last: _LastPass) -> bool:
    if last.iteration is not None:
        return prepared.forgets_epoch and last.iteration > 0
    # A new loader's count is 0 whether or not the job was in its first epoch. The Trainer sets it.
    return prepared.skips and prepared.iteration == 0 and prepared.collator is None


def follow(host: Host, pipe: Hosted, start: Start, notes: Notes) -> Start:
    """Where a pass under a prepared loader starts.

    Accelerate's own count starts at 0 in a resumed job, and stands still after a `break`. So it
    only moves a pipe forward, unless Accelerate is about to read an epoch again up to some place.
    """
    prepared = host.prepared
    assert prepared is not None
    numbering = notes.of(Numbering)
    last = notes.of(_LastPass)
    if numbering.given == "state" and start.position is not None and prepared.skips:
        raise ValueError(
            "This pipe has a loaded state, and Accelerate would skip batches as well. Use either "
            "load_state_dict() or skip_first_batches(), which resume_from_checkpoint calls."
        )
    is_untold = numbering.given is None and start.position is None
    if is_untold and pipe.shuffles and _skips_in_unknown_epoch(prepared, last):
        raise ValueError(_SKIPS_IN_UNKNOWN_EPOCH)
    given = numbering.take()
    has_moved = last.iteration != prepared.iteration
    epoch = start.epoch
    if is_untold and (prepared.skips or (host.restores and not numbering.ever)):
        epoch = last.epoch if prepared.skips and not has_moved else prepared.iteration
    elif has_moved and (given is None or prepared.skips):
        epoch = max(epoch, prepared.iteration)
    last.iteration = prepared.iteration
    last.epoch = epoch
    return start if epoch == start.epoch else Start(epoch)


def check_saving(host: Host, loading: bool) -> None:
    """The pass itself is right, so only loading such a state is an error."""
    cause = host.prepared.wrong_state if host.prepared else None
    if cause is None or host.dropped:
        return
    if loading or host.restores:
        raise ValueError(cause)
    warnings.warn(cause, stacklevel=2)


def holds_items(host: Host) -> Callable[[], bool] | None:
    """Accelerate fetches each batch a step early. This tells whether it still holds one."""
    if host.prepared_loader is None or _is_stateful(host.prepared_loader):
        return None
    loader = weakref.ref(host.prepared_loader)
    return lambda: not getattr(loader(), "end_of_dataloader", False)
