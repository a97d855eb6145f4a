"""What every pipe has: numbered passes, a state, and one live iterator."""

import copy
import sys
import warnings
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar

from torch.utils.data import IterableDataset, IterDataPipe, get_worker_info

from uringpipe import arguments
from uringpipe.integrations import accelerate, frameworks, lightning, stack
from uringpipe.integrations.host import Host
from uringpipe.loader import torch_internals
from uringpipe.loader.delivery import Delivery
from uringpipe.loader.marks import Marks
from uringpipe.loader.pass_iterator import PassIterator
from uringpipe.pipes import meter
from uringpipe.pipes.cursor import Cursor, Pass, ReadAhead
from uringpipe.plan import state as states
from uringpipe.plan.state import Start
from uringpipe.stages.stats import Stats, side_by_side

T = TypeVar("T")


class Local(Generic[T]):
    """Holds what belongs to one process. A pickled or copied one is empty."""

    def __init__(self) -> None:
        self.value: T | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Local, ()

    def get(self, make: Callable[[], T]) -> T:
        if self.value is None:
            self.value = make()
        return self.value


def warn_of_inexact(records: int) -> None:
    if records:
        warnings.warn(
            "This state is for a job of another shape, so the pipe goes on near its place: up to "
            f"about {records:,} records may repeat, or be passed over.",
            stacklevel=3,
        )


