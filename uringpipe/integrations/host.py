"""What the frameworks around a pipe do with its items, as a value that a pass is given."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from uringpipe.loader import torch_internals

# Data sets that hand on each item of the one inside them, and the attribute that holds it.
_FORWARDERS = {
    **torch_internals.DATAPIPE_WRAPPERS,
    "MapperIterDataPipe": "datapipe",
    "IterableDatasetShard": "dataset",
    "PipeDataset": "_pipe",
}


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
    under_way: bool = False  # it has taken batches since, so its counters only number new pipes


@dataclass(frozen=True)
class Host:
    """What the frameworks around a pipe do with its items."""

    releases: dict[str, str] = field(default_factory=dict)  # of the frameworks, by package
    fit: Fit | None = None
    iteration: int | None = None  # Accelerate's count of epochs
    skips: bool = False  # Accelerate drops the first batches of this pass
    forgets_epoch: bool = False  # it does so with a new loader, whose count has started at 0
    splits: bool = False  # Accelerate divides the items among the ranks
    batch_size: int = 1  # the items that a loader makes into one batch
    collates_unseen: bool = False  # no code but torch's default collation sees those items
    drop_last: bool = False
    step_size: int = 1  # the items that one training step takes from this process
    trusts_length: bool = False  # the epoch ends after `len(loader)` batches, whatever is left
    has_length: bool = True
    collator: str | None = None  # under the Trainer, the package of what makes its batches
    restores: bool = False  # a StatefulDataLoader is loading its state
    wrong_state: str | None = None  # why that loader saves a wrong place, if it does
    dropped: bool = False  # this pass is started, and nothing of it is trained on
    failure: str | None = None  # why a worker's parent couldn't find out these things
    # These stay in the process that found them.
    datasets: tuple[Any, ...] = field(default=(), compare=False)
    prepared: Any = field(default=None, compare=False)  # Accelerate's loader

    @property
    def counts_epochs(self) -> bool:
        return self.fit is not None or self.iteration is not None

    @property
    def turn(self) -> Any:
        """A pipe is set to the host's place only once for each value of this, other than None."""
        if self.fit:
            return self.fit.name, self.dropped
        return (self.iteration, id(self.prepared)) if self.skips or self.restores else None

    def takes_each_item_of(self, pipe: Any) -> bool:
        """Whether nothing between the pipe and the loop drops, adds or reorders items."""
        return any(giver is pipe for giver in self.givers())

    def givers(self) -> Iterator[Any]:
        """The data sets, without the wrappers that only hand their items on."""
        for dataset in self.datasets:
            while type(dataset).__name__ in _FORWARDERS:
                dataset = getattr(dataset, _FORWARDERS[type(dataset).__name__])
            yield dataset
