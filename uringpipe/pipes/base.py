"""The methods that every pipe has for its user. Its `Producer` says what the pipe gives."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from torch.utils.data import IterableDataset, IterDataPipe

from uringpipe import arguments
from uringpipe.integrations import lightning
from uringpipe.integrations.host import pipes_within
from uringpipe.loader import torch_internals
from uringpipe.pipes import passes, saving
from uringpipe.pipes.producer import Producer
from uringpipe.stages.stats import Stats

Self = TypeVar("Self", bound="Pipe")


class Pipe(IterDataPipe[Any]):
    """A data set with numbered passes, a state, and one live iterator."""

    def __init__(self, producer: Producer) -> None:
        self.producer = producer
        # torch looks for the other datapipes of a graph among the attributes of this one.
        parts = [part.pipe if isinstance(part, PipeDataset) else part for part in producer.parts]
        self._inputs = parts[0] if len(parts) == 1 else parts
        lightning.install()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        lightning.install()

    def __iter__(self) -> Iterator[Any]:
        return passes.open_pass(self.producer, alone=False)

    def __len__(self) -> int:
        lightning.install()  # it may have been imported since, and asks this before it restores
        return self.producer.length()

    def __bool__(self) -> bool:
        return True

    @property
    def epoch(self) -> int:
        """The number of the next pass. Starting a pass advances it."""
        return self.producer.upcoming().epoch

    def set_epoch(self, epoch: int) -> None:
        """Number the next pass. A position that was loaded for this epoch is kept."""
        passes.number_next(self.producer, arguments.integer("epoch", epoch, 0))

    def state_dict(self) -> dict[str, Any]:
        """The place after what was handed over, as small JSON."""
        return saving.users_state(self.producer)

    def load_state_dict(self, state: dict[str, Any], *, exact: bool = True) -> None:
        """Make the next pass the rest of the saved epoch.

        `exact=False` also takes a state whose place can only be estimated for this number of ranks
        or workers, or this batch size. It then warns of how many records that may get wrong.
        """
        saving.load(self.producer, state, exact)

    def stats(self) -> Stats:
        """Counts, waits and CPU time for the current or last pass."""
        return passes.stats_of(self.producer)

    def as_dataset(self) -> "PipeDataset":
        """A plain IterableDataset over this pipe, as StatefulDataLoader needs."""
        return PipeDataset(self)


Pipe.__iter__ = torch_internals.without_hook(Pipe.__iter__)  # type: ignore[method-assign]


class PipeDataset(IterableDataset[Any]):
    """Forwards to a pipe without being a datapipe, which loaders would wrap."""

    def __init__(self, pipe: Any) -> None:
        self.pipe = pipe

    def __iter__(self) -> Iterator[Any]:
        items: Iterator[Any] = iter(self.pipe)
        return items

    def __len__(self) -> int:
        return len(self.pipe)

    @property
    def epoch(self) -> int:
        return int(self.pipe.epoch)

    @property
    def options(self) -> Any:
        return self.pipe.options

    def set_epoch(self, epoch: int) -> None:
        self.pipe.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return dict(self.pipe.state_dict())

    def load_state_dict(self, state: dict[str, Any], *, exact: bool = True) -> None:
        self.pipe.load_state_dict(state, exact=exact)

    def replace(self, **options: Any) -> "PipeDataset":
        return PipeDataset(self.pipe.replace(**options))

    def split(self, lengths: Sequence[float], seed: int = 0) -> "list[PipeDataset]":
        return list(map(PipeDataset, self.pipe.split(lengths, seed)))

    def as_map(self) -> Any:
        return self.pipe.as_map()

    def stats(self) -> Any:
        return self.pipe.stats()

    def as_dataset(self) -> "PipeDataset":
        return self


def own_pipe(iterable: object) -> Pipe | None:
    """The pipe that this is, or whose `as_dataset()` it is."""
    inner = iterable.pipe if isinstance(iterable, PipeDataset) else iterable
    return inner if isinstance(inner, Pipe) else None


def pipes_in(iterables: Iterable[object]) -> list[Pipe]:
    """The outermost pipes in these, through any loaders and wrappers, each once."""
    found = (pipe for iterable in iterables for pipe in pipes_within([iterable]))
    return list({id(pipe): pipe for pipe in found}.values())


def with_producer(pipe: Self, producer: Producer) -> Self:
    """A copy that has the pipe's class and other attributes."""
    twin = copy.copy(pipe)
    Pipe.__init__(twin, producer)
    return twin


def afresh(pipe: Self, copy_part: Callable[[Any], Any]) -> Self:
    """A copy at the start of epoch 0, whose passes change nothing of the original's."""
    return with_producer(pipe, pipe.producer.afresh(list(map(copy_part, pipe.producer.parts))))