class Pipe(IterDataPipe[Any]):
    """A new kind of pipe supplies `_KIND`, `_start` and `_length`. The rest have defaults."""

    _KIND: ClassVar[str]  # names the kind in its states
    _START: ClassVar[Any] = None  # the position that numbering an epoch leaves
    _STATE_FIELDS: ClassVar[tuple[str, ...]] = ("position",)

    _opened = 0  # counts iterators, so that an old one can tell that it was replaced
    _followed: Any = None  # the host's turn when this process last followed it

    def __init__(self) -> None:
        self._cursor = Cursor()
        lightning.declare_columns()  # with workers, no pass runs in the process that logs

    def __setstate__(self, state: dict[str, Any]) -> None:
        lightning.declare_columns()
        vars(self).update(state)

    # What each kind supplies.

    @property
    def _kind(self) -> str:
        return self._KIND

    def _start(self, epoch: int, position: Any, alone: bool, host: Host) -> Pass:
        """Make a pass. `alone` reads a rank's whole share, even in a worker."""
        raise NotImplementedError

    def _length(self) -> int:
        raise NotImplementedError

    def _settings(self) -> dict[str, Any]:
        """All that a saved position depends on."""
        return {}

    def _accept_settings(self, saved: Mapping[str, Any]) -> None:
        """Raise ValueError unless a state with these settings can be loaded."""
        states.check_settings(saved, self._settings())

    def _position_in(self, state: Mapping[str, Any]) -> Any:
        """The position that a state holds. Raise ValueError if it can't be loaded here."""
        return state["position"]

    def _nearest_state(self, state: Mapping[str, Any]) -> tuple[Mapping[str, Any], int]:
        """For `exact=False`: a state that loads here, and how many records it may get wrong."""
        return state, 0

    def _state_fields(self, position: Any) -> dict[str, Any]:
        return {"position": position}

    def _copied(self, fields: dict[str, Any]) -> dict[str, Any]:
        return copy.deepcopy(fields)

    def _place_after(self, batches: int, host: Host) -> Any:
        """The position after the host has taken this many batches, if that can be worked out."""
        return None

    def _steps_left(self, position: Any) -> int:
        """How many steps of its epoch come after a loaded position. 0 if that is unknown."""
        return 0

    def _length_range(self) -> tuple[int, int]:
        """The least and the greatest length among the ranks."""
        return (len(self),) * 2

    def _splits_ranks(self) -> bool:
        return False

    @property
    def _can_run_alone(self) -> bool:
        """Whether one worker gets all of a rank's data from `_open(alone=True)`."""
        return False

    @property
    def _rebatches(self) -> bool:
        """Whether it is a `rebatch` whose items are batches."""
        return False

    @property
    def _has_state(self) -> bool:
        return True

    def _parts(self) -> list[Any]:
        """The iterables that it takes its items from."""
        return []

    def _read_directly(self) -> "list[Pipe]":
        """The pipes within it whose passes it starts itself, past their cursors."""
        return []

    # Passes.

    def __iter__(self) -> Iterator[Any]:
        return self._open(alone=False)

    def _open(self, alone: bool) -> PassIterator:
        self._opened += 1
        self._cursor.leave_pass()
        if earlier := self._cursor.iterator():
            earlier.invalidate()
        iterator = PassIterator(self._steps(alone))
        self._cursor.iterator = weakref.ref(iterator)
        return iterator

    def _steps(self, alone: bool) -> Generator[Any, None, None]:
        host = frameworks.find_host(self)
        self._check_host(host)
        holds_items = accelerate.read_ahead(host)
        step_size = host.step_size if host.takes_each_item_of(self) else None
        delivery = Delivery() if alone else Delivery.find(sys._getframe())
        host = replace(host, collates_unseen=delivery.collates)
        items = self._cursor.run(
            partial(self._start, alone=alone, host=host),
            partial(self._follow, host),
            holds_items and ReadAhead(step_size, holds_items),
            # A worker that has finished must stay in this epoch while the others finish theirs.
            stays=not alone and get_worker_info() is not None,
        )
        with ExitStack() as counted:
            for pipe in (self, *self._read_directly()):
                counted.enter_context(meter.counting(pipe, alone))
            yield from delivery.wrap(items)

    def _check_host(self, host: Host) -> None:
        """Raise if it would split or batch its items once more. Every rank comes here."""
        accelerate.refuse_second_split(host, self._splits_ranks)
        if any(isinstance(giver, Pipe) and giver._rebatches for giver in host.givers()):
            accelerate.refuse_second_batching(host)

    def _read_aside(self) -> Iterator[Any]:
        """A rank's whole share, read for another pipe's own use. No framework around it counts."""
        yield from self._open(alone=True)

    def _follow(self, host: Host, start: Start, marks: Marks) -> Start:
        frameworks.check(host, marks)
        if not host.counts_epochs or (host.turn and self._followed == host.turn):
            return start
        plain = start[0], None if start[1] == self._START else start[1]
        place_after = partial(self._place_after, host=host) if self._has_state else None
        epoch, position = frameworks.follow(host, plain, marks, place_after)
        self._followed = host.turn
        return epoch, position or (self._START if start != (epoch, None) else None)

    def __len__(self) -> int:
        lightning.before_length()
        return self._length()

    def __bool__(self) -> bool:
        return True

    # Counts.

    def _inner(self) -> "list[Pipe]":
        return pipes_in(self._parts())

    def _totals(self) -> Stats:
        """What all its passes in this process have counted."""
        return side_by_side(pipe._totals() for pipe in self._inner())

    def _stats_here(self) -> Stats:
        return self._cursor.meter.within_span(self._totals)

    def stats(self) -> Stats:
        """Counts, waits and CPU time for the current or last pass."""
        return meter.stats_of(self)

    # Epochs and states.

    @property
    def epoch(self) -> int:
        """The number of the next pass. Starting a pass advances it."""
        return self._upcoming()[0]

    def _upcoming(self) -> Start:
        return self._cursor.epochs.upcoming()

    def _set_epoch(self, epoch: int) -> None:
        self._cursor.set_epoch(epoch, self._START)

    def set_epoch(self, epoch: int) -> None:
        """Number the next pass. A position that was loaded for this epoch is kept."""
        epoch, caller = arguments.integer("epoch", epoch, 0), accelerate.caller_of_set_epoch()
        if caller == "accelerate":
            # The pass follows Accelerate's count itself. Unlike the pass, this runs on every rank.
            self._check_host(frameworks.find_host())
            return
        loaded_epoch, position = start = self._upcoming()
        with self._cursor.epochs.marks() as marks:
            if caller == "loader":
                accelerate.refuse_discarding(epoch, start, marks)
            skips = marks.given == "state" and position and epoch == loaded_epoch + 1
        if skips and not get_worker_info() and (left := self._steps_left(position)) > 0:
            warnings.warn(
                f"set_epoch({epoch}) skips the {left:,} steps that the loaded state has left of "
                f"epoch {loaded_epoch}. During a pass, pipe.epoch is already the next pass's "
                "number, so read it after load_state_dict() instead of saving it.",
                stacklevel=2,
            )
        self._set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The place after what was handed over, as small JSON."""
        self._cursor.warn_if_ahead()
        settings = self._cursor.settings(self._settings)
        epoch, position = self._cursor.place()
        fields = {"settings": settings, **self._state_fields(position)}
        return states.new_state(self._kind, epoch, **self._copied(fields))

    def _deferred_state(self) -> Callable[[], dict[str, Any]]:
        """Gives the state of this moment later. A mix takes one at each step, and uses few."""
        state = self.state_dict()
        return lambda: state

    def _checked_state(self, state: Any) -> Start:
        epoch = states.check_state(state, self._kind, *self._STATE_FIELDS)
        self._accept_settings(state["settings"])
        return epoch, copy.deepcopy(self._position_in(state))

    def _load(self, epoch: int, position: Any) -> None:
        self._cursor.epochs.load(epoch, position)

    def _loosened(self, state: Any) -> tuple[Mapping[str, Any], int]:
        states.check_state(state, self._kind, *self._STATE_FIELDS)
        return self._nearest_state(state)

    def load_state_dict(self, state: dict[str, Any], *, exact: bool = True) -> None:
        """Make the next pass the rest of the saved epoch.

        `exact=False` also takes a state whose place can only be estimated for this number of ranks
        or workers, or this batch size. It then warns of how many records that may get wrong.
        """
        accelerate.check_saving(frameworks.find_host(), loading=True)
        nearest, doubtful = (state, 0) if exact else self._loosened(state)
        start = self._checked_state(nearest)
        warn_of_inexact(doubtful)
        self._cursor.leave_pass()
        self._load(*start)

    def as_dataset(self) -> "PipeDataset":
        """A plain IterableDataset over this pipe, as StatefulDataLoader needs."""
        return PipeDataset(self)


Pipe.__iter__ = torch_internals.without_hook(Pipe.__iter__)  # type: ignore[method-assign]
stack.boundaries.add(Pipe._read_aside.__code__)


def pipes_in(iterables: Iterable[Any]) -> list[Pipe]:
    """The outermost pipes in these, through any loaders and wrappers, each once."""
    found = (pipe for iterable in iterables for pipe in frameworks.pipes_within([iterable]))
    return list({id(pipe): pipe for pipe in found if isinstance(pipe, Pipe)}.values())


class PipeDataset(IterableDataset[Any]):
    """Forwards to a pipe without being a datapipe, which loaders would wrap."""

    def __init__(self, pipe: Any) -> None:
        self._pipe = pipe

    def __iter__(self) -> Iterator[Any]:
        items: Iterator[Any] = iter(self._pipe)
        return items

    def __len__(self) -> int:
        return len(self._pipe)

    @property
    def epoch(self) -> int:
        return int(self._pipe.epoch)

    @property
    def options(self) -> Any:
        return self._pipe.options

    def set_epoch(self, epoch: int) -> None:
        self._pipe.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return dict(self._pipe.state_dict())

    def load_state_dict(self, state: dict[str, Any], *, exact: bool = True) -> None:
        self._pipe.load_state_dict(state, exact=exact)

    def replace(self, **options: Any) -> "PipeDataset":
        return PipeDataset(self._pipe.replace(**options))

    def split(self, lengths: Any, seed: int = 0) -> "list[PipeDataset]":
        return list(map(PipeDataset, self._pipe.split(lengths, seed)))

    def as_map(self) -> Any:
        return self._pipe.as_map()

    def stats(self) -> Any:
        return self._pipe.stats()

    def as_dataset(self) -> "PipeDataset":
        return self
