"""What a pipe of pipes asks of the iterables in it, whether or not they are pipes."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from torch.utils.data import IterDataPipe, get_worker_info
from torch.utils.data.graph import traverse_dps

from uringpipe.integrations.host import Host
from uringpipe.loader import stack
from uringpipe.loader.pass_iterator import PassIterator
from uringpipe.pipes import passes, saving
from uringpipe.pipes.base import Pipe, own_pipe, pipes_in
from uringpipe.pipes.equal_steps import may_fall_out_of_step, refuse_unequal_steps
from uringpipe.pipes.producer import Lengths, Producer
from uringpipe.plan import state as states
from uringpipe.stages import allowances
from uringpipe.stages.allowances import Allowance

# "taken" counts the items of a child's pass, and "inner" is its own state, if it has any.
Place = dict[str, Any]


def producer_of(iterable: object) -> Producer | None:
    pipe = own_pipe(iterable)
    return pipe.producer if pipe else None


def one_for_each(saved: Any, pipes: list[Any]) -> list[tuple[Any, Any]]:
    """Each pipe with its entry in a saved list."""
    if not isinstance(saved, list) or len(saved) != len(pipes):
        raise ValueError("this state is damaged, or was saved for another number of pipes")
    return list(zip(pipes, saved, strict=True))


def _numbered_in(iterable: Any) -> list[Any]:
    """What has a `set_epoch`: the iterable itself, or what is in its DataLoader or its graph."""
    if hasattr(iterable, "set_epoch"):
        return [iterable]
    if isinstance(iterable, IterDataPipe):
        ((_, sources),) = traverse_dps(iterable).values()
        parts: list[Any] = [source for source, _ in sources.values()]
    else:
        parts = [getattr(iterable, name, None) for name in ("dataset", "sampler")]
    return [found for part in parts if part is not None for found in _numbered_in(part)]


def first_epoch(counters: list[Any]) -> int | None:
    """The epoch of the first of these that shows one."""
    epochs = (getattr(counter, "epoch", None) for counter in counters)
    return next((epoch for epoch in epochs if isinstance(epoch, int)), None)


class Child:
    """One iterable within a pipe. It has a `producer` if it is one of this package's pipes."""

    def __init__(self, iterable: Any, sets_length: bool = True) -> None:
        self.iterable = iterable
        self.sets_length = sets_length  # whether the outer pipe's length follows from this one's
        self.producer = producer_of(iterable)

    def length_range(self) -> Lengths | None:
        try:
            if self.producer:
                return self.producer.length_range()
            return Lengths(len(self.iterable), len(self.iterable))
        except TypeError:
            return None

    def sources(self) -> list[Any]:
        producers = filter(None, map(producer_of, self.counters()))
        return [source for each in producers for source in each.sources()] or [self.iterable]

    # Epochs.

    def counters(self) -> list[Any]:
        """What counts its epochs. For a user's wrapper that has no count, the pipes in it do."""
        return _numbered_in(self.iterable) or pipes_in([self.iterable])

    def epoch(self) -> int | None:
        return first_epoch(self.counters())

    def set_epoch(self, epoch: int) -> None:
        for counter in self.counters():
            (producer_of(counter) or counter).set_epoch(epoch)

    # States.

    @property
    def has_state(self) -> bool:
        return self.producer.has_state if self.producer else hasattr(self.iterable, "state_dict")

    def _with_settings(self) -> list[Producer]:
        producers = map(producer_of, _numbered_in(self.iterable))
        return [producer for producer in producers if producer and producer.has_state]

    def settings(self) -> list[dict[str, Any]]:
        return [producer.settings() for producer in self._with_settings()]

    def accept_settings(self, saved: Any) -> None:
        for producer, settings in one_for_each(saved, self._with_settings()):
            if not isinstance(settings, Mapping):
                raise ValueError("this state is damaged: its settings can't be read")
            producer.accept_settings(settings)

    def deferred_place(self, taken: int) -> Callable[[], Place]:
        """Gives the place of this moment later."""
        pipe = own_pipe(self.iterable)
        # A user's subclass may add to the state.
        if pipe and pipe.producer.has_state and type(pipe).state_dict is Pipe.state_dict:
            state = saving.deferred_state(pipe.producer)
            return lambda: {"taken": taken, "inner": state()}
        # Another library's state may be an object that its next step changes.
        inner = copy.deepcopy(self.iterable.state_dict()) if self.has_state else None
        return lambda: {"taken": taken, "inner": inner}

    def check_place(self, place: Any) -> None:
        """Raise ValueError unless it could have been at this place."""
        if not isinstance(place, Mapping) or not {"taken", "inner"} <= place.keys():
            raise states.damaged()
        states.count_in(place["taken"])
        if place["taken"] and (place["inner"] is None) == self.has_state:
            raise states.damaged()
        if place["inner"] is not None and self.producer:
            saving.start_in(self.producer, place["inner"])

    def nearest_place(self, place: Any) -> tuple[Any, int]:
        """For `exact=False`, with how many records it may get wrong."""
        if not (self.producer and isinstance(place, Mapping) and place.get("inner")):
            return place, 0
        inner, doubtful = saving.nearest_state(self.producer, place["inner"])
        return {**place, "inner": inner}, doubtful


