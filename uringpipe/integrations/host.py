"""What frameworks and pipes know of each other.

A pipe's *host* is the loaders and frameworks that take its items. `Host` says what they do with
them, and `Hosted` is all that this folder asks of a pipe.
"""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from types import ModuleType
from typing import Any

from uringpipe.loader import torch_internals
from uringpipe.loader.ranks import Rank

_SEARCH_DEPTH = 6
_SEARCH_WIDTH = 1000

# Data sets that hand on each item of the one inside them, and the attribute that holds it.
_FORWARDERS = {
    **torch_internals.DATAPIPE_WRAPPERS,
    "MapperIterDataPipe": "datapipe",
    "IterableDatasetShard": "dataset",
    "PipeDataset": "pipe",
}


@dataclass(frozen=True)
class Ranks:
    process: Rank  # among all the job's processes
    data: Rank  # among those that get different records, which tensor-parallel peers don't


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
    restored: bool = False  # it comes from a checkpoint
    reshaped: bool = False  # that was saved with other ranks, workers or batches
    under_way: bool = False  # it has taken batches since, so its counters only number new pipes


@dataclass(frozen=True)
class Prepared:
    """What a loader does that Accelerate has prepared."""

    identity: int
    iteration: int  # its count of epochs
    skips: bool  # it drops the first batches of this pass
    forgets_epoch: bool  # it does so with a new loader, whose count has started at 0
    splits: bool  # it divides the items among the ranks
    parts_peers: bool  # it gives different items to ranks that must have the same
    step_size: int  # the items that one training step takes from this process
    wrong_state: str | None  # why it saves a wrong place, if it does
    collator: str | None  # under the Hugging Face Trainer, the package of what makes its batches


@dataclass(frozen=True)
class Host:
    releases: dict[str, str] = field(default_factory=dict)  # of the frameworks, by package
    fit: Fit | None = None
    prepared: Prepared | None = None
    makes_batches: bool = False
    batch_size: int = 1  # the items that a loader makes into one step
    collates_unseen: bool = False  # no code but torch's default collation sees those items
    drop_last: bool = False
    trusts_length: bool = False  # the epoch ends after `len(loader)` batches, whatever is left
    sets_length: bool = True  # not so for a loader that a `mix` draws from
    restores: bool = False  # a StatefulDataLoader is loading its state
    dropped: bool = False  # this pass is started, and nothing of it is trained on
    # These are what a worker's parent adds.
    ranks: Ranks | None = None
    failure: str | None = None  # why it couldn't find out these things
    # These stay in the process that found them.
    datasets: tuple[Any, ...] = field(default=(), compare=False)  # of the loaders
    datapipes: tuple[Any, ...] = field(default=(), compare=False)  # that the items go through
    prepared_loader: Any = field(default=None, compare=False)

    @property
    def turn(self) -> Hashable:
        """A pipe is set to the host's place only once for each value of this, other than None."""
        if self.fit:
            return self.fit.name, self.dropped
        if self.prepared and (self.prepared.skips or self.restores):
            return self.prepared.iteration, self.prepared.identity
        return None

    def takes_each_item_of(self, pipe: "Hosted") -> bool:
        """Whether nothing between the pipe and the loop drops, adds or reorders items."""
        return any(giver is pipe for giver in self.givers())

    def givers(self) -> "Iterator[Hosted]":
        """The pipes whose items the loop gets one for one."""
        for dataset in self.datasets:
            while type(dataset).__name__ in _FORWARDERS:
                dataset = getattr(dataset, _FORWARDERS[type(dataset).__name__])
            if giver := hosted(dataset):
                yield giver


class Hosted:
    """The defaults are those of a pipe that gives the same items everywhere, in every epoch."""

    is_shuffled_by_loader = False  # and not by its own options

    @property
    def has_state(self) -> bool:
        return True

    @property
    def shuffles(self) -> bool:
        """Whether it matters to the order of its items which epoch it is."""
        return False

    @property
    def rebatches(self) -> bool:
        """Whether it is a `rebatch` whose items are batches."""
        return False

    def splits_ranks(self) -> bool:
        return False

    def division(self) -> Hashable:
        """Equal for pipes that divide their items alike among ranks and workers, if it does."""
        return None

    def place_after(self, batches: int, host: Host) -> Any:
        """The position after the host has taken this many batches, if that can be worked out."""
        return None


def hosted(pipe: object) -> Hosted | None:
    """None unless it is one of this package's pipes."""
    producer = getattr(pipe, "__dict__", {}).get("producer")
    return producer if isinstance(producer, Hosted) else None


def pipes_within(holders: Iterable[Any]) -> Iterator[Any]:
    """The outermost pipes among these objects, their attributes, and so on for a few steps."""
    level = list(holders)
    for _ in range(_SEARCH_DEPTH):
        inner: list[Any] = []
        for holder in level[:_SEARCH_WIDTH]:
            if isinstance(holder, dict):
                inner += islice(holder.values(), _SEARCH_WIDTH)
            elif isinstance(holder, list | tuple):
                inner += holder[:_SEARCH_WIDTH]
            elif hosted(holder):
                yield holder
            elif not isinstance(holder, type | ModuleType):
                inner += getattr(holder, "__dict__", {}).values()
        level = inner