class ChildPass:
    """One pass over a child. One that has no state of its own resumes by reading past items."""

    @stack.boundary
    def __init__(self, child: Child, alone: bool, taken: int, allowance: Allowance | None) -> None:
        self.taken = taken
        self.sets_length = child.sets_length
        self._child = child
        self._allowance = allowance
        self._to_skip = 0 if child.has_state else taken
        self._items: Iterator[Any]
        if child.producer:
            self._items = passes.open_pass(child.producer, alone)
            self._number = child.producer.cursor.opened
        else:
            self._items = iter(child.iterable)

    def __iter__(self) -> "ChildPass":
        return self

    @stack.boundary
    def __next__(self) -> Any:
        item = allowances.within(self._allowance, next, islice(self._items, self._to_skip, None))
        self._to_skip = 0
        self.taken += 1
        return item

    def deferred_place(self) -> Callable[[], Place]:
        return self._child.deferred_place(self.taken)

    def interrupt(self) -> None:
        """Any thread may call this."""
        producer = self._child.producer
        if producer and producer.cursor.opened == self._number:
            producer.cursor.close_pass()

    def close(self) -> None:
        items = self._items
        self._items = iter(())
        if isinstance(items, PassIterator):
            items.close()


class Composite(Producer):
    """A pipe of pipes. What is asked about it follows from its parts."""

    def __init__(self, parts: Iterable[Any]) -> None:
        super().__init__(parts)
        for part in self.parts:
            if not isinstance(part, Iterable):
                raise TypeError(f"expected a pipe or another iterable, not {type(part).__name__}")

    @property
    def children(self) -> list[Child]:
        return list(map(Child, self.parts))

    def inner(self) -> list[Producer]:
        return [pipe.producer for pipe in pipes_in(self.parts)]

    def sources(self) -> list[Any]:
        return [source for child in self.children for source in child.sources()]

    def splits_ranks(self) -> bool:
        return any(each.splits_ranks() for each in self.inner())

    @property
    def shuffles(self) -> bool:
        return any(each.shuffles for each in self.inner())

    @property
    def keeps_step(self) -> bool:
        return all(child.producer and child.producer.keeps_step for child in self.children)

    @property
    def can_run_alone(self) -> bool:
        return all(child.producer and child.producer.can_run_alone for child in self.children)

    def check_steps(self, host: Host, workers_divide: bool) -> None:
        if may_fall_out_of_step(self, host):
            worker = get_worker_info() if workers_divide and not host.trusts_length else None
            refuse_unequal_steps(self.length_range(), host, worker.num_workers if worker else 1)
